//! Reads a file that the user names.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::Error;

/// A pipe or a device may never end.
const LONGEST_STREAM: u64 = 64 << 20;

pub fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let read = || {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        let limit = file.metadata()?.len() + LONGEST_STREAM;
        if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
            return Err(io::Error::other("it is a stream of more than 64 MiB; save it to a file first"));
        }
        Ok(bytes)
    };
    read().map_err(Error::at(path))
}

pub fn read_text(path: &Path) -> Result<String, Error> {
    String::from_utf8(read(path)?).map_err(io::Error::other).map_err(Error::at(path))
}
