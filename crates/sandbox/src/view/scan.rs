//! Finds secret and protected names near the top of a tree.
//!
//! Listing a directory costs several times more than looking at its change time, which no program
//! can set. So the listings of a large tree are remembered, and read again only when that moves.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RawDir, ResolveFlags};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use toprope_policy::grant::{beneath, protected};
use toprope_policy::list;
use toprope_secrets::FileKind;

use crate::paths;

/// Directories this far below the root, or below the current directory, are always read.
const SURE_DEPTH: usize = 2;
/// Deeper levels are read while the whole search stays within this many directories.
const BUDGET: usize = 128;
/// A search of fewer directories is quicker than its memory.
const WORTH_REMEMBERING: usize = 16;
/// A directory that changed this recently may change again with the same time stamp.
const SETTLED: Duration = Duration::from_secs(2);
/// What is remembered depends on the lists of names, so it is good for one release only.
const VERSION: &str = concat!("scan 2 ", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Listing {
    /// `None` until it has settled.
    stamp: Option<Stamp>,
    directories: Vec<OsString>,
    finds: Vec<OsString>,
}

/// Inode and change time.
type Stamp = (u64, i64, u64);
/// By path from the root.
type Listings = HashMap<OsString, Listing>;

/// The start of what is remembered: all that is needed if nothing has changed. The listings follow it.
#[derive(Serialize, Deserialize)]
struct Summary<'a> {
    version: &'a str,
    cwd: &'a [u8],
    stamps: Vec<(&'a [u8], Option<Stamp>)>,
    found: Vec<&'a [u8]>,
}

/// The entries beneath `root` whose names are those of secret files, protected files or their holders.
pub fn finds(root: &Path, cwd: &Path, state: &Path) -> BTreeSet<PathBuf> {
    search(root, cwd, state, |_| ())
}

/// As [`finds`], and the directories that the result depends on, from `root`.
pub fn finds_and_directories(root: &Path, cwd: &Path, state: &Path) -> (BTreeSet<PathBuf>, BTreeSet<PathBuf>) {
    let mut directories = BTreeSet::new();
    (search(root, cwd, state, |dir| _ = directories.insert(dir.to_owned())), directories)
}

/// Whether an entry of this name, other than a directory, could change what is found.
pub fn may_find(name: &OsStr) -> bool {
    is_wanted(name, FileType::Symlink) || name.as_encoded_bytes().ends_with(b".pub")
}

fn search(root: &Path, cwd: &Path, state: &Path, mut on_directory: impl FnMut(&Path)) -> BTreeSet<PathBuf> {
    let Ok(root_fd) = paths::open_exact(CWD, root) else { return BTreeSet::new() };
    let file = memory_of(root, state);
    let stored = std::fs::read(&file).unwrap_or_default();
    let memory = postcard::take_from_bytes::<Summary>(&stored).ok().filter(|(summary, _)| summary.version == VERSION);
    let is_same_place = memory.as_ref().is_some_and(|(summary, _)| summary.cwd == paths::bytes(cwd));
    if let Some((summary, _)) = memory.as_ref().filter(|_| is_same_place)
        && summary.stamps.iter().all(|(dir, old)| old.is_some() && *old == stamp(root_fd.as_fd(), paths::of(dir)))
    {
        summary.stamps.iter().for_each(|(dir, _)| on_directory(paths::of(dir)));
        return summary.found.iter().map(|path| root.join(paths::of(path))).collect();
    }
    let before = memory.and_then(|(_, listings)| postcard::from_bytes(listings).ok());
    let mut search = Search::new(root_fd.as_fd(), before.unwrap_or_default());

    search.descend(Path::new(""), BUDGET);
    if let Some(start) = beneath(cwd, root) {
        for dir in start.ancestors() {
            search.list(dir);
        }
        search.descend(start, 0);
    }
    // Whatever was found once stays found, so making many directories does not hide it.
    let known: Vec<_> =
        search.before.iter().filter(|(_, old)| !old.finds.is_empty()).map(|(dir, _)| dir.clone()).collect();
    for dir in known {
        search.list(Path::new(&dir));
    }

    search.now.keys().for_each(|dir| on_directory(dir.as_ref()));
    let found =
        search.now.iter().flat_map(|(dir, listing)| listing.finds.iter().map(move |name| Path::new(dir).join(name)));
    let found: BTreeSet<_> = found.collect();
    let deep = found.iter().any(|path| path.components().count() > SURE_DEPTH + 1);
    if (search.changed || !is_same_place) && (deep || search.now.len() >= WORTH_REMEMBERING) {
        // Without its memory the next search is slower, and no less thorough near the top.
        let stamps = search.now.iter().map(|(dir, listing)| (dir.as_encoded_bytes(), listing.stamp)).collect();
        let found = found.iter().map(|path| paths::bytes(path)).collect();
        let memory = (Summary { version: VERSION, cwd: paths::bytes(cwd), stamps, found }, &search.now);
        let _ = postcard::to_vec(&memory).map(|bytes| store(&file, &bytes));
    }
    found.into_iter().map(|path| root.join(path)).collect()
}

/// Where what is known of `path` is remembered.
pub fn memory_of(path: &Path, state: &Path) -> PathBuf {
    state.join("scans").join(hex::encode(&Sha256::digest(paths::bytes(path))[..16]))
}

pub fn store(file: &Path, memory: &[u8]) -> std::io::Result<()> {
    let dir = file.parent().unwrap_or(file);
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let mut fresh = tempfile::NamedTempFile::new_in(dir)?;
    fresh.write_all(memory)?;
    // Renaming over a file makes some file systems write the new one out first.
    let _ = std::fs::remove_file(file);
    fresh.persist(file).map(drop).map_err(|failure| failure.error)
}

fn stamp(root: BorrowedFd, dir: &Path) -> Option<Stamp> {
    let stat = rustix::fs::statat(root, dir, AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH).ok()?;
    Some((stat.st_ino, stat.st_ctime, stat.st_ctime_nsec))
}

struct Search<'a> {
    root: BorrowedFd<'a>,
    before: Listings,
    now: Listings,
    changed: bool,
    settled_before: i64,
    generated: Vec<&'static str>,
    buffer: Vec<MaybeUninit<u8>>,
}

