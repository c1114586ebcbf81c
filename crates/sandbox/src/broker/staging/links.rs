//! Symbolic links under protected names.

use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;
use rustix::io::Result;
use rustix::process::Pid;
use toprope_policy::grant::{Rights, protected};

use super::removals::is_git;
use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::judge::Leave;
use crate::broker::record::Change;
use crate::broker::resolve::Entry;
use crate::{Version, VersionKind, paths};

/// It can never lead anywhere.
const STAND_IN: &[u8] = b"/dev/null/held by toprope";
/// A link that leads to more files than this is held.
const MOST_LED_TO: usize = 2000;

/// A link that takes the place of a held one until `thread` makes its next call.
pub struct StandIn {
    thread: Pid,
    entry: Entry,
}

impl Version {
    pub(super) fn is_stand_in(&self) -> bool {
        self.kind == VersionKind::Symlink && self.bytes == STAND_IN
    }
}

impl Broker<'_, '_> {
    /// Git looks at each link that it has just made, and gives up the whole checkout if nothing is there.
    pub(in crate::broker) fn stand_in_if_held(&mut self, caller: &Caller, entry: Entry) -> Result<()> {
        if self.staging.held(&entry.path).is_some() && is_git(caller) {
            self.note(Change::Create, &entry.path)?;
            rustix::fs::symlinkat(STAND_IN, &entry.dir, &entry.name)?;
            self.staging.stand_ins.push(StandIn { thread: caller.thread, entry });
        }
        Ok(())
    }

    /// Removes the stand-ins that `thread` has had time to look at, or with `None`, all of them.
    pub(super) fn remove_stand_ins(&mut self, thread: Option<i32>) {
        let is_due = |link: &mut StandIn| thread.is_none_or(|thread| link.thread.as_raw_pid() == thread);
        for StandIn { entry, .. } in self.staging.stand_ins.extract_if(.., is_due).collect::<Vec<_>>() {
            // One that stays behind is harmless.
            if self.read_version(&entry).is_ok_and(|version| version.is_stand_in())
                && self.note(Change::Remove, &entry.path).is_ok()
            {
                let _ = rustix::fs::unlinkat(&entry.dir, &entry.name, AtFlags::empty());
            }
        }
    }

    /// Whether all that a link at `path` would have host programs load is vouched for too. If so, it is protected
    /// from now on. Otherwise a sandbox could fill the target first, and then check out the host's link to it.
    pub(super) fn adopt_target(&mut self, path: &Path, text: &[u8]) -> bool {
        let (Some(dir), Some(name)) = (path.parent(), path.file_name()) else { return false };
        let target = dir.join(paths::of(text));
        let is_protected = protected::find(path, &self.grant.workspace, &self.grant.dirs.home).is_some();
        let inside = |(_, entry): (_, &str)| Some(target.join(entry.split_once('/')?.1));
        let mut loaded: Vec<_> = protected::begins_with(name).filter_map(inside).collect();
        if is_protected || loaded.is_empty() {
            loaded = vec![target];
        }
        let Some(files) = self.vouched_files(loaded.clone()) else { return false };
        // The command may have one open, or have another name for it.
        if files.iter().any(|(entry, version)| self.publish(entry, version, None).is_err()) {
            return false;
        }
        let grant = self.grant;
        self.guards();
        self.guards.get_mut().map(|guards| loaded.iter().for_each(|target| guards.adopt(grant, path, target))).is_some()
    }

    /// What `pending` leads to that the command could have written, unless some of it is not vouched for.
    fn vouched_files(&mut self, mut pending: Vec<PathBuf>) -> Option<Vec<(Entry, Version)>> {
        let mut files = Vec::new();
        for _ in 0..MOST_LED_TO {
            let Some(next) = pending.pop() else { return Some(files) };
            let trace = paths::trace(&next)?;
            for path in trace.links.into_iter().map(|(link, _)| link).chain([trace.end]) {
                if !matches!(self.consider(Rights::WRITE, &path), Ok(Leave::Granted)) || paths::lstat(&path).is_err() {
                    continue;
                }
                let entry = Entry::at(&path).ok()?;
                if entry.is_directory() {
                    for child in path.read_dir().ok()?.take(MOST_LED_TO) {
                        pending.push(child.ok()?.path());
                    }
                } else {
                    let version = self.read_version(&entry).ok().filter(|version| self.is_vouched(&path, version))?;
                    files.push((entry, version));
                }
            }
        }
        None
    }
}
