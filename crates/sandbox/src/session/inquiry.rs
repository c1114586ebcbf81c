//! A run's question to its session's holder, which is answered while the run plans its view.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use toprope_policy::grant::Grant;

use super::holder::Ask;
use super::lookout::Search;
use super::standby::{Basis, Key, Start};
use super::{Lease, lease};
use crate::{Job, frames};

pub struct Inquiry {
    holder: UnixStream,
    reply: OnceCell<(Reply, Vec<OwnedFd>)>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Reply {
    /// What the search of the workspace would find, if that is known.
    pub found: Option<Vec<OsString>>,
    /// Of a waiting jail that is likely to suit. Its sockets come with it.
    pub key: Option<Key>,
}

impl Inquiry {
    /// `wish` is for a run whose jail can be built ahead.
    pub fn new(id: &str, grant: &Grant, command: &Job, wish: Option<(Basis, Start)>) -> Option<Self> {
        let holder = lease::find(&grant.dirs.state, id).ok()??;
        let search = Search::new(&grant.workspace, command.cwd, &grant.dirs.state)?;
        let streams = if wish.is_some() { &command.streams[..] } else { &[] };
        frames::send(&holder, &Ask::Inquire { search, wish: wish.map(Box::new), idle: lease::idle(grant) }, streams)
            .ok()?;
        Some(Self { holder, reply: OnceCell::new() })
    }

    fn reply(&self) -> &Reply {
        &self.reply.get_or_init(|| frames::receive(&self.holder).unwrap_or_default()).0
    }

    /// What the search of the workspace would find.
    pub fn answer(&self) -> Option<BTreeSet<PathBuf>> {
        Some(self.reply().found.as_ref()?.iter().map(Into::into).collect())
    }

    /// A lease with the jail that was got ready, if it is the one that `key` asks for.
    pub fn lease(self, key: Key) -> Option<Lease> {
        (self.reply().key == Some(key)).then_some(())?;
        Some(Lease::of(self.holder, Some(self.reply.into_inner()?.1.into())))
    }
}
