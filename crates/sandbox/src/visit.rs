//! A toprope inside a jail cannot make another, since a process has only one broker. It asks the one outside.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::process::Signal;
pub use toprope_sys::process::detached;

use crate::channel::TO_ALL;
use crate::environment::Variables;
use crate::supervisor::{readable, signals, terminal};
use crate::{DOOR, frames};

/// Whom a run is for, if that is a process in another jail.
#[derive(Clone, Copy)]
pub struct Visitor<'a> {
    /// Each byte from it is a signal for the command, and its end ends the run.
    pub socket: &'a UnixStream,
    /// The command gets these, as far as they are allowed. They have no say in what the jail shows or trusts.
    pub env: &'a Variables,
    /// Patterns of further variables to take from `env`.
    pub passed: &'a [String],
}

/// Sends `request` and the standard streams out of the jail, and then passes signals on, until `hear` has the last word.
pub fn call<R>(request: &str, mut hear: impl FnMut(String) -> io::Result<Option<R>>) -> io::Result<R> {
    let socket = UnixStream::from(OwnedFd::from(File::options().read(true).write(true).open(DOOR)?));
    let streams: [BorrowedFd; 3] = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
    let mut signals = signals::Relay::for_visit(terminal::device(streams).is_none())?;
    // If it is turned away at once, the reason is still there to read.
    let _ = frames::send(&socket, &request, &streams);
    loop {
        let sources = [Some(socket.as_fd()), Some(signals.as_fd())];
        let [speaks, signalled] = readable(sources, None).map_err(io::Error::other)?;
        if signalled {
            signals.pass_on(&socket);
        }
        if speaks && let Some(result) = hear(frames::receive(&socket)?.0)? {
            return Ok(result);
        }
    }
}

/// Waits for the next signal from a visitor. `None` when it has gone.
pub fn next_signal(socket: &UnixStream) -> Option<Signal> {
    Signal::from_named_raw((next_byte(socket)? & !TO_ALL).into())
}

pub(crate) fn next_byte(socket: &UnixStream) -> Option<u8> {
    let mut byte = [0];
    (rustix::io::retry_on_intr(|| rustix::io::read(socket, &mut byte)) == Ok(1)).then_some(byte[0])
}

/// Whether a toprope outside can be reached, which also tells of a jail that has no mounts of its own.
pub fn has_door() -> bool {
    File::options().read(true).write(true).open(DOOR).is_ok_and(|door| rustix::net::getsockname(door).is_ok())
}

/// Whether this process is in a jail, whatever its variables say.
pub fn is_jailed() -> bool {
    crate::paths::lstat(&std::path::Path::new("/").join(crate::view::mount::BACKSTAGE)).is_ok()
}
