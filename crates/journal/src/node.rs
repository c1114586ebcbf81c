//! What is at a path at one moment.

use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

use crate::store::Blob;

/// Nanoseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(pub i64);

impl Time {
    pub fn now() -> Self {
        Self::of(SystemTime::now())
    }

    pub fn of(time: SystemTime) -> Self {
        Self(time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64))
    }

    pub fn new(seconds: i64, nanoseconds: i64) -> Self {
        Self(seconds.wrapping_mul(1_000_000_000).wrapping_add(nanoseconds))
    }

    pub fn system(self) -> SystemTime {
        UNIX_EPOCH + Duration::from_nanos(self.0.try_into().unwrap_or(0))
    }

    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration.as_nanos().try_into().unwrap_or(i64::MAX)))
    }

    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_nanos().try_into().unwrap_or(i64::MAX)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Inode {
    pub device: u64,
    pub number: u64,
}

/// Names one version of a file's bytes. It survives a rename.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: Inode,
    pub size: u64,
    pub modified: Time,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Directory,
    Symlink(#[serde(with = "crate::format::path")] PathBuf),
    Fifo,
    /// A socket or a device, which cannot be made again.
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub kind: Kind,
    /// The permission bits.
    pub mode: u32,
    pub user: u32,
    pub group: u32,
    pub links: u64,
    pub stamp: Stamp,
    /// The kernel moves this on at every change, and no program can set it back.
    pub changed: Time,
    /// A file's bytes, if the journal holds them.
    pub blob: Option<Blob>,
}

static ROOTS_NUMBER: std::sync::OnceLock<u32> = std::sync::OnceLock::new();

/// Says that root's user and group have another number in this process's user namespace. Records hold the host's.
pub fn know_root_as(number: u32) {
    let _ = ROOTS_NUMBER.set(number);
}

fn on_host(id: u32) -> u32 {
    if ROOTS_NUMBER.get() == Some(&id) { 0 } else { id }
}

impl Node {
    /// `target` is asked only for a symbolic link.
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between platforms")]
    pub fn new(stat: &Stat, target: impl FnOnce() -> rustix::io::Result<PathBuf>) -> rustix::io::Result<Self> {
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Directory,
            FileType::Symlink => Kind::Symlink(target()?),
            FileType::Fifo => Kind::Fifo,
            _ => Kind::Other,
        };
        Ok(Self {
            kind,
            mode: stat.st_mode as u32 & 0o7777,
            user: on_host(stat.st_uid),
            group: on_host(stat.st_gid),
            links: stat.st_nlink as u64,
            stamp: Stamp {
                inode: Inode { device: stat.st_dev as u64, number: stat.st_ino as u64 },
                size: stat.st_size as u64,
                modified: Time::new(stat.st_mtime as i64, stat.st_mtime_nsec as i64),
            },
            changed: Time::new(stat.st_ctime as i64, stat.st_ctime_nsec as i64),
            blob: None,
        })
    }

    pub fn is_file(&self) -> bool {
        self.kind == Kind::File
    }

    pub fn is_dir(&self) -> bool {
        self.kind == Kind::Directory
    }

    /// Whether it is a file with more than one name.
    pub fn is_shared(&self) -> bool {
        self.is_file() && self.links > 1
    }

    pub fn inode(&self) -> Inode {
        self.stamp.inode
    }

    /// Whether the two agree in everything but a file's content.
    pub fn looks_like(&self, other: &Self) -> bool {
        (&self.kind, self.mode, self.user, self.group) == (&other.kind, other.mode, other.user, other.group)
            && (!self.is_file() || self.stamp.size == other.stamp.size)
    }

    /// Whether putting one in the other's place makes or breaks a hard link.
    pub fn relinks(&self, other: &Self) -> bool {
        (self.is_shared() || other.is_shared()) && self.inode() != other.inode()
    }
}
