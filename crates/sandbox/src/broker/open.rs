//! Opening a file for writing.

use std::os::fd::OwnedFd;

use rustix::fs::{Access, AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::{Errno, Result};
use toprope_policy::grant::{Rights, beneath};

use super::call::{At, Open, WRITING};
use super::caller::Caller;
use super::judge::Leave;
use super::record::Change;
use super::resolve::{self, Entry, Object, Place, Process, Walk};
use super::{Broker, Reply, fifo};
use crate::paths::{self, Inode};
use crate::refusal::Objection;
use crate::view::Node;

impl Broker<'_, '_> {
    pub(super) fn open(&mut self, caller: &Caller, call: &Open) -> Result<Reply> {
        // Landlock refuses a descriptor that can write. It would not stop a truncation without one.
        let can_write = [OFlags::WRONLY, OFlags::RDWR].contains(&(call.flags & OFlags::ACCMODE));
        let may_continue = self.unmounted.is_none()
            && call.resolve.is_none()
            && (can_write || call.flags & (OFlags::TRUNC | OFlags::PATH) != OFlags::TRUNC);
        match self.open_to_change(caller, call, may_continue)? {
            Reply::Continue if !may_continue => self.open_to_read(caller, call),
            reply => Ok(reply),
        }
    }

    fn place_of(&self, caller: &Caller, Open { at, flags, resolve, .. }: &Open) -> Result<Place> {
        let follow = !flags.contains(OFlags::NOFOLLOW) && !flags.contains(OFlags::CREATE | OFlags::EXCL);
        let walk = if flags.intersects(WRITING) { self.walk(caller) } else { Walk::new(caller, &self.names, None) };
        walk.restrict(at, resolve.unwrap_or(ResolveFlags::empty()), follow)?.place(at, follow)
    }

    /// Answers `Continue` where the call changes nothing of the host's, or must fail and the kernel knows how.
    fn open_to_change(&mut self, caller: &Caller, call: &Open, may_continue: bool) -> Result<Reply> {
        let Open { ref at, flags, mode, .. } = *call;
        let is_unnamed = flags.contains(OFlags::TMPFILE);
        let cannot_write = !flags.intersects(WRITING) || flags.contains(OFlags::PATH);
        if cannot_write || (flags.contains(OFlags::DIRECTORY) && !is_unnamed) || at.path == b"/dev/null" {
            return Ok(Reply::Continue);
        }
        let Ok(place) = self.place_of(caller, call).inspect_err(|&error| self.remark_unresolved(caller, at, error))
        else {
            return Ok(Reply::Continue);
        };
        let path = match &place {
            Place::Entry(entry) => Some(&entry.path),
            Place::Object(object) => object.path.as_ref(),
        };
        if let Some(path) =
            path.filter(|path| may_continue && self.unbrokered.iter().any(|dir| beneath(path, dir).is_some()))
        {
            self.remark_private(path);
            return Ok(Reply::Continue);
        }
        let exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let file = match place {
            _ if is_unnamed => self.open_unnamed(caller, &place.object()?, flags, mode)?,
            Place::Entry(entry) if entry.slash => return Ok(Reply::Continue),
            Place::Entry(entry) if entry.stat.is_none() => match self.create(caller, entry, flags, mode) {
                // A program on the host was quicker.
                Err(Errno::EXIST) if !exclusive => {
                    return self.open_existing(self.place_of(caller, call)?.object()?, flags);
                }
                other => other?,
            },
            _ if exclusive || !flags.intersects(OFlags::ACCMODE | OFlags::TRUNC) => return Ok(Reply::Continue),
            _ => return self.open_existing(place.object()?, flags),
        };
        Ok(hand_over(file, flags))
    }

    /// Does what the kernel would have, for a call that changes nothing and yet may not continue.
    /// What the broker cannot open for another process gets `ENOSYS`, and callers then use `openat`.
    fn open_to_read(&mut self, caller: &Caller, call: &Open) -> Result<Reply> {
        let (flags, creates) = (call.flags, call.flags.contains(OFlags::CREATE));
        if flags.contains(OFlags::PATH) {
            return Err(Errno::NOSYS);
        }
        if creates && flags.contains(OFlags::DIRECTORY) {
            return Err(Errno::INVAL);
        }
        if creates && call.at.path.ends_with(b"/") {
            let resolve = call.resolve.unwrap_or(ResolveFlags::empty());
            let entry = self
                .walk(caller)
                .restrict(&call.at, resolve - ResolveFlags::NO_SYMLINKS, false)?
                .unseen_entry(&call.at)?;
            return Err(if entry.is_dots() && flags.contains(OFlags::EXCL) { Errno::EXIST } else { Errno::ISDIR });
        }
        let object = match self.place_of(caller, call)? {
            Place::Entry(entry) if creates && entry.slash => return Err(Errno::ISDIR),
            place => place.object()?,
        };
        let is_readable = || match &object.path {
            Some(path) if resolve::process_of(path) == Some(Process::Other) => false,
            Some(path) => !matches!(self.view.enclosing(path), Some((_, Node::Blind))),
            None => self.is_loose(&object),
        };
        match paths::kind(&object.stat) {
            _ if creates && flags.contains(OFlags::EXCL) => Err(Errno::EXIST),
            FileType::Directory if flags.intersects(WRITING) => Err(Errno::ISDIR),
            kind if kind != FileType::Directory && flags.contains(OFlags::DIRECTORY) => Err(Errno::NOTDIR),
            FileType::Symlink => Err(Errno::LOOP),
            _ if self.unmounted.is_some() => self.open_shown(caller, object, flags),
            _ if !is_readable() || flags.intersects(OFlags::ACCMODE | OFlags::TRUNC) => Err(Errno::NOSYS),
            FileType::Fifo if !flags.contains(OFlags::NONBLOCK) => Err(Errno::NOSYS),
            FileType::CharacterDevice | FileType::BlockDevice => Err(Errno::NOSYS),
            _ => Ok(hand_over(reopen(&object, flags)?, flags)),
        }
    }

    pub(super) fn truncate(&mut self, caller: &Caller, at: &At, length: i64) -> Result<()> {
        let length = u64::try_from(length).map_err(|_| Errno::INVAL)?;
        let object = self.walk(caller).place(at, true)?.object()?;
        match paths::kind(&object.stat) {
            FileType::RegularFile if self.grant.limits.file_size.is_some_and(|most| length > most) => Err(Errno::FBIG),
            FileType::RegularFile => match self.open_existing(object, OFlags::WRONLY)? {
                Reply::File { file, .. } => toprope_sys::file::truncate(&paths::by_descriptor(&file), length),
                _ => Err(Errno::ACCESS),
            },
            FileType::Directory => Err(Errno::ISDIR),
            _ => Err(Errno::INVAL),
        }
    }

    fn create(&mut self, caller: &Caller, entry: Entry, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        if !flags.contains(OFlags::CREATE) && self.staging.held(&entry.path).is_none() {
            return Err(Errno::NOENT);
        }
        let leave = self.judge(Rights::CREATE, &entry.path)?;
        self.umasks.adopt(caller)?;
        let mode = match leave {
            Leave::Private => {
                self.remark_private(&entry.path);
                mode
            }
            Leave::Granted => {
                self.announce(&entry)?;
                without_privilege(mode)
            }
            Leave::Checked(_) => {
                rustix::fs::accessat(&entry.dir, ".", Access::WRITE_OK, AtFlags::EACCESS)?;
                return self.stage(entry, flags, without_privilege(mode));
            }
        };
        let file = match self.admit(&entry, FileType::RegularFile, mode)? {
            true => reopen(&entry.object()?, flags)?,
            false => {
                let flags = flags | OFlags::EXCL | OFlags::CLOEXEC;
                rustix::fs::openat2(&entry.dir, &entry.name, flags, mode, ResolveFlags::NO_SYMLINKS)?
            }
        };
        if matches!(leave, Leave::Granted) {
            self.after_arrival(&entry);
            self.newest = Some(Inode::of(&rustix::fs::fstat(&file)?));
        }
        Ok(file)
    }

    fn open_unnamed(&mut self, caller: &Caller, dir: &Object, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        if paths::kind(&dir.stat) != FileType::Directory {
            return Err(Errno::NOTDIR);
        }
        // It has no name until it is linked, and the link is judged.
        self.judge(Rights::CREATE, &dir.path.as_ref().ok_or(Errno::NOENT)?.join("(unnamed)"))?;
        self.umasks.adopt(caller)?;
        let file = rustix::fs::openat(&dir.file, ".", flags | OFlags::CLOEXEC, without_privilege(mode))?;
        self.made.insert(Inode::of(&rustix::fs::fstat(&file)?));
        Ok(file)
    }

    pub(super) fn open_existing(&mut self, mut object: Object, flags: OFlags) -> Result<Reply> {
        let kind = paths::kind(&object.stat);
        if kind == FileType::Socket {
            return Err(reopen(&object, flags).err().unwrap_or(Errno::NXIO));
        }
        self.find_other_name(&mut object);
        if !matches!(kind, FileType::RegularFile | FileType::Fifo) || is_stream(&object.stat) {
            return Ok(Reply::Continue);
        }
        let Some(path) = object.path.clone() else {
            return match kind {
                _ if !self.is_loose(&object) => Ok(Reply::Continue),
                FileType::Fifo => Ok(Reply::Await(fifo::Open { fifo: object, flags })),
                _ => Ok(hand_over(reopen(&object, flags)?, flags)),
            };
        };
        let appends = flags.contains(OFlags::APPEND) && !flags.contains(OFlags::TRUNC);
        let append_only = appends && self.consider(self.right_over(&object), &path).is_err();
        let needed = if append_only && self.grant.rights(&path).contains(Rights::APPEND) {
            Rights::APPEND
        } else {
            self.right_over(&object)
        };
        let reads = if flags & OFlags::ACCMODE == OFlags::WRONLY { Rights::empty() } else { Rights::READ };
        let leave = self.judge(needed | reads, &path)?;
        if kind == FileType::Fifo {
            return Ok(Reply::Await(fifo::Open { fifo: object, flags }));
        }
        if !matches!(leave, Leave::Private) {
            // A call that must fail should cost no copy.
            rustix::fs::accessat(
                rustix::fs::CWD,
                paths::by_descriptor(&object.file),
                Access::WRITE_OK,
                AtFlags::EACCESS,
            )?;
        }
        match leave {
            Leave::Private => self.remark_private(&path),
            Leave::Granted => {
                object = self.detach_from_unseen_names(object, &path)?;
                self.note(if append_only { Change::AppendOnly } else { Change::Write }, &path)?;
                self.remark_authored(&path);
            }
            Leave::Checked(_) => {
                return Ok(hand_over(self.stage(Entry::at(&path)?, flags, Mode::RUSR | Mode::WUSR)?, flags));
            }
        }
        Ok(hand_over(reopen(&object, flags)?, flags))
    }

    /// The right that changing `object` needs. Whoever may create a file may also fill it.
    pub(super) fn right_over(&self, object: &Object) -> Rights {
        if self.made.contains(&Inode::of(&object.stat)) { Rights::CREATE } else { Rights::WRITE }
    }

    /// Whether a file that has no name in the jail is nobody else's either.
    pub(super) fn is_loose(&self, object: &Object) -> bool {
        if self.unmounted.is_some() {
            return !is_stream(&object.stat) && self.was_shown(object);
        }
        let is_private = || rustix::fs::stat("/").is_ok_and(|root| root.st_dev == object.stat.st_dev);
        (object.stat.st_nlink == 0 && !is_stream(&object.stat))
            || is_private()
            || self.made.contains(&Inode::of(&object.stat))
    }

    pub(super) fn refuse_unnamed(&self, action: &str, object: &Object) -> Errno {
        let name = self.names.of(&object.file).unwrap_or_default();
        self.refuse(Objection::new("jail.outside", "it is open, but not under a name that is granted"), action, &name)
    }
}

pub fn hand_over(file: OwnedFd, flags: OFlags) -> Reply {
    Reply::File { file, close_on_exec: flags.contains(OFlags::CLOEXEC) }
}

/// Opens the very file that was judged, whatever has its name by now.
pub fn reopen(object: &Object, flags: OFlags) -> Result<OwnedFd> {
    let flags = (flags - OFlags::CREATE - OFlags::EXCL) | OFlags::CLOEXEC;
    let file = rustix::fs::open(paths::by_descriptor(&object.file), flags - OFlags::NOFOLLOW, Mode::empty())?;
    // `F_GETFL` shows `O_NOFOLLOW`, which only an open by name can have.
    let by_name = object.path.as_ref().filter(|_| flags.contains(OFlags::NOFOLLOW)).and_then(|path| {
        rustix::fs::openat2(rustix::fs::CWD, path, flags - OFlags::TRUNC, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()
    });
    let is_same =
        |other: &OwnedFd| rustix::fs::fstat(other).is_ok_and(|stat| Inode::of(&stat) == Inode::of(&object.stat));
    Ok(by_name.filter(is_same).unwrap_or(file))
}

/// A program that runs as its owner would let other users of the machine act as this one.
pub fn without_privilege(mode: Mode) -> Mode {
    mode - Mode::SUID - Mode::SGID
}

/// Whether it is the run's standard output or error, which the caller opened for it.
fn is_stream(stat: &Stat) -> bool {
    let is_same = |stream| rustix::fs::fstat(stream).is_ok_and(|stream| Inode::of(&stream) == Inode::of(stat));
    is_same(rustix::stdio::stdout()) || is_same(rustix::stdio::stderr())
}
