//! Reads small files that others may have prepared.

use std::fs::Metadata;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The largest policy file, in bytes.
pub const LIMIT: u64 = 4 << 20;

/// The content of a regular file. A pipe or a device in its place is an error, and never a wait.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    toprope_git::file::read(path, LIMIT as usize)
}

/// The text of a regular file of at most 4 MiB.
pub fn read_text(path: &Path) -> io::Result<String> {
    read(path).and_then(text)
}

pub fn bounded(input: impl Read) -> io::Result<Vec<u8>> {
    let mut content = Vec::with_capacity(4096);
    if input.take(LIMIT + 1).read_to_end(&mut content)? as u64 > LIMIT {
        return Err(io::Error::other("it is larger than 4 MiB"));
    }
    Ok(content)
}

pub fn text(content: Vec<u8>) -> io::Result<String> {
    String::from_utf8(content).map_err(|_| io::Error::other("it is not UTF-8 text; save it as UTF-8"))
}

/// Tells one file, in one state, from every other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    file: (u64, u64),
    size: u64,
    changed: (i64, i64),
}

impl Stamp {
    pub fn new(metadata: &Metadata) -> Self {
        Self {
            file: (metadata.dev(), metadata.ino()),
            size: metadata.size(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    pub fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().map(|metadata| Self::new(&metadata))
    }
}
