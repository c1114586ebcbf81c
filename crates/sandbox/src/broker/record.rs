//! Where the broker says what it is about to change.

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use toprope_journal::Recorder;

use crate::{Changes, paths};

/// A change to a granted path.
#[derive(Clone, Copy)]
pub enum Change<'a> {
    /// At a path where nothing is.
    Create,
    Write,
    AppendOnly,
    Mode,
    Times,
    Remove,
    LinkFrom(&'a Path),
    RenameFrom(&'a Path),
    ExchangeWith(&'a Path),
}

pub enum Record<'a> {
    Journal(&'a mut Recorder),
    /// A dry run loses nothing, so it notes only which paths to compare afterwards.
    Touched(BTreeSet<PathBuf>),
}

impl<'a> From<Changes<'a>> for Record<'a> {
    fn from(changes: Changes<'a>) -> Self {
        match changes {
            Changes::Journalled(recorder) => Self::Journal(recorder),
            Changes::Previewed => Self::Touched(BTreeSet::new()),
        }
    }
}

impl Record<'_> {
    pub fn lock(record: &Mutex<Self>) -> MutexGuard<'_, Self> {
        record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_preview(&self) -> bool {
        matches!(self, Self::Touched(_))
    }

    pub fn directory(&self) -> Option<BorrowedFd<'_>> {
        if let Self::Journal(recorder) = self { Some(recorder.directory()) } else { None }
    }

    pub fn assume(&mut self, identity: toprope_journal::Identity) {
        if let Self::Journal(recorder) = self {
            recorder.assume(identity);
        }
    }

    pub fn heartbeat(&self) {
        if let Self::Journal(recorder) = self {
            recorder.heartbeat();
        }
    }

    pub fn before(&mut self, change: Change, path: &Path) -> toprope_journal::Result<()> {
        match (self, change) {
            (Self::Journal(recorder), Change::Create) => recorder.create_in_vacancy(path),
            (Self::Journal(recorder), Change::Write) => recorder.write(path),
            (Self::Journal(recorder), Change::AppendOnly) => recorder.append_only(path),
            (Self::Journal(recorder), Change::Mode) => recorder.set_mode(path),
            (Self::Journal(recorder), Change::Times) => recorder.set_times(path),
            (Self::Journal(recorder), Change::Remove) => recorder.remove(path),
            (Self::Journal(recorder), Change::LinkFrom(from)) => recorder.link(from, path),
            (Self::Journal(recorder), Change::RenameFrom(from)) => recorder.rename(from, path),
            (Self::Journal(recorder), Change::ExchangeWith(other)) => recorder.exchange(other, path),
            (Self::Touched(touched), Change::RenameFrom(other) | Change::ExchangeWith(other)) => {
                for end in [path, other] {
                    let entries = paths::walk(end, None)
                        .filter_map(|entry| Some(entry.path().strip_prefix(end).ok()?.to_owned()));
                    touched.extend(entries.flat_map(|inside| [path.join(&inside), other.join(&inside)]));
                    touched.insert(end.to_owned());
                }
                Ok(())
            }
            (Self::Touched(touched), _) => {
                touched.insert(path.to_owned());
                Ok(())
            }
        }
    }

    pub fn take_touched(&mut self) -> BTreeSet<PathBuf> {
        if let Self::Touched(touched) = self { std::mem::take(touched) } else { BTreeSet::new() }
    }
}
