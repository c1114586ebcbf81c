//! Pseudo-terminals. The host's lie in the same directory as those that the command makes.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Stat};
use rustix::io::{Errno, Result};

use crate::paths;

#[derive(Default)]
pub struct Terminals(HashMap<PathBuf, OwnedFd>);

impl Terminals {
    /// Notes the terminal that a new `master` controls.
    pub fn adopt(&mut self, master: &OwnedFd) -> Result<()> {
        let path = paths::of(rustix::pty::ptsname(master, Vec::new())?.as_bytes()).to_owned();
        let handle = paths::open_exact(CWD, &path)?;
        self.0.insert(path, handle);
        Ok(())
    }

    pub fn find(&self, path: &Path) -> Option<&OwnedFd> {
        self.0.get(path).filter(|handle| live(handle).is_some())
    }

    pub fn with_number(&self, device: i32) -> Result<&OwnedFd> {
        let is_it = |handle: &&OwnedFd| live(handle).is_some_and(|stat| stat.st_rdev == u64::from(device as u32));
        self.0.values().find(is_it).ok_or(Errno::NXIO)
    }
}

/// Once its master is closed, the name and the number may be those of a terminal of the host's.
fn live(handle: &OwnedFd) -> Option<Stat> {
    rustix::fs::fstat(handle).ok().filter(|stat| stat.st_nlink > 0)
}
