//! Takes changes back. An undo is recorded like any run, which is how it can be undone and survive a crash.

mod apply;
pub(crate) mod git;
mod plan;
mod writers;

use std::fmt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::error::{Context, Error, Result};
use crate::retention::BUSY;
use crate::{History, Recorder, RunInfo, Summary};
use plan::Plan;

/// Starts the name of a file that an undo has prepared and not yet put in place.
const DRAFT_PREFIX: &str = ".toprope-undo-";

fn is_draft(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes()))
}

/// What to do about a path that someone else has changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnConflict {
    /// Change nothing at all.
    Stop,
    /// Leave that path, and undo the rest.
    Skip,
    /// Restore it anyway, where [`Reason::can_be_overwritten`]. Undoing the undo brings the later change back.
    Overwrite,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Conflict {
    pub path: PathBuf,
    pub reason: Reason,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    ChangedSince,
    ChangedBetween,
    ChangedAfterCrash,
    Overlap { call: String },
    Writer { pid: Option<u32> },
    DirectoryGone,
    DirectoryReplaced,
    Occupied,
    ContentGone,
    RefMoved,
    CheckedOut,
    RepositoryInUse,
}

impl Reason {
    pub fn can_be_overwritten(&self) -> bool {
        use Reason::*;
        !matches!(self, DirectoryReplaced | Occupied | ContentGone | RefMoved | CheckedOut | RepositoryInUse)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Overlap { call } => return write!(f, "run {call:?} was changing it at the same time"),
            Self::Writer { pid: None } => "a process has it open for writing",
            Self::Writer { pid: Some(pid) } => return write!(f, "process {pid} has it open for writing"),
            Self::ChangedSince => "it has changed since",
            Self::ChangedBetween => "someone else changed it between two of these runs",
            Self::ChangedAfterCrash => "it changed after the run was killed",
            Self::DirectoryGone => "its directory has been removed since",
            Self::DirectoryReplaced => "something else has taken its directory's place",
            Self::Occupied => "it is now a directory that holds other files",
            Self::ContentGone => "the run moved it, and it has been changed or removed since",
            Self::RefMoved => "the git ref has moved since, so its repository's files stay as they are",
            Self::CheckedOut => "the run made this branch and it is checked out now; switch to another one first",
            Self::RepositoryInUse => "the run made this repository, and it has been used since",
        })
    }
}

/// What an undo did, and what it left.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Undone {
    /// The undo's own changes: `created` counts what it brought back.
    pub summary: Summary,
    pub skipped: Vec<Conflict>,
    pub overwritten: Vec<Conflict>,
    /// New directories that stay because they hold something else.
    pub kept: Vec<PathBuf>,
    /// Sockets and devices, which cannot be made again.
    pub lost: Vec<PathBuf>,
}

impl History<'_> {
    /// Puts every path back as it was before the first of these runs. `info` names the undo itself.
    pub fn undo(self, info: RunInfo, on_conflict: OnConflict) -> Result<Undone> {
        self.undo_with_progress(info, on_conflict, &mut |_| ())
    }

    /// The same, calling `progress` before each piece of work on a path.
    pub fn undo_with_progress(
        self,
        info: RunInfo,
        on_conflict: OnConflict,
        progress: &mut dyn FnMut(&Path),
    ) -> Result<Undone> {
        let history = self.net();
        let journal = history.journal;
        let busy = journal.store.file(BUSY, OFlags::RDWR | OFlags::CREATE).doing("lock", &journal.path)?;
        busy.lock().doing("lock", &journal.path)?;

        let Plan { steps, bystanders, mut report } = Plan::new(&history, on_conflict)?;
        if on_conflict == OnConflict::Stop && !report.skipped.is_empty() {
            return Err(Error::Conflicts(report.skipped));
        }
        let mut recorder = Recorder::open(&journal.path, info, journal.settings.clone())?;
        recorder.limited = false;
        recorder.header.undoes = history.runs().filter(|run| run.outcome.is_some()).map(|run| run.key).collect();
        recorder.header.scope = history.scope.clone();
        // On an error the record stays unsealed, as after a crash, so the next undo carries on from there.
        apply::apply(&history, &steps, &bystanders, &mut recorder, progress)?;
        drop(busy);
        report.summary = recorder.seal(Vec::new())?;
        Ok(report)
    }
}
