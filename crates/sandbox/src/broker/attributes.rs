//! Modes, owners, times and extended attributes. Landlock governs none of them, so no such call continues.

use rustix::fs::{AtFlags, FileType, Gid, Mode, Uid};
use rustix::io::{Errno, Result};

use super::Broker;
use super::call::{Attribute, Subject};
use super::caller::Caller;
use super::judge::{Check, Leave};
use super::record::Change;
use super::resolve::{Object, Place};
use crate::VersionKind;
use crate::paths::{self, Inode};
use crate::refusal::Objection;

/// In a `chown`, leaves that id as it is.
const UNCHANGED: u32 = u32::MAX;
const OWNER_MAY_LIST: u32 = 0o500;

impl Broker<'_, '_> {
    pub(super) fn set(&mut self, caller: &Caller, subject: &Subject, attribute: &Attribute) -> Result<()> {
        if let (Some(newest), Subject::Descriptor { number, handle: false }) = (self.newest, subject) {
            let file = caller.file(*number)?;
            let object = Object { stat: rustix::fs::fstat(&file)?, file, path: None };
            // It has just been judged, and undo will delete it whatever its attributes.
            if Inode::of(&object.stat) == newest && !caller.is_handle(*number, &object.file)? {
                return self
                    .keep_unprivileged(&object, attribute, action(attribute))
                    .and_then(|()| apply(&object, attribute));
            }
        }
        let place = self.walk(caller).subject(subject)?;
        if let Place::Entry(entry) = &place
            && let Some(result) = self.set_on_draft(&entry.path, attribute)
        {
            return result;
        }
        let mut object = match place {
            Place::Entry(entry) => match (self.staging.held(&entry.path), attribute) {
                (Some(held), Attribute::Mode(mode)) if held.kind != VersionKind::Symlink => {
                    held.kind = VersionKind::File { mode: mode & 0o777 };
                    return Ok(());
                }
                (Some(_), _) => return Ok(()),
                (None, _) => entry.object()?,
            },
            Place::Object(object) => object,
        };
        self.find_other_name(&mut object);
        let action = action(attribute);
        let is_idle = is_idle(&object, attribute);
        let Some(path) = object.path.clone() else {
            let is_channel = self.names.of(&object.file)?.is_relative();
            return match is_channel || self.is_loose(&object) {
                true => self.keep_unprivileged(&object, attribute, action).and_then(|()| apply(&object, attribute)),
                false if is_idle => Ok(()),
                false => Err(self.refuse_unnamed(action, &object)),
            };
        };
        if let Some(result) = self.set_on_draft(&path, attribute) {
            return result;
        }
        let leave = match self.consider(self.right_over(&object), &path) {
            Ok(Leave::Private) => return apply(&object, attribute),
            // The jail's own terminals.
            Err(_) if self.is_own_terminal(&path) => return apply(&object, attribute),
            _ if is_idle => return Ok(()),
            Ok(leave) => leave,
            Err(objection) => return Err(self.refuse(objection, action, &path)),
        };
        let is_directory = paths::kind(&object.stat) == FileType::Directory;
        let blinds = match attribute {
            Attribute::Mode(mode) => mode & OWNER_MAY_LIST != OWNER_MAY_LIST,
            // An access list sets the owner's permissions, in its first entry.
            Attribute::Extended { name, value: Some((value, _)) } if name == b"system.posix_acl_access" => {
                value.get(6).is_some_and(|permissions| permissions & 0o5 != 0o5)
            }
            _ => false,
        };
        match leave {
            // The next run could not find what it must hide, and a host program could not load its settings.
            Leave::Granted if is_directory && blinds => self.keep_in_place(action, &path, true)?,
            Leave::Checked(check) if !self.tolerates(&check, &object, attribute, is_directory && !blinds) => {
                return Err(self.refuse(check.objection(&path), action, &path));
            }
            _ => {}
        }
        self.keep_unprivileged(&object, attribute, action)?;
        let change = match attribute {
            Attribute::Times(_) => Change::Times,
            Attribute::Extended { .. } if paths::kind(&object.stat) == FileType::RegularFile => Change::Write,
            _ => Change::Mode,
        };
        // Git freshens the times of objects that it shares with a clone's source.
        if !matches!(change, Change::Times) {
            object = self.detach_from_unseen_names(object, &path)?;
        }
        self.note(change, &path)?;
        apply(&object, attribute)
    }

