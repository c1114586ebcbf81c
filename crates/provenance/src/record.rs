//! What is stored about one repository: a directory of small files, used only under its lock.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use rustix::fs::{self, AtFlags, FlockOperation, OFlags};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

use crate::dir::{Dir, optional};
use crate::id::{Id, Mark};
use crate::taint::Appeared;

/// The tips from before sandboxes began to change refs. Each run that may still do so holds a shared lock on it.
const WINDOW: &str = "window";
/// Present if the window held too much to go through. It then stays open for good.
const FROZEN: &str = "frozen";
/// The tips from before the first tainted commit.
const PRISTINE: &str = "pristine";
const TAINTED: &str = "tainted";
const OPAQUE: &str = "opaque";
/// A digest of each version of a protected file that is known to be good, oldest first.
const KNOWN: &str = "known";

const MARKS_LIMIT: u64 = 1 << 20;
const KNOWN_LIMIT: usize = 16_384;
const SIZE_LIMIT: u64 = 128 << 20;
const LOCK_WAIT: Duration = Duration::from_secs(30);

pub type Version = [u8; 32];

/// Names a repository wherever it is moved. Device numbers can change at a reboot, so they are the last resort.
pub fn key(common_dir: &Dir) -> io::Result<String> {
    let metadata = common_dir.metadata()?;
    Ok(match metadata.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok()) {
        Some(born) if !born.is_zero() => format!("{:x}-{:x}", metadata.ino(), born.as_nanos()),
        _ => format!("{:x}-on-{:x}", metadata.ino(), metadata.dev()),
    })
}

/// A run's share in an open window.
#[derive(Debug)]
pub struct Share(File);

impl Drop for Share {
    fn drop(&mut self) {
        // Closing is not enough: a child between fork and exec has the descriptor too.
        let _ = self.0.unlock();
    }
}

pub struct Record(Dir);

impl Drop for Record {
    fn drop(&mut self) {
        let _ = fs::flock(&self.0, FlockOperation::Unlock);
    }
}

