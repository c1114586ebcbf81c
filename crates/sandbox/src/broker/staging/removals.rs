//! Protected files that git deletes. It must be able to, to switch branches, so the end of the run decides whether
//! each deletion stands.

use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode};
use rustix::io::Result;
use toprope_policy::grant::protected;

use super::origin::enclosing_repository;
use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::judge::Check;
use crate::broker::record::Change;
use crate::broker::resolve::Entry;
use crate::refusal::Objection;
use crate::{Held, Version, paths};

/// Every `npm install` of a project with husky deletes this, and then writes it again as it was.
const REMADE: &str = ".husky/_/husky.sh";

pub struct Removed {
    what: String,
    /// What comes back if the deletion does not stand.
    pub first: Version,
    /// The version that was deleted last.
    last: Version,
}

impl Broker<'_, '_> {
    /// Call it before a protected file is deleted. It has a `check` unless the grant lets it go.
    pub(in crate::broker) fn before_protected_removal(
        &mut self,
        caller: &Caller,
        entry: &Entry,
        check: Option<&Check>,
    ) -> Result<()> {
        // Nothing is known of a guest's programs.
        let by_git = (self.serves_guest() || is_git(caller)) && enclosing_repository(&entry.path).is_some();
        match check {
            Some(Check::Protected(what)) if by_git || entry.path.ends_with(REMADE) => {
                let version = self.read_version(entry)?;
                if !version.is_stand_in() {
                    self.remember(&entry.path, &version);
                    let earlier = self.staging.removed.remove(&entry.path);
                    let first = earlier.map_or_else(|| version.clone(), |earlier| earlier.first);
                    self.staging
                        .removed
                        .insert(entry.path.clone(), Removed { what: what.clone(), first, last: version });
                }
            }
            Some(check) => return Err(self.refuse(check.objection(&entry.path), "delete", &entry.path)),
            None if by_git => self.read_version(entry).iter().for_each(|version| self.remember(&entry.path, version)),
            None => {}
        }
        Ok(())
    }

    /// Puts back each file whose deletion does not stand, and returns those deletions that a person may approve.
    pub(super) fn finish_removals(&mut self) -> Vec<Held> {
        let mut held = Vec::new();
        for (path, Removed { what, first, last }) in std::mem::take(&mut self.staging.removed) {
            // Anyone may make an empty directory, so one is no replacement.
            let is_replaced = paths::lstat(&path).is_ok_and(|stat| paths::kind(&stat) != FileType::Directory);
            if is_replaced || self.removal_stands(&path, &last) {
                continue;
            }
            if let Err(error) = self.restore(&path, &first) {
                let reason = format_args!("it is protected, and could not be put back ({error}); run `toprope undo`");
                self.refuse(Objection::new("jail.protected", reason).unless_granted(&path), "delete", &path);
            } else if what == protected::POLICY {
                self.refuse(Check::Protected(what).objection(&path), "delete", &path);
            } else if !self.staging.held.contains_key(&path) {
                held.push(Held { path: path.into(), what, version: None });
            }
        }
        held
    }

    /// Whether `version` is safe in a commit, and the host's own commits leave it out or delete it.
    fn removal_stands(&mut self, path: &Path, version: &Version) -> bool {
        let Some((repository, name)) = enclosing_repository(path) else { return false };
        let (ledger, kind, bytes) = (&mut self.ledger, version.git_kind(), &version.bytes);
        ledger.vouches_committed(&repository, name, kind, bytes)
            && (ledger.vouches_absence(&repository, name) || ledger.vouches_removal(&repository, name, kind, bytes))
    }

    fn restore(&mut self, path: &Path, version: &Version) -> Result<()> {
        let missing: Vec<_> = path.ancestors().skip(1).take_while(|dir| paths::lstat(dir).is_err()).collect();
        for dir in missing.into_iter().rev() {
            let entry = Entry::at(dir)?;
            self.note(Change::Create, dir)?;
            rustix::fs::mkdirat(&entry.dir, &entry.name, Mode::from_raw_mode(0o755))?;
        }
        let entry = Entry::at(path)?;
        if entry.is_directory() {
            self.note(Change::Remove, path)?;
            rustix::fs::unlinkat(&entry.dir, &entry.name, AtFlags::REMOVEDIR)?;
        }
        self.publish(&entry, version, None)
    }
}

/// Any program can pass for git, so this only decides between a refusal now and one at the end.
pub fn is_git(caller: &Caller) -> bool {
    caller.program().is_ok_and(|program| program.ends_with(b"/git"))
}
