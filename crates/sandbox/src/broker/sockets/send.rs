//! Sending. A datagram carries its own address, and another thread can put a datagram socket in the place of a stream.
//! So the broker makes every call that could name an address.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::process::Pid;
use toprope_policy::grant::Promise;

use super::reach::{Destination, is_stream, is_udp};
use crate::broker::caller::Caller;
use crate::broker::{Broker, Reply};
use crate::channel::Message;
use crate::refusal::Objection;

/// A stream takes the rest in a later call, and no datagram is as large.
const MOST_BYTES: usize = 4 << 20;
/// The kernel's own bounds.
const MOST_PIECES: usize = 1024;
const MOST_FILES: usize = 253;
const MOST_CONTROL: usize = 20 << 10;
const HEADER: usize = size_of::<libc::cmsghdr>();

/// A message whose content is still in the caller's memory.
#[derive(Debug)]
pub struct Outgoing {
    pub socket: i32,
    pub flags: i32,
    pub address: Vec<u8>,
    /// Where each piece is, and its length.
    pub pieces: Vec<[u64; 2]>,
    pub control: Vec<u8>,
    /// Where `sendmmsg` wants the length. Only its first message is sent, and callers come again with the rest.
    pub count_at: Option<u64>,
}

impl Outgoing {
    /// Reads a `struct msghdr`.
    pub fn read(caller: &Caller, socket: i32, header: u64, flags: i32, is_first_of_many: bool) -> Result<Self> {
        let [name, name_length, pieces, count, control, control_length] = caller.words(header)?.map(|word| word as u64);
        let name_length =
            if name == 0 { 0 } else { (name_length as u32 as usize).min(size_of::<libc::sockaddr_storage>()) };
        if count > MOST_PIECES as u64 || control_length > MOST_CONTROL as u64 {
            return Err(Errno::MSGSIZE);
        }
        let pieces = caller.bytes(pieces, count as usize * 16)?;
        let piece = |raw: &[u8; 16]| [0, 1].map(|half| u64::from_ne_bytes(raw.as_chunks().0[half]));
        Ok(Self {
            socket,
            flags,
            address: caller.bytes(name, name_length)?,
            pieces: pieces.as_chunks().0.iter().map(piece).collect(),
            control: caller.bytes(control, control_length as usize)?,
            count_at: is_first_of_many.then(|| header.wrapping_add(size_of::<libc::msghdr>() as u64)),
        })
    }

    fn content(&self, caller: &Caller) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        for &[at, length] in &self.pieces {
            content.extend(caller.bytes(at, (length as usize).min(MOST_BYTES - content.len()))?);
        }
        Ok(content)
    }

    /// The descriptors that it passes on. Other control messages could choose a route or claim an identity.
    fn descriptors(&self) -> Result<Vec<i32>> {
        let (mut rest, mut numbers) = (self.control.as_slice(), Vec::new());
        while let Some((length, kind)) = rest.first_chunk::<HEADER>().and_then(|header| header.split_first_chunk()) {
            let length = usize::from_ne_bytes(*length);
            let data = rest.get(HEADER..length).ok_or(Errno::INVAL)?;
            if kind == [libc::SOL_SOCKET, libc::SCM_RIGHTS].map(i32::to_ne_bytes).as_flattened() {
                numbers.extend(data.as_chunks().0.iter().copied().map(i32::from_ne_bytes));
            }
            rest = rest.get(length.next_multiple_of(8)..).unwrap_or_default();
        }
        if numbers.len() > MOST_FILES || numbers.iter().any(|number| *number < 0) {
            Err(Errno::INVAL)
        } else {
            Ok(numbers)
        }
    }
}

/// All of a message, out of the caller's reach.
struct Parcel {
    socket: OwnedFd,
    to: Option<Destination>,
    content: Vec<u8>,
    files: Vec<OwnedFd>,
    flags: SendFlags,
    sender: Pid,
    count_at: Option<u64>,
}