impl Record {
    pub fn lock(ledger: &Dir, key: &str) -> io::Result<Self> {
        let dir = ledger.create_dir(key)?;
        let start = Instant::now();
        loop {
            match fs::flock(&dir, FlockOperation::NonBlockingLockExclusive) {
                Ok(()) => return Ok(Self(dir)),
                Err(Errno::WOULDBLOCK) if start.elapsed() < LOCK_WAIT => std::thread::sleep(Duration::from_millis(1)),
                Err(Errno::WOULDBLOCK) => return Err(io::Error::other("another run holds the repository's record")),
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Notes that the repository is at `path`, and takes over the taints of the one that was there before:
    /// a git directory that comes back from a backup or an undo is a new inode with the same commits.
    pub fn claim(&self, ledger: &Dir, key: &str, path: &Path) -> io::Result<()> {
        let place = place(path);
        let previous = optional(ledger.read(&place, 255))?.unwrap_or_default();
        if previous == key.as_bytes() {
            return Ok(());
        }
        if let Some(previous) = optional(ledger.dir(std::ffi::OsStr::from_bytes(&previous)))?.map(Self)
            && previous.is_tainted()
        {
            if !self.is_tainted() {
                self.replace(PRISTINE, &previous.read(PRISTINE)?)?;
            }
            for name in [TAINTED, OPAQUE] {
                let marks = self.marks(name)?;
                self.append(name, &previous.marks(name)?.difference(&marks).copied().collect::<Vec<_>>())?;
            }
        }
        ledger.entry(&place, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?.write_all(key.as_bytes())
    }

    /// Forgets a repository that is gone.
    pub fn delete(self, ledger: &Dir, key: &str, path: &Path) -> io::Result<()> {
        let place = place(path);
        if optional(ledger.read(&place, 255))?.is_some_and(|holder| holder == key.as_bytes()) {
            ledger.remove(&place)?;
        }
        self.0.names()?.iter().try_for_each(|(name, _)| self.0.remove(name))?;
        Ok(fs::unlinkat(ledger, key, AtFlags::REMOVEDIR)?)
    }

    /// Takes a share in the window, which is opened at `tips` unless it is open.
    pub fn join_window(&self, tips: impl FnOnce() -> Vec<Id>) -> io::Result<Share> {
        if !self.0.has(WINDOW) {
            let tips = tips();
            let mut stored = Vec::with_capacity(tips.len() * 21);
            for id in &tips {
                stored.push(id.bytes().len() as u8);
                stored.extend_from_slice(id.bytes());
            }
            self.replace(WINDOW, &stored)?;
        }
        let window = self.0.entry(WINDOW, OFlags::RDONLY)?;
        window.try_lock_shared()?;
        Ok(Share(window))
    }

    /// Makes every commit count as new when the open window closes.
    pub fn disown_history(&self) -> io::Result<()> {
        self.replace(PRISTINE, &[])?;
        self.0.entry(WINDOW, OFlags::WRONLY | OFlags::TRUNC).map(drop)
    }

    pub fn window(&self) -> io::Result<Option<Vec<Id>>> {
        Ok(optional(self.0.read(WINDOW, SIZE_LIMIT))?.map(|stored| ids(&stored)))
    }

    pub fn window_opened(&self) -> io::Result<SystemTime> {
        self.0.file(WINDOW)?.1.modified()
    }

    /// Whether a window is open that no run has a share in, and closing it is worth a try.
    pub fn window_is_due(&self) -> io::Result<bool> {
        let Some(window) = optional(self.0.entry(WINDOW, OFlags::RDONLY))?.map(Share) else { return Ok(false) };
        Ok(window.0.try_lock().is_ok() && !self.0.has(FROZEN))
    }

    /// A crash at any step leaves the window open, and the next run closes it again.
    pub fn close_window(&self, appeared: Option<Appeared>) -> io::Result<()> {
        let stored = |name| self.0.file(name).map_or(0, |(_, metadata)| metadata.len() / size_of::<Mark>() as u64);
        let fits = |new: &Appeared| {
            stored(TAINTED) + stored(OPAQUE) + (new.commits.len() + new.unreadable.len()) as u64 <= MARKS_LIMIT
        };
        let Some(appeared) = appeared.filter(fits) else { return self.replace(FROZEN, &[]) };
        if !(appeared.commits.is_empty() && appeared.unreadable.is_empty()) {
            if !self.is_tainted() {
                self.replace(PRISTINE, &self.read(WINDOW)?)?;
            }
            self.append(TAINTED, &appeared.commits)?;
            self.append(OPAQUE, &appeared.unreadable)?;
        }
        self.0.remove(WINDOW)
    }

    fn is_tainted(&self) -> bool {
        self.0.has(PRISTINE) || self.has_marks()
    }

    pub fn has_marks(&self) -> bool {
        self.0.has(TAINTED) || self.0.has(OPAQUE)
    }

    /// `None` while no commit is tainted.
    pub fn pristine(&self) -> io::Result<Option<Vec<Id>>> {
        self.is_tainted().then(|| Ok(ids(&self.read(PRISTINE)?))).transpose()
    }

    pub fn tainted(&self) -> io::Result<HashSet<Mark>> {
        self.marks(TAINTED)
    }

    pub fn opaque(&self) -> io::Result<HashSet<Mark>> {
        self.marks(OPAQUE)
    }

    pub fn knows(&self, version: &Version) -> io::Result<bool> {
        Ok(self.read(KNOWN)?.as_chunks().0.contains(version))
    }

    /// When the list is full its older half goes.
    pub fn learn(&self, version: Version) -> io::Result<()> {
        let stored = self.read(KNOWN)?;
        let (known, _) = stored.as_chunks();
        let newer = &known[known.len().saturating_sub(KNOWN_LIMIT / 2)..];
        if newer.contains(&version) {
            return Ok(());
        }
        if known.len() >= KNOWN_LIMIT {
            self.replace(KNOWN, newer.as_flattened())?;
        }
        self.append(KNOWN, &[version])
    }

    fn marks(&self, name: &str) -> io::Result<HashSet<Mark>> {
        Ok(self.read(name)?.as_chunks().0.iter().copied().collect())
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        optional(self.0.read(name, SIZE_LIMIT)).map(Option::unwrap_or_default)
    }

    fn replace(&self, name: &str, content: &[u8]) -> io::Result<()> {
        self.0.entry("new", OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?.write_all(content)?;
        Ok(fs::renameat(&self.0, "new", &self.0, name)?)
    }

    /// Writes over the part of an item that a crash or a full disk left at the end.
    fn append<const N: usize>(&self, name: &str, items: &[[u8; N]]) -> io::Result<()> {
        if items.is_empty() {
            return Ok(());
        }
        let file = self.0.entry(name, OFlags::WRONLY | OFlags::CREATE)?;
        let length = file.metadata()?.len();
        file.write_all_at(items.as_flattened(), length - length % N as u64)
    }
}

/// The file that holds the key of the repository last seen at `path`.
fn place(path: &Path) -> String {
    format!("at-{}", hex::encode(&Sha256::digest(path.as_os_str().as_bytes())[..16]))
}

/// A list of tips, each after its length. Damage shortens it, and fewer tips mean less trust.
fn ids(mut stored: &[u8]) -> Vec<Id> {
    let mut ids = Vec::with_capacity(stored.len() / 21);
    ids.extend(std::iter::from_fn(|| {
        let length = usize::from(*stored.split_off_first()?);
        Id::from_bytes(stored.split_off(..length)?)
    }));
    ids
}
