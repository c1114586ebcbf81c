//! Stored files: a version line, then length-prefixed records.

use std::io::{self, BufReader, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub const VERSION: &[u8] = b"toprope journal 1\n";

/// Appends one record to `buffer`.
pub fn encode(record: &impl Serialize, buffer: &mut Vec<u8>) -> io::Result<()> {
    let start = buffer.len();
    buffer.extend_from_slice(&[0; 4]);
    postcard::to_extend(record, buffer).map_err(io::Error::other)?;
    let length = u32::try_from(buffer.len() - start - 4).map_err(io::Error::other)?;
    buffer[start..start + 4].copy_from_slice(&length.to_le_bytes());
    Ok(())
}

pub struct Reader<R> {
    source: BufReader<R>,
    buffer: Vec<u8>,
}

impl<R: Read> Reader<R> {
    pub fn new(source: R) -> io::Result<Self> {
        let mut reader = Self { source: BufReader::new(source), buffer: Vec::new() };
        if reader.fill(VERSION.len() as u64)? && reader.buffer != VERSION {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "another version of toprope wrote it"));
        }
        Ok(reader)
    }

    /// The next record. One that was cut short ends the file: the change that it announced never happened.
    pub fn read<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.fill(4)?;
        let Ok(length) = self.buffer[..].try_into().map(u32::from_le_bytes) else { return Ok(None) };
        if length == 0 || !self.fill(length.into())? {
            return Ok(None);
        }
        postcard::from_bytes(&self.buffer).map(Some).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }

    fn fill(&mut self, length: u64) -> io::Result<bool> {
        self.buffer.clear();
        Ok(self.source.by_ref().take(length).read_to_end(&mut self.buffer)? as u64 == length)
    }
}

/// Stores a path as its bytes, as serde's own form refuses names that are not UTF-8.
pub mod path {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(path.as_os_str().as_bytes())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| OsStr::from_bytes(bytes).into())
    }
}

/// The same for a list of paths. A report, which is never read back, gets text.
pub mod paths {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return serializer.collect_seq(paths.iter().map(|path| path.to_string_lossy()));
        }
        serializer.collect_seq(paths.iter().map(|path| path.as_os_str()))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<PathBuf>, D::Error> {
        Vec::<OsString>::deserialize(deserializer).map(|paths| paths.into_iter().map(Into::into).collect())
    }
}
