//! Moving files and directories.

use std::fs;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};
use toprope_policy::grant::{Barrier, Rights, beneath};

use super::call::At;
use super::caller::Caller;
use super::git::GitFile;
use super::judge::{Check, Leave};
use super::record::{Change, Record};
use super::resolve::{Entry, same_mount};
use super::{Broker, Reply};
use crate::error::errno;
use crate::paths::{self, Inode};
use crate::refusal::Objection;
use crate::view::{Cover, Node};

impl Broker<'_, '_> {
    pub(super) fn rename(&mut self, caller: &Caller, from: &At, to: &At, flags: RenameFlags) -> Result<()> {
        let from = self.walk(caller).unseen_entry(from)?;
        let to = self.walk(caller).unseen_entry(to).inspect_err(|&error| self.remark_unresolved(caller, to, error))?;
        if self.unmounted.is_none() || !self.view.is_removable(&to.path) {
            same_mount(&from.dir, &to.dir).and(self.same_side(&from.path, &to.path))?;
        }
        if from.is_dots() || to.is_dots() {
            return perform(&from, &to, flags);
        }
        let from = from.look()?;
        if from.stat.is_none() {
            return self.move_unwritten(&from, to.look().map_err(|_| Errno::NOENT)?, flags);
        }
        let to = to.look()?;
        let exchange = flags == RenameFlags::EXCHANGE;
        if !changes_anything(&from, &to, flags)? {
            return Ok(());
        }
        if let Some((_, Node::Cover(Cover::GitConfig(_)))) = self.view.enclosing(&to.path).filter(|_| !exchange) {
            self.judge_outright(Rights::DELETE, "move", &from.path)?;
            self.edit_covered_config(&to, &self.read_version(&from)?)?;
            return self.remove_moved(&from);
        }
        if self.view.is_removable(&to.path) && from.kind() == Some(FileType::RegularFile) && !exchange {
            return self.replace_in_place(&from, &to);
        }
        // `mv` then copies and deletes.
        if self.view.is_removable(&from.path) || self.same_side(&from.path, &to.path).is_err() {
            return Err(Errno::XDEV);
        }
        self.admit(&to, FileType::Unknown, Mode::empty())?;

        let mut leave = self.judge_move(&from, &to)?;
        if exchange && let back @ Leave::Checked(_) = self.judge_move(&to, &from)? {
            leave = back;
        }
        if self.is_mount_point(&from) || self.is_mount_point(&to) {
            return Err(Errno::BUSY);
        }
        match &leave {
            Leave::Private if from.is_descriptor() => return Err(Errno::PERM),
            Leave::Private => self.remark_private(&to.path),
            Leave::Checked(check) if exchange => {
                return Err(self.refuse(check.objection(&to.path), "exchange", &to.path));
            }
            Leave::Checked(check) => {
                let version = self.read_version(&from)?;
                self.offer(&to, check, version, None)?;
                return self.remove_moved(&from);
            }
            Leave::Granted if exchange => self.note(Change::ExchangeWith(&from.path), &to.path)?,
            Leave::Granted => {
                self.before_arrival(&to)?;
                self.note(Change::RenameFrom(&from.path), &to.path)?;
            }
        }
        match perform(&from, &to, flags) {
            // A rebuild can fail half way, so the host's directories get the kernel's answer.
            Err(Errno::XDEV)
                if from.is_directory()
                    && (matches!(leave, Leave::Private) || Record::lock(self.record).is_preview()) =>
            {
                [&from, &to]
                    .iter()
                    .filter(|end| end.is_directory())
                    .try_for_each(|end| lift(&end.path).map_err(errno))?;
                perform(&from, &to, flags)?;
            }
            other => other?,
        }
        if matches!(leave, Leave::Granted) {
            self.staging.follow_rename(&from.path, &to.path);
            self.remark_authored(&to.path);
        }
        Ok(())
    }

    /// Editors save by renaming a new file over the old. One that is a mount of its own gets the content instead.
    fn replace_in_place(&mut self, from: &Entry, to: &Entry) -> Result<()> {
        if self.judge_outright(Rights::DELETE, "move", &from.path)? || to.stat.is_none() {
            return Err(Errno::XDEV);
        }
        let mut source = fs::File::open(paths::by_descriptor(&from.object()?.file)).map_err(errno)?;
        let Reply::File { file, .. } = self.open_existing(to.object()?, OFlags::WRONLY | OFlags::TRUNC)? else {
            return Err(Errno::BUSY);
        };
        std::io::copy(&mut source, &mut fs::File::from(file)).map_err(errno)?;
        rustix::fs::unlinkat(&from.dir, &from.name, AtFlags::empty())
    }

