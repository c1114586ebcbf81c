//! Looking for the commit that answers for a file, or for its absence.

use std::collections::{HashSet, VecDeque};
use std::path::Path;

use crate::Kind;
use crate::history::{Ancestry, Held, History, Node};
use crate::id::{Id, Mark};

pub struct Search<'a> {
    pub history: History<'a>,
    /// Tips that no running sandbox can have chosen.
    pub trusted: Ancestry,
    pub tainted: HashSet<Mark>,
    /// History from before the first tainted commit. `None` while there is no such commit.
    pub pristine: Option<Ancestry>,
}

impl Search<'_> {
    /// Whether a commit that no sandbox wrote put one of `blobs` at `path`.
    pub fn finds(mut self, path: &Path, kind: Kind, blobs: &[Id]) -> bool {
        while let Some((id, commit)) = self.trusted.next(&mut self.history) {
            let held = self.history.held(&commit, path);
            if is_among(held, kind, blobs) && self.answers_for(id, &commit, path, held.flatten()) {
                return true;
            }
        }
        false
    }

    /// Whether a commit that no sandbox wrote deleted one of `blobs` from `path`.
    pub fn finds_removal(mut self, path: &Path, kind: Kind, blobs: &[Id]) -> bool {
        while let Some((id, commit)) = self.trusted.next(&mut self.history) {
            if self.history.held(&commit, path) == Some(None)
                && commit.parents.iter().any(|&parent| is_among(self.history.held_by(parent, path), kind, blobs))
                && self.answers_for(id, &commit, path, None)
            {
                return true;
            }
        }
        false
    }

    /// Whether `head` lacks `path` by descent from a commit that no sandbox wrote.
    pub fn finds_absence(mut self, head: Id, path: &Path) -> bool {
        let (mut pending, mut seen) = (VecDeque::from([head]), HashSet::from([head]));
        while let Some(id) = pending.pop_front() {
            let Some(commit) = self.history.node(id) else { continue };
            if self.history.held(&commit, path) != Some(None) {
                continue;
            }
            if self.answers_for(id, &commit, path, None) && self.trusted.reaches(id, &commit, &mut self.history) {
                return true;
            }
            pending.extend(commit.parents.iter().filter(|&&parent| seen.insert(parent)));
        }
        false
    }

    /// Whether `held` is this commit's own doing and it is untainted, or no tainted commit can lie below it.
    /// A host's commit on top of a sandbox's carries the sandbox's files along, and does not answer for them.
    fn answers_for(&mut self, id: Id, commit: &Node, path: &Path, held: Held) -> bool {
        let history = &mut self.history;
        let Some(pristine) = &mut self.pristine else { return true };
        let differs = |&parent: &Id| history.held_by(parent, path).is_some_and(|theirs| theirs != held);
        (!self.tainted.contains(&id.mark()) && commit.parents.iter().all(differs))
            || pristine.reaches(id, commit, history)
    }
}

fn is_among(held: Option<Held>, kind: Kind, blobs: &[Id]) -> bool {
    held.flatten().is_some_and(|(found, blob)| found == kind && blobs.contains(&blob))
}
