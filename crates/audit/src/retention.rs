//! Removing the oldest files. A signed checkpoint of the last removed record takes their place as the chain's start.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::chain::{Line, Link};
use crate::checkpoint::replace;
use crate::head::Head;
use crate::log::{CURRENT, last_seq_of};
use crate::read::{Lines, decode};
use crate::{Checkpoint, Error, Fault, Key, Log, Place};

/// Which files go. Each limit that is set removes files by itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    /// Those with no record as new as this.
    pub before: Option<SystemTime>,
    /// The oldest, while the log is larger than this.
    pub max_bytes: Option<u64>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Pruned {
    pub records: u64,
    pub bytes: u64,
    /// The cursor of an export that has yet to send a file which would have gone.
    pub kept_for: Option<PathBuf>,
}

/// The end of a full file.
struct Cut {
    link: Link,
    position: u64,
    newest: Option<SystemTime>,
}

impl Log {
    fn start_path(&self) -> PathBuf {
        self.dir.join("start")
    }

    /// The last record that was pruned, if any was.
    pub(crate) fn start(&self) -> Result<Option<(Place, Checkpoint)>, Error> {
        let file = self.start_path();
        if !file.try_exists().map_err(Error::at(&file))? {
            return Ok(None);
        }
        let found = Checkpoint::read_all(&file)?.pop();
        // An ordinary checkpoint must not pass for leave to remove what lies before it.
        let start = found.filter(|(_, start)| start.pruned_bytes.is_some() && start.link().is_some());
        start.map(Some).ok_or(Error::NotACheckpoint(Place { file, line: 1 }))
    }

    /// Removes whole files from the log's beginning, if it is sound: pruning must not destroy the signs of an edit.
    pub fn prune(&self, limits: Retention, key: &Key, earlier: &[Checkpoint]) -> Result<Result<Pruned, Fault>, Error> {
        if let Some(fault) = self.verify_against(earlier)?.fault {
            return Ok(Err(fault));
        }
        let oldest = self.scan(0, "")?.read()?.map(|stored| stored.record.time().0);
        let is_due = |time: Option<SystemTime>| time.zip(limits.before).is_some_and(|(time, before)| time < before);
        let is_over = |bytes: u64| limits.max_bytes.is_some_and(|most| bytes > most);
        let lines = Lines::of(self)?;
        if is_due(oldest) || is_over(lines.end - lines.next) {
            // Or a log that grows slowly would stay one file for years.
            self.rotate()?;
        }
        let mut lines = Lines::of(self)?;
        let (first, origin, size) = (lines.next, lines.origin, lines.end);
        let unsent = self.slowest_cursor()?;
        let (mut last, mut pruned) = (None::<Cut>, Pruned::default());
        while let Some(cut) = next_cut(&mut lines)? {
            if !is_due(cut.newest) && !is_over(size - last.as_ref().map_or(first, |last| last.position)) {
                break;
            }
            if let Some((_, file)) = unsent.as_ref().filter(|(sent, _)| *sent < cut.position) {
                pruned.kept_for = Some(file.clone());
                break;
            }
            last = Some(cut);
        }
        if let Some(Cut { link, position, .. }) = last {
            self.begin_after(&Checkpoint::sign(key, link, Some(position)))?;
            (pruned.records, pruned.bytes) = (link.seq - origin.seq, position - first);
        }
        Ok(Ok(pruned))
    }

    /// The start moves first. Readers pass over the files before it, so dying in between harms nothing.
    fn begin_after(&self, start: &Checkpoint) -> Result<(), Error> {
        let _lock = Head::lock(&self.dir).map_err(Error::at(&self.dir))?;
        if self.start()?.is_some_and(|(_, present)| present.seq >= start.seq) {
            return Ok(());
        }
        let remove = || -> io::Result<()> {
            replace(&self.start_path(), &serde_json::to_vec(start)?)?;
            fs::File::open(&self.dir)?.sync_all()?;
            for entry in fs::read_dir(&self.dir)? {
                let path = entry?.path();
                if last_seq_of(&path).is_some_and(|seq| seq <= start.seq) {
                    fs::remove_file(path)?;
                }
            }
            Ok(())
        };
        remove().map_err(Error::at(&self.dir))
    }
}

fn next_cut(lines: &mut Lines) -> Result<Option<Cut>, Error> {
    while lines.advance()? && !lines.place.file.ends_with(CURRENT) {
        let link = Line::split(&lines.line).map(|line| line.link);
        if let Some(link) = link.filter(|link| Some(link.seq) == last_seq_of(&lines.place.file)) {
            let newest = decode(&lines.line).map(|stored| stored.record.time().0);
            return Ok(Some(Cut { link, position: lines.next, newest }));
        }
    }
    Ok(None)
}
