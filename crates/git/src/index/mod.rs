//! Which files a repository tracks, and with what content.

mod format;
mod revert;

use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;
use sha1::{Digest, Sha1};
use sha2::Sha256;

pub use revert::{Reverted, revert_staging};

#[derive(Clone, Copy, Debug)]
pub enum HashKind {
    Sha1,
    Sha256,
}

/// An object id, padded with zeros to the longest kind.
type ObjectId = [u8; 32];

impl HashKind {
    pub fn len(self) -> usize {
        match self {
            Self::Sha1 => 20,
            Self::Sha256 => 32,
        }
    }

    pub fn blob_id(self, content: &[u8]) -> ObjectId {
        let header = format!("blob {}\0", content.len());
        match self {
            Self::Sha1 => padded(&Sha1::new_with_prefix(header).chain_update(content).finalize()),
            Self::Sha256 => padded(&Sha256::new_with_prefix(header).chain_update(content).finalize()),
        }
    }
}

fn padded(bytes: &[u8]) -> ObjectId {
    let mut id = ObjectId::default();
    id[..bytes.len()].copy_from_slice(bytes);
    id
}

#[derive(Clone, Debug)]
struct Entry {
    /// A span of `Index::names`.
    name: Range<usize>,
    id: ObjectId,
    mode: [u8; 4],
    /// The conflict stage, and marks such as intent-to-add.
    flags: [u16; 2],
}

/// Whether two index files stage the same thing, whatever their cached file times.
///
/// A split index never compares equal, because most of it lies in another file.
pub fn same_staging(a: &[u8], b: &[u8]) -> bool {
    [HashKind::Sha1, HashKind::Sha256].into_iter().any(|hash| {
        let mut names = Vec::new();
        let (Some((a, None)), Some((b, None))) =
            (format::parse(a, hash, &mut names), format::parse(b, hash, &mut names))
        else {
            return false;
        };
        let staged = |entry: Entry| (&names[entry.name], entry.id, entry.mode, entry.flags);
        a.into_iter().map(staged).eq(b.into_iter().map(staged))
    })
}

/// A repository's index. Paths are relative to the work tree.
///
/// A sparse index lists a directory outside the checkout as one entry, so the files in it count as untracked.
#[derive(Debug)]
pub struct Index {
    hash: HashKind,
    names: Vec<u8>,
    /// Sorted by name. A name in conflict has several entries.
    entries: Vec<Entry>,
}

impl Index {
    pub(crate) fn read(git_dir: &Path, hash: HashKind) -> io::Result<Self> {
        let mut names = Vec::new();
        let mut entries = format::read(git_dir, hash, &mut names)?;
        entries.sort_by_key(|entry| &names[entry.name.clone()]);
        Ok(Self { hash, names, entries })
    }

    /// Whether `path` is a tracked file, link or submodule.
    pub fn tracks(&self, path: &Path) -> bool {
        self.ids(path).next().is_some()
    }

    /// Whether anything beneath `dir` is tracked. The empty path is the work tree itself.
    pub fn tracks_beneath(&self, dir: &Path) -> bool {
        let prefix = dir.join("");
        let prefix = prefix.as_os_str().as_bytes();
        self.starting_at(prefix).first().is_some_and(|entry| self.name(entry).starts_with(prefix))
    }

    /// Whether `content` is what is staged for `path`, as it stands or with CRLF turned to LF.
    pub fn holds(&self, path: &Path, content: &[u8]) -> bool {
        self.ids(path).any(|id| {
            *id == self.hash.blob_id(content)
                || (content.contains_str("\r\n") && *id == self.hash.blob_id(&content.replace("\r\n", "\n")))
        })
    }

    fn ids(&self, path: &Path) -> impl Iterator<Item = &ObjectId> {
        let name = path.as_os_str().as_bytes();
        self.starting_at(name).iter().take_while(move |entry| self.name(entry) == name).map(|entry| &entry.id)
    }

    fn starting_at(&self, name: &[u8]) -> &[Entry] {
        &self.entries[self.entries.partition_point(|entry| self.name(entry) < name)..]
    }

    fn name(&self, entry: &Entry) -> &[u8] {
        &self.names[entry.name.clone()]
    }
}
