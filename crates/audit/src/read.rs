//! Reading the log while others append to it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Take};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::PoisonError;
use std::{fmt, vec};

use memchr::memmem::Finder;
use serde::Serialize;

use crate::chain::{Line, Link};
use crate::head::Head;
use crate::log::{CURRENT, Segment, last_seq_of};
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

    /// The position at which the log ends. A position counts bytes since the first record ever written, so neither
    /// rotation nor pruning changes one.
    pub fn size(&self) -> Result<u64, Error> {
        Ok(Lines::of(self)?.end)
    }

    /// The records that start at or after the position `from` and whose JSON holds `text`. No other line is parsed.
    pub fn scan(&self, from: u64, text: &str) -> Result<Scan, Error> {
        self.scan_within(from..u64::MAX, text)
    }

    /// The same, for those that start within `positions`.
    pub fn scan_within(&self, positions: Range<u64>, text: &str) -> Result<Scan, Error> {
        let mut lines = Lines::of(self)?;
        lines.wanted = positions;
        Ok(Scan { end: lines.end, damaged: 0, lines, finder: Finder::new(text).into_owned() })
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

/// A line as it stands in the log, with its line break.
#[derive(Clone, Copy)]
pub struct RawLine<'a> {
    pub position: u64,
    pub bytes: &'a [u8],
}

impl RawLine<'_> {
    /// `None` if the line is damaged.
    pub fn record(&self) -> Option<Stored> {
        decode(self.bytes)
    }
}

impl Scan {
    pub fn read(&mut self) -> Result<Option<Stored>, Error> {
        while let Some(line) = self.line()? {
            match line.record() {
                None => self.damaged += 1,
                stored => return Ok(stored),
            }
        }
        Ok(None)
    }

    pub fn line(&mut self) -> Result<Option<RawLine<'_>>, Error> {
        while self.lines.advance()? {
            if self.finder.find(&self.lines.line).is_some() {
                let bytes = &self.lines.line;
                return Ok(Some(RawLine { position: self.lines.next - bytes.len() as u64, bytes }));
            }
        }
        Ok(None)
    }
}

pub(crate) fn decode(line: &[u8]) -> Option<Stored> {
    let line = Line::split(line)?;
    Some(Stored { record: serde_json::from_slice(&[line.body, b"}"].concat()).ok()?, seq: line.link.seq })
}

/// The full files, each with its positions.
#[derive(Debug)]
pub(crate) struct Listing {
    /// The first position and the current file's inode. Pruning changes the one, and rotation the other.
    stamp: (u64, u64),
    files: Vec<(PathBuf, Range<u64>)>,
}

/// The lines that the log had at one moment. Whole lines never change, so the lock is not kept.
pub(crate) struct Lines {
    pub line: Vec<u8>,
    pub place: Place,
    /// What the first line follows.
    pub origin: Link,
    pub head: Option<Link>,
    pub torn_bytes: u64,
    /// The position after `line`, or at first that of the first line.
    pub next: u64,
    pub end: u64,
    /// `place` does not count the lines before these positions.
    wanted: Range<u64>,
    reader: Option<BufReader<Take<File>>>,
    /// Each file and its positions. The current segment is already open, in case it is renamed.
    unread: vec::IntoIter<(PathBuf, Range<u64>, Option<File>)>,
}

impl Lines {
    pub fn of(log: &Log) -> Result<Self, Error> {
        let head = Head::lock(&log.dir).map_err(Error::at(&log.dir))?;
        let start = log.start()?.and_then(|(_, start)| start.link().zip(start.pruned_bytes));
        let (origin, first) = start.unwrap_or((Link::ORIGIN, 0));
        let list = || -> io::Result<Vec<_>> {
            let mut paths = fs::read_dir(&log.dir)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
            paths.retain(|path| path.extension().is_some_and(|end| end == "jsonl") && !path.ends_with(CURRENT));
            paths.retain(|path| start.is_none() || last_seq_of(path).is_none_or(|seq| seq > origin.seq));
            paths.sort();
            let mut end = first;
            let place = |path: PathBuf| {
                let start = end;
                end = end.saturating_add(path.metadata()?.len());
                Ok((path, start..end))
            };
            paths.into_iter().map(place).collect()
        };
        let snapshot = || -> io::Result<Self> {
            let path = log.dir.join(CURRENT);
            let current = Segment::open(&path)?;
            let full = match &log.listing {
                None => list()?,
                Some(listing) => {
                    let mut listing = listing.lock().unwrap_or_else(PoisonError::into_inner);
                    let stamp = (first, current.file.metadata()?.ino());
                    let known = listing.take().filter(|known| known.stamp == stamp);
                    let files = known.map_or_else(list, |known| Ok(known.files))?;
                    listing.insert(Listing { stamp, files }).files.clone()
                }
            };
            let from = full.last().map_or(first, |(_, positions)| positions.end);
            let end = from.saturating_add(current.end);
            let mut unread: Vec<_> = full.into_iter().map(|(path, positions)| (path, positions, None)).collect();
            unread.push((path, from..end, Some(current.file)));
            Ok(Self {
                line: Vec::new(),
                place: Place::default(),
                origin,
                head: head.get()?,
                torn_bytes: current.torn_bytes,
                next: first,
                end,
                wanted: 0..u64::MAX,
                reader: None,
                unread: unread.into_iter(),
            })
        };
        snapshot().map_err(Error::at(&log.dir))
    }

    /// Moves to the next line, if there is one. After an error it goes on with the next file.
    pub fn advance(&mut self) -> Result<bool, Error> {
        self.line.clear();
        while self.next < self.wanted.end {
            if let Some(mut reader) = self.reader.take()
                && reader.read_until(b'\n', &mut self.line).map_err(Error::at(&self.place.file))? > 0
            {
                self.reader = Some(reader);
                self.place.line += 1;
                self.next += self.line.len() as u64;
                return Ok(true);
            }
            let Some((file, Range { start, end }, opened)) = self.unread.next() else { break };
            let from = self.wanted.start.max(start);
            if from < end {
                let opened = opened.map_or_else(|| File::open(&file), Ok);
                let lines = opened.and_then(|opened| lines_of(opened, from - start, end - start));
                let (reader, offset) = lines.map_err(Error::at(&file))?;
                (self.reader, self.next) = (Some(reader), start + offset);
            }
            self.place = Place { file, line: 0 };
        }
        Ok(false)
    }
}

/// Reads from the first line that starts at or after `from`, up to `end`. Also gives that line's offset.
fn lines_of(mut file: File, from: u64, end: u64) -> io::Result<(BufReader<Take<File>>, u64)> {
    let start = file.seek(SeekFrom::Start(from.saturating_sub(1)))?;
    let mut reader = BufReader::with_capacity(1 << 16, file.take(end - start));
    let skipped = if from > 0 { reader.skip_until(b'\n')? } else { 0 };
    Ok((reader, start + skipped as u64))
}
