//! Reading a file that somebody else may have planted.

use std::fs::OpenOptions;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// The content of a regular file of at most `limit` bytes. A FIFO or a device is an error, not a wait.
pub fn read(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let refuse = |why: String| io::Error::new(io::ErrorKind::InvalidData, format!("{path:?} {why}"));
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(refuse("is not a regular file".into()));
    }
    if metadata.len() > limit as u64 {
        return Err(refuse(format!("is larger than {limit} bytes")));
    }
    let mut content = Vec::with_capacity(metadata.len() as usize);
    file.take(metadata.len()).read_to_end(&mut content)?;
    Ok(content)
}
