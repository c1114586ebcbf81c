//! The way from a toprope inside the jail to the one outside. It costs nothing until someone takes it.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::io::Result;

use super::{Broker, Reply};
use crate::channel::Message;
use crate::error::errno;

/// No such file exists. Opening it for writing gives a socket whose other end the supervisor has.
pub const DOOR: &str = "/dev/toprope";

impl Broker<'_, '_> {
    pub(super) fn admit_visitor(&self) -> Result<Reply> {
        let (inner, outer) = UnixStream::pair().map_err(errno)?;
        self.reporter.send_with(&Message::Visitor, Some(outer.as_fd()));
        Ok(Reply::File { file: inner.into(), close_on_exec: true })
    }
}