    /// Ends a move whose content has been copied.
    fn remove_moved(&mut self, from: &Entry) -> Result<()> {
        self.note(Change::Remove, &from.path)?;
        rustix::fs::unlinkat(&from.dir, &from.name, AtFlags::empty())
    }

    /// The terms on which what is at `from` may leave, and stand at `to`.
    fn judge_move(&mut self, from: &Entry, to: &Entry) -> Result<Leave> {
        let needed = if to.stat.is_some() { Rights::WRITE } else { Rights::CREATE };
        let recorded = self.judge_outright(Rights::DELETE, "move", &from.path)?;
        match from.kind() {
            Some(FileType::Directory) => {}
            Some(FileType::Symlink) => return self.judge_link(needed, to),
            _ => return self.judge(needed, &to.path),
        }
        // A nested project's protected files may be deleted, but not moved aside to be worked on.
        if let Ok(Leave::Checked(check @ Check::Protected(_))) = self.consider(Rights::WRITE, &from.path) {
            return Err(self.refuse(check.objection(&from.path), "move", &from.path));
        }
        self.keep_in_place("move", &from.path, recorded)?;
        self.keep_in_place("move a directory to", &to.path, recorded)?;
        if recorded {
            self.keep_rules(&from.path, &to.path)?;
        }
        match self.judge(needed, &to.path)? {
            Leave::Checked(Check::Git(GitFile::Pointer)) => {
                self.inspect(&from.path, &to.path)?;
                self.note_birth(&from.path).map(|()| Leave::Granted)
            }
            Leave::Checked(check) => Err(self.refuse(check.objection(&to.path), "move a directory to", &to.path)),
            leave => Ok(leave),
        }
    }

    /// Refuses a move that would take a file out of, or into, the reach of a rule's wildcards.
    fn keep_rules(&self, from: &Path, to: &Path) -> Result<()> {
        let reaches = |base| beneath(from, base).or(beneath(to, base)).is_some();
        if !self.grant.rules.iter().any(|rule| reaches(rule.pattern.base())) {
            return Ok(());
        }
        for entry in paths::tree(from).min_depth(1) {
            let old = entry.map_err(|error| errno(error.into()))?.into_path();
            let new = to.join(beneath(&old, from).unwrap_or(&old));
            for (needed, path) in [(Rights::DELETE, &old), (Rights::CREATE, &new)] {
                if let Err(barrier @ Barrier::Rule { .. }) = self.grant.permits(needed, path) {
                    return Err(self.refuse(Objection::of(&barrier, path), "move", path));
                }
            }
        }
        Ok(())
    }
}

fn perform(from: &Entry, to: &Entry, flags: RenameFlags) -> Result<()> {
    rustix::fs::renameat_with(&from.dir, from.written(), &to.dir, to.written(), flags)
}

/// The kernel's own checks, in its order, so that a call that cannot work is neither refused nor recorded.
fn changes_anything(from: &Entry, to: &Entry, flags: RenameFlags) -> Result<bool> {
    let exchange = flags == RenameFlags::EXCHANGE;
    let source = from.stat.as_ref().ok_or(Errno::NOENT)?;
    let is_within =
        |inner: &Entry, outer: &Entry| inner.path != outer.path && beneath(&inner.path, &outer.path).is_some();
    match &to.stat {
        Some(_) if flags == RenameFlags::NOREPLACE => Err(Errno::EXIST),
        None if exchange => Err(Errno::NOENT),
        _ if is_within(to, from) => Err(Errno::INVAL),
        _ if is_within(from, to) => Err(if exchange { Errno::INVAL } else { Errno::NOTEMPTY }),
        _ if exchange && to.slash && !to.is_directory() => Err(Errno::NOTDIR),
        _ if !from.is_directory() && (from.slash || (to.slash && !exchange)) => Err(Errno::NOTDIR),
        // On a file system that ignores case, this is how a name's case is changed.
        Some(target) if Inode::of(target) == Inode::of(source) => {
            Ok(from.name != to.name && from.name.eq_ignore_ascii_case(&to.name))
        }
        _ => Ok(true),
    }
}

/// Rebuilds a directory in an overlay's upper layer, where alone it can be renamed.
fn lift(dir: &Path) -> std::io::Result<()> {
    let fresh = dir.with_file_name(format!(".toprope-{:016x}", fastrand::u64(..)));
    fs::create_dir(&fresh)?;
    for entry in fs::read_dir(dir)?.collect::<std::io::Result<Vec<_>>>()? {
        if entry.file_type()?.is_dir() {
            lift(&entry.path())?;
        }
        fs::rename(entry.path(), fresh.join(entry.file_name()))?;
    }
    fs::set_permissions(&fresh, fs::symlink_metadata(dir)?.permissions())?;
    fs::remove_dir(dir)?;
    fs::rename(fresh, dir)
}