    /// Whether a protected file may have this attribute set, as an unpacker or `git init` does to what it has just made.
    fn tolerates(&self, check: &Check, object: &Object, attribute: &Attribute, is_open_directory: bool) -> bool {
        let stays_as_checked = match (check, attribute) {
            (Check::Protected(_), Attribute::Mode(mode)) => (mode ^ object.stat.st_mode) & 0o100 == 0,
            (Check::Protected(_), Attribute::Extended { .. }) => false,
            _ => true,
        };
        is_open_directory || (stays_as_checked && self.staging.published.contains(&Inode::of(&object.stat)))
    }

    fn keep_unprivileged(&self, object: &Object, attribute: &Attribute, action: &str) -> Result<()> {
        let gained = |mode: u32| Mode::from_raw_mode(mode & !object.stat.st_mode).intersects(Mode::SUID | Mode::SGID);
        if paths::kind(&object.stat) == FileType::RegularFile
            && matches!(attribute, Attribute::Mode(mode) if gained(*mode))
        {
            let objection = Objection::new("jail.setuid", "other users could then run it as you");
            self.refuse(objection, action, &self.names.of(&object.file)?);
            return Err(Errno::PERM);
        }
        Ok(())
    }
}

fn action(attribute: &Attribute) -> &'static str {
    match attribute {
        Attribute::Mode(_) => "change the mode of",
        Attribute::Owner(..) => "change the owner of",
        Attribute::Times(_) => "change the times of",
        Attribute::Extended { .. } => "change an attribute of",
    }
}

/// Whether the call asks one of the user's own files for what it has already.
fn is_idle(object: &Object, attribute: &Attribute) -> bool {
    let stat = &object.stat;
    let is_same = match *attribute {
        Attribute::Mode(mode) => (mode ^ stat.st_mode) & 0o7777 == 0 && paths::kind(stat) != FileType::Symlink,
        Attribute::Owner(user, group) => {
            [UNCHANGED, stat.st_uid].contains(&user) && [UNCHANGED, stat.st_gid].contains(&group)
        }
        _ => false,
    };
    is_same && stat.st_uid == rustix::process::geteuid().as_raw()
}

fn apply(object: &Object, attribute: &Attribute) -> Result<()> {
    let file = &object.file;
    match attribute {
        Attribute::Mode(mode) => toprope_sys::file::set_mode(file, *mode),
        Attribute::Times(times) => rustix::fs::utimensat(file, "", times, AtFlags::EMPTY_PATH),
        Attribute::Owner(user, group) => {
            let user = (*user != UNCHANGED).then(|| Uid::from_raw(*user));
            let group = (*group != UNCHANGED).then(|| Gid::from_raw(*group));
            match rustix::fs::chownat(file, "", user, group, AtFlags::EMPTY_PATH) {
                // The jail has one user. Root's tar insists on an archive's owners, so root's files just stay root's.
                Err(Errno::INVAL | Errno::PERM) if rustix::process::geteuid().is_root() => Ok(()),
                Err(Errno::INVAL) => Err(Errno::PERM),
                other => other,
            }
        }
        Attribute::Extended { name, value: Some((value, flags)) } => {
            rustix::fs::setxattr(paths::by_descriptor(file), name, value, *flags)
        }
        Attribute::Extended { name, value: None } => rustix::fs::removexattr(paths::by_descriptor(file), name),
    }
}
