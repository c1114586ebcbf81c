//! Following and walking paths.

use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Result;

/// The kernel's bound on the links in one path.
pub const MOST_LINKS: usize = 40;

/// Where a path leads, and through which links.
pub struct Trace {
    /// Each link that was followed, with its text.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// It need not exist.
    pub end: PathBuf,
}

/// Resolves an absolute path. `None` if its links loop.
pub fn trace(path: &Path) -> Option<Trace> {
    let mut trace = Trace { links: Vec::new(), end: PathBuf::new() };
    if is_direct(path) {
        return Some(Trace { end: tidy(path), ..trace });
    }
    follow(path, &mut trace).map(|()| trace)
}

/// As [`Path::canonicalize`].
pub fn real(path: &Path) -> std::io::Result<PathBuf> {
    if is_direct(path) { Ok(tidy(path)) } else { path.canonicalize() }
}

/// Whether it exists and has no link in it, as most paths do. That takes one look, and not one for each name.
fn is_direct(path: &Path) -> bool {
    path.is_absolute() && open_exact(CWD, path).is_ok()
}

fn follow(path: &Path, trace: &mut Trace) -> Option<()> {
    for component in path.components() {
        step(&mut trace.end, component);
        if let Component::Normal(_) = component
            && let Ok(text) = trace.end.read_link()
        {
            (trace.links.len() < MOST_LINKS).then_some(())?;
            trace.links.push((trace.end.clone(), text.clone()));
            trace.end.pop();
            follow(&text, trace)?;
        }
    }
    Some(())
}

/// `path` without `.` and `..`, as if it held no links.
pub fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    path.components().for_each(|component| step(&mut tidy, component));
    tidy
}

fn step(path: &mut PathBuf, component: Component) {
    match component {
        Component::ParentDir => drop(path.pop()),
        Component::CurDir => {}
        other => path.push(other),
    }
}

/// A handle on exactly `path`. A link anywhere in it is an error.
pub fn open_exact(dir: impl AsFd, path: &Path) -> Result<OwnedFd> {
    rustix::fs::openat2(dir, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// An absolute path as it is written from a descriptor of the root.
pub fn from_root(path: &Path) -> &Path {
    match &bytes(path)[1..] {
        [] => Path::new("."),
        rest => of(rest),
    }
}

/// A name for an open file, for the calls that take no descriptor.
pub fn by_descriptor(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

pub fn lstat(path: &Path) -> Result<Stat> {
    rustix::fs::statat(CWD, path, rustix::fs::AtFlags::SYMLINK_NOFOLLOW)
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// What tells one file from another, whatever its names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Inode(u64, u64);

impl Inode {
    pub fn of(stat: &Stat) -> Self {
        Self(stat.st_dev, stat.st_ino)
    }
}

pub fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub fn of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Whether the last component of `path` is `name`, as a file system that ignores case would judge.
pub fn is_named(path: &Path, name: &str) -> bool {
    let Some((dir, last)) = bytes(path).len().checked_sub(name.len()).map(|start| bytes(path).split_at(start)) else {
        return false;
    };
    matches!(dir.last(), None | Some(b'/')) && last.eq_ignore_ascii_case(name.as_bytes())
}

/// Visits what is beneath `root`, down to `depth` levels, following no link.
pub fn walk(root: &Path, depth: Option<usize>) -> impl Iterator<Item = walkdir::DirEntry> + use<> {
    tree(root).follow_root_links(false).min_depth(1).max_depth(depth.unwrap_or(usize::MAX)).into_iter().flatten()
}

/// A walk that a deep tree cannot run out of descriptors, which would hide what lies at its bottom.
pub fn tree(root: &Path) -> walkdir::WalkDir {
    walkdir::WalkDir::new(root).max_open(16)
}
