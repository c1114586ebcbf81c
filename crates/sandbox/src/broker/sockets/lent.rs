//! Sockets, where the broker cannot copy a descriptor out of the command. It makes each one itself, and keeps a copy
//! until the socket is connected, listening or closed.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::FileType;
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType};

use super::reach::is_stream;
use crate::broker::caller::Caller;
use crate::broker::{Broker, Reply};
use crate::error::errno;
use crate::{paths, processes};

/// Looking for the closed ones reads every descriptor in the jail.
const SWEEP_EVERY: usize = 32;

#[derive(Default)]
pub struct Lent {
    /// By inode.
    copies: Arc<Mutex<HashMap<u64, OwnedFd>>>,
    /// Every socket so far that could be given an address with each message.
    datagrams: HashSet<u64>,
    made: usize,
}

impl Lent {
    pub fn has_made_datagram_socket(&self) -> bool {
        !self.datagrams.is_empty()
    }

    /// What to call with whether `socket` has been connected. The peer must see the end when the command closes it.
    pub fn release_when_done(&self, socket: &OwnedFd) -> Result<impl FnOnce(bool) + Send + use<>> {
        let (copies, inode, is_stream) = (self.copies.clone(), rustix::fs::fstat(socket)?.st_ino, is_stream(socket)?);
        Ok(move |is_done| drop((is_done && is_stream).then(|| lock(&copies).remove(&inode))))
    }

    pub fn drop_closed(&mut self) {
        let mut copies = lock(&self.copies);
        if copies.is_empty() {
            return;
        }
        let tables = processes::all().into_iter().map(|process| format!("/proc/{process}/fd"));
        let links = tables.flat_map(|table| paths::walk(Path::new(&table), Some(1)));
        let open: HashSet<_> = links.filter_map(|link| link.path().read_link().ok()).collect();
        copies.retain(|inode, _| open.contains(Path::new(&format!("socket:[{inode}]"))));
    }
}

fn lock(copies: &Mutex<HashMap<u64, OwnedFd>>) -> MutexGuard<'_, HashMap<u64, OwnedFd>> {
    copies.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Broker<'_, '_> {
    /// The filter has checked the family, the type and the protocol.
    pub(in crate::broker) fn make_socket(&mut self, family: i32, kind: i32, protocol: i32) -> Result<Reply> {
        self.lent.made += 1;
        if self.lent.made.is_multiple_of(SWEEP_EVERY) {
            self.lent.drop_closed();
        }
        let (family, flags) =
            (AddressFamily::from_raw(family as u16), SocketFlags::from_bits_retain(kind as u32 & !0xF));
        let protocol = std::num::NonZeroU32::new(protocol as u32).map(Protocol::from_raw);
        let socket = rustix::net::socket_with(family, SocketType::from_raw(kind as u32 & 0xF), flags, protocol)?;
        let inode = rustix::fs::fstat(&socket)?.st_ino;
        self.lent.datagrams.extend((family != AddressFamily::NETLINK && !is_stream(&socket)?).then_some(inode));
        lock(&self.lent.copies).insert(inode, socket.try_clone().map_err(errno)?);
        Ok(Reply::File { file: socket, close_on_exec: flags.contains(SocketFlags::CLOEXEC) })
    }

    /// The socket behind a descriptor of the caller's. `None` if it is a stream that the broker cannot get hold of.
    pub(super) fn socket(&self, caller: &Caller, number: i32) -> Result<Option<OwnedFd>> {
        let file = caller.file(if number < 0 { return Err(Errno::BADF) } else { number })?;
        if self.kernel.copies_descriptors {
            return Ok(Some(file));
        }
        let stat = rustix::fs::fstat(&file)?;
        match lock(&self.lent.copies).get(&stat.st_ino) {
            _ if paths::kind(&stat) != FileType::Socket => Err(Errno::NOTSOCK),
            Some(copy) => copy.try_clone().map(Some).map_err(errno),
            None if self.lent.datagrams.contains(&stat.st_ino) => Err(Errno::BADF),
            None => Ok(None),
        }
    }
}
