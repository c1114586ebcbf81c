//! The host's files, reached by absolute path without following any link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::node::Node;

/// Holds the host's `/` open, so it still works in another mount namespace.
#[derive(Debug)]
pub struct Tree {
    root: OwnedFd,
}

/// One name in a directory.
pub struct Listed {
    pub name: OsString,
    pub number: u64,
    pub is_dir: bool,
}

impl Tree {
    pub fn new() -> io::Result<Self> {
        Ok(Self { root: fs::open("/", OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())? })
    }

    fn resolve(&self, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        fs::openat2(&self.root, relative(path), flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    }

    /// What is at `path`. Nothing is, if a link or a file stands where one of its directories should.
    pub fn look(&self, path: &Path) -> io::Result<Option<Node>> {
        absent_as_none(self.insisting(path, Mode::empty(), || {
            let handle = self.resolve(path, OFlags::PATH)?;
            Node::new(&fs::fstat(&handle)?, || link_target(handle.as_fd(), OsStr::new("")))
        }))
    }

    /// [`Self::look`] for many paths, faster where neighbours share a directory.
    pub fn look_all<'a>(
        &self,
        paths: impl Iterator<Item = &'a Path>,
    ) -> impl Iterator<Item = io::Result<Option<Node>>> {
        let mut last: Option<(&OsStr, OwnedFd)> = None;
        paths.map(move |path| {
            let (parent, name) = split(path);
            if last.as_ref().is_none_or(|(known, _)| *known != parent.as_os_str()) {
                last = self.resolve(parent, OFlags::PATH | OFlags::DIRECTORY).ok().map(|dir| (parent.as_os_str(), dir));
            }
            let Some((_, dir)) = &last else { return self.look(path) };
            match fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::ACCESS) => self.look(path),
                stat => absent_as_none(stat.and_then(|stat| Node::new(&stat, || link_target(dir.as_fd(), name)))),
            }
        })
    }

    pub fn read(&self, path: &Path) -> io::Result<File> {
        self.open(path, OFlags::RDONLY, Mode::RUSR)
    }

    pub fn write(&self, path: &Path) -> io::Result<File> {
        self.open(path, OFlags::WRONLY, Mode::WUSR)
    }

    fn open(&self, path: &Path, access: OFlags, needs: Mode) -> io::Result<File> {
        let file = self.insisting(path, needs, || self.resolve(path, access | OFlags::NONBLOCK | OFlags::NOCTTY))?;
        if !FileType::from_raw_mode(fs::fstat(&file)?.st_mode).is_file() {
            return Err(io::Error::other("it is no longer a regular file"));
        }
        Ok(file.into())
    }

    pub fn list(&self, path: &Path) -> io::Result<Vec<Listed>> {
        let dir = self.insisting(path, Mode::RUSR, || self.resolve(path, OFlags::RDONLY | OFlags::DIRECTORY))?;
        let mut found = Vec::new();
        for entry in fs::Dir::new(dir)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            let is_dir = match entry.file_type() {
                FileType::Unknown => self.look(&path.join(name))?.is_some_and(|node| node.is_dir()),
                known => known.is_dir(),
            };
            found.push(Listed { name: name.to_owned(), number: entry.ino(), is_dir });
        }
        Ok(found)
    }

    /// Calls `act` with the directory that holds `path`, and the last name of `path`.
    pub fn in_parent<T>(
        &self,
        path: &Path,
        act: impl Fn(BorrowedFd, &OsStr) -> rustix::io::Result<T>,
    ) -> rustix::io::Result<T> {
        let (parent, name) = split(path);
        self.insisting(parent, Mode::WUSR | Mode::XUSR, || {
            act(self.resolve(parent, OFlags::PATH | OFlags::DIRECTORY)?.as_fd(), name)
        })
    }

    /// Gives what is at `path` the mode and owner of `like`.
    pub fn set_mode(&self, path: &Path, like: &Node) -> io::Result<()> {
        let handle = self.insisting(path, Mode::empty(), || self.resolve(path, OFlags::PATH))?;
        let stat = fs::fstat(&handle)?;
        if (stat.st_uid, stat.st_gid) != (like.user, like.group) {
            // Only root can give a file away, and its bytes matter more than its owner.
            let (user, group) = (fs::Uid::from_raw(like.user), fs::Gid::from_raw(like.group));
            let _ = fs::chownat(&handle, "", Some(user), Some(group), AtFlags::EMPTY_PATH);
        }
        if !FileType::from_raw_mode(stat.st_mode).is_symlink() {
            fs::chmod(by_descriptor(&handle), Mode::from_raw_mode(like.mode))?;
        }
        Ok(())
    }

    /// Runs `act`. If it is denied, lends the owner `needs` on `path` and passage to it, and tries again.
    /// A run can take its own user's permissions away, and that must not put its changes out of reach.
    fn insisting<T>(&self, path: &Path, needs: Mode, act: impl Fn() -> rustix::io::Result<T>) -> rustix::io::Result<T> {
        match act() {
            Err(Errno::ACCESS) => {}
            done => return done,
        }
        let mut lent = Vec::new();
        for step in path.ancestors().collect::<Vec<_>>().into_iter().rev() {
            let needs = if step == path { needs } else { Mode::XUSR };
            let Ok(handle) = self.resolve(step, OFlags::PATH) else { break };
            let Ok(mode) = fs::fstat(&handle).map(|stat| Mode::from_raw_mode(stat.st_mode)) else { break };
            if !mode.contains(needs) && fs::chmod(by_descriptor(&handle), mode | needs).is_ok() {
                lent.push((handle, mode));
            }
        }
        let result = act();
        for (handle, mode) in lent {
            fs::chmod(by_descriptor(&handle), mode)?;
        }
        result
    }
}

impl AsFd for Tree {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }
}

fn by_descriptor(handle: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

fn link_target(dir: BorrowedFd, name: &OsStr) -> rustix::io::Result<PathBuf> {
    Ok(OsString::from_vec(fs::readlinkat(dir, name, Vec::new())?.into_bytes()).into())
}

fn absent_as_none(found: rustix::io::Result<Node>) -> io::Result<Option<Node>> {
    match found {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        found => Ok(Some(found?)),
    }
}

fn relative(path: &Path) -> &OsStr {
    match path.as_os_str().as_bytes() {
        b"/" => OsStr::new("."),
        bytes => OsStr::from_bytes(bytes.strip_prefix(b"/").unwrap_or(bytes)),
    }
}

/// The directory and the last name of an absolute path.
fn split(path: &Path) -> (&Path, &OsStr) {
    let bytes = path.as_os_str().as_bytes();
    let slash = bytes.iter().rposition(|&byte| byte == b'/').unwrap_or(0);
    (Path::new(OsStr::from_bytes(&bytes[..slash.max(1)])), OsStr::from_bytes(&bytes[slash + 1..]))
}
