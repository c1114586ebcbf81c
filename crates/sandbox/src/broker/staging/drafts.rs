//! Files with no name, which the command writes in the place of checked ones.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};
use toprope_policy::grant::Rights;

use crate::broker::Broker;
use crate::broker::call::Attribute;
use crate::broker::judge::{Check, Leave};
use crate::broker::resolve::Entry;
use crate::error::errno;
use crate::{Version, VersionKind, paths};

/// Each is looked at on every call.
const MOST_OPEN: usize = 256;

pub struct Draft {
    dir: OwnedFd,
    name: Vec<u8>,
    /// Open for reading only.
    pub file: File,
    pub path: std::path::PathBuf,
    /// The file that holds its name meanwhile, for a guest.
    pub empty: Option<paths::Inode>,
}

impl Broker<'_, '_> {
    fn draft(&self, path: &Path) -> Option<&Draft> {
        self.staging.open.iter().find(|draft| draft.path == path)
    }

    /// Sets an attribute of the draft at `path`, if there is one. Only its mode will be kept.
    pub(in crate::broker) fn set_on_draft(&self, path: &Path, attribute: &Attribute) -> Option<Result<()>> {
        let draft = self.draft(path)?;
        let Attribute::Mode(mode) = attribute else { return Some(Ok(())) };
        Some(rustix::fs::fchmod(&draft.file, Mode::from_raw_mode(mode & 0o777)))
    }

    /// Moves a protected file that is only a draft or held to another protected name, as a program that saves
    /// under a passing name does.
    pub(in crate::broker) fn move_unwritten(&mut self, from: &Entry, to: Entry, flags: RenameFlags) -> Result<()> {
        let is_unwritten = self.draft(&from.path).is_some() || self.staging.held(&from.path).is_some();
        if !is_unwritten || flags == RenameFlags::EXCHANGE {
            return Err(Errno::NOENT);
        }
        let check = match self.judge(if to.stat.is_some() { Rights::WRITE } else { Rights::CREATE }, &to.path)? {
            _ if to.stat.is_some() && flags == RenameFlags::NOREPLACE => return Err(Errno::EXIST),
            _ if to.is_directory() => return Err(Errno::ISDIR),
            _ if to.path == from.path => return Ok(()),
            Leave::Checked(check @ Check::Protected(_)) => check,
            _ => return Err(Errno::NOENT),
        };
        let held = self.staging.held.remove(&from.path);
        self.staging.open.retain(|draft| draft.path != to.path || draft.empty.is_some());
        match self.staging.open.iter_mut().find(|draft| draft.path == from.path) {
            Some(draft) => (draft.dir, draft.name, draft.path) = (to.dir, to.name, to.path),
            None => held.into_iter().try_for_each(|(_, version)| self.offer(&to, &check, version, None))?,
        }
        Ok(())
    }

    /// Opens a draft in the place of `entry`.
    pub(in crate::broker) fn stage(&mut self, entry: Entry, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        if let Some(draft) = self.draft(&entry.path) {
            let flags = flags & (OFlags::ACCMODE | OFlags::APPEND | OFlags::TRUNC);
            return rustix::fs::open(paths::by_descriptor(&draft.file), flags | OFlags::CLOEXEC, Mode::empty());
        }
        if self.staging.open.len() >= MOST_OPEN {
            return Err(Errno::NFILE);
        }
        let start = match self.staging.held(&entry.path) {
            Some(held) => Some(held.clone()),
            None => entry.stat.map(|_| self.read_version(&entry)).transpose()?,
        };
        let unnamed = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let draft = rustix::fs::openat(&entry.dir, ".", unnamed, mode);
        // Not every file system has files with no name.
        let mut draft = File::from(draft.or_else(|_| rustix::fs::openat(CWD, "/dev/shm", unnamed, mode))?);
        let mut mode = rustix::fs::fstat(&draft)?.st_mode;
        if let Some(Version { kind: VersionKind::File { mode: old }, bytes }) = start {
            mode = old;
            draft.write_all(if flags.contains(OFlags::TRUNC) { &[] } else { &bytes }).map_err(errno)?;
        }
        rustix::fs::fchmod(&draft, Mode::RUSR | Mode::WUSR)?;
        let reopen = |flags| rustix::fs::open(paths::by_descriptor(&draft), flags | OFlags::CLOEXEC, Mode::empty());
        let (file, theirs) = (reopen(OFlags::RDONLY)?.into(), reopen(flags & (OFlags::ACCMODE | OFlags::APPEND))?);
        rustix::fs::fchmod(&draft, Mode::from_raw_mode(mode))?;
        let empty = self.occupy(&entry)?;
        if empty.is_none() {
            self.blank_new_hook(&entry)?;
        }
        self.staging.open.push(Draft { dir: entry.dir, name: entry.name, file, path: entry.path, empty });
        Ok(theirs)
    }

    /// Judges each draft that nothing can write to any more, or at the `end`, all of them.
    /// Git makes a trapped call as it starts, so it finds in place what an earlier program wrote.
    pub(super) fn settle_drafts(&mut self, end: bool) {
        let is_done = |draft: &mut Draft| end || toprope_sys::file::has_writers(&draft.file) == Ok(false);
        for draft in self.staging.open.extract_if(.., is_done).collect::<Vec<_>>() {
            // The caller is past its close, so a refusal reaches the user and nobody else.
            let _ = self.settle(draft);
        }
    }

    fn settle(&mut self, Draft { dir, name, file, empty, .. }: Draft) -> Result<()> {
        let dir_path = self.names.object(dir.try_clone().map_err(errno)?)?.path.ok_or(Errno::NOENT)?;
        let entry = self.vacate(Entry::new(dir, &dir_path, &name, false)?, empty)?;
        let stat = rustix::fs::fstat(&file)?;
        let version =
            Version { kind: VersionKind::File { mode: stat.st_mode & 0o777 }, bytes: self.read(&file, &entry.path)? };
        // If it has no other name, the very file is put in place, so what git noted of it stays true.
        let same_file = (stat.st_nlink == 0).then_some(&file);
        match self.judge(if entry.stat.is_some() { Rights::WRITE } else { Rights::CREATE }, &entry.path)? {
            Leave::Checked(check) => self.offer(&entry, &check, version, same_file),
            _ => self.publish(&entry, &version, same_file),
        }
    }
}
