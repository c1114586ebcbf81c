//! Opens that change no file. None is left to the kernel: Landlock must let the command read whatever it may run,
//! so a swapped path would reach a secret file.

use std::fs::File;
use std::io::Write;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, MemfdFlags, Mode, OFlags};
use rustix::io::{Errno, Result};
use toprope_policy::grant::{Rights, beneath};

use super::Unmounted;
use crate::bare::{Mirror, is_shared};
use crate::broker::caller::Caller;
use crate::broker::open::{hand_over, reopen};
use crate::broker::resolve::{self, Entry, Object, Process};
use crate::broker::{Broker, Reply, fifo};
use crate::error::errno;
use crate::init::confine::{hides_content, standard_streams};
use crate::paths::{self, Inode};
use crate::processes;
use crate::view::{Cover, Node};

/// What the view has at a path of the host's.
enum Sight<'a> {
    Itself,
    Covered(&'a Cover),
    /// The file at this other path.
    Instead(PathBuf),
    Closed(Errno),
}

impl<'a> Broker<'a, '_> {
    pub(in crate::broker) fn open_shown(
        &mut self,
        caller: &Caller,
        mut object: Object,
        flags: OFlags,
    ) -> Result<Reply> {
        self.find_other_name(&mut object);
        let kind = paths::kind(&object.stat);
        let writes = flags.intersects(OFlags::ACCMODE | OFlags::TRUNC);
        if kind == FileType::CharacterDevice {
            return Ok(hand_over(self.open_device(caller, object, flags | OFlags::NOCTTY)?, flags));
        }
        let sight = self.sight_of(&object);
        let is_shown = matches!(sight, Sight::Itself);
        if object.path.is_none() && self.names.of(&object.file)?.is_relative()
            || is_stream_for(&object, flags, is_shown)
        {
            // An unnamed pipe opens at once, and a stream's other end is there already.
            let file = reopen(&object, flags | OFlags::NONBLOCK)?;
            return rustix::fs::fcntl_setfl(&file, flags).map(|()| hand_over(file, flags));
        }
        let file = match sight {
            Sight::Closed(error) => return Err(error),
            _ if writes || kind == FileType::BlockDevice => return Err(Errno::ACCESS),
            Sight::Itself if kind == FileType::Fifo => return Ok(Reply::Await(fifo::Open { fifo: object, flags })),
            Sight::Itself => reopen(&object, flags)?,
            Sight::Instead(path) => {
                let other = Entry::at(&path)?.object()?;
                (paths::kind(&other.stat) == FileType::RegularFile).then_some(()).ok_or(Errno::NOENT)?;
                reopen(&other, flags)?
            }
            Sight::Covered(cover) => {
                let copy = in_memory(&content(cover, &object)?)?;
                self.unmounted.as_mut().ok_or(Errno::NOSYS)?.copies.add(&copy, object.stat)?;
                copy
            }
        };
        Ok(hand_over(file, flags))
    }

    /// What the command is shown of a covered file.
    pub(in crate::broker) fn covered_content(&self, object: &Object) -> Option<Result<Vec<u8>>> {
        self.unmounted.as_ref()?;
        if let Sight::Covered(cover) = self.sight_of(object) { Some(content(cover, object)) } else { None }
    }

    /// Whether a file that has no name any more is one that the command could read when it had one. A handle can be
    /// taken on any file of the host's.
    pub(in crate::broker) fn was_shown(&self, object: &Object) -> bool {
        let Ok(name) = self.names.of(&object.file) else { return false };
        let Some(name) = paths::bytes(&name).strip_suffix(b" (deleted)").map(paths::of) else { return false };
        let Some(own) = &self.unmounted else { return false };
        let never_had_one = paths::bytes(name).starts_with(b"/memfd:")
            || (name.ends_with(format!("#{}", object.stat.st_ino))
                && (name.parent().is_some_and(is_shared) || own.is_private(self.view, name)));
        if !never_had_one && own.claims.is_contested(self.view, name) {
            return own.claims.has_held(&object.file);
        }
        // Another name of a granted file may be a protected one.
        own.is_private(self.view, name)
            || (object.stat.st_nlink == 0 && (never_had_one || matches!(self.sight(name, object), Sight::Itself)))
    }

    fn sight_of(&self, object: &Object) -> Sight<'a> {
        match &object.path {
            Some(path) => self.sight(path, object),
            None if self.was_shown(object) => Sight::Itself,
            None => Sight::Closed(Errno::ACCESS),
        }
    }

    fn sight(&self, path: &Path, object: &Object) -> Sight<'a> {
        let (view, Some(unmounted)) = (self.view, &self.unmounted) else { return Sight::Itself };
        let path = unmounted.covered.get(&Inode::of(&object.stat)).map_or(path, |(covered, _)| covered);
        let is_directory = paths::kind(&object.stat) == FileType::Directory;
        match view.enclosing(path) {
            Some((_, Node::Shown | Node::Granted { .. } | Node::State(_))) => Sight::Itself,
            Some((_, Node::Awaited | Node::Blind)) if is_directory => Sight::Itself,
            Some((_, Node::Awaited)) if self.grant.rights(path).contains(Rights::READ) => Sight::Itself,
            Some((_, Node::Awaited | Node::Blind)) => Sight::Closed(Errno::ACCESS),
            Some((_, Node::Proc)) => match resolve::process_of(path) {
                Some(Process::Other) => Sight::Closed(Errno::NOENT),
                _ => Sight::Itself,
            },
            _ if unmounted.is_private(view, path) => Sight::Itself,
            _ if let Some((cache, name)) = Mirror::cached(view, path) => {
                let copy = unmounted.bare.mirror.private(cache).join(name);
                if !is_directory && paths::open_exact(CWD, &copy).is_ok() {
                    Sight::Instead(copy)
                } else {
                    Sight::Itself
                }
            }
            Some((at, Node::Alias(source))) if at == path => Sight::Instead(source.clone()),
            _ if view.nodes().any(|(_, node)| matches!(node, Node::Alias(to) if beneath(path, to).is_some())) => {
                Sight::Itself
            }
            Some((at, Node::Cover(cover))) if at == path && !is_directory => Sight::Covered(cover),
            Some((_, Node::Cover(_))) => Sight::Closed(Errno::ACCESS),
            _ if let Some(setting) = self.setting_at(unmounted, path) => Sight::Instead(setting),
            _ if path == Path::new("/") || path == Path::new("/dev") => Sight::Itself,
            // Programs that look through the directories above them expect that some cannot be listed.
            _ if is_directory && (is_shared(path) || view.beneath(path).next().is_some()) => {
                Sight::Closed(Errno::ACCESS)
            }
            _ => Sight::Closed(Errno::NOENT),
        }
    }

    /// The private copy of the settings file that is, or is a link to, `path`.
    fn setting_at(&self, unmounted: &Unmounted, path: &Path) -> Option<PathBuf> {
        let mut files = self.view.nodes().filter(|(_, node)| matches!(node, Node::File(_))).map(|(file, _)| file);
        let leads_here = |file: &&Path| *file == path || file.canonicalize().is_ok_and(|real| real == path);
        files.find(leads_here).map(|file| unmounted.bare.mirror.private(file))
    }

    fn open_device(&mut self, caller: &Caller, object: Object, flags: OFlags) -> Result<OwnedFd> {
        let terminals = &mut self.unmounted.as_mut().ok_or(Errno::NOSYS)?.terminals;
        let by_handle = |handle| {
            let flags = (flags - OFlags::CREATE - OFlags::NOFOLLOW) | OFlags::CLOEXEC;
            rustix::fs::open(paths::by_descriptor(handle), flags, Mode::empty())
        };
        let path = object.path.as_deref().unwrap_or(Path::new(""));
        let is_shown = |path| matches!(self.view.enclosing(path), Some((_, Node::Device(source))) if source == path);
        if path == "/dev/ptmx" || path == "/dev/pts/ptmx" {
            // The kernel finds the terminals by the name that it is opened under.
            let master = rustix::fs::open("/dev/ptmx", (flags - OFlags::CREATE) | OFlags::CLOEXEC, Mode::empty())?;
            terminals.adopt(&master).map(|()| master)
        } else if let Some(handle) = terminals.find(path) {
            by_handle(handle)
        } else if path == "/dev/tty"
            && let theirs = processes::terminal(caller.thread)
            && theirs != processes::terminal(rustix::process::getpid())
        {
            by_handle(terminals.with_number(theirs.unwrap_or(0))?)
        } else if is_shown(path) || is_stream_for(&object, flags, false) {
            by_handle(&object.file)
        } else {
            Err(Errno::NOENT)
        }
    }
}

