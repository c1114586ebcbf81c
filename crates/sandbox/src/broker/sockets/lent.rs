//! The command's sockets that the broker has a copy of. Where it cannot copy a descriptor out of the command, it makes
//! each socket itself, and keeps a copy until that is connected, listening or closed.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::FileType;
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType};
use rustix::process::Pid;

use super::datagrams::Client;
use super::reach::{is_stream, is_udp};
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
    /// By inode.
    pub(super) clients: HashMap<u64, Client>,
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

    pub(super) fn has_made(&self, datagram_socket: u64) -> bool {
        self.datagrams.contains(&datagram_socket)
    }

    /// A copy of the socket with this inode, if it is held or one of the run's processes has it open.
    pub(super) fn find(&self, inode: u64) -> Option<OwnedFd> {
        if let Some(copy) = lock(&self.copies).get(&inode) {
            return copy.try_clone().ok();
        }
        let copy = |(process, number, _)| Caller::new(process).and_then(|owner| owner.file(number)).ok();
        let is_it = |file: &OwnedFd| {
            rustix::fs::fstat(file).is_ok_and(|stat| stat.st_ino == inode && paths::kind(&stat) == FileType::Socket)
        };
        // One look can miss a process whose parent ends meanwhile.
        (0..2).flat_map(|_| open_sockets()).filter(|open| open.2 == inode).filter_map(copy).find(is_it)
    }

    /// Keeps `socket`, and so its address, until the command has closed it.
    pub(super) fn hold(&self, inode: u64, socket: OwnedFd) {
        lock(&self.copies).insert(inode, socket);
    }

    pub(super) fn turn_away_clients_of(&mut self, server: u64) {
        self.clients.values_mut().filter(|client| client.server == Some(server)).for_each(Client::turn_away);
    }

    pub fn drop_closed(&mut self) {
        let mut copies = lock(&self.copies);
        if copies.is_empty() && self.clients.is_empty() {
            return;
        }
        let mut open: HashSet<_> = open_sockets().map(|(_, _, inode)| inode).collect();
        if !copies.keys().chain(self.clients.keys()).all(|inode| open.contains(inode)) {
            open.extend(open_sockets().map(|(_, _, inode)| inode));
        }
        // A client that seems closed may only be hidden, on its way through another socket.
        self.clients.retain(|inode, client| {
            if client.server.is_some_and(|server| !open.contains(&server) || !open.contains(inode)) {
                client.turn_away();
            }
            open.contains(inode)
        });
        copies.retain(|inode, _| open.contains(inode));
    }
}

/// Each socket that the run has open: the process, the descriptor and the inode.
fn open_sockets() -> impl Iterator<Item = (Pid, i32, u64)> {
    processes::all().into_iter().flat_map(|process| {
        let links = paths::walk(Path::new(&format!("/proc/{process}/fd")), Some(1));
        let describe = |link: walkdir::DirEntry| {
            let text = link.path().read_link().ok()?;
            let inode = text.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()?;
            Some((process, link.file_name().to_str()?.parse().ok()?, inode))
        };
        links.filter_map(describe).collect::<Vec<_>>()
    })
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
        if is_udp(&socket)? {
            // Even a send that fails gives it a port, on every interface.
            toprope_sys::net::receive_only_from_loopback(&socket)?;
        }
        if !self.kernel.copies_descriptors {
            self.lent.hold(inode, socket.try_clone().map_err(errno)?);
        }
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
