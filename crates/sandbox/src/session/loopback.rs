//! Keeps runs apart on a loopback that they share. Any of them can connect to another's door, so a door lets in only
//! the connections that its own broker made.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use crate::frames;

/// The broker names a connection just after it has made it.
const PATIENCE: Duration = Duration::from_secs(2);

/// A door's port, and where the connection comes from.
type Caller = (u16, SocketAddr);

/// The broker's end.
pub struct Voucher(pub UnixStream);

/// The proxy's end.
pub struct Doorman {
    socket: UnixStream,
    expected: Mutex<HashSet<Caller>>,
}

pub fn pair() -> io::Result<(Voucher, Doorman)> {
    UnixStream::pair().map(|(inner, socket)| (Voucher(inner), Doorman::new(socket)))
}

fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}

impl Voucher {
    pub fn vouch(&self, door: u16, socket: &OwnedFd) {
        if let Ok(Ok(source)) = rustix::net::getsockname(socket).map(SocketAddr::try_from) {
            // Without it the connection is turned away.
            let _ = frames::send(&self.0, &(door, canonical(source)), &[]);
        }
    }
}

impl AsFd for Voucher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Doorman {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, expected: Mutex::default() }
    }

    pub fn admits(&self, door: u16, source: SocketAddr) -> bool {
        let mut expected = self.expected.lock().unwrap_or_else(PoisonError::into_inner);
        let deadline = Instant::now() + PATIENCE;
        while !expected.remove(&(door, canonical(source))) {
            let wait = deadline.saturating_duration_since(Instant::now()).try_into().ok();
            let mut ready = [PollFd::new(&self.socket, PollFlags::IN)];
            if rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, wait.as_ref())) != Ok(1) {
                return false;
            }
            let Ok((caller, _)) = frames::receive(&self.socket) else { return false };
            expected.insert(caller);
        }
        true
    }
}

/// Whether any run on this loopback listens on a TCP port.
pub fn is_served(port: u16) -> bool {
    const LISTENING: &str = "0A";
    let port = format!(":{port:04X}");
    let listens = |line: &str| {
        let mut fields = line.split_whitespace();
        fields.nth(1).is_some_and(|local| local.ends_with(&port)) && fields.nth(1) == Some(LISTENING)
    };
    let table = |name| std::fs::read_to_string(format!("/proc/thread-self/net/{name}")).unwrap_or_default();
    ["tcp", "tcp6"].into_iter().any(|name| table(name).lines().any(listens))
}