/// Whether `object` is a standard stream that may be opened anew in this way.
fn is_stream_for(object: &Object, flags: OFlags, is_shown: bool) -> bool {
    let allows = |stream: BorrowedFd| {
        let Ok(own) = rustix::fs::fcntl_getfl(stream) else { return false };
        let may_write = own.intersects(OFlags::ACCMODE) || !flags.intersects(OFlags::ACCMODE | OFlags::TRUNC);
        let may_read = flags & OFlags::ACCMODE == OFlags::WRONLY || is_shown || !hides_content(stream);
        may_write && may_read && !own.contains(OFlags::PATH)
    };
    let is_it = |stream| rustix::fs::fstat(stream).is_ok_and(|stat| Inode::of(&stat) == Inode::of(&object.stat));
    (!is_shown || flags.intersects(OFlags::ACCMODE))
        && standard_streams().into_iter().any(|stream| is_it(stream) && allows(stream))
}

/// It is made anew at each open, so a file that the host replaces is never uncovered.
fn content(cover: &Cover, object: &Object) -> Result<Vec<u8>> {
    if paths::kind(&object.stat) == FileType::Fifo {
        return Ok(Vec::new());
    }
    match cover.renewed(&paths::by_descriptor(&object.file)) {
        Cover::Masked { content, .. } | Cover::Replaced(content) | Cover::GitConfig(content) => Ok(content),
        Cover::Hidden => Err(Errno::ACCESS),
    }
}

fn in_memory(content: &[u8]) -> Result<OwnedFd> {
    let mut file = File::from(rustix::fs::memfd_create("toprope-masked", MemfdFlags::CLOEXEC)?);
    file.write_all(content).map_err(errno)?;
    rustix::fs::open(paths::by_descriptor(&file), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
}
