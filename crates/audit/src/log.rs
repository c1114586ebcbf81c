//! Appending, at a cost that does not depend on the log's length.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::chain::{Line, Link, TRAILER_LIMIT};
use crate::head::Head;
use crate::read::Listing;
use crate::{Error, Record, Recovery, Timestamp};

/// Sorts after the full segments, whose names are numbers.
pub(crate) const CURRENT: &str = "current.jsonl";
const SEGMENT_BYTES: u64 = 64 << 20;

/// The audit log. It keeps no file open, and any number of threads and processes may append at once.
#[derive(Clone, Debug)]
pub struct Log {
    pub(crate) dir: PathBuf,
    segment_bytes: u64,
    /// The last listing of full files, if it is remembered.
    pub(crate) listing: Option<Arc<Mutex<Option<Listing>>>>,
}

impl Log {
    /// The log in `state_dir/audit`, which is created if need be.
    pub fn open(state_dir: &Path) -> Result<Self, Error> {
        let dir = state_dir.join("audit");
        DirBuilder::new().recursive(true).mode(0o700).create(&dir).map_err(Error::at(&dir))?;
        Ok(Self { dir, segment_bytes: SEGMENT_BYTES, listing: None })
    }

    /// Starts a new file once the current one has this size.
    pub fn with_segment_bytes(self, segment_bytes: u64) -> Self {
        Self { segment_bytes, ..self }
    }

    /// Lists and measures the full files once, for a reader that makes several scans. Not for one that must notice an edit.
    pub fn remembering_sizes(self) -> Self {
        Self { listing: Some(Arc::default()), ..self }
    }

    /// Appends a record that will outlast this process, and returns its sequence number.
    pub fn append(&self, record: &Record) -> Result<u64, Error> {
        self.write(Some(encode(record)?), false).map_err(Error::at(&self.dir))
    }

    /// Appends a record that will also outlast a power cut.
    pub fn append_synced(&self, record: &Record) -> Result<u64, Error> {
        self.write(Some(encode(record)?), true).map_err(Error::at(&self.dir))
    }

    /// Where the log's files are.
    pub fn directory(&self) -> &Path {
        &self.dir
    }

    /// Starts a new file, unless the current one is empty.
    pub(crate) fn rotate(&self) -> Result<(), Error> {
        self.clone().with_segment_bytes(1).write(None, true).map(drop).map_err(Error::at(&self.dir))
    }

    fn write(&self, line: Option<Vec<u8>>, sync: bool) -> io::Result<u64> {
        let head = Head::lock(&self.dir)?;
        let path = self.dir.join(CURRENT);
        let mut segment = Segment::open(&path)?;
        // The head lags if a writer died just before updating it. If it leads, records were removed, and
        // following it keeps that gap in sight.
        let stored = head.get()?;
        let mut link = segment.last.into_iter().chain(stored).max_by_key(|link| link.seq).unwrap_or(Link::ORIGIN);
        if stored.is_none() {
            // So that a log with records never lacks a head, even if this writer dies.
            head.set(link)?;
        }
        if segment.torn_bytes > 0 {
            let recovery = Recovery { dropped_bytes: segment.torn_bytes, created_at: Timestamp::now() };
            segment.file.set_len(segment.end)?;
            link = segment.push(link, serde_json::to_vec(&Record::Recovery(recovery))?)?;
        }
        if segment.end >= self.segment_bytes.max(1) {
            // A synced record must not outlast the ones that it follows.
            segment.file.sync_data()?;
            head.set(link)?;
            fs::rename(&path, self.dir.join(format!("{:020}.jsonl", link.seq)))?;
            segment = Segment::open(&path)?;
        }
        link = line.map_or(Ok(link), |line| segment.push(link, line))?;
        head.set(link)?;
        drop(head);
        if sync {
            segment.file.sync_data()?;
            File::open(&self.dir)?.sync_all()?;
        }
        Ok(link.seq)
    }
}

/// The number of a full segment's last record, which is its name.
pub(crate) fn last_seq_of(path: &Path) -> Option<u64> {
    path.file_name()?.to_str()?.strip_suffix(".jsonl")?.parse().ok()
}

fn encode(record: &Record) -> Result<Vec<u8>, Error> {
    match record.clashing_field() {
        Some(name) => Err(Error::ReservedField(name.to_owned())),
        None => Ok(serde_json::to_vec(record)?),
    }
}

pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// The file being appended to. Open it only under the lock.
pub(crate) struct Segment {
    pub file: File,
    /// Where the last whole line ends.
    pub end: u64,
    /// How much of an unfinished line follows.
    pub torn_bytes: u64,
    last: Option<Link>,
}

impl Segment {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = open_private(path)?;
        let len = file.metadata()?.len();
        let mut buffer = [0; TRAILER_LIMIT];
        let mut end = len;
        let last = loop {
            let tail = &mut buffer[..end.min(TRAILER_LIMIT as u64) as usize];
            file.read_exact_at(tail, end - tail.len() as u64)?;
            match tail.iter().rev().take_while(|&&byte| byte != b'\n').count() {
                0 => break Line::split(tail).map(|line| line.link),
                unfinished => end -= unfinished as u64,
            }
        };
        Ok(Self { file, end, torn_bytes: len - end, last })
    }

    fn push(&mut self, after: Link, mut line: Vec<u8>) -> io::Result<Link> {
        let link = after.extend(&mut line);
        self.file.write_all_at(&line, self.end)?;
        self.end += line.len() as u64;
        Ok(link)
    }
}
