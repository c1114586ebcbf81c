//! What the broker does in the place of mounts, where the jail has none.

mod claims;
mod copies;
mod detour;
mod ipc;
mod read;
mod terminals;

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;
use rustix::io::{Errno, Result};
use toprope_policy::grant::Rights;

pub use detour::Detour;
pub use ipc::Ipc;

use super::Broker;
use super::judge::Leave;
use crate::bare::{self, Bare, Mirror};
use crate::paths::{self, Inode};
use crate::refusal::Objection;
use crate::view::{Cover, Node, View};

pub struct Unmounted<'a> {
    bare: &'a Bare,
    pub claims: claims::Claims<'a>,
    copies: copies::Copies,
    terminals: terminals::Terminals,
    segments: ipc::Objects,
    /// Each covered file's path, so that it stays covered under any name. The descriptor keeps its number from reuse.
    covered: HashMap<Inode, (&'a Path, OwnedFd)>,
    /// The last parts of the masked files' paths.
    masked_names: HashSet<&'a OsStr>,
}

impl<'a> Unmounted<'a> {
    pub fn new(bare: &'a Bare, view: &'a View) -> Self {
        let covers = view.nodes().filter(|(_, node)| matches!(node, Node::Cover(_)));
        let pin = |(path, _)| {
            let file = paths::open_exact(CWD, path).ok()?;
            Some((Inode::of(&rustix::fs::fstat(&file).ok()?), (path, file)))
        };
        let masked = view.nodes().filter(|(_, node)| matches!(node, Node::Cover(Cover::Masked { .. })));
        Self {
            bare,
            claims: claims::Claims::new(bare),
            copies: Default::default(),
            terminals: Default::default(),
            segments: Default::default(),
            masked_names: masked.filter_map(|(path, _)| path.file_name()).collect(),
            covered: covers.filter_map(pin).collect(),
        }
    }

    pub fn resolver(&self) -> &std::net::UdpSocket {
        &self.bare.resolver
    }

    /// Call it after each call.
    pub fn settle(&mut self, succeeded: bool) {
        self.claims.settle(succeeded);
    }

    /// Removes what the command made outside its mirror, and leaves in the caches only what is to be kept.
    pub fn finish(&mut self, view: &View) {
        self.bare.clear();
        if view.kept.saves() {
            self.bare.mirror.drop_cache_links(view);
        }
        self.segments.remove_all();
    }

    fn is_private(&self, view: &View, path: &Path) -> bool {
        self.bare.mirror.original(path).is_some() || self.claims.holds(view, path)
    }
}

impl Broker<'_, '_> {
    /// The terms for a `path` that a mount would have made private. `None` for the others.
    pub(super) fn consider_unmounted(
        &self,
        needed: Rights,
        path: &Path,
    ) -> Option<std::result::Result<Leave, Objection>> {
        let unmounted = self.unmounted.as_ref()?;
        if let Some(original) = unmounted.bare.mirror.original(path) {
            let is_meant_for_host = self.stands_in_for_host(&original) && !self.is_beside_granted_file(&original);
            return Some(if is_meant_for_host { Err(self.outside(&original)) } else { Ok(Leave::Private) });
        }
        if unmounted.claims.admits(self.view, needed, path) {
            return Some(Ok(Leave::Private));
        }
        let is_hosts =
            matches!(self.view.enclosing(path), None | Some((_, Node::Scratch | Node::Cache | Node::File(_))));
        is_hosts.then(|| Err(self.outside(path)))
    }

    /// Fails as a move or a link between two mounts would. The caller then copies, which the journal can follow.
    pub(super) fn same_side(&self, from: &Path, to: &Path) -> Result<()> {
        let Some(unmounted) = &self.unmounted else { return Ok(()) };
        let is_granted = |path| {
            let node = self.view.enclosing(path).filter(|_| !unmounted.is_private(self.view, path));
            matches!(node, Some((_, Node::Granted { .. } | Node::Blind | Node::Awaited | Node::Cover(_))))
        };
        if is_granted(from) == is_granted(to) { Ok(()) } else { Err(Errno::XDEV) }
    }

    /// The name that the user knows `path` by.
    pub(super) fn original(&self, path: &Path) -> PathBuf {
        self.unmounted.as_ref().and_then(|own| own.bare.mirror.original(path)).unwrap_or_else(|| path.to_owned())
    }

    /// Where the jail keeps a private `path` of the view.
    pub(super) fn private(&self, path: &Path) -> PathBuf {
        self.unmounted.as_ref().map_or_else(|| path.to_owned(), |own| own.bare.mirror.private(path))
    }

    /// Whether `path` is one of the host's that tools try by name, and mostly do without.
    pub(super) fn is_tried_by_name(&self, path: &Path) -> bool {
        self.unmounted.is_some()
            && self.grant.dirs.seal(path).is_none()
            && ((Mirror::holds(self.view, path) && self.is_tools(path))
                || bare::shared_around(self.view, path).is_some_and(|dir| {
                    !path.parent().is_some_and(|parent| parent != dir && self.view.beneath(parent).next().is_some())
                }))
    }

    /// Whether the jail made the terminal at `path`.
    pub(super) fn is_own_terminal(&self, path: &Path) -> bool {
        path.parent().is_some_and(|dir| dir == "/dev/pts")
            && self.unmounted.as_ref().is_none_or(|own| own.terminals.find(path).is_some())
    }
}