impl<'a> Search<'a> {
    fn new(root: BorrowedFd<'a>, before: Listings) -> Self {
        let settled = (SystemTime::now() - SETTLED).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self {
            root,
            now: HashMap::with_capacity(before.len()),
            before,
            changed: false,
            settled_before: settled.as_secs() as i64,
            generated: list::section(super::DATA, "generated").collect(),
            buffer: vec![MaybeUninit::uninit(); 16 * 1024],
        }
    }

    fn descend(&mut self, start: &Path, budget: usize) {
        let mut level = vec![start.to_owned()];
        for depth in 0.. {
            if level.is_empty() || (depth > SURE_DEPTH && self.now.len() + level.len() > budget) {
                break;
            }
            let mut next = Vec::new();
            for dir in &level {
                next.extend(self.list(dir).directories.iter().map(|name| dir.join(name)));
            }
            level = next;
        }
    }

    fn list(&mut self, dir: &Path) -> &Listing {
        if !self.now.contains_key(dir.as_os_str()) {
            let stamp = stamp(self.root, dir).filter(|(_, changed, _)| *changed < self.settled_before);
            let listing = match self.before.remove(dir.as_os_str()) {
                Some(old) if stamp.is_some() && old.stamp == stamp => old,
                old => {
                    let new = Listing { stamp, ..self.read(&Path::new(".").join(dir)).unwrap_or_default() };
                    self.changed |= old.as_ref() != Some(&new);
                    new
                }
            };
            self.now.insert(dir.into(), listing);
        }
        &self.now[dir.as_os_str()]
    }

    fn read(&mut self, dir: &Path) -> rustix::io::Result<Listing> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let fd = rustix::fs::openat2(self.root, dir, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        let last = self.generated.iter().any(|name| dir.ends_with(name));
        let mut listing = Listing::default();
        let mut entries = RawDir::new(&fd, &mut self.buffer);
        while let Some(entry) = entries.next().transpose()? {
            let name = paths::of(entry.file_name().to_bytes()).as_os_str();
            let kind = match entry.file_type() {
                FileType::Unknown => paths::kind(&rustix::fs::statat(&fd, name, AtFlags::SYMLINK_NOFOLLOW)?),
                kind => kind,
            };
            if is_wanted(name, kind) {
                listing.finds.push(name.into());
            }
            // A private key may have any name, but ssh-keygen leaves the public one beside it.
            let pair = name.as_encoded_bytes().strip_suffix(b".pub").map(|stem| paths::of(stem).as_os_str());
            listing.finds.extend(pair.filter(|stem| Path::new(stem).file_name().is_some()).map(Into::into));
            if kind == FileType::Directory && !last && ![".", "..", ".git"].iter().any(|skip| name == *skip) {
                listing.directories.push(name.into());
            }
        }
        Ok(listing)
    }
}

fn is_wanted(name: &OsStr, kind: FileType) -> bool {
    match kind {
        FileType::RegularFile => name == ".git" || FileKind::of(name).is_some(),
        FileType::Fifo => FileKind::of(name) == Some(FileKind::Env),
        FileType::Symlink if FileKind::of(name).is_some() => true,
        _ => name == ".git" || protected::begins_with(name).next().is_some(),
    }
}
