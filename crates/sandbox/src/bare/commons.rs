//! What a run, or all the runs of a session, have made among the host's things: names in its temporary directories,
//! and sockets on its loopback. It is a log in memory that each broker appends to, and that no command can reach.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, MemfdFlags, OFlags, StatxFlags};
use serde::{Deserialize, Serialize};

use super::SHARED;
use crate::paths;
use crate::view::kept::tree;

/// A file's device, its number, and since numbers are reused, its birth.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity([u32; 2], u64, (i64, u32));

impl Identity {
    pub fn of(path: &Path) -> Option<Self> {
        Self::at(CWD, path, AtFlags::SYMLINK_NOFOLLOW)
    }

    pub fn of_open(file: impl AsFd) -> Option<Self> {
        Self::at(file.as_fd(), Path::new(""), AtFlags::EMPTY_PATH)
    }

    fn at(dir: BorrowedFd, path: &Path, flags: AtFlags) -> Option<Self> {
        let file = rustix::fs::statx(dir, path, flags, StatxFlags::INO | StatxFlags::BTIME).ok()?;
        Some(Self(
            [file.stx_dev_major, file.stx_dev_minor],
            file.stx_ino,
            (file.stx_btime.tv_sec, file.stx_btime.tv_nsec),
        ))
    }
}

#[derive(Serialize, Deserialize)]
pub enum Made {
    Name(Vec<u8>, Identity),
    /// Its inode.
    Socket(u64),
    /// The inode of a listener that takes no IPv4.
    Ipv6Only(u64),
}

pub struct Commons(File);

impl Commons {
    /// Its first entry is a new temporary directory, in the first place that `suits` if there is one.
    pub fn new(suits: impl Fn(&Path) -> bool) -> io::Result<Self> {
        let commons = Self(rustix::fs::memfd_create("toprope-commons", MemfdFlags::CLOEXEC)?.into());
        rustix::fs::fcntl_setfl(&commons.0, OFlags::APPEND)?;
        let mut places = SHARED.map(Path::new);
        places.sort_by_key(|place| !suits(place));
        let make = |place: &Path| {
            let owners = PermissionsExt::from_mode(0o700);
            tempfile::Builder::new().prefix("toprope-").permissions(owners).tempdir_in(place.canonicalize()?)
        };
        let dir = make(places[0]).or_else(|_| make(places[1])).or_else(|_| make(places[2]))?.keep();
        commons.add(&Made::Name(paths::bytes(&dir).into(), Identity::of(&dir).ok_or(io::ErrorKind::NotFound)?))?;
        Ok(commons)
    }

    pub fn temporary(&self) -> Option<PathBuf> {
        let Made::Name(name, _) = self.since(&mut 0).into_iter().next()? else { return None };
        Some(paths::of(&name).into())
    }

    pub fn add(&self, made: &Made) -> io::Result<()> {
        (&self.0).write_all(&postcard::to_vec(made).map_err(io::Error::other)?)
    }

    /// The entries from `offset` on, which is moved past them.
    pub fn since(&self, offset: &mut u64) -> Vec<Made> {
        let mut bytes = vec![0; self.0.metadata().map_or(0, |log| log.len().saturating_sub(*offset)) as usize];
        let (mut rest, mut entries) =
            (self.0.read_exact_at(&mut bytes, *offset).map_or(&[][..], |()| &bytes), Vec::new());
        while let Ok((entry, after)) = postcard::take_from_bytes(rest) {
            *offset += (rest.len() - after.len()) as u64;
            rest = after;
            entries.push(entry);
        }
        entries
    }

    /// Deletes the files. No process that could change them may be left.
    pub fn clear(&self) {
        for made in self.since(&mut 0) {
            if let Made::Name(name, identity) = made
                && Identity::of(paths::of(&name)) == Some(identity)
            {
                // What stays is the user's own, in a directory that the system cleans.
                let _ = tree::remove(paths::of(&name));
            }
        }
    }
}

impl From<OwnedFd> for Commons {
    fn from(log: OwnedFd) -> Self {
        Self(log.into())
    }
}

impl AsFd for Commons {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
