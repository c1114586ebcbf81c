//! Decides what an undo will change, without changing anything.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::git::{self, Role};
use super::writers::Writers;
use super::{Conflict, OnConflict, Reason, Undone, is_draft};
use crate::error::{Context, Result};
use crate::history::{Source, Track, is_doubtful};
use crate::node::{Inode, Kind, Node, Stamp};
use crate::{History, Journal};

/// One path to restore.
#[derive(Debug)]
pub struct Step {
    pub now: Option<Node>,
    pub wanted: Option<Node>,
    /// Set when a file is wanted.
    pub source: Option<Fill>,
}

/// What a restored file gets.
#[derive(Debug)]
pub enum Fill {
    Earlier(Source),
    /// A git index that also holds what someone else has staged.
    Merged(Vec<u8>),
}

impl Fill {
    /// Makes `file`, which is newly opened, hold exactly this.
    pub fn write_to(&self, journal: &Journal, file: &mut File) -> io::Result<()> {
        match self {
            Self::Earlier(source) => source.open(journal)?.write_to(file),
            Self::Merged(bytes) => file.set_len(0).and_then(|()| file.write_all(bytes)),
        }
    }
}

impl Step {
    pub fn is_dir(&self) -> bool {
        self.now.as_ref().is_some_and(Node::is_dir)
    }

    pub fn wants_dir(&self) -> bool {
        self.wanted.as_ref().is_some_and(Node::is_dir)
    }
}

pub type Steps = BTreeMap<PathBuf, Step>;
/// For a file that had several names, one that is still as it should be, and the inode that it names now.
pub type Bystanders = HashMap<Stamp, (PathBuf, Inode)>;

#[derive(Default)]
pub struct Plan {
    pub steps: Steps,
    pub bystanders: Bystanders,
    pub report: Undone,
}

impl Plan {
    pub fn new(history: &History, on_conflict: OnConflict) -> Result<Self> {
        let mut planner = Planner { history, on_conflict, plan: Self::default() };
        planner.compare()?;
        planner.spare_checked_out_branches()?;
        planner.spare_repositories()?;
        planner.spare_occupied_directories()?;
        planner.require_directories()?;
        planner.note_closed_directories()?;
        Ok(planner.plan)
    }
}

struct Planner<'a> {
    history: &'a History<'a>,
    on_conflict: OnConflict,
    plan: Plan,
}

