//! Calls on files and mounts.

use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use rustix::fs::{FileType, Mode};
use rustix::io::{Errno, Result};
use rustix::mount::MountAttrFlags;
use rustix::path::Arg;

use crate::check;

/// `fchmodat2` has this number on every architecture.
pub const SYS_FCHMODAT2: libc::c_long = 452;

/// Sets the mode of the file that `file` refers to, even if it was opened with `O_PATH`.
pub fn set_mode(file: impl AsFd, mode: u32) -> Result<()> {
    let (fd, flags) = (file.as_fd().as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_SYMLINK_NOFOLLOW);
    // SAFETY: the only pointer is a static, NUL-terminated string that the kernel reads.
    match check(unsafe { libc::syscall(SYS_FCHMODAT2, fd, c"".as_ptr(), mode, flags) }) {
        // Linux has the call from 6.6, and a container's filter may refuse what it does not know.
        Err(Errno::NOSYS | Errno::PERM) => match FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode) {
            FileType::Symlink => Err(Errno::OPNOTSUPP),
            _ => rustix::fs::chmod(format!("/proc/self/fd/{fd}"), Mode::from_raw_mode(mode)),
        },
        other => other.map(drop),
    }
}

/// Unlike `ftruncate`, this leaves the times alone on some file systems if the length is unchanged.
pub fn truncate(path: &Path, length: u64) -> Result<()> {
    // SAFETY: the only pointer is a NUL-terminated string that outlives the call.
    path.into_with_c_str(|path| check(unsafe { libc::truncate(path.as_ptr(), length as libc::off_t) }).map(drop))
}

/// Adds `attributes` to a mount and to every mount beneath it.
pub fn restrict_mounts(tree: impl AsFd, attributes: MountAttrFlags) -> Result<()> {
    // The fields of `struct mount_attr`: set, clear, propagation, user namespace.
    let change: [u64; 4] = [attributes.bits().into(), 0, 0, 0];
    let (fd, flags) = (tree.as_fd().as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_RECURSIVE);
    // SAFETY: the kernel reads a static string and exactly the bytes of `change`, which outlives the call.
    let returned = unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, change.as_ptr(), size_of_val(&change))
    };
    check(returned).map(drop)
}

/// Whether any descriptor or mapping can still write to the caller's own file, which `file`
/// must have open for reading only. The kernel grants a read lease exactly when none can.
pub fn has_writers(file: impl AsFd) -> Result<bool> {
    const F_SETSIG: libc::c_int = 10;
    // A writer that arrives during the lease raises SIGIO, which kills. SIGURG is ignored by default.
    // SAFETY: `F_SETSIG` takes an integer and touches no memory of ours.
    check(unsafe { libc::fcntl(file.as_fd().as_raw_fd(), F_SETSIG, libc::SIGURG) })?;
    // SAFETY: `F_SETLEASE` takes an integer and touches no memory of ours.
    let lease = |kind: libc::c_int| check(unsafe { libc::fcntl(file.as_fd().as_raw_fd(), libc::F_SETLEASE, kind) });
    match lease(libc::F_RDLCK) {
        Ok(_) => lease(libc::F_UNLCK).map(|_| false),
        Err(Errno::AGAIN) => Ok(true),
        Err(error) => Err(error),
    }
}
