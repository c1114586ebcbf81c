//! Thin, safe wrappers over the system calls that rustix lacks or leaves unsafe.
//! This is the only crate with `unsafe`.

pub mod clock;
pub mod file;
pub mod memory;
pub mod net;
pub mod notify;
pub mod process;
pub mod signal;
pub mod spawn;
pub mod thread;

use rustix::io::{Errno, Result};

/// Turns libc's "-1 and errno" into a `Result`.
fn check<T: Into<i64> + Copy>(returned: T) -> Result<T> {
    if returned.into() == -1 { Err(last_error()) } else { Ok(returned) }
}

fn last_error() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}
