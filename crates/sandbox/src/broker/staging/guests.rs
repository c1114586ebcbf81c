//! Drafts of a microVM's guest. Its file server carries out one open of the guest's as several calls, each by name, so
//! a name must lead to the draft for as long as that is open.

use rustix::fs::AtFlags;
use rustix::io::Result;
use toprope_policy::Boundary;

use crate::broker::Broker;
use crate::broker::record::Change;
use crate::broker::resolve::Entry;
use crate::paths::Inode;

impl Broker<'_, '_> {
    pub(super) fn serves_guest(&self) -> bool {
        self.grant.boundary == Boundary::Microvm
    }

    /// Gives a new file's name to an empty one, which loads nothing and cannot be run.
    pub(super) fn occupy(&mut self, entry: &Entry) -> Result<Option<Inode>> {
        if !self.serves_guest() || entry.stat.is_some() {
            return Ok(None);
        }
        self.note(Change::Create, &entry.path)?;
        let empty = super::create(&entry.dir, entry.name.as_slice())?;
        Ok(Some(Inode::of(&rustix::fs::fstat(empty)?)))
    }

    /// Removes the empty file, unless the host has put its own there. Returns what is at the name then.
    pub(super) fn vacate(&mut self, mut entry: Entry, empty: Option<Inode>) -> Result<Entry> {
        if entry.stat.is_some_and(|stat| Some(Inode::of(&stat)) == empty && stat.st_size == 0) {
            self.note(Change::Remove, &entry.path)?;
            rustix::fs::unlinkat(&entry.dir, &entry.name, AtFlags::empty())?;
            entry.stat = None;
        }
        Ok(entry)
    }
}
