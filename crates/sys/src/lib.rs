//! Thin, safe wrappers over the system calls that rustix lacks or leaves unsafe.
//! This is the only crate with `unsafe`.

pub mod clock;
#[cfg(target_arch = "x86_64")]
mod entry;
pub mod file;
pub mod ipc;
pub mod memory;
pub mod net;
pub mod notify;
pub mod process;
pub mod signal;
pub mod spawn;
pub mod thread;

use rustix::io::{Errno, Result};

/// The kernel's major and minor version, for the few differences that cannot be tried out.
pub fn linux_version() -> (u32, u32) {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// The version of Landlock's interface, or 0 if it is absent or switched off.
pub fn landlock_abi() -> u32 {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no attributes, and makes no descriptor.
    let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0usize, VERSION) };
    abi.try_into().unwrap_or(0)
}

/// Turns libc's "-1 and errno" into a `Result`.
fn check<T: Into<i64> + Copy>(returned: T) -> Result<T> {
    if returned.into() == -1 { Err(last_error()) } else { Ok(returned) }
}

fn last_error() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}
