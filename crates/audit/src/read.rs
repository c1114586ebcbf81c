//! Reading the log while others append to it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Take};
use std::path::PathBuf;
use std::{fmt, vec};

use memchr::memmem::Finder;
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

    /// How many bytes the log's whole lines take up, over all its files.
    pub fn size(&self) -> Result<u64, Error> {
        Ok(Lines::of(self)?.size)
    }

    /// The records that start at or after byte `from` of the whole log and whose JSON holds `text`. No other line
    /// is parsed.
    pub fn scan(&self, from: u64, text: &str) -> Result<Scan, Error> {
        let mut lines = Lines::of(self)?;
        lines.skip = from;
        Ok(Scan { end: lines.size, damaged: 0, lines, finder: Finder::new(text).into_owned() })
    }
}

/// Records, oldest first.
pub struct Scan {
    /// Where to scan from for the records that are written later.
    pub end: u64,
    /// How many lines so far were not records.
    pub damaged: u64,
    lines: Lines,
    finder: Finder<'static>,
}

impl Scan {
    pub fn read(&mut self) -> Result<Option<Stored>, Error> {
        while self.lines.advance()? {
            if self.finder.find(&self.lines.line).is_some() {
                match decode(&self.lines.line) {
                    None => self.damaged += 1,
                    stored => return Ok(stored),
                }
            }
        }
        Ok(None)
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
    size: u64,
    /// Bytes still to pass over. `place` does not count the lines in them.
    skip: u64,
    reader: Option<BufReader<Take<File>>>,
    /// Each file and its size. The current segment is already open, in case it is renamed.
    unread: vec::IntoIter<(PathBuf, u64, Option<File>)>,
}

impl Lines {
    pub fn of(log: &Log) -> Result<Self, Error> {
        let snapshot = || -> io::Result<Self> {
            let head = Head::lock(&log.dir)?;
            let mut paths = fs::read_dir(&log.dir)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
            paths.retain(|path| path.extension().is_some_and(|end| end == "jsonl") && !path.ends_with(CURRENT));
            paths.sort();
            let sized = |path: PathBuf| path.metadata().map(|metadata| (path, metadata.len(), None));
            let mut unread = paths.into_iter().map(sized).collect::<io::Result<Vec<_>>>()?;
            let path = log.dir.join(CURRENT);
            let Segment { file, end, torn_bytes, .. } = Segment::open(&path)?;
            unread.push((path, end, Some(file)));
            Ok(Self {
                line: Vec::new(),
                place: Place::default(),
                head: head.get()?,
                torn_bytes,
                size: unread.iter().map(|(_, size, _)| size).sum(),
                skip: 0,
                reader: None,
                unread: unread.into_iter(),
            })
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
            let Some((file, size, opened)) = self.unread.next() else { return Ok(false) };
            let from = self.skip.min(size);
            self.skip -= from;
            if from < size {
                let opened = opened.map_or_else(|| File::open(&file), Ok);
                self.reader = Some(opened.and_then(|opened| lines_of(opened, from, size)).map_err(Error::at(&file))?);
            }
            self.place = Place { file, line: 0 };
        }
    }
}

/// Reads from the first line that starts at or after `from`, up to `end`.
fn lines_of(mut file: File, from: u64, end: u64) -> io::Result<BufReader<Take<File>>> {
    let start = file.seek(SeekFrom::Start(from.saturating_sub(1)))?;
    let mut reader = BufReader::with_capacity(1 << 16, file.take(end - start));
    if from > 0 {
        reader.skip_until(b'\n')?;
    }
    Ok(reader)
}
