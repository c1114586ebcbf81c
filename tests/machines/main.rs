//! toprope on machines that lack something. `tests/boundaries/suites` runs the larger suites on them.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;

mod bare;
mod doctor;
mod sockets;
mod waivers;

use std::process::Command;

use common::{Place, World};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Machine {
    NoNamespaces,
    /// Namespaces are made, and nothing can be mounted in them.
    Ubuntu,
    Docker,
    /// A container that allows namespaces, and hides part of its /proc.
    HiddenProc,
    NoLandlock,
    Neither,
}

const WITHOUT_NAMESPACES: [Machine; 4] = [Machine::NoNamespaces, Machine::Ubuntu, Machine::Docker, Machine::HiddenProc];

impl Machine {
    /// A shell script on this machine, outside any jail.
    fn sh(self, world: &World, script: &str) -> Command {
        let hide = "unshare -Ucm --keep-caps sh -ec 'mount -t tmpfs none /proc/sys/kernel; \
                    echo $0 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns; \
                    exec setpriv --inh-caps=-all --ambient-caps=-all \"$@\"'";
        let launcher = match self {
            Self::NoNamespaces => "bwrap --dev-bind / / --unshare-user --disable-userns --",
            Self::Ubuntu => &format!("{hide} 1 without mounts"),
            Self::Docker => "without namespaces,descriptors",
            Self::HiddenProc => &format!("{hide} 0"),
            Self::NoLandlock => "without landlock",
            Self::Neither => "without landlock,namespaces",
        };
        if !world.exists(world.root.join("bin/without")) {
            world.write_program(world.root.join("bin/without"), include_str!("../boundaries/without"));
        }
        let mut command = world.command("sh");
        command.args(["-c", &format!("exec {launcher} sh -ec \"$0\""), script]);
        command
    }

    /// As [`World::jailed`].
    fn jailed(self, world: &World, options: &str, script: &str) -> Command {
        world.write_program("script.sh", format!("#!/bin/sh\n{script}\n"));
        self.sh(world, &format!("exec toprope run {options} -- ./script.sh"))
    }
}

fn world() -> World {
    World::with_repository(Place::Home)
}
