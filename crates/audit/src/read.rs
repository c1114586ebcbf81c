//! Reading the log while others append to it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Take};
use std::path::PathBuf;
use std::{fmt, vec};

use serde::Serialize;

use crate::chain::{Line, Link};
use crate::head::Head;
use crate::log::{CURRENT, Segment};
use crate::{Error, Log, Record};

/// A record with its sequence number, which starts at 1.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Stored {
    #[serde(flatten)]
    pub record: Record,
    pub seq: u64,
}

/// A line of one of the log's files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub file: PathBuf,
    pub line: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "line {} of {:?}", self.line, self.file)
    }
}

impl Log {
    /// The records written so far, oldest first. A damaged line is an error, and the rest still follow.
    pub fn records(&self) -> Result<impl Iterator<Item = Result<Stored, Error>> + use<>, Error> {
        let mut lines = Lines::of(self)?;
        Ok(std::iter::from_fn(move || match lines.advance() {
            Ok(true) => Some(decode(&lines.line).ok_or_else(|| Error::Unreadable(lines.place.clone()))),
            Ok(false) => None,
            Err(error) => Some(Err(error)),
        }))
    }
}

fn decode(line: &[u8]) -> Option<Stored> {
    let line = Line::split(line)?;
    Some(Stored { record: serde_json::from_slice(&[line.body, b"}"].concat()).ok()?, seq: line.link.seq })
}

/// The lines that the log had at one moment. Whole lines never change, so the lock is not kept.
pub(crate) struct Lines {
    pub line: Vec<u8>,
    pub place: Place,
    pub head: Option<Link>,
    pub torn_bytes: u64,
    reader: Option<BufReader<Take<File>>>,
    /// The current segment is already open, in case it is renamed.
    unread: vec::IntoIter<(PathBuf, Option<Take<File>>)>,
}

impl Lines {
    pub fn of(log: &Log) -> Result<Self, Error> {
        let snapshot = || -> io::Result<Self> {
            let head = Head::lock(&log.dir)?;
            let mut paths = fs::read_dir(&log.dir)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
            paths.retain(|path| path.extension().is_some_and(|end| end == "jsonl") && !path.ends_with(CURRENT));
            paths.sort();
            let mut unread: Vec<_> = paths.into_iter().map(|path| (path, None)).collect();
            let path = log.dir.join(CURRENT);
            let Segment { file, end, torn_bytes, .. } = Segment::open(&path)?;
            unread.push((path, Some(file.take(end))));
            let unread = unread.into_iter();
            Ok(Self { line: Vec::new(), place: Place::default(), head: head.get()?, torn_bytes, reader: None, unread })
        };
        snapshot().map_err(Error::at(&log.dir))
    }

    /// Moves to the next line, if there is one. After an error it goes on with the next file.
    pub fn advance(&mut self) -> Result<bool, Error> {
        self.line.clear();
        loop {
            if let Some(mut reader) = self.reader.take()
                && reader.read_until(b'\n', &mut self.line).map_err(Error::at(&self.place.file))? > 0
            {
                self.reader = Some(reader);
                self.place.line += 1;
                return Ok(true);
            }
            let Some((file, opened)) = self.unread.next() else { return Ok(false) };
            let opened = match opened {
                Some(opened) => opened,
                None => File::open(&file).map_err(Error::at(&file))?.take(u64::MAX),
            };
            self.reader = Some(BufReader::with_capacity(1 << 16, opened));
            self.place = Place { file, line: 0 };
        }
    }
}
