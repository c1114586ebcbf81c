//! Drafts of a microVM's guest. Its file server carries out one open of the guest's as several calls, each by name, so
//! a name must lead to the draft for as long as that is open.

use std::path::Path;

use rustix::fs::{AtFlags, Mode};
use rustix::io::Result;
use toprope_policy::Boundary;

use super::drafts::Draft;
use crate::broker::Broker;
use crate::broker::call::Attribute;
use crate::broker::record::Change;
use crate::broker::resolve::Entry;
use crate::paths::Inode;

impl Broker<'_, '_> {
    pub(super) fn serves_guest(&self) -> bool {
        self.grant.boundary == Boundary::Microvm
    }

    pub(super) fn guests_draft(&self, path: &Path) -> Option<&Draft> {
        self.staging.open.iter().find(|draft| self.serves_guest() && draft.path == path)
    }

    /// Sets an attribute of the draft at `path`, if there is one. Only its mode will be kept.
    pub(in crate::broker) fn set_on_draft(&self, path: &Path, attribute: &Attribute) -> Option<Result<()>> {
        let draft = self.guests_draft(path)?;
        let Attribute::Mode(mode) = attribute else { return Some(Ok(())) };
        Some(rustix::fs::fchmod(&draft.file, Mode::from_raw_mode(mode & 0o777)))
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
