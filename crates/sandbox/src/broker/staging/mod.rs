//! Changes to files that a host program would load.
//!
//! The command writes to a file with no name. Once nothing can write to it any more, its content is
//! judged, and it is published, refused, or held for a person to approve.

mod drafts;
mod files;
mod guests;
mod hooks;
mod links;
mod origin;
mod removals;

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::io::Result;
use toprope_policy::grant::{beneath, protected};

pub use files::create;

use super::Broker;
use super::judge::Check;
use super::resolve::Entry;
use crate::paths::Inode;
use crate::{Held, Version, VersionKind};

/// Bounds one checked file, and all held ones together.
const SIZE_LIMIT: usize = 64 << 20;
const MOST_HELD: usize = 10_000;

#[derive(Default)]
pub struct Staging {
    open: Vec<drafts::Draft>,
    hooks: hooks::Hooks,
    stand_ins: Vec<links::StandIn>,
    held: BTreeMap<PathBuf, (String, Version)>,
    /// What git deleted at the top of the workspace, which may have to come back.
    removed: BTreeMap<PathBuf, removals::Removed>,
    /// Files that passed their check in this run. Their times, and git's files' modes, may be set.
    pub published: HashSet<Inode>,
}

impl Staging {
    pub fn held(&mut self, path: &Path) -> Option<&mut Version> {
        self.held.get_mut(path).map(|(_, version)| version)
    }

    fn drop_held(&mut self, path: &Path) -> bool {
        self.held.remove(path).is_some()
    }

    /// Forgets what the command wrote at `path`, and says whether it had written anything.
    pub fn drop_unwritten(&mut self, path: &Path) -> bool {
        let was_open = self.open.extract_if(.., |draft| draft.path == path && draft.empty.is_none()).count() > 0;
        self.drop_held(path) || was_open
    }

    /// Held files go where their directory goes.
    pub fn follow_rename(&mut self, from: &Path, to: &Path) {
        for draft in &mut self.open {
            draft.path = beneath(&draft.path, from).map_or_else(|| draft.path.clone(), |rest| to.join(rest));
        }
        let moved: Vec<_> = self.held.extract_if(.., |path, _| beneath(path, from).is_some()).collect();
        self.held.extend(moved.into_iter().filter_map(|(path, held)| Some((to.join(beneath(&path, from)?), held))));
    }
}

impl Broker<'_, '_> {
    /// Call it before each call of a `thread`, and with `None` at the end of the run.
    pub(super) fn settle_staged(&mut self, thread: Option<i32>) {
        self.remove_stand_ins(thread);
        self.settle_drafts(thread.is_none());
    }

    /// Publishes `version` at `entry` if it passes `check`. Otherwise it is held, or if it is git's, refused.
    pub(super) fn offer(&mut self, entry: &Entry, check: &Check, version: Version, file: Option<&File>) -> Result<()> {
        let old = entry.stat.map(|_| self.read_version(entry)).transpose()?;
        self.staging.drop_held(&entry.path);
        let what = match check {
            Check::Protected(what) => what,
            Check::Git(git_file) => {
                let old = old.map(|old| old.bytes).unwrap_or_default();
                if self.holds_hooks_path(&entry.path, &old, &version) {
                    return Ok(());
                }
                self.vet(*git_file, &entry.path, &old, &version)
                    .map_err(|why| self.refuse(why, "change", &entry.path))?;
                self.before_arrival(entry)?;
                return self.publish(entry, &version, file);
            }
        };
        let is_same = |old: &Version| old.git_kind() == version.git_kind() && old.bytes == version.bytes;
        if old.as_ref().is_some_and(is_same) {
            return Ok(());
        }
        let was_here = self.staging.removed.get(&entry.path).is_some_and(|removed| is_same(&removed.first));
        let is_vouched = was_here || self.is_vouched(&entry.path, &version);
        if is_vouched && (version.kind != VersionKind::Symlink || self.adopt_target(&entry.path, &version.bytes)) {
            old.iter().for_each(|old| self.remember(&entry.path, old));
            return self.publish(entry, &version, file);
        }
        let total: usize = self.staging.held.values().map(|(_, held)| held.bytes.len()).sum();
        if what == protected::POLICY || self.staging.held.len() == MOST_HELD || total + version.bytes.len() > SIZE_LIMIT
        {
            return Err(self.refuse(check.objection(&entry.path), "change", &entry.path));
        }
        self.staging.held.insert(entry.path.clone(), (what.clone(), version));
        Ok(())
    }

    /// Settles what is left, and returns the changes that need a person.
    pub(super) fn finish_staging(&mut self) -> Vec<Held> {
        self.settle_staged(None);
        self.take_held()
    }

    /// As [`Self::finish_staging`] while some processes go on, so a draft that can still be written stays one.
    pub(super) fn pause_staging(&mut self) -> Vec<Held> {
        self.remove_stand_ins(None);
        self.settle_drafts(false);
        self.take_held()
    }

    fn take_held(&mut self) -> Vec<Held> {
        let mut held = self.finish_removals();
        held.extend(self.finish_hooks());
        // A file whose directory is gone went with it.
        let kept = std::mem::take(&mut self.staging.held)
            .into_iter()
            .filter(|(path, _)| path.parent().is_some_and(Path::is_dir));
        held.extend(kept.map(|(path, (what, version))| Held { path: path.into(), what, version: Some(version) }));
        held
    }
}
