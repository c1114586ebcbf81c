//! Keeps git from taking a work tree that the jail hides for one that is gone.
//!
//! `git gc` and `git worktree prune` would delete its index and its `HEAD`.

use std::path::Path;

use toprope_git::Repository;

use super::{Node, Plan};
use crate::paths;

const PATH_LIMIT: usize = 4096;

impl Plan<'_> {
    pub(super) fn keep_worktrees(&mut self, repository: &Repository) {
        if !self.view.shows(&repository.common_dir) {
            return;
        }
        for record in paths::walk(&repository.common_dir.join("worktrees"), Some(1)) {
            let Ok(text) = toprope_git::file::read(&record.path().join("gitdir"), PATH_LIMIT) else { continue };
            let dot_git = paths::tidy(&record.path().join(paths::of(text.trim_ascii_end())));
            // A sandbox can write the record, so the other end must agree.
            let agrees = dot_git.parent().and_then(Repository::at).is_some_and(|other| other.git_dir == record.path());
            let is_pointer = dot_git.ends_with(".git") && dot_git.symlink_metadata().is_ok_and(|file| file.is_file());
            if agrees
                && is_pointer
                && let Some(real) = self.reach(&dot_git, true)
            {
                self.show_pointer(&real);
            }
        }
    }

    fn show_pointer(&mut self, dot_git: &Path) {
        match self.view.enclosing(dot_git).map(|(at, node)| (at.to_owned(), node)) {
            None | Some((_, Node::Scratch)) => {}
            // Another project among the system's directories, which must now have room for it.
            Some((project, Node::Cover(_))) if self.is_system(&project) => self.view.set(&project, Node::Scratch),
            Some(_) => return,
        }
        self.view.set(dot_git, Node::Shown);
        self.view.other_worktrees.extend(dot_git.parent().map(Path::to_owned));
    }
}
