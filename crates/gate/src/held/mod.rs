//! Changes to protected files that a run was not allowed to make. They wait here for a person's approval.

mod apply;
mod disk;
pub(crate) mod notice;
mod store;

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use toprope_audit::Timestamp;
use toprope_journal::{Diff, Difference, RunInfo, Selector};

pub(crate) use store::keep;
pub use store::{find, waiting};

use crate::Error;
use crate::approval::outside_sandbox;
use crate::records::record_by_person;

/// All that one run held. What an id stands for never changes.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Held {
    pub id: String,
    pub held_at: Timestamp,
    pub session: String,
    turn: String,
    call: String,
    /// The command, without its secrets.
    pub command: String,
    workspace: OsString,
    changes: Vec<Change>,
    /// Holds each new version, under the number of its change.
    #[serde(skip)]
    dir: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
struct Change {
    path: OsString,
    /// A digest of what was on disk when the run ended, if anything was.
    base: Option<String>,
    deletes: bool,
}

impl Change {
    fn path(&self) -> &Path {
        self.path.as_ref()
    }
}

/// What a person is shown. Its text comes from the command, so escape it before it reaches a terminal.
#[derive(Debug, Serialize)]
pub struct Review {
    /// From the disk as it is now.
    #[serde(flatten)]
    pub diff: Diff,
    /// Each file with new lines that the diff leaves out or redacts, and where it can be read whole.
    pub concealed: Vec<Concealed>,
    /// Why the changes can no longer be applied.
    pub obstacle: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Concealed {
    pub path: String,
    pub copy: String,
}

impl Held {
    pub fn workspace(&self) -> &Path {
        self.workspace.as_ref()
    }

    pub fn review(&self) -> Result<Review, Error> {
        let (mut differences, mut sides) = (Vec::new(), Vec::new());
        for (change, copy) in self.with_copies() {
            // Beneath a link there is nothing of this file's, whatever lies where the link leads.
            let before = disk::Place::open(change.path()).is_ok().then_some(change.path());
            if let Some(difference) = Difference::between(change.path().to_owned(), before, copy.as_deref())? {
                differences.push(difference.for_review());
                sides.push((change.path(), copy));
            }
        }
        let diff = Diff::new(self.workspace(), &differences);
        let mut concealed = Vec::new();
        for ((path, copy), patch) in sides.into_iter().zip(diff.hunks()) {
            if let Some(copy) = copy.filter(|copy| !shows_all(patch.unwrap_or_default(), path, copy)) {
                concealed.push(Concealed { path: path.to_string_lossy().into(), copy: copy.to_string_lossy().into() });
            }
        }
        Ok(Review { diff, concealed, obstacle: self.check().err().map(|error| error.to_string()) })
    }

    /// Drops the changes.
    pub fn deny(self, state: &Path) -> Result<(), Error> {
        outside_sandbox()?;
        let reason = format!("denied {}: changes to protected files by {}", self.id, self.command);
        record_by_person(state, "toprope.deny", Some(&self.session), false, reason)?;
        store::remove(&self.dir)
    }

    /// Each change, with the stored copy of its new version.
    fn with_copies(&self) -> impl Iterator<Item = (&Change, Option<PathBuf>)> {
        let changes = self.changes.iter().enumerate();
        changes.map(|(number, change)| (change, (!change.deletes).then(|| store::copy(&self.dir, number))))
    }
}

/// The ID of held changes that would give `workspace` a commit or push hook which it lacks.
pub(crate) fn waiting_hooks(state: &Path, workspace: &Path) -> Option<String> {
    let is_hook = |path: &Path| {
        ["pre-commit", "commit-msg", "pre-push"].iter().any(|name| path.ends_with(name))
            && [".git/hooks", ".husky/_"].iter().any(|dir| path.parent().is_some_and(|own| own.ends_with(dir)))
            && !notice::is_shipped(path)
    };
    let is_lacking = |change: &Change| !change.deletes && is_hook(change.path()) && !change.path().exists();
    let mut all = waiting(state).ok()?.into_iter();
    all.rfind(|held| held.workspace() == workspace && held.changes.iter().any(is_lacking)).map(|held| held.id)
}

/// Drops what the selected runs in `workspace` have held at or after `since`, and returns the ids.
pub(crate) fn discard(
    state: &Path,
    workspace: &Path,
    selector: &Selector,
    since: SystemTime,
) -> Result<Vec<String>, Error> {
    let mut dropped = Vec::new();
    for Held { id, held_at, session, turn, call, command, workspace: own, dir, .. } in waiting(state)? {
        let run = RunInfo { call, turn, session, workspace: own.into(), command };
        // The stored time is rounded down.
        if run.workspace == workspace && selector.matches(&run) && held_at.0 + Duration::from_millis(1) > since {
            store::remove(&dir)?;
            dropped.push(id);
        }
    }
    Ok(dropped)
}

/// Whether each line of `copy` is in the file already, or stands in `patch` as it is. What looks like a secret, or
/// follows a NUL, may just as well be a command.
fn shows_all(patch: &str, path: &Path, copy: &Path) -> bool {
    let read = |path| disk::Place::open(path).and_then(|place| place.read()).ok().flatten();
    let Some(new) = read(copy) else { return false };
    let old = read(path).map(|old| old.bytes).unwrap_or_default();
    let added = patch.split('\n').filter_map(|line| line.strip_prefix('+'));
    let added = added.flat_map(|line| [line, line.strip_prefix("-> ").unwrap_or(line)]).map(str::as_bytes);
    let shown: HashSet<_> = old.split(|&byte| byte == b'\n').chain(added).collect();
    new.bytes.split(|&byte| byte == b'\n').all(|line| line.is_empty() || shown.contains(line))
}
