//! Making and removing names.

use rustix::fs::{Access, AtFlags, CWD, FileType, Mode};
use rustix::io::{Errno, Result};
use toprope_policy::grant::{Rights, protected};

use super::Broker;
use super::call::{At, Subject};
use super::caller::Caller;
use super::git::GitFile;
use super::judge::{Check, Leave};
use super::open::without_privilege;
use super::record::Change;
use super::resolve::{Entry, Object, same_mount};
use crate::paths::{self, Inode};
use crate::refusal::Objection;
use crate::view::Node;
use crate::{Version, VersionKind};

impl Broker<'_, '_> {
    /// The entry that a call is about to make. Only a `directory` may be written with a slash.
    pub(super) fn vacancy(&mut self, caller: &Caller, at: &At, directory: bool) -> Result<Entry> {
        let entry = self.walk(caller).entry(at).inspect_err(|&error| self.remark_unresolved(caller, at, error))?;
        match entry.stat {
            Some(_) => Err(Errno::EXIST),
            None if (entry.slash && !directory) || entry.path.starts_with("/proc") => Err(Errno::NOENT),
            None => Ok(entry),
        }
    }

    /// Call it before a granted `entry` is created.
    pub(super) fn announce(&mut self, entry: &Entry) -> Result<()> {
        self.before_arrival(entry)?;
        self.note(Change::Create, &entry.path)
    }

    /// Call it once a granted `entry` has been created or replaced.
    pub(super) fn after_arrival(&mut self, entry: &Entry) {
        self.remark_authored(&entry.path);
        if !self.grant.rights(&entry.path).contains(Rights::WRITE) {
            let stat = rustix::fs::statat(&entry.dir, &entry.name, AtFlags::SYMLINK_NOFOLLOW);
            self.made.extend(stat.iter().map(Inode::of));
        }
    }

    /// If `entry` is a granted path that the jail has been waiting for, has it made. Returns whether it was.
    pub(super) fn admit(&self, entry: &Entry, kind: FileType, mode: Mode) -> Result<bool> {
        match kind {
            _ if entry.stat.is_some() || !self.view.is_removable(&entry.path) => Ok(false),
            FileType::RegularFile | FileType::Directory if self.unmounted.is_some() => Ok(false),
            FileType::RegularFile | FileType::Directory => {
                self.requests.admit(self.view, &entry.path, kind, mode).map(|()| true)
            }
            _ => Err(Errno::XDEV),
        }
    }

    pub(super) fn make_directory(&mut self, caller: &Caller, at: &At, mode: u32) -> Result<()> {
        let entry = self.vacancy(caller, at, true)?;
        let leave = self.judge(Rights::CREATE, &entry.path)?;
        match &leave {
            Leave::Private => self.remark_private(&entry.path),
            // An empty directory runs nothing, but one called "toprope.toml" would stop every later run.
            Leave::Checked(check @ Check::Protected(what)) if what == protected::POLICY => {
                return Err(self.refuse(check.objection(&entry.path), "create", &entry.path));
            }
            _ => self.announce(&entry)?,
        }
        self.umasks.adopt(caller)?;
        let mode = Mode::from_raw_mode(mode);
        if !self.admit(&entry, FileType::Directory, mode)? {
            rustix::fs::mkdirat(&entry.dir, &entry.name, mode)?;
        }
        match leave {
            Leave::Private => Ok(()),
            _ if paths::is_named(&entry.path, ".git") => self.note_birth(&entry.path),
            _ => {
                self.after_arrival(&entry);
                Ok(())
            }
        }
    }

    pub(super) fn make_node(&mut self, caller: &Caller, at: &At, mode: u32) -> Result<()> {
        let kind = match FileType::from_raw_mode(mode) {
            FileType::Unknown if mode & libc::S_IFMT == 0 => FileType::RegularFile,
            FileType::Unknown | FileType::Symlink => return Err(Errno::INVAL),
            FileType::Directory => return Err(Errno::PERM),
            kind => kind,
        };
        let entry = self.vacancy(caller, at, false)?;
        if matches!(kind, FileType::BlockDevice | FileType::CharacterDevice) {
            return Err(Errno::PERM);
        }
        let mode = without_privilege(Mode::from_raw_mode(mode));
        self.make_special(caller, &entry, || rustix::fs::mknodat(&entry.dir, &entry.name, kind, mode, 0))
    }

    /// Has `make` create a file that has no content to check.
    pub(super) fn make_special(
        &mut self,
        caller: &Caller,
        entry: &Entry,
        make: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let recorded = self.judge_outright(Rights::CREATE, "create", &entry.path)?;
        self.admit(entry, FileType::Unknown, Mode::empty())?;
        if recorded {
            self.announce(entry)?;
        }
        self.umasks.adopt(caller)?;
        make()?;
        if recorded {
            self.after_arrival(entry);
        }
        Ok(())
    }

    /// The terms for a link at `entry`. One where `.claude` would be leads to protected files too.
    pub(super) fn judge_link(&self, needed: Rights, entry: &Entry) -> Result<Leave> {
        let leave = self.judge(needed, &entry.path)?;
        let is_holder =
            entry.path.file_name().is_some_and(protected::is_holder) && !self.grant.names(&entry.path, &entry.path);
        match leave {
            Leave::Private if self.unmounted.is_some() && entry.path.parent().is_some_and(crate::bare::is_shared) => {
                let objection = Objection::new("jail.outside", "programs outside the jail would write through it");
                Err(self.refuse(objection.unless("make it in $TMPDIR"), "make a link at", &entry.path))
            }
            Leave::Granted if is_holder => Ok(Leave::Checked(Check::Protected("the files that it leads to".into()))),
            Leave::Checked(_) => Ok(leave),
            _ => self.keep_in_place("make a link at", &entry.path, matches!(leave, Leave::Granted)).map(|()| leave),
        }
    }

