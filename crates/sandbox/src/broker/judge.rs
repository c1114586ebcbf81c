//! Whether a change to a resolved path may be made.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rustix::io::{Errno, Result};
use toprope_git::Repository;
use toprope_policy::grant::{Barrier, Rights, beneath, protected};
use toprope_policy::list;

use super::Broker;
use super::git::GitFile;
use super::guards::Guards;
use super::resolve::{self, Process};
use crate::channel::Message;
use crate::paths;
use crate::refusal::{Objection, right_name};
use crate::view::{self, Cover, Node};

/// On what terms a path may be changed.
#[derive(Debug, Clone)]
pub enum Leave {
    /// It is the jail's own, and ends with the run.
    Private,
    /// It is the host's, so the change is recorded.
    Granted,
    /// A host program would load it, so its new content is judged before it gets there.
    Checked(Check),
}

#[derive(Debug, Clone)]
pub enum Check {
    Git(GitFile),
    /// What kind of protected file it is, in words.
    Protected(String),
}

impl Check {
    pub fn objection(&self, path: &Path) -> Objection {
        match self {
            Self::Protected(what) if what == protected::POLICY => Objection::of(&Barrier::Toprope, path),
            Self::Protected(what) => Objection::protected(what).unless_granted(path),
            Self::Git(file) => Objection::protected(file.what()).unless_granted(path),
        }
    }
}

impl Broker<'_, '_> {
    pub(super) fn guards(&self) -> &Guards {
        self.guards.get_or_init(|| Guards::survey(self.grant, self.view))
    }

    /// The terms for `path`, or why there are none. It reports nothing.
    pub(super) fn consider(&self, needed: Rights, path: &Path) -> std::result::Result<Leave, Objection> {
        if let Some(terms) = self.consider_unmounted(needed, path) {
            return terms;
        }
        match self.view.enclosing(path) {
            Some((_, Node::Granted { .. } | Node::Blind | Node::Awaited)) => {}
            None | Some((_, Node::Scratch)) if self.is_beside_granted_file(path) => return Ok(Leave::Private),
            Some((_, Node::Scratch | Node::Cache | Node::File(_))) if !self.stands_in_for_host(path) => {
                return Ok(Leave::Private);
            }
            Some((_, Node::Borrowed)) => return Ok(Leave::Private),
            Some((dir, Node::State(name))) => {
                let usual = self.grant.workspace.join(name).join(beneath(path, dir).unwrap_or(path));
                let found = protected::find(&usual, &self.grant.workspace, &self.grant.dirs.home);
                return found.map_or(Ok(Leave::Private), |found| Err(Objection::protected(found.what)));
            }
            // The rest of /proc stays closed, since root could change the host through it. An autogroup is the
            // whole terminal session's.
            Some((_, Node::Proc))
                if resolve::process_of(path) == Some(Process::Commands)
                    && !path.ends_with("autogroup")
                    // A guest could ask its monitor to write the monitor's own memory.
                    && self.grant.boundary != toprope_policy::Boundary::Microvm =>
            {
                return Ok(Leave::Private);
            }
            Some((_, Node::Cover(Cover::Masked { .. } | Cover::Replaced(_) | Cover::GitConfig(_))))
                if !self.grant.rights(path).is_empty() =>
            {
                let is_tracked = |own: &Repository| {
                    own.index().ok().zip(beneath(path, &own.work_tree)).is_some_and(|(index, name)| index.tracks(name))
                };
                let reason = match self.guards().repository.as_ref().is_some_and(is_tracked) {
                    true => {
                        "it holds secrets, so the jail has only a masked copy; `git update-index --skip-worktree` has git leave it alone"
                    }
                    false => "it holds secrets, so the jail has only a masked copy",
                };
                return Err(Objection::new("jail.secret", reason).unless_granted(path));
            }
            Some((dir, Node::Cover(_))) if self.view.unsearched.iter().any(|unsearched| unsearched == dir) => {
                let reason = format_args!("{} is hidden, since it cannot be searched for denied files", dir.display());
                return Err(Objection::new("jail.secret", reason));
            }
            Some((_, Node::Cover(_))) => {
                let barrier = self.grant.permits(Rights::READ | needed, path).err().unwrap_or(Barrier::Credentials);
                return Err(Objection::of(&barrier, path));
            }
            _ => return Err(self.outside(path)),
        }
        match self.grant.permits(needed, path) {
            Ok(()) => Ok(self.guards().check(self.grant, needed, path).map_or(Leave::Granted, Leave::Checked)),
            Err(Barrier::Protected { what, .. }) => Ok(Leave::Checked(Check::Protected(what))),
            // Git must be able to check out a tracked project policy.
            Err(Barrier::Toprope) if self.grant.dirs.seal(path).is_none() => {
                Ok(Leave::Checked(Check::Protected(protected::POLICY.into())))
            }
            Err(barrier) => Err(Objection::of(&barrier, path)),
        }
    }

