//! What a path resolves to.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};

use super::names::as_granted;
use super::{DIRECTORY, HANDLE};
use crate::paths;

/// A name in a directory.
pub struct Entry {
    pub dir: OwnedFd,
    /// One component, which may be `.` or `..`.
    pub name: Vec<u8>,
    /// The path ended with a slash, so it must be a directory.
    pub slash: bool,
    /// Where it is in the jail, through no link.
    pub path: PathBuf,
    /// What is there now.
    pub stat: Option<Stat>,
}

impl Entry {
    /// The entry at `path`, which must lead through no link.
    pub fn at(path: &Path) -> Result<Self> {
        let (dir, name) = path.parent().zip(path.file_name()).ok_or(Errno::BUSY)?;
        Self::new(paths::open_exact(CWD, dir)?, dir, name.as_encoded_bytes(), false)
    }

    pub fn new(dir: OwnedFd, dir_path: &Path, name: &[u8], slash: bool) -> Result<Self> {
        Self::unseen(dir, dir_path, name, slash).look()
    }

    pub(super) fn unseen(dir: OwnedFd, dir_path: &Path, name: &[u8], slash: bool) -> Self {
        let path = match name {
            b"." | b".." => paths::tidy(&dir_path.join(paths::of(name))),
            _ => dir_path.join(paths::of(name)),
        };
        Self { dir, name: name.to_owned(), slash, path: as_granted(path), stat: None }
    }

    /// Finds out what is there.
    pub fn look(self) -> Result<Self> {
        match rustix::fs::statat(&self.dir, &self.name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(Self { stat: None, ..self }),
            other => Ok(Self { stat: Some(other?), ..self }),
        }
    }

    pub fn kind(&self) -> Option<FileType> {
        self.stat.as_ref().map(paths::kind)
    }

    pub fn is_directory(&self) -> bool {
        self.kind() == Some(FileType::Directory)
    }

    /// It is `.` or `..`, which no call can make, move or remove.
    pub fn is_dots(&self) -> bool {
        matches!(self.name.as_slice(), b"." | b"..")
    }

    /// It is a link in /proc. A process may search its own such directory, though nobody may change it.
    pub fn is_descriptor(&self) -> bool {
        self.path.starts_with("/proc") && self.kind() == Some(FileType::Symlink)
    }

    /// The name as the caller wrote it, so that the kernel gives the same errors.
    pub fn written(&self) -> Vec<u8> {
        [self.name.as_slice(), if self.slash { b"/" } else { b"" }].concat()
    }

    pub fn object(&self) -> Result<Object> {
        let flags = if self.slash { DIRECTORY } else { HANDLE } | OFlags::NOFOLLOW;
        let file = rustix::fs::openat(&self.dir, &self.name, flags, Mode::empty())?;
        Ok(Object { stat: rustix::fs::fstat(&file)?, file, path: Some(self.path.clone()) })
    }
}

/// An existing file.
pub struct Object {
    pub file: OwnedFd,
    pub stat: Stat,
    /// `None` if the jail has no name for it: it is deleted, a pipe, or a stream from outside.
    pub path: Option<PathBuf>,
}

/// Where a path ends.
pub enum Place {
    Entry(Entry),
    /// At an open file, through a link in /proc.
    Object(Object),
}

impl Place {
    pub fn object(self) -> Result<Object> {
        match self {
            Self::Entry(entry) => entry.object(),
            Self::Object(object) => Ok(object),
        }
    }
}
