//! Small files: reading those that others may have prepared, and making room for our own.

use std::fs::{DirBuilder, File, Metadata, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

/// The largest policy file, in bytes.
pub const LIMIT: usize = 4 << 20;

/// The content of a regular file. A pipe or a device in its place is an error, and never a wait.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    toprope_git::file::read(path, LIMIT)
}

/// The text of a regular file of at most 4 MiB.
pub fn read_text(path: &Path) -> io::Result<String> {
    read(path).and_then(text)
}

/// The text of a stream, which may have at most `limit` bytes, a whole number of MiB.
pub fn read_stream(input: impl Read, limit: usize) -> io::Result<String> {
    let mut content = Vec::with_capacity(4096);
    if input.take(limit as u64 + 1).read_to_end(&mut content)? > limit {
        return Err(io::Error::other(format!("it is larger than {} MiB", limit >> 20)));
    }
    text(content)
}

/// `None` in place of the error that says that there is no such file.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Makes a directory, and any above it, for the user alone.
pub fn private_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// Whether the file's maker still has it locked. Those who look share their lock, so they never take each other for it.
pub fn is_locked(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

fn text(content: Vec<u8>) -> io::Result<String> {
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
