//! Reading a checked file, and putting one in place.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Result;

use super::SIZE_LIMIT;
use crate::broker::Broker;
use crate::broker::record::Change;
use crate::broker::resolve::Entry;
use crate::error::errno;
use crate::paths::{self, Inode};
use crate::refusal::Objection;
use crate::{Version, VersionKind};

impl Broker<'_, '_> {
    /// Puts a fresh file at `entry`, in one step. No descriptor of the command's can write to it.
    pub(in crate::broker) fn publish(
        &mut self,
        entry: &Entry,
        version: &Version,
        same_file: Option<&File>,
    ) -> Result<()> {
        self.replace(entry, |dir, name| {
            let VersionKind::File { mode } = version.kind else {
                return rustix::fs::symlinkat(&version.bytes, dir, name);
            };
            let link = |file| rustix::fs::linkat(CWD, paths::by_descriptor(file), dir, name, AtFlags::SYMLINK_FOLLOW);
            if same_file.is_some_and(|file| link(file).is_ok()) {
                return Ok(());
            }
            let mut file = create(dir, name)?;
            file.write_all(&version.bytes).map_err(errno)?;
            rustix::fs::fchmod(&file, Mode::from_raw_mode(mode))
        })?;
        let inode = Inode::of(&rustix::fs::statat(&entry.dir, &entry.name, AtFlags::SYMLINK_NOFOLLOW)?);
        self.made.remove(&inode);
        self.staging.published.insert(inode);
        Ok(())
    }

    /// Has `make` create a file under a passing name, and then moves it over `entry`.
    pub(in crate::broker) fn replace(
        &mut self,
        entry: &Entry,
        make: impl FnOnce(&OwnedFd, &str) -> Result<()>,
    ) -> Result<()> {
        let passing = format!(".toprope-{:016x}", fastrand::u64(..));
        let passing_path = entry.path.with_file_name(&passing);
        self.note(Change::Create, &passing_path)?;
        let result = make(&entry.dir, &passing)
            .and_then(|()| self.note(Change::RenameFrom(&passing_path), &entry.path))
            .and_then(|()| rustix::fs::renameat(&entry.dir, &passing, &entry.dir, &entry.name));
        if result.is_err() {
            let _ = rustix::fs::unlinkat(&entry.dir, &passing, AtFlags::empty());
        }
        result
    }

    pub(in crate::broker) fn read_version(&self, entry: &Entry) -> Result<Version> {
        self.read_object(&entry.object()?.file, &entry.path)
    }

    /// The content of the file or link that `handle` refers to, on its way to or from `path`.
    pub(in crate::broker) fn read_object(&self, handle: &OwnedFd, path: &Path) -> Result<Version> {
        let stat = rustix::fs::fstat(handle)?;
        let (kind, bytes) = match paths::kind(&stat) {
            FileType::Symlink => (VersionKind::Symlink, rustix::fs::readlinkat(handle, "", Vec::new())?.into_bytes()),
            FileType::RegularFile => {
                let file = File::open(paths::by_descriptor(handle)).map_err(errno)?;
                (VersionKind::File { mode: stat.st_mode & 0o777 }, self.read(&file, path)?)
            }
            _ => return Err(self.refuse(Objection::protected("what has this name"), "change", path)),
        };
        Ok(Version { kind, bytes })
    }

    pub(super) fn read(&self, file: &File, path: &Path) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if file.take(SIZE_LIMIT as u64 + 1).read_to_end(&mut bytes).map_err(errno)? > SIZE_LIMIT {
            let objection = Objection::new("jail.protected", "a protected file cannot be larger than 64 MiB");
            return Err(self.refuse(objection.unless_granted(path), "change", path));
        }
        Ok(bytes)
    }
}

pub fn create(dir: &OwnedFd, name: impl rustix::path::Arg) -> Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    rustix::fs::openat(dir, name, flags, Mode::RUSR | Mode::WUSR).map(File::from)
}
