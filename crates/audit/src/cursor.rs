//! Remembering how far the log has been read, in a way that notices when it is no longer the same log.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::checkpoint::replace;
use crate::log::open_private;
use crate::read::Lines;
use crate::{Error, Log, RawLine};

const VERSION: u32 = 1;
const EXTENSION: &str = "cursor";

/// One line of the log, by its place and its content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    start: u64,
    end: u64,
    digest: String,
}

impl RawLine<'_> {
    pub fn mark(&self) -> Mark {
        let (start, digest) = (self.position, hex::encode(Sha256::digest(self.bytes)));
        Mark { start, end: start + self.bytes.len() as u64, digest }
    }
}

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    sent: Option<Mark>,
}

/// How far one export has come. Pruning keeps what lies beyond it.
pub struct Cursor {
    path: PathBuf,
    pub sent: Option<Mark>,
    _locked: File,
}

impl Cursor {
    pub fn advance(&mut self, sent: Option<Mark>) -> Result<(), Error> {
        let content = serde_json::to_vec(&Saved { version: VERSION, sent: sent.clone() })?;
        replace(&self.path, &content).map_err(Error::at(&self.path))?;
        self.sent = sent;
        Ok(())
    }
}

fn load(path: &Path) -> Result<Option<Mark>, Error> {
    match fs::read(path).map(|bytes| serde_json::from_slice(&bytes)) {
        Ok(Ok(Saved { version: VERSION, sent })) => Ok(sent),
        Ok(_) => Err(Error::NotACursor(path.to_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::at(path)(error)),
    }
}

impl Log {
    /// The position after a marked line, unless the log no longer has that line there.
    pub fn after(&self, mark: &Mark) -> Result<Option<u64>, Error> {
        let is_last_pruned = Lines::of(self)?.next == mark.end;
        let is_there = is_last_pruned || self.scan(mark.start, "")?.line()?.is_some_and(|line| line.mark() == *mark);
        Ok(is_there.then_some(mark.end))
    }

    /// The cursor of the export to `destination`, which one process has at a time.
    pub fn cursor(&self, destination: &str) -> Result<Cursor, Error> {
        let name = format!("export-{}", hex::encode(&Sha256::digest(destination)[..8]));
        let (path, lock) = (self.dir.join(&name).with_extension(EXTENSION), self.dir.join(name).with_extension("lock"));
        let locked = open_private(&lock).map_err(Error::at(&lock))?;
        locked.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Exporting,
            TryLockError::Error(cause) => Error::at(&lock)(cause),
        })?;
        let mut cursor = Cursor { sent: None, path, _locked: locked };
        // Saved at once, so that pruning waits even for a collector that has never answered.
        cursor.advance(load(&cursor.path)?)?;
        Ok(cursor)
    }

    /// The position and the file of the export that is furthest behind.
    pub(crate) fn slowest_cursor(&self) -> Result<Option<(u64, PathBuf)>, Error> {
        let mut cursors = Vec::new();
        for entry in fs::read_dir(&self.dir).map_err(Error::at(&self.dir))? {
            let path = entry.map_err(Error::at(&self.dir))?.path();
            if path.extension() == Some(EXTENSION.as_ref()) {
                let sent = load(&path)?.map(|mark| self.after(&mark)).transpose()?;
                cursors.push((sent.flatten().unwrap_or(0), path));
            }
        }
        Ok(cursors.into_iter().min())
    }
}
