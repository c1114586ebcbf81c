//! Values and descriptors over a Unix socket.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MOST_FILES: usize = 8;

pub fn send(socket: &UnixStream, value: &impl Serialize, files: &[BorrowedFd]) -> io::Result<()> {
    let body = postcard::to_vec(value).map_err(io::Error::other)?;
    let frame = [&(body.len() as u64).to_ne_bytes()[..], &body].concat();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FILES))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() && !control.push(SendAncillaryMessage::ScmRights(files)) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let mut rest = frame.as_slice();
    while !rest.is_empty() {
        let sent =
            retry_on_intr(|| rustix::net::sendmsg(socket, &[IoSlice::new(rest)], &mut control, SendFlags::NOSIGNAL))?;
        control.clear();
        rest = &rest[sent..];
    }
    Ok(())
}

/// The next value from a trusted peer, and the descriptors that came with it.
pub fn receive<T: DeserializeOwned>(socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    receive_within(socket, usize::MAX)
}

/// As [`receive`], from a peer whose value may take no more than `limit` bytes.
pub fn receive_within<T: DeserializeOwned>(mut socket: &UnixStream, limit: usize) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut length = [0; 8];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FILES))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let first = retry_on_intr(|| {
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut length)], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    socket.read_exact(&mut length[first.bytes..])?;
    let files = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(files) => Some(files.collect()),
        _ => None,
    });
    let length = usize::try_from(u64::from_ne_bytes(length)).ok().filter(|length| *length <= limit);
    let mut body = vec![0; length.ok_or(io::ErrorKind::FileTooLarge)?];
    socket.read_exact(&mut body)?;
    Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, files.unwrap_or_default()))
}
