//! Tells where an open file is.

use std::cell::Cell;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FlockOperation, Mode, StatxFlags};
use rustix::io::{Errno, Result};
use rustix::process::Pid;
use toprope_policy::grant::beneath;

use super::{DIRECTORY, Object};
use crate::broker::git;
use crate::paths::{self, Inode};
use crate::processes;
use crate::view::BLIND;

/// Whether the kernel's name for an open file says that the file no longer has it.
pub fn is_deleted(name: &Path) -> bool {
    paths::bytes(name).ends_with(b" (deleted)")
}

/// Fails as the kernel would, so that the caller falls back to copying before anything is judged or recorded.
pub fn same_mount(a: impl AsFd, b: impl AsFd) -> Result<()> {
    let mount = |file| rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).map(|stat| stat.stx_mnt_id);
    if mount(a.as_fd())? == mount(b.as_fd())? { Ok(()) } else { Err(Errno::XDEV) }
}

/// The path that the grant and the journal know a file by.
pub fn as_granted(path: PathBuf) -> PathBuf {
    beneath(&path, Path::new(BLIND)).map(|rest| Path::new("/").join(rest)).unwrap_or(path)
}

#[derive(PartialEq, Eq)]
pub enum Process {
    /// The broker, or a process of the host's.
    Other,
    Commands,
}

/// Whose directory in /proc holds `path`, if anyone's.
pub fn process_of(path: &Path) -> Option<Process> {
    let number: u32 = path.strip_prefix("/proc").ok()?.iter().next()?.to_str()?.parse().ok()?;
    let is_commands = paths::lstat(Path::new(&format!("/proc/self/task/{number}"))).err() == Some(Errno::NOENT)
        && i32::try_from(number).ok().and_then(Pid::from_raw).is_some_and(processes::is_commands);
    Some(if is_commands { Process::Commands } else { Process::Other })
}

/// Tells the paths of the broker's own descriptors.
pub struct Names {
    descriptors: OwnedFd,
    /// Whether git would load a file depends on the entries around it, which another run's broker may be changing.
    /// So brokers take turns, by a lock on this, from when they meet such a name until the call is done.
    turns: OwnedFd,
    has_turn: Cell<bool>,
}

impl Names {
    pub fn new(turns: OwnedFd) -> Result<Self> {
        let descriptors = rustix::fs::openat(CWD, "/proc/self/fd", DIRECTORY, Mode::empty())?;
        Ok(Self { descriptors, turns, has_turn: Cell::new(false) })
    }

    /// Returns whether it had to wait for the turn, so that what was seen before may be stale.
    pub fn take_turn_for(&self, name: &Path) -> Result<bool> {
        if self.has_turn.get() || !git::is_pivotal(name) {
            return Ok(false);
        }
        rustix::fs::flock(&self.turns, FlockOperation::LockExclusive)?;
        self.has_turn.set(true);
        Ok(true)
    }

    pub fn end_turn(&self) {
        if self.has_turn.take() {
            let _ = rustix::fs::flock(&self.turns, FlockOperation::Unlock);
        }
    }

    pub fn of(&self, file: impl AsFd) -> Result<PathBuf> {
        let number = rustix::path::DecInt::new(file.as_fd().as_raw_fd());
        let text = rustix::fs::readlinkat(&self.descriptors, number, Vec::with_capacity(256))?;
        Ok(paths::of(text.as_bytes()).to_owned())
    }

    /// The kernel also gives names to deleted files and to those on the host's mounts, so a name
    /// counts only if the same file is there in the jail.
    pub fn object(&self, file: OwnedFd) -> Result<Object> {
        let (stat, path) = (rustix::fs::fstat(&file)?, self.of(&file)?);
        if self.take_turn_for(&path)? {
            return self.object(file);
        }
        let is_there = match paths::lstat(&path) {
            _ if path.is_relative() => false,
            Ok(there) => Inode::of(&there) == Inode::of(&stat),
            // A directory on the way is closed. The name still holds if the file is on the same mount as that.
            Err(Errno::ACCESS) if !is_deleted(&path) => {
                let closed = path.ancestors().find_map(|dir| paths::open_exact(CWD, dir).ok());
                closed.is_some_and(|dir| same_mount(dir, &file).is_ok())
            }
            Err(_) => false,
        };
        Ok(Object { file, stat, path: is_there.then(|| as_granted(path)) })
    }
}
