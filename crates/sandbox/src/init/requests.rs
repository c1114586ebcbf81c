//! The broker's way to have the keeper mount something. A request can only name a node of the view.

use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{FileType, Mode};
use rustix::io::{Errno, Result};

use crate::error::errno;
use crate::view::mount::Mounts;
use crate::view::{Cover, Node, View};

/// The keeper stops answering when the command ends, and a killed caller's request may be under way.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Requests(Option<UnixDatagram>);

impl Requests {
    /// Also returns the keeper's end, if the view has anything to ask about.
    pub fn new(view: &View, has_mounts: bool) -> std::io::Result<(Self, Option<UnixDatagram>)> {
        let may_ask =
            |(path, node): (&Path, &Node)| matches!(node, Node::Cover(Cover::GitConfig(_))) || view.is_removable(path);
        if !has_mounts || !view.nodes().any(may_ask) {
            return Ok((Self(None), None));
        }
        let (broker, keeper) = UnixDatagram::pair()?;
        keeper.set_nonblocking(true)?;
        broker.set_read_timeout(Some(PATIENCE))?;
        Ok((Self(Some(broker)), Some(keeper)))
    }

    /// Has an awaited path made on the host and shown in the jail.
    pub fn admit(&self, view: &View, path: &Path, kind: FileType, mode: Mode) -> Result<()> {
        self.request(view, path, kind.as_raw_mode() | mode.as_raw_mode())
    }

    /// Has a granted path that is a mount of its own deleted on the host, and taken out of the jail.
    pub fn remove(&self, view: &View, path: &Path) -> Result<()> {
        self.request(view, path, 0)
    }

    /// Has a cover brought up to date with the host's file.
    pub fn renew(&self, view: &View, path: &Path) -> Result<()> {
        self.request(view, path, 0)
    }

    fn request(&self, view: &View, path: &Path, mode: u32) -> Result<()> {
        let (Some(socket), Some(index)) = (&self.0, view.nodes().position(|(at, _)| at == path)) else {
            return Err(Errno::NOENT);
        };
        let request = [index as u32, mode];
        socket.send(request.map(u32::to_ne_bytes).as_flattened()).map_err(errno)?;
        let mut answer = [0; 4];
        socket.recv(&mut answer).map_err(errno)?;
        match i32::from_ne_bytes(answer) {
            0 => Ok(()),
            error => Err(Errno::from_raw_os_error(error)),
        }
    }

    /// Answers one waiting request, if there is one.
    pub(super) fn answer(socket: &UnixDatagram, mounts: &Mounts, view: &View) {
        let mut request = [[0; 4]; 2];
        let Ok(_) = socket.recv(request.as_flattened_mut()) else { return };
        let [index, mode] = request.map(u32::from_ne_bytes);
        let result = match view.nodes().nth(index as usize) {
            Some((path, _)) if view.is_removable(path) && mode == 0 => mounts.withdraw(path),
            Some((path, _)) if view.is_removable(path) => {
                mounts.admit(path, FileType::from_raw_mode(mode), Mode::from_raw_mode(mode))
            }
            Some((path, Node::Cover(cover))) => mounts.renew(path, cover),
            _ => Err(Errno::NOENT),
        };
        let _ = socket.send(&result.err().map_or(0, Errno::raw_os_error).to_ne_bytes());
    }
}
