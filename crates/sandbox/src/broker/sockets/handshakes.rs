//! Lets a TCP connection on the host's loopback be made only with a listener of the jail's.
//!
//! The kernel's tables tell whose a port was a moment ago, and a request that gets no answer is repeated for minutes.
//! So the jail's listeners answer with the longest time to live, and a connecting socket takes no other answer. A
//! server of the host's never sees the handshake complete.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::io::Result;
use rustix::net::Shutdown;
use toprope_sys::net::{awaits_answer, require_hops, send_with_hops};

use crate::bare::ports;
use crate::error::errno;

const MARK: u8 = u8::MAX;
const LOOK_EVERY: Duration = Duration::from_millis(50);

#[derive(Default, Clone)]
pub struct Handshakes(Arc<Mutex<Pending>>);

#[derive(Default)]
struct Pending {
    /// By inode.
    sockets: HashMap<u64, Handshake>,
    is_watched: bool,
}

struct Handshake {
    socket: OwnedFd,
    to: SocketAddr,
    /// How many calls of `connect` have yet to return.
    calls: usize,
}

pub fn mark_listener(socket: &OwnedFd) -> Result<()> {
    send_with_hops(socket, MARK)
}

impl Handshakes {
    /// Call it before `socket` connects, and drop the result after.
    pub fn begin(&self, socket: &OwnedFd, to: SocketAddr) -> Result<Attempt> {
        let (inode, socket) = (rustix::fs::fstat(socket)?.st_ino, socket.try_clone().map_err(errno)?);
        let mut pending = self.lock();
        if !pending.is_watched {
            let all = self.clone();
            toprope_sys::thread::spawn(move || while all.look() {})?;
            pending.is_watched = true;
        }
        require_hops(&socket, MARK)?;
        let handshake = pending.sockets.entry(inode).or_insert(Handshake { socket, to, calls: 0 });
        (handshake.to, handshake.calls) = (to, handshake.calls + 1);
        Ok(Attempt(self.clone(), inode))
    }

    /// Ends the handshakes whose listener has gone, since the kernel's refusal has no mark. Returns whether to go on.
    fn look(&self) -> bool {
        std::thread::sleep(LOOK_EVERY);
        let (mut pending, mut is_served) = (self.lock(), HashMap::new());
        pending.sockets.retain(|_, handshake| {
            let to = handshake.to;
            if awaits_answer(&handshake.socket) == Ok(true)
                && !*is_served.entry(to).or_insert_with(|| ports::has_listener(to, |_| false))
            {
                let _ = rustix::net::shutdown(&handshake.socket, Shutdown::Both);
            }
            !handshake.conclude()
        });
        pending.is_watched = !pending.sockets.is_empty();
        pending.is_watched
    }

    fn lock(&self) -> MutexGuard<'_, Pending> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Handshake {
    /// Once it is over the socket takes any packet again, or it would miss the resets that the kernel sends.
    fn conclude(&self) -> bool {
        self.calls == 0 && awaits_answer(&self.socket) == Ok(false) && require_hops(&self.socket, 0).is_ok()
    }
}

pub struct Attempt(Handshakes, u64);

impl Drop for Attempt {
    fn drop(&mut self) {
        let mut pending = self.0.lock();
        let Some(handshake) = pending.sockets.get_mut(&self.1) else { return };
        handshake.calls -= 1;
        if handshake.conclude() {
            pending.sockets.remove(&self.1);
        }
    }
}