impl Planner<'_> {
    fn look(&self, path: &Path) -> Result<Option<Node>> {
        self.history.journal.tree.look(path).doing("inspect", path)
    }

    /// Reports a conflict. Returns whether to go ahead with the path all the same.
    fn conflict(&mut self, path: &Path, reason: Reason) -> bool {
        let overwrite = self.on_conflict == OnConflict::Overwrite && reason.can_be_overwritten();
        let report = &mut self.plan.report;
        let list = if overwrite { &mut report.overwritten } else { &mut report.skipped };
        list.push(Conflict { path: path.to_owned(), reason });
        overwrite
    }

    /// Makes a step of each path that is not as it was, unless someone else has a claim on it.
    fn compare(&mut self) -> Result<()> {
        let history = self.history;
        let (tracks, others) = (history.tracks(), history.others());
        let restored = tracks.iter().filter(|(path, track)| track.before().is_some() && history.includes(path));
        let parents: HashSet<_> = restored.flat_map(|(path, _)| path.ancestors().skip(1)).collect();
        let writers = Writers::default();
        for ((&path, track), now) in tracks.iter().zip(history.journal.tree.look_all(tracks.keys().copied())) {
            let now = now.doing("inspect", path)?;
            let mut wanted = track.before();
            let role = git::classify(path).map(|(_, role)| role);
            let relinks = wanted.zip(now.as_ref()).is_some_and(|(wanted, now)| wanted.relinks(now));
            if (!relinks || track.is_bystander()) && history.same(wanted, now.as_ref(), Some(path)) {
                if role == Some(Role::Ref) && now.is_none() && history.includes(path) && self.was_packed(path, track)? {
                    self.conflict(path, Reason::RefMoved);
                }
                if let Some((wanted, now)) = wanted.filter(|node| node.is_shared()).zip(now) {
                    self.plan.bystanders.insert(wanted.stamp, (path.to_owned(), now.inode()));
                }
                continue;
            }
            let holds_chosen =
                wanted.is_some_and(Node::is_dir) && !now.as_ref().is_some_and(Node::is_dir) && parents.contains(path);
            if track.is_bystander() || !(history.includes(path) || holds_chosen || is_draft(path)) {
                continue;
            }
            if wanted.is_some_and(|node| node.kind == Kind::Other) {
                self.plan.report.lost.push(path.to_owned());
                wanted = None;
            }

            let (from, until) = track.span();
            let overlap = || {
                let mut others = others.get(path).filter(|_| !now.as_ref().is_some_and(Node::is_dir))?.iter();
                let (run, _) = others.find(|(run, at)| *at < until && run.ended() > from)?;
                Some(Reason::Overlap { call: run.info().call.clone() })
            };
            let writer = || writers.of(&history.journal.tree, path, now.as_ref().filter(|node| node.is_file())?);
            if let Some(reason) = writer().or_else(overlap).or_else(|| self.foreign_change(path, track, now.as_ref())) {
                if role == Some(Role::Index) && self.merge_index(path, track, now.as_ref(), &reason) {
                    continue;
                }
                let go_ahead = match role {
                    Some(Role::Scratch) => false,
                    Some(Role::Object) if wanted.is_none() => false,
                    Some(Role::Ref) => self.conflict(path, Reason::RefMoved),
                    _ => self.conflict(path, reason),
                };
                if !go_ahead {
                    continue;
                }
            }
            let file = wanted.filter(|node| node.is_file());
            let source = file.and_then(|node| self.source(path, node, now.as_ref())).map(Fill::Earlier);
            if file.is_some() && source.is_none() {
                self.conflict(path, Reason::ContentGone);
            } else if now.is_some() || wanted.is_some() {
                self.plan.steps.insert(path.to_owned(), Step { now, wanted: wanted.cloned(), source });
            }
        }
        Ok(())
    }

    /// Why the path's state is not simply the work of the selected runs.
    fn foreign_change(&self, path: &Path, track: &Track, now: Option<&Node>) -> Option<Reason> {
        let is_index = git::classify(path).is_some_and(|(_, role)| role == Role::Index);
        let among = |known: &[Option<&Node>], state: Option<&Node>, live: Option<&Path>| {
            known.iter().rev().any(|&known| {
                self.history.same(known, state, live) || is_index && self.same_staging(known, state, live)
            })
        };
        let mut known = vec![track.before()];
        let (mut doubted, mut busy_until) = (false, track.span().0);
        for &(run, change) in track.steps() {
            // A run that began while another was at work saw a state that neither recorded.
            if change.at > busy_until && !among(&known, change.before.as_ref(), None) {
                return Some(Reason::ChangedBetween);
            }
            busy_until = busy_until.max(run.ended());
            if is_doubtful(run, change) && !is_draft(path) {
                doubted = true;
            } else {
                known.push(change.after.as_ref());
            }
        }
        let reason = if doubted { Reason::ChangedAfterCrash } else { Reason::ChangedSince };
        (!among(&known, now, Some(path))).then_some(reason)
    }

    fn same_staging(&self, a: Option<&Node>, b: Option<&Node>, live: Option<&Path>) -> bool {
        let open = |source: Option<Source>| source?.open(self.history.journal).ok();
        let recorded = |node: Option<&Node>| self.history.source(node?);
        let b = live.map(|path| Source::Live(path.to_owned())).or_else(|| recorded(b));
        open(recorded(a)).zip(open(b)).is_some_and(|(a, b)| git::same_staging(a, b))
    }

    /// Takes only what the runs staged out of an index that someone else has changed. Returns whether it could.
    fn merge_index(&mut self, path: &Path, track: &Track, now: Option<&Node>, reason: &Reason) -> bool {
        let is_known = matches!(reason, Reason::ChangedSince | Reason::ChangedBetween)
            && !track.steps().iter().any(|(run, change)| is_doubtful(run, change));
        let Some(now) = now.filter(|now| is_known && now.is_file()) else { return false };
        let history = self.history;
        let read = |source: Source| git::read_index(source.open(history.journal).ok()?);
        let recorded = |node: &Option<Node>| node.as_ref().map_or(Some(Vec::new()), |node| read(history.source(node)?));
        let changes =
            track.steps().iter().map(|(_, change)| Some([recorded(&change.before)?, recorded(&change.after)?]));
        let Some((present, changes)) = read(Source::Live(path.to_owned())).zip(changes.collect::<Option<Vec<_>>>())
        else {
            return false;
        };
        let Some(reverted) = toprope_git::revert_staging(&present, &changes) else { return false };
        if (!reverted.overwrites || self.conflict(path, reason.clone()))
            && !toprope_git::same_staging(&present, &reverted.content)
        {
            let (wanted, source) = (Some(Node { links: 1, ..now.clone() }), Some(Fill::Merged(reverted.content)));
            self.plan.steps.insert(path.to_owned(), Step { now: Some(now.clone()), wanted, source });
        }
        true
    }

    /// Whether a ref that the runs wrote has since gone into `packed-refs`, where removing its file does not reach.
    fn was_packed(&self, path: &Path, track: &Track) -> Result<bool> {
        let Some((dir, _)) = git::classify(path).filter(|_| track.after().is_some_and(Node::is_file)) else {
            return Ok(false);
        };
        let packed = self.look(&dir.join("packed-refs"))?;
        Ok(packed.is_some_and(|node| node.changed > track.span().1) && self.is_packed(dir, path))
    }

    fn is_packed(&self, git_dir: &Path, path: &Path) -> bool {
        let content = self.text(&git_dir.join("packed-refs"));
        content.lines().filter_map(|line| line.split_once(' ')).any(|(_, name)| git_dir.join(name) == path)
    }

    /// One of git's own files. It is empty if it cannot be read.
    fn text(&self, path: &Path) -> String {
        let file = self.history.journal.tree.read(path);
        file.and_then(|file| io::read_to_string(file.take(git::INDEX_LIMIT))).unwrap_or_default()
    }

    /// Removing a branch that someone has switched to since would leave them with no commits.
    fn spare_checked_out_branches(&mut self) -> Result<()> {
        let tracks = self.history.tracks();
        let repositories = self.plan.steps.keys().filter_map(|path| git::classify(path));
        let repositories = repositories.filter(|(_, role)| *role == Role::Ref).map(|(dir, _)| dir.to_owned());
        for dir in repositories.collect::<BTreeSet<_>>() {
            let linked = dir.join("worktrees");
            let linked = self
                .history
                .journal
                .tree
                .list(&linked)
                .unwrap_or_default()
                .into_iter()
                .map(|entry| linked.join(entry.name));
            for head in linked.chain([dir.clone()]).map(|own| own.join("HEAD")) {
                let Some(branch) = self.text(&head).strip_prefix("ref: ").map(|name| dir.join(name.trim_end())) else {
                    continue;
                };
                // A first commit makes the branch that `HEAD` named all along.
                let is_new = |head: Node| tracks.get(&*branch).is_some_and(|track| head.changed > track.span().0);
                if self.plan.steps.get(&branch).is_some_and(|step| step.wanted.is_none())
                    && !tracks.contains_key(&*head)
                    && self.look(&head)?.is_some_and(is_new)
                    && !self.is_packed(&dir, &branch)
                {
                    self.conflict(&branch, Reason::CheckedOut);
                }
            }
        }
        Ok(())
    }

    fn source(&self, path: &Path, wanted: &Node, now: Option<&Node>) -> Option<Source> {
        let in_place = || now.filter(|now| now.stamp == wanted.stamp).map(|_| Source::Live(path.to_owned()));
        // The run only moved it, so the later edit is the one copy there is. It goes back under the old name.
        let edited = || {
            let is_file = |home: &&PathBuf| matches!(self.look(home), Ok(Some(node)) if node.is_file());
            let homes = self.history.homes(wanted).iter().filter(|_| self.on_conflict == OnConflict::Overwrite);
            homes.clone().find(is_file).cloned().map(Source::Live)
        };
        self.history.source(wanted).or_else(in_place).or_else(edited)
    }

    /// Keeps git's objects, and all of a repository in which a ref has moved.
    fn spare_repositories(&mut self) -> Result<()> {
        let moved = self
            .plan
            .report
            .skipped
            .iter()
            .filter(|conflict| matches!(conflict.reason, Reason::RefMoved | Reason::CheckedOut));
        let mut frozen: HashSet<_> =
            moved.filter_map(|conflict| Some(git::classify(&conflict.path)?.0.to_owned())).collect();
        // A repository that the runs made goes as a whole, or not at all.
        let is_submodules = |path: &Path, dir: &Path| {
            path.starts_with(dir.join("modules"))
                && self.plan.steps.get(&path.join("config")).is_some_and(|config| !config.is_dir())
                && self.plan.steps.contains_key(&path.join("objects"))
        };
        let is_new_repository = |(path, step): &(&PathBuf, &Step)| {
            step.is_dir()
                && !step.wants_dir()
                && git::classify(path).is_some_and(|(dir, _)| dir == *path || is_submodules(path, dir))
        };
        let new: HashSet<_> = self.plan.steps.iter().filter(is_new_repository).map(|(dir, _)| dir.clone()).collect();
        for dir in &new {
            let mut in_use = false;
            for (path, step) in self.plan.steps.range(dir.clone()..).take_while(|(path, _)| path.starts_with(dir)) {
                in_use |= step.is_dir() && !self.survivors(path)?.is_empty();
            }
            if in_use && frozen.insert(dir.clone()) {
                self.conflict(dir, Reason::RepositoryInUse);
            }
        }
        let is_frozen = |path: &Path| !frozen.is_empty() && path.ancestors().any(|dir| frozen.contains(dir));
        let is_in_new = |path: &Path| path.ancestors().any(|dir| new.contains(dir));
        self.plan.report.overwritten.retain(|conflict| !is_frozen(&conflict.path));
        self.plan.steps.retain(|path, step| match git::classify(path) {
            _ if is_draft(path) => true,
            Some((_, Role::Object)) if step.wanted.is_some() && !is_in_new(path) => true,
            _ if is_frozen(path) => false,
            Some((_, Role::Object)) => is_in_new(path),
            _ => true,
        });
        Ok(())
    }

    /// The entries of `dir` that no step removes.
    fn survivors(&self, dir: &Path) -> Result<Vec<PathBuf>> {
        let entries = self.history.journal.tree.list(dir).doing("list", dir)?;
        let paths = entries.into_iter().map(|entry| dir.join(entry.name));
        Ok(paths.filter(|path| self.plan.steps.get(path).is_none_or(|step| step.wanted.is_some())).collect())
    }

    fn spare_occupied_directories(&mut self) -> Result<()> {
        let doomed = self.plan.steps.iter().rev().filter(|(_, step)| step.is_dir() && !step.wants_dir());
        let mut spared = HashSet::new();
        for dir in doomed.map(|(dir, _)| dir.clone()).collect::<Vec<_>>() {
            let survivors = self.survivors(&dir)?;
            if survivors.is_empty() {
                continue;
            }
            if self.plan.steps.remove(&dir).is_some_and(|step| step.wanted.is_some()) {
                self.conflict(&dir, Reason::Occupied);
            } else if git::classify(&dir).is_none() && !survivors.iter().all(|path| spared.contains(path)) {
                self.plan.report.kept.push(dir.clone());
            }
            spared.insert(dir);
        }
        Ok(())
    }

    /// Working in a read-only directory means opening it for a moment. As a step it is on record, so its mode
    /// comes back even if the undo is killed in that moment.
    fn note_closed_directories(&mut self) -> Result<()> {
        let steps = &self.plan.steps;
        let parents = steps.keys().filter_map(|path| path.parent()).filter(|dir| !steps.contains_key(*dir));
        for dir in parents.map(Path::to_owned).collect::<HashSet<_>>() {
            if let Some(node) = self.look(&dir)?.filter(|node| node.is_dir() && node.mode & 0o700 != 0o700) {
                self.plan.steps.insert(dir, Step { now: Some(node.clone()), wanted: Some(node), source: None });
            }
        }
        Ok(())
    }

    /// Checks that each restored path will have a real directory above it, never a link to one.
    fn require_directories(&mut self) -> Result<()> {
        let missing = self.plan.steps.iter().filter(|(_, step)| step.now.is_none());
        for path in missing.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            let mut absent = Vec::new();
            let mut base = None;
            for dir in path.ancestors().skip(1) {
                base = match self.plan.steps.get(dir) {
                    Some(step) => step.wanted.clone(),
                    None => self.look(dir)?,
                };
                if base.is_some() {
                    break;
                }
                absent.push(dir.to_owned());
            }
            let go_ahead = match &base {
                Some(base) if base.is_dir() => absent.is_empty() || self.conflict(&path, Reason::DirectoryGone),
                _ => self.conflict(&path, Reason::DirectoryReplaced),
            };
            if go_ahead {
                let remade =
                    absent.into_iter().map(|dir| (dir, Step { now: None, wanted: base.clone(), source: None }));
                self.plan.steps.extend(remade);
            } else {
                self.plan.steps.remove(&path);
            }
        }
        Ok(())
    }
}
