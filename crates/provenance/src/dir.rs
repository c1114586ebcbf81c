//! Files reached through a directory descriptor, without waiting on whatever somebody planted there.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;

/// No directory that is listed holds more names than this.
const NAMES_LIMIT: usize = 200_000;

#[derive(Debug)]
pub struct Dir(File);

impl Dir {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?.into()))
    }

    /// Opens `name`, unless its last component is a symbolic link.
    pub fn entry(&self, name: impl AsRef<Path>, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
        Ok(fs::openat(self, name.as_ref(), flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    pub fn dir(&self, name: impl AsRef<Path>) -> io::Result<Self> {
        self.entry(name, OFlags::DIRECTORY).map(Self)
    }

    pub fn create_dir(&self, name: &str) -> io::Result<Self> {
        match fs::mkdirat(self, name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => self.dir(name),
            Err(error) => Err(error.into()),
        }
    }

    /// Opens a regular file for reading.
    pub fn file(&self, name: impl AsRef<Path>) -> io::Result<(File, Metadata)> {
        let file = self.entry(name, OFlags::RDONLY)?;
        let metadata = file.metadata()?;
        if metadata.is_file() { Ok((file, metadata)) } else { Err(invalid("not a regular file")) }
    }

    pub fn read(&self, name: impl AsRef<Path>, limit: u64) -> io::Result<Vec<u8>> {
        let (file, metadata) = self.file(name)?;
        read(&file, &metadata, limit)
    }

    pub fn has(&self, name: impl AsRef<Path>) -> bool {
        !matches!(fs::statat(self, name.as_ref(), fs::AtFlags::SYMLINK_NOFOLLOW), Err(Errno::NOENT))
    }

    pub fn remove(&self, name: impl AsRef<Path>) -> io::Result<()> {
        optional(fs::unlinkat(self, name.as_ref(), fs::AtFlags::empty()).map_err(Into::into)).map(drop)
    }

    pub fn names(&self) -> io::Result<Vec<(OsString, fs::FileType)>> {
        let mut names = Vec::new();
        for entry in fs::Dir::read_from(self)? {
            let entry = entry?;
            if names.len() == NAMES_LIMIT {
                return Err(invalid("too many files in one directory"));
            }
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." {
                names.push((name.to_owned(), entry.file_type()));
            }
        }
        Ok(names)
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.0.metadata()
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The content of a file that was just opened.
pub fn read(mut file: &File, metadata: &Metadata, limit: u64) -> io::Result<Vec<u8>> {
    if metadata.len() > limit {
        return Err(invalid("file too large"));
    }
    let mut content = vec![0; metadata.len() as usize];
    file.read_exact(&mut content)?;
    Ok(content)
}

/// Turns "no such file" into `None`.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn invalid(why: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}
