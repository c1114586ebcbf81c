//! The `head` file: the lock that writers take, and the newest link.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::chain::Link;
use crate::log::open_private;

const VERSION: &[u8; 2] = b"1 ";
const SEQ_DIGITS: usize = 20;
/// Always the same, so that one small write replaces the whole file.
const LEN: usize = VERSION.len() + SEQ_DIGITS + 64;

/// Holds the lock until dropped.
pub struct Head(File);

impl Head {
    pub fn lock(dir: &Path) -> io::Result<Self> {
        let file = open_private(&dir.join("head"))?;
        while let Err(error) = file.lock() {
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        Ok(Self(file))
    }

    /// The newest link, unless none was ever stored here.
    pub fn get(&self) -> io::Result<Option<Link>> {
        let mut content = [0; LEN];
        let len = self.0.read_at(&mut content, 0)?;
        Ok(parse(&content[..len]))
    }

    pub fn set(&self, link: Link) -> io::Result<()> {
        self.0.write_all_at(&[VERSION, format!("{:0SEQ_DIGITS$}", link.seq).as_bytes(), &link.hash].concat(), 0)
    }
}

impl Drop for Head {
    /// Closing is not enough: a child that was forked meanwhile shares the lock.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn parse(content: &[u8]) -> Option<Link> {
    let (digits, &hash) = content.strip_prefix(VERSION)?.split_last_chunk()?;
    Some(Link { seq: str::from_utf8(digits).ok()?.parse().ok()?, hash })
}
