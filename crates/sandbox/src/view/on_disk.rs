//! A place on disk for the private layers of overlays. Before Linux 6.6 a tmpfs has no user attributes, and an overlay
//! on it can neither move a directory nor remove one of the host's.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use super::kept::tree;
use crate::paths;

/// In the state directory.
const PLACE: &str = "layers";

pub fn is_needed() -> bool {
    toprope_sys::linux_version() < (6, 6)
}

/// Makes a directory that is this process's until it exits. Those that are nobody's any more are removed.
pub fn claim(host: &OwnedFd, state: &Path) -> io::Result<File> {
    let place = paths::by_descriptor(host).join(paths::from_root(state)).join(PLACE);
    fs::create_dir_all(&place)?;
    let listing = File::open(&place)?;
    listing.lock()?;
    for entry in fs::read_dir(&place)?.flatten() {
        if File::open(entry.path()).is_ok_and(|dir| dir.try_lock().is_ok()) {
            // The next run tries again.
            let _ = tree::remove(&entry.path());
        }
    }
    let own = tempfile::tempdir_in(&place)?.keep();
    let lock = File::open(&own)?;
    lock.lock()?;
    std::mem::forget(lock);
    fs::create_dir(own.join(PLACE))?;
    File::open(own.join(PLACE))
}
