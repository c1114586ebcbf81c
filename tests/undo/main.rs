//! `diff`, `undo` and `verify`, through the real binary and the real jail.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;
mod contracts;
mod crashes;
mod dry_run;
mod git;
mod growth;
mod runs;

use common::{Outcome, Place, Run, World};
use serde_json::Value;

/// Lists each path's type, mode, link count and target, then each file's checksum.
const SNAPSHOT: &str = r"find . ! -type d -printf '%p %y %m %n %l\n' -o -printf '%p %m\n' | sort
find . -type f -exec cksum {} + | sort";

fn repository() -> World {
    World::with_repository(Place::Home)
}

fn snapshot(world: &World) -> String {
    world.host(SNAPSHOT).stdout
}

/// Runs a script in the jail. It comes from a file outside the workspace, so only the jail judges what it does.
fn jailed(world: &World, options: &[&str], script: &str) -> std::process::Command {
    let file = world.write(world.outside.join(format!("script-{}", fastrand::u64(..))), script);
    let file = file.to_str().unwrap();
    world.run(&[&["--read", file], options].concat(), &["sh", "-e", file])
}

#[track_caller]
fn run(world: &World, options: &[&str], script: &str) -> Outcome {
    jailed(world, options, script).finish().ok()
}

#[track_caller]
fn toprope(world: &World, line: &str) -> Outcome {
    world.toprope(&line.split(' ').collect::<Vec<_>>()).finish()
}

#[track_caller]
fn json(world: &World, line: &str) -> Value {
    serde_json::from_str(&toprope(world, &format!("{line} --json")).ok().stdout).unwrap()
}

fn policy(world: &World, text: &str) {
    world.write(world.config.join("policy.toml"), text);
}
