//! Places with a meaning of their own: sealed, protected, scratch, and those whose loss wrecks the machine.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::config::Policy;
use crate::grant::{Barrier, Grant, PathGrant, Rights, beneath, normalised, protected};
use crate::rule::Via;

/// Inside a sandbox these are private and start empty.
const SCRATCH: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// Names in a git directory that say which programs git runs, or where the repository is.
const GIT_CONTROLS: [&str; 5] = ["hooks", "config", "config.worktree", "commondir", "gitdir"];

const POLICY: (&str, &str) = ("hard:toprope", "toprope's own policy and state are out of reach");
const CREDENTIALS: (&str, &str) = ("hard:credentials", "credential stores are out of reach");

impl Policy {
    /// The hard boundary that an access would cross, and why it stands.
    pub(crate) fn hard_boundary(
        &self,
        written: &Path,
        path: &Path,
        needed: Rights,
    ) -> Option<(&'static str, &'static str)> {
        // A store that is a link to somewhere else is still a store.
        let as_written =
            || (written.as_os_str() != path.as_os_str()).then(|| self.dirs.seal(&normalised(written))).flatten();
        if let Some(barrier) = self.dirs.seal(path).or_else(as_written) {
            return Some(if barrier == Barrier::Toprope { POLICY } else { CREDENTIALS });
        }
        if self.secret_files().any(|(_, file)| file == path) {
            return Some(CREDENTIALS);
        }
        let guarded = || self.guarded.iter().any(|guarded| beneath(path, guarded).is_some());
        (needed.intersects(Rights::CHANGE) && (guarded() || self.barrier(needed, path) == Some(Barrier::Toprope)))
            .then_some(POLICY)
    }

    /// The hard boundary that lies somewhere beneath a directory.
    pub(super) fn holds_sealed(&self, dir: &Path, changes: bool) -> Option<(&'static str, &'static str)> {
        let holds = |place: &PathBuf| beneath(place, dir).is_some();
        if [&self.dirs.config, &self.dirs.state].into_iter().any(holds)
            || (changes && !self.is_inside(dir) && self.guarded.iter().any(holds))
        {
            return Some(POLICY);
        }
        (!self.is_inside(dir)
            && self.dirs.sealed().any(|place| holds(&place) && beneath(&place, &self.dirs.home).is_some()))
        .then_some(CREDENTIALS)
    }

    /// What the broker would say to a change if every path were granted and none were named.
    fn barrier(&self, needed: Rights, path: &Path) -> Option<Barrier> {
        protected::find(path, &self.workspace, &self.dirs.home)?;
        let mut grant = Grant::for_workspace(self.workspace.clone(), self.dirs.clone());
        grant.paths = vec![PathGrant { path: "/".into(), rights: Rights::all(), named: false }];
        grant.permits(needed, path).err()
    }

    /// The kind and the root of the protected file that a change would touch.
    pub(super) fn protection(&self, needed: Rights, path: &Path, via: Via) -> Option<(String, PathBuf)> {
        if let Some(Barrier::Protected { what, root }) = self.barrier(needed, path) {
            return Some((what, root));
        }
        let git_dir = self.git_dir_holding(path)?;
        let nested = git_dir.parent() != Some(&self.workspace) && !self.roots.iter().any(|root| root == git_dir);
        if needed == Rights::DELETE && (nested || path == git_dir) {
            return None;
        }
        let within = || path.ancestors().take_while(|part| *part != git_dir);
        let is_named = |part: &Path, names: &[&str]| {
            part.file_name().is_some_and(|name| names.iter().any(|known| name.eq_ignore_ascii_case(known)))
        };
        let in_refs = within().any(|part| is_named(part, &["refs", "logs"]));
        // Outside the sandbox, nothing checks what the new content of a git directory makes git do.
        let root = within()
            .filter(|part| !in_refs && is_named(part, &GIT_CONTROLS))
            .last()
            .or((via != Via::Command).then_some(path))?;
        Some(("git hooks and settings".into(), root.to_owned()))
    }

    fn git_dir_holding<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let is_git_dir = |part: &&Path| {
            part.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))
                || self.roots[1..].iter().any(|root| root == part)
        };
        path.ancestors().take_while(|part| *part != self.workspace).find(is_git_dir)
    }

    /// Whether deleting this directory takes the workspace or its history along.
    pub(super) fn is_vital(&self, dir: &Path) -> bool {
        self.roots.iter().any(|root| beneath(root, dir).is_some())
            || beneath(dir, &self.workspace).is_some_and(|rest| rest == OsStr::new(".git"))
    }

    /// Whether changing all of this directory wrecks the machine or the account.
    pub(super) fn is_foundation(&self, dir: &Path) -> bool {
        let top_level = dir.parent() == Some(Path::new("/"))
            && !self.is_inside(dir)
            && !SCRATCH.iter().any(|scratch| dir == Path::new(scratch));
        beneath(&self.dirs.home, dir).is_some()
            || top_level
            || ["/usr/bin", "/usr/lib", "/var/lib"].iter().any(|system| dir == Path::new(system))
    }

    /// Whether a command gets a private stand-in for this path. The neighbours of a workspace or a home directory
    /// that is kept in `/tmp` are the user's own files, and not scratch.
    pub(super) fn is_scratch(&self, path: &Path) -> bool {
        SCRATCH.iter().map(Path::new).any(|scratch| {
            let top = |path| beneath(path, scratch).map(|rest| rest.components().next());
            top(path).is_some_and(|own| {
                own.is_none() || [&self.workspace, &self.dirs.home].iter().all(|kept| top(kept) != Some(own))
            })
        })
    }
}