    pub(super) fn symlink(&mut self, caller: &Caller, text: Vec<u8>, at: &At) -> Result<()> {
        if text.is_empty() {
            return Err(Errno::NOENT);
        }
        let entry = self.vacancy(caller, at, false)?;
        self.admit(&entry, FileType::Symlink, Mode::empty())?;
        match self.judge_link(Rights::CREATE, &entry)? {
            Leave::Private => {}
            Leave::Granted => self.announce(&entry)?,
            Leave::Checked(check) => {
                self.offer(&entry, &check, Version { kind: VersionKind::Symlink, bytes: text }, None)?;
                return self.stand_in_if_held(caller, entry);
            }
        }
        rustix::fs::symlinkat(&text, &entry.dir, &entry.name)
    }

    pub(super) fn link(&mut self, caller: &Caller, from: &Subject, to: &At) -> Result<()> {
        let mut source = self.walk(caller).subject(from)?.object()?;
        let entry = self.vacancy(caller, to, false)?;
        if let Some(path) = source.path.as_ref().filter(|path| self.is_covered(path)) {
            self.judge_outright(Rights::WRITE, "link", path)?;
        }
        same_mount(&source.file, &entry.dir)?;
        source.path.iter().try_for_each(|path| self.same_side(path, &entry.path))?;
        self.admit(&entry, FileType::Unknown, Mode::empty())?;
        let kind = paths::kind(&source.stat);
        let perform = |source: &Object| {
            rustix::fs::linkat(
                CWD,
                paths::by_descriptor(&source.file),
                &entry.dir,
                &entry.name,
                AtFlags::SYMLINK_FOLLOW,
            )
        };
        // No directory can be linked, and the kernel knows the right error.
        if kind == FileType::Directory {
            return perform(&source);
        }
        self.find_other_name(&mut source);
        // The new name would be a way to write to it.
        match &source.path {
            Some(path) => drop(self.judge_outright(self.right_over(&source), "link", path)?),
            None if self.is_loose(&source) => {}
            None => return Err(self.refuse_unnamed("link", &source)),
        }
        let leave = match kind {
            FileType::Symlink => self.judge_link(Rights::CREATE, &entry)?,
            _ => self.judge(Rights::CREATE, &entry.path)?,
        };
        match &leave {
            Leave::Private => {}
            Leave::Granted => {
                self.before_arrival(&entry)?;
                self.note(source.path.as_deref().map_or(Change::Create, Change::LinkFrom), &entry.path)?;
                self.hard_links.before_link(&source.stat);
            }
            Leave::Checked(check) => {
                let version = self.read_object(&source.file, &entry.path)?;
                return self.offer(&entry, check, version, None);
            }
        }
        perform(&source)
    }

    pub(super) fn remove(&mut self, caller: &Caller, at: &At, directory: bool) -> Result<()> {
        let entry = self.walk(caller).entry(at)?;
        let was_held = !directory && self.staging.drop_unwritten(&entry.path);
        if entry.stat.is_none() {
            return if was_held { Ok(()) } else { Err(Errno::NOENT) };
        }
        let flags = if directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        if entry.is_dots() {
            return rustix::fs::unlinkat(&entry.dir, entry.written(), flags);
        }
        if directory != entry.is_directory() || (entry.slash && !directory) {
            if directory || !entry.slash {
                rustix::fs::accessat(&entry.dir, ".", Access::WRITE_OK, AtFlags::EACCESS)?;
            }
            return Err(if entry.is_directory() { Errno::ISDIR } else { Errno::NOTDIR });
        }
        match self.judge(Rights::DELETE, &entry.path)? {
            Leave::Private if entry.is_descriptor() => return Err(Errno::PERM),
            Leave::Private => return rustix::fs::unlinkat(&entry.dir, &entry.name, flags),
            Leave::Granted if self.view.is_removable(&entry.path) => {
                self.note(Change::Remove, &entry.path)?;
                return match self.unmounted {
                    Some(_) => rustix::fs::unlinkat(&entry.dir, &entry.name, flags),
                    None => self.requests.remove(self.view, &entry.path),
                };
            }
            _ if self.is_mount_point(&entry) => return Err(Errno::BUSY),
            Leave::Checked(check @ Check::Git(GitFile::Pointer)) if !directory => {
                return Err(self.refuse(check.objection(&entry.path), "delete", &entry.path));
            }
            // Only an empty one can go.
            _ if directory => {}
            Leave::Checked(check) => self.before_protected_removal(caller, &entry, Some(&check))?,
            Leave::Granted if protected::find(&entry.path, &self.grant.workspace, &self.grant.dirs.home).is_some() => {
                self.before_protected_removal(caller, &entry, None)?;
            }
            Leave::Granted => {}
        }
        self.note(Change::Remove, &entry.path)?;
        rustix::fs::unlinkat(&entry.dir, &entry.name, flags)
    }

    fn is_covered(&self, path: &std::path::Path) -> bool {
        matches!(self.view.enclosing(path), Some((_, Node::Cover(_))))
    }

    /// The kernel would refuse to move or remove it, but only after the journal had acted on the host's file.
    pub(super) fn is_mount_point(&self, entry: &Entry) -> bool {
        self.view
            .enclosing(&entry.path)
            .is_some_and(|(path, node)| path == entry.path && !matches!(node, Node::File(_)))
    }
}
