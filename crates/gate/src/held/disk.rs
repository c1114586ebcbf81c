//! A name on disk, reached through no link. Another sandbox may be at work on the directories above it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use sha2::{Digest, Sha256};
use toprope_sandbox::{Version, VersionKind};

/// No sandbox can hold a larger file.
const SIZE_LIMIT: u64 = 64 << 20;
const EXACT: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK).union(OFlags::NOCTTY);
/// A directory above the workspace may let its user pass, and not list it.
#[cfg(target_os = "linux")]
const PASS: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const PASS: OFlags = OFlags::RDONLY;

pub struct Place<'a> {
    dir: OwnedFd,
    name: &'a OsStr,
}

impl<'a> Place<'a> {
    /// `path` is absolute.
    pub fn open(path: &'a Path) -> io::Result<Self> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let flags = EXACT | PASS | OFlags::DIRECTORY;
        let root = fs::openat(CWD, "/", flags, Mode::empty())?;
        match parent.iter().skip(1).try_fold(root, |dir, name| fs::openat(dir, name, flags, Mode::empty())) {
            Ok(dir) => Ok(Self { dir, name }),
            Err(Errno::LOOP | Errno::NOTDIR) => Err(io::Error::other("a link or a file is in its directory's place")),
            Err(Errno::NOENT) => Err(io::Error::other("its directory is gone")),
            Err(error) => Err(error.into()),
        }
    }

    pub fn read(&self) -> io::Result<Option<Version>> {
        let file = match fs::readlinkat(&self.dir, self.name, Vec::new()) {
            Ok(text) => return Ok(Some(Version { kind: VersionKind::Symlink, bytes: text.into_bytes() })),
            Err(Errno::NOENT) => return Ok(None),
            Err(_) => File::from(fs::openat(&self.dir, self.name, EXACT, Mode::empty())?),
        };
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.len() > SIZE_LIMIT {
            return Err(io::Error::other("what has its name is not a regular file of at most 64 MiB"));
        }
        let mut bytes = Vec::new();
        file.take(SIZE_LIMIT).read_to_end(&mut bytes)?;
        Ok(Some(Version { kind: VersionKind::File { mode: metadata.mode() & 0o777 }, bytes }))
    }

    /// Tells one version from another. Times and inodes do not count, since git and undo renew them.
    pub fn digest(&self) -> io::Result<Option<String>> {
        let digest = |version: Version| Sha256::new_with_prefix([version.git_kind() as u8]).chain_update(version.bytes);
        Ok(self.read()?.map(|version| hex::encode(digest(version).finalize())))
    }

    pub fn remove(&self) -> io::Result<()> {
        Ok(fs::unlinkat(&self.dir, self.name, AtFlags::empty())?)
    }

    /// It has its own name from the start: under a passing one, a sandbox could open it for writing.
    pub fn create(&self, version: &Version) -> io::Result<()> {
        let VersionKind::File { mode } = version.kind else {
            return Ok(fs::symlinkat(&version.bytes, &self.dir, self.name)?);
        };
        let flags = EXACT | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let mut file = File::from(fs::openat(&self.dir, self.name, flags, Mode::RUSR | Mode::WUSR)?);
        file.write_all(&version.bytes)?;
        // Its owner must be able to read it, to review it.
        Ok(fs::fchmod(&file, Mode::from_raw_mode(mode as _) | Mode::RUSR)?)
    }
}