impl Parcel {
    fn send(&self, from: usize, more: SendFlags) -> Result<usize> {
        let files: Vec<_> = self.files.iter().filter(|_| from == 0).map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FILES))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(&files));
        }
        let (content, flags) = ([IoSlice::new(&self.content[from..])], self.flags | more | SendFlags::NOSIGNAL);
        match &self.to {
            Some(to) => rustix::net::sendmsg_addr(&self.socket, &to.address, &content, &mut control, flags),
            None => rustix::net::sendmsg(&self.socket, &content, &mut control, flags),
        }
    }

    fn conclude(&self, sent: Result<usize>) -> Result<Reply> {
        if sent == Err(Errno::PIPE) && !self.flags.contains(SendFlags::NOSIGNAL) {
            toprope_sys::signal::send(self.sender, libc::SIGPIPE)?;
        }
        let Some(at) = self.count_at else { return Ok(Reply::Value(sent? as i64)) };
        toprope_sys::memory::write(self.sender, at, &(sent? as u32).to_ne_bytes()).map(|()| Reply::Value(1))
    }
}

impl Broker<'_, '_> {
    pub(in crate::broker) fn send(&mut self, caller: &Caller, message: &Outgoing) -> Result<Reply> {
        let Some(socket) = self.socket(caller, message.socket)? else { return self.send_unseen(caller) };
        let descriptors = message.descriptors()?;
        if !descriptors.is_empty() && !self.kernel.copies_descriptors {
            // Only a datagram socket is still held here, and the broker has no copies to pass on.
            return Err(Errno::OPNOTSUPP);
        }
        let is_addressed = !message.address.is_empty() && !is_stream(&socket)?;
        let (to, is_lost) = match is_addressed.then(|| self.destination(caller, &socket, &message.address)).transpose()
        {
            // UDP does not tell a sender that nobody is there.
            Err(Errno::CONNREFUSED) if is_udp(&socket)? => (None, true),
            to => (to?, false),
        };
        let parcel = Parcel {
            to,
            content: message.content(caller)?,
            files: descriptors.into_iter().map(|number| caller.file(number)).collect::<Result<_>>()?,
            // The pages of a send without a copy would be the broker's.
            flags: SendFlags::from_bits_retain((message.flags & !libc::MSG_ZEROCOPY) as u32),
            sender: caller.thread,
            count_at: message.count_at,
            socket,
        };
        if is_lost {
            return parcel.conclude(Ok(parcel.content.len()));
        }
        let waits = !parcel.flags.contains(SendFlags::DONTWAIT)
            && !rustix::fs::fcntl_getfl(&parcel.socket)?.contains(OFlags::NONBLOCK);
        let done = match parcel.send(0, SendFlags::DONTWAIT) {
            Err(Errno::AGAIN) if waits => 0,
            Ok(done) if waits && done < parcel.content.len() => done,
            sent => return parcel.conclude(sent),
        };
        Ok(Reply::Later(Box::new(move || match parcel.send(done, SendFlags::empty()) {
            Err(_) if done > 0 => parcel.conclude(Ok(done)),
            sent => parcel.conclude(sent.map(|rest| done + rest)),
        })))
    }

    /// On a stream that the broker cannot get hold of, the call may go on only if no datagram socket can take its place.
    fn send_unseen(&self, caller: &Caller) -> Result<Reply> {
        if !self.lent.has_made_datagram_socket()
            || caller.status([("Threads", 10)])? == [1]
            || self.grant.waived.contains(&Promise::Datagrams)
        {
            return Ok(Reply::Continue);
        }
        let reason = "this container refuses pidfd_getfd, so the call could send a datagram anywhere";
        let remedy = format!("allow that call in its seccomp profile, or {}", Promise::Datagrams.waiver());
        self.reporter
            .send(&Message::Refused(Objection::new("jail.datagrams", reason).unless(remedy).to("call", "sendmsg")));
        Err(Errno::PERM)
    }
}
