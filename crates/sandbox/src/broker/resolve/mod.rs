//! Resolves a path as the caller would, to a directory descriptor and a name.
//!
//! The broker then judges the place that the descriptor really is, and acts through the same descriptor.
//! Nothing in the jail can move it in between, because moves also wait for the broker.

mod entry;
mod names;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use bstr::ByteSlice;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags};
use rustix::io::{Errno, Result};

pub use entry::{Entry, Object, Place};
pub use names::{Names, Process, is_deleted, process_of, same_mount};

use super::bare::Detour;
use super::call::{At, Subject};
use super::caller::Caller;
use crate::paths::{self, Inode, MOST_LINKS};

const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const DIRECTORY: OFlags = HANDLE.union(OFlags::DIRECTORY);

enum Link {
    Text(Vec<u8>),
    Open(OwnedFd),
}

/// One resolution.
pub struct Walk<'a> {
    caller: &'a Caller,
    names: &'a Names,
    detour: Option<Detour<'a>>,
    /// What `/` means, under `RESOLVE_IN_ROOT`.
    root: Option<OwnedFd>,
    links: usize,
}

impl<'a> Walk<'a> {
    pub fn new(caller: &'a Caller, names: &'a Names, detour: Option<Detour<'a>>) -> Self {
        Self { caller, names, detour, root: None, links: 0 }
    }

    /// Applies the restrictions of `openat2`. They are the caller's own, so the kernel can try them first.
    pub fn restrict(mut self, at: &At, resolve: ResolveFlags, follow: bool) -> Result<Self> {
        if resolve.is_empty() {
            return Ok(self);
        }
        let in_root = resolve.contains(ResolveFlags::IN_ROOT);
        let start = self.caller.file(if at.path.starts_with(b"/") && !in_root { libc::AT_FDCWD } else { at.dir })?;
        let flags = if follow { HANDLE } else { HANDLE | OFlags::NOFOLLOW };
        match rustix::fs::openat2(&start, &at.path, flags, Mode::empty(), resolve | ResolveFlags::NO_MAGICLINKS) {
            Err(error @ (Errno::XDEV | Errno::LOOP | Errno::INVAL | Errno::AGAIN)) => return Err(error),
            _ => self.root = in_root.then_some(start),
        }
        Ok(self)
    }

    /// The last component of `at`, not followed.
    pub fn entry(&mut self, at: &At) -> Result<Entry> {
        self.split(at)?.look()
    }

    /// The same before [`Entry::look`], for a call that resolves two directories before either name.
    pub fn unseen_entry(&mut self, at: &At) -> Result<Entry> {
        let entry = self.split(at)?;
        rustix::fs::statat(&entry.dir, ".", AtFlags::empty()).map(|_| entry)
    }

    fn split(&mut self, at: &At) -> Result<Entry> {
        if at.path.is_empty() {
            return Err(Errno::NOENT);
        }
        if let Some(entry) = self.split_by_name(at) {
            return self.led(entry);
        }
        let start = (!at.path.starts_with(b"/")).then(|| self.caller.file(at.dir)).transpose()?;
        self.entry_from(start, &at.path).and_then(|entry| self.led(entry))
    }

    fn led(&self, entry: Entry) -> Result<Entry> {
        match self.detour {
            Some(detour) => detour.apply(entry),
            None => Ok(entry),
        }
    }