    pub(super) fn judge(&self, needed: Rights, path: &Path) -> Result<Leave> {
        self.consider(needed, path)
            .map_err(|objection| self.refuse(objection, &right_name(needed - Rights::READ), path))
    }

    /// As [`Self::judge`], for a change that has no content to check. Returns whether to record it.
    pub(super) fn judge_outright(&self, needed: Rights, action: &str, path: &Path) -> Result<bool> {
        match self.consider(needed, path) {
            Ok(Leave::Private) => Ok(false),
            Ok(Leave::Granted) => Ok(true),
            Ok(Leave::Checked(check)) => Err(self.refuse(check.objection(path), action, path)),
            Err(objection) => Err(self.refuse(objection, action, path)),
        }
    }

    /// Reports a refusal, and returns the error for the caller.
    pub(super) fn refuse(&self, objection: Objection, action: &str, path: &Path) -> Errno {
        let path = &self.original(path);
        let is_optional = list::section(view::DATA, "optional writes").any(|part| match part.strip_prefix('*') {
            Some(part) => paths::bytes(path).contains_str(part),
            None => beneath(path, Path::new(part)).is_some() && beneath(path, &self.grant.workspace).is_none(),
        });
        if !is_optional {
            let message = if self.is_tried_by_name(path) { Message::Suspected } else { Message::Refused };
            self.reporter.send(&message(objection.to(action, path.display())));
        }
        Errno::ACCESS
    }

    /// The objection to a path that the grant does not hold.
    pub(super) fn outside(&self, path: &Path) -> Objection {
        let barrier = self.grant.dirs.seal(path).unwrap_or(Barrier::Outside);
        // Only a path whose directory exists can be granted.
        let grantable = path.ancestors().find(|path| path.parent().is_some_and(|dir| self.host_has(dir)));
        Objection::of(&barrier, grantable.unwrap_or(path))
    }

    pub(super) fn host_has(&self, path: &Path) -> bool {
        rustix::fs::statat(&self.host, paths::from_root(path), rustix::fs::AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    /// Whether `path` could be the passing name under which a program saves a file that was granted alone.
    pub(super) fn is_beside_granted_file(&self, path: &Path) -> bool {
        self.view.has_granted_file_beside(path) && !self.host_has(path)
    }

    /// Whether `path` is in a directory that the jail has only because a work tree lies beneath it.
    /// Whoever writes there means the host's directory, and must not be told that it worked.
    pub(super) fn stands_in_for_host(&self, path: &Path) -> bool {
        path.parent().is_some_and(|dir| {
            self.view.other_worktrees.iter().chain([&self.grant.workspace]).any(|tree| beneath(tree, dir).is_some())
                && self.view.enclosing(dir).is_some_and(|(scratch, _)| {
                    beneath(dir, scratch).is_some_and(|rest| !matches!(paths::bytes(rest), [] | [b'.', ..]))
                        || self.view.other_worktrees.iter().any(|tree| tree == dir)
                })
        })
    }

    /// Something that must stay at its path, and that lies strictly beneath `dir`. Moving `dir`, or putting
    /// a link or another directory there, would carry it away from its protection or bring in a substitute.
    pub(super) fn anchor_beneath(&self, dir: &Path, recorded: bool) -> Option<PathBuf> {
        let mut mounts = self.view.beneath(dir).filter(|(_, node)| !matches!(node, Node::File(_) | Node::Link(_)));
        let guarded = || self.guards().anchors().find(|anchor| *anchor != dir && beneath(anchor, dir).is_some());
        mounts.next().map(|(path, _)| path).or_else(|| recorded.then(guarded)?).map(Path::to_owned)
    }

    /// Refuses to move `path`, or to put anything but a new directory there, if it holds something protected.
    pub(super) fn keep_in_place(&self, action: &str, path: &Path, recorded: bool) -> Result<()> {
        if let Some(anchor) = self.anchor_beneath(path, recorded) {
            let reason = format_args!("{} must stay where it is", anchor.display());
            return Err(self.refuse(Objection::new("jail.protected", reason), action, path));
        }
        if recorded && path.file_name().is_some_and(protected::is_holder) && !self.grant.names(path, path) {
            return Err(self.refuse(Objection::protected("the files in it").unless_granted(path), action, path));
        }
        Ok(())
    }
}
