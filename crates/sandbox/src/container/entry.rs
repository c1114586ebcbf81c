//! Starts init among the container's processes, with the container's root where init can mount from it.

use std::fs::File;
use std::io::{PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use rustix::fs::{CWD, OFlags};
use rustix::mount::{MountPropagationFlags, MoveMountFlags, OpenTreeFlags};
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::{UnshareFlags, move_into_link_name_space};
use toprope_sys::process::{attend, fork_into, unshare};

use super::{Container, IN_PLACE_OF_ROOT};
use crate::error::{Failure, Step};
use crate::paths::Inode;

/// Only a process's children are in a PID namespace that it joins, and only they can make another beneath it.
/// So two processes stand between the caller and init, and do nothing but wait.
pub fn start_inside(
    container: &Container,
    namespaces: UnshareFlags,
    keep: &[RawFd],
    init: Box<dyn FnOnce() + '_>,
) -> Result<Pid, Failure> {
    let (mut complaints, complain) = std::io::pipe().step("make a pipe")?;
    let also = [complain.as_raw_fd(), container.running.process.as_raw_fd()];
    let (first_keeps, second_keeps) = ([keep, &also].concat(), [keep, &also[..1]].concat());
    let second = || follow(fork_into(namespaces, keep, init).step("create namespaces"), &complain);
    let first = || {
        let fork =
            |()| fork_into(UnshareFlags::empty(), &second_keeps, second).step("start a process in the container");
        follow(enter(container).and_then(fork), &complain)
    };
    let child = fork_into(UnshareFlags::empty(), &first_keeps, first).step("start a process")?;
    drop(complain);
    let mut complaint = Vec::new();
    complaints.read_to_end(&mut complaint).step("enter the container")?;
    if complaint.is_empty() {
        return Ok(child);
    }
    let _ = rustix::process::waitpid(Some(child), WaitOptions::empty());
    Err(postcard::from_bytes(&complaint).step("enter the container")?)
}

fn follow(child: Result<Pid, Failure>, mut complain: &PipeWriter) {
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    match child {
        Ok(child) => {
            let _ = crate::init::keep_capabilities(rustix::thread::CapabilitySet::empty());
            attend(child)
        }
        Err(failure) => drop(complain.write_all(&postcard::to_vec(&failure).unwrap_or_default())),
    }
}

fn enter(container: &Container) -> Result<(), Failure> {
    // The terminal's signals are for the command.
    toprope_sys::signal::Set::all().block();
    let was_root = rustix::process::geteuid().is_root();
    let open = |kind: &str| container.running.open(&format!("ns/{kind}"), OFlags::RDONLY);
    let (user, mounts, processes, names) = (open("user")?, open("mnt")?, open("pid")?, open("uts")?);
    let own = |kind: &str| File::open(format!("/proc/self/ns/{kind}")).map(OwnedFd::from).step("open a namespace");
    let join = |namespace: &OwnedFd| move_into_link_name_space(namespace.as_fd(), None).step("enter the container");
    let identity = |namespace: &OwnedFd| rustix::fs::fstat(namespace).map(|stat| Inode::of(&stat));
    if identity(&user) != identity(&own("user")?) {
        join(&user)?;
    }

    // Init needs the host's files too, and a tree can be copied only from the namespace that holds it.
    unshare(UnshareFlags::NEWNS).step("create a mount namespace")?;
    rustix::mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
        .step("make the mounts private")?;
    let hosts = own("mnt")?;
    join(&mounts)?;
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let root = rustix::mount::open_tree(CWD, "/", flags).step("copy the container's root")?;
    join(&hosts)?;
    rustix::mount::move_mount(&root, "", CWD, container.stage, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
        .step("mount the container's root")?;
    join(&processes)?;
    join(&names)?;

    // The caller is root here, and the command is not to be.
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    if (user, group) != container.ids {
        unshare(UnshareFlags::NEWUSER).step("create a user namespace")?;
        crate::init::renumber((user, group), container.ids)?;
    }
    if was_root {
        toprope_journal::know_root_as(IN_PLACE_OF_ROOT);
    }
    Ok(())
}