    /// The usual case, a plain path from the current directory, in two calls fewer. Anything odd takes the long way.
    fn split_by_name(&mut self, at: &At) -> Option<Entry> {
        let is_plain = at.path.split_str("/").all(|part| !matches!(part, b"" | b"." | b".."));
        (at.dir == libc::AT_FDCWD && is_plain && self.root.is_none()).then_some(())?;
        let mut path =
            self.caller.current_directory().ok().filter(|cwd| cwd.len() > 1 && !is_deleted(paths::of(cwd)))?;
        path.push(b'/');
        path.extend(&at.path);
        let (dir, name) = path.rsplit_once_str("/")?;
        self.names.take_turn_for(paths::of(name)).ok()?;
        let handle = rustix::fs::openat2(CWD, dir, DIRECTORY, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()?;
        Some(Entry::unseen(handle, paths::of(dir), name, false))
    }

    pub fn place(&mut self, at: &At, follow: bool) -> Result<Place> {
        if let Some(place) = self.own_descriptor(at).filter(|_| follow && self.root.is_none()) {
            return place;
        }
        let mut entry = self.entry(at)?;
        while (follow || entry.slash) && entry.kind() == Some(FileType::Symlink) {
            let slash = entry.slash;
            entry = match self.link(entry.dir.as_fd(), &entry.name)? {
                Link::Text(text) => self.entry_from(Some(entry.dir), &text).and_then(|next| self.led(next))?.look()?,
                Link::Open(file) if !slash => return self.names.object(file).map(Place::Object),
                Link::Open(file) => self.entry_from(Some(file), b".")?.look()?,
            };
            entry.slash |= slash;
        }
        Ok(Place::Entry(entry))
    }

    pub fn subject(&mut self, subject: &Subject) -> Result<Place> {
        match *subject {
            Subject::Path { ref at, follow } => self.place(at, follow),
            Subject::Descriptor { number, handle } => {
                let file = self.caller.file(number)?;
                if !handle && self.caller.is_handle(number, &file)? {
                    return Err(Errno::BADF);
                }
                self.names.object(file).map(Place::Object)
            }
        }
    }

    /// Where `at` would be if it held no links. For messages only.
    pub fn literal(&self, at: &At) -> Result<PathBuf> {
        let start =
            if at.path.starts_with(b"/") { PathBuf::new() } else { self.names.of(self.caller.file(at.dir)?)? };
        Ok(paths::tidy(&start.join(paths::of(&at.path))))
    }

    fn entry_from(&mut self, start: Option<OwnedFd>, path: &[u8]) -> Result<Entry> {
        let trimmed = &path[..path.rfind_not_byteset(b"/").map_or(0, |last| last + 1)];
        let (parent, name): (&[u8], &[u8]) = match trimmed.rfind_byte(b'/') {
            Some(slash) => trimmed.split_at(slash + 1),
            None if trimmed.is_empty() => (b"/", b"."),
            None => (b"", trimmed),
        };
        self.names.take_turn_for(paths::of(name))?;
        let links = self.links;
        let dir = match start {
            Some(start) if parent.is_empty() => start,
            _ => self.directory(start.as_ref().map_or(CWD, AsFd::as_fd), parent)?,
        };
        let is_literal = parent.starts_with(b"/") && links == self.links && self.root.is_none();
        let dir_path = if is_literal { paths::tidy(paths::of(parent)) } else { self.names.of(&dir)? };
        Ok(Entry::unseen(dir, &dir_path, name, trimmed.len() < path.len()))
    }

    fn directory(&mut self, start: BorrowedFd, path: &[u8]) -> Result<OwnedFd> {
        if self.root.is_none() {
            match rustix::fs::openat2(start, path, DIRECTORY, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
                Err(Errno::LOOP) => {}
                other => return other,
            }
        }
        // A link may lead through /proc/self, which must mean the caller, so each is followed by hand.
        let open =
            |dir: BorrowedFd, name: &[u8]| rustix::fs::openat(dir, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty());
        let mut dir = match &self.root {
            _ if !path.starts_with(b"/") => open(start, b".")?,
            Some(root) => open(root.as_fd(), b".")?,
            None => open(CWD, b"/")?,
        };
        for name in path.split_str("/").filter(|name| !name.is_empty()) {
            if name == b".." && self.is_root(&dir) {
                continue;
            }
            let stat = rustix::fs::statat(&dir, name, AtFlags::SYMLINK_NOFOLLOW)?;
            dir = match paths::kind(&stat) {
                FileType::Symlink => match self.link(dir.as_fd(), name)? {
                    Link::Text(text) => self.directory(dir.as_fd(), &text)?,
                    Link::Open(file) => open(file.as_fd(), b".")?,
                },
                _ => open(dir.as_fd(), name)?,
            };
        }
        Ok(dir)
    }

    fn is_root(&self, dir: &OwnedFd) -> bool {
        let inode = |file| rustix::fs::fstat(file).map(|stat| Inode::of(&stat));
        self.root.as_ref().is_some_and(|root| inode(root) == inode(dir))
    }

    fn link(&mut self, dir: BorrowedFd, name: &[u8]) -> Result<Link> {
        self.links += 1;
        if self.links > MOST_LINKS {
            return Err(Errno::LOOP);
        }
        let text = || Ok(Link::Text(rustix::fs::readlinkat(dir, name, Vec::new())?.into_bytes()));
        if rustix::fs::fstatfs(dir)?.f_type != PROC_SUPER_MAGIC {
            return text();
        }
        match (process_of(&self.names.of(dir)?), name) {
            (None, b"self") => Ok(Link::Text(self.caller.process()?.to_string().into())),
            (None, b"thread-self") => {
                Ok(Link::Text(format!("{}/task/{}", self.caller.process()?, self.caller.thread).into()))
            }
            (None, _) => text(),
            // The kernel would show the broker its own descriptors.
            (Some(Process::Other), _) => Err(Errno::ACCESS),
            (Some(Process::Commands), _) => rustix::fs::openat(dir, name, HANDLE, Mode::empty()).map(Link::Open),
        }
    }

    /// The caller's own descriptor that `at` names through /proc. A process that is not dumpable can
    /// open such a path, though nobody else can look into its directory.
    fn own_descriptor(&self, at: &At) -> Option<Result<Place>> {
        let number = match at.path.as_slice() {
            b"/dev/stdin" => 0,
            b"/dev/stdout" => 1,
            b"/dev/stderr" => 2,
            path => {
                let rest = [&b"/proc/self/fd/"[..], b"/dev/fd/"].iter().find_map(|start| path.strip_prefix(*start))?;
                rest.to_str().ok()?.parse::<u16>().ok()?
            }
        };
        let file = self.caller.file(number.into()).map_err(|_| Errno::NOENT);
        Some(file.and_then(|file| self.names.object(file)).map(Place::Object))
    }
}
