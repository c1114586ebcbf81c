//! The changes of several runs, joined path by path.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::OFlags;

use crate::error::{Context, Error, Result};
use crate::format::Reader;
use crate::node::{Node, Stamp, Time};
use crate::run::{Change, Outcome, RunKey, SEAL, Scope};
use crate::seal::Log;
use crate::store::{Blob, Content};
use crate::survey::Survey;
use crate::{Journal, Recorder, Run};

/// How long after its last heartbeat a killed run may still have written.
const GRACE: Duration = Recorder::HEARTBEAT.saturating_mul(2);

/// What some runs changed.
pub struct History<'a> {
    pub(crate) journal: &'a Journal,
    /// Oldest first. Every run that lasted until the first chosen one began is among them.
    runs: Vec<Run>,
    chosen: BTreeSet<RunKey>,
    /// The changes of each run that ended after the first chosen one began, with an index into `runs`.
    changes: Vec<(usize, Vec<Change>)>,
    /// Where files were left whose bytes the journal does not hold.
    homes: HashMap<Stamp, Vec<PathBuf>>,
    pub(crate) scope: Scope,
}

/// One path's changes, oldest first. It is never empty.
pub(crate) struct Track<'a>(Vec<(&'a Run, &'a Change)>);

impl<'a> Track<'a> {
    pub fn before(&self) -> Option<&'a Node> {
        self.0[0].1.before.as_ref()
    }

    pub fn after(&self) -> Option<&'a Node> {
        self.0.iter().max_by_key(|(run, _)| run.ended())?.1.after.as_ref()
    }

    pub fn steps(&self) -> &[(&'a Run, &'a Change)] {
        &self.0
    }

    pub fn span(&self) -> (Time, Time) {
        (self.0[0].1.at, self.0.iter().map(|(run, _)| run.ended()).fold(Time(0), Time::max))
    }

    pub fn is_bystander(&self) -> bool {
        self.0.iter().all(|(_, change)| change.bystander)
    }
}

/// Whether what a killed run seems to have left may be the later work of someone else.
pub(crate) fn is_doubtful(run: &Run, change: &Change) -> bool {
    let late = |node: &Node| !node.is_dir() && node.changed > run.ended().plus(GRACE);
    run.was_interrupted() && change.after.as_ref().is_some_and(late)
}

impl<'a> History<'a> {
    pub(crate) fn load(
        journal: &'a Journal,
        mut survey: Survey,
        chosen: BTreeSet<RunKey>,
        scope: Scope,
    ) -> Result<Self> {
        let since = chosen.first().map_or(Time(0), |key| key.started);
        survey.add_since(since, |_| true)?;
        let (runs, mut changes) = (survey.into_runs(), Vec::new());
        for (index, run) in runs.iter().enumerate().filter(|(_, run)| run.until() >= since) {
            let read = read_changes(journal, run).doing("read the journal's", journal.path.join(run.key.to_string()));
            changes.push((index, read?));
        }
        if changes.iter().any(|(index, _)| runs[*index].was_interrupted()) {
            // A killed run is sealed late. The next run to change a path saw it nearer to how it was left.
            let mut next = HashMap::<PathBuf, (Time, Option<Node>)>::new();
            for (index, changes) in changes.iter_mut().rev() {
                let run = &runs[*index];
                for change in changes {
                    let later = next.insert(change.path.clone(), (change.at, change.before.clone()));
                    if let Some((_, seen)) = later.filter(|(at, _)| run.was_interrupted() && *at > run.ended()) {
                        change.after = seen;
                    }
                }
            }
        }
        // What one run left, a later one may have saved before it changed it.
        let mut saved = HashMap::<Stamp, Blob>::new();
        let mut homes = HashMap::<Stamp, Vec<PathBuf>>::new();
        for (_, changes) in changes.iter_mut().rev() {
            for change in changes.iter_mut() {
                if let Some(node) = change.after.as_mut().filter(|node| node.is_file()) {
                    share(node, &mut saved);
                    homes.entry(node.stamp).or_default().push(change.path.clone());
                }
            }
            let befores = changes.iter_mut().filter_map(|change| change.before.as_mut());
            befores.filter(|node| node.is_file()).for_each(|node| share(node, &mut saved));
        }
        Ok(Self { journal, runs, chosen, changes, homes, scope })
    }

    /// Adds the undos of these runs, which leaves only the changes that still stand.
    #[must_use]
    pub fn net(mut self) -> Self {
        for run in self.runs.iter().filter(|run| run.is_undo()) {
            if run.header.undoes.iter().all(|key| self.chosen.contains(key)) {
                self.chosen.insert(run.key);
            }
        }
        self
    }

    /// Narrows it to these very paths, without what is beneath them.
    #[must_use]
    pub fn exactly(mut self, paths: Vec<PathBuf>) -> Self {
        self.scope = Scope::Exactly(paths.into_iter().map(Into::into).collect());
        self
    }

    /// Narrows it to `paths` and what is beneath them. They are absolute, and each must hold a change.
    pub fn only(mut self, paths: Vec<PathBuf>) -> Result<Self> {
        if paths.is_empty() {
            return Ok(self);
        }
        let tracks = self.tracks();
        let is_changed = |path: &Path| tracks.range(path..).next().is_some_and(|(first, _)| first.starts_with(path));
        if let Some(path) = paths.iter().find(|path| !is_changed(path)) {
            return Err(Error::NotChanged(path.clone()));
        }
        self.scope = Scope::Beneath(paths.into_iter().map(Into::into).collect());
        Ok(self)
    }

    /// The selected runs, oldest first. The changes of one that is still going are left out.
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(|run| self.chosen.contains(&run.key))
    }

    /// Directories that these runs changed and that undo does not cover.
    pub fn unsaved(&self) -> BTreeSet<&Path> {
        self.outcomes().flat_map(|outcome| &outcome.summary.unsaved).map(PathBuf::as_path).collect()
    }

    /// What these runs did beyond files, such as a push or a connection.
    pub fn external(&self) -> BTreeSet<&str> {
        self.outcomes().flat_map(|outcome| &outcome.external).map(String::as_str).collect()
    }

    fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.runs().filter_map(|run| run.outcome.as_ref())
    }

    pub(crate) fn includes(&self, path: &Path) -> bool {
        match &self.scope {
            Scope::All => true,
            Scope::Beneath(roots) => path.ancestors().any(|dir| roots.contains(dir.as_os_str())),
            Scope::Exactly(paths) => paths.contains(path.as_os_str()),
        }
    }

    fn all_changes(&self) -> impl Iterator<Item = (&Run, &Change)> {
        self.changes.iter().flat_map(|(index, changes)| changes.iter().map(|change| (&self.runs[*index], change)))
    }

    fn is_chosen(&self, run: &Run) -> bool {
        run.outcome.is_some() && self.chosen.contains(&run.key)
    }

    /// Every path that the selected runs changed, each directory before its entries.
    pub(crate) fn tracks(&self) -> BTreeMap<&Path, Track<'_>> {
        let mut tracks = BTreeMap::new();
        for (run, change) in self.all_changes().filter(|(run, _)| self.is_chosen(run)) {
            tracks.entry(&*change.path).or_insert(Track(Vec::new())).0.push((run, change));
        }
        tracks.values_mut().for_each(|track| track.0.sort_by_key(|(_, change)| change.at));
        tracks
    }

    /// By path, the other runs that changed it, and from when.
    pub(crate) fn others(&self) -> HashMap<&Path, Vec<(&Run, Time)>> {
        let mut others = HashMap::<_, Vec<_>>::new();
        let is_other = |run: &Run| !self.is_chosen(run) && !run.info().is_backstop();
        for (run, change) in self.all_changes().filter(|(run, change)| is_other(run) && !change.bystander) {
            others.entry(&*change.path).or_default().push((run, change.at));
        }
        others
    }

    /// The paths at which runs left this version of a file.
    pub(crate) fn homes(&self, node: &Node) -> &[PathBuf] {
        self.homes.get(&node.stamp).map_or(&[], Vec::as_slice)
    }

    /// Where a recorded file's content can be read now.
    pub(crate) fn source(&self, node: &Node) -> Option<Source> {
        if let Some(blob) = &node.blob {
            return Some(Source::Saved(blob.clone()));
        }
        let holds = |path: &&PathBuf| matches!(self.journal.tree.look(path), Ok(Some(now)) if now.stamp == node.stamp);
        self.homes(node).iter().find(holds).cloned().map(Source::Live)
    }

    /// Whether two files have the same content. `live` is where `b` is, if it is a look at the present.
    pub(crate) fn same_content(&self, a: &Node, b: &Node, live: Option<&Path>) -> bool {
        if a.stamp.size != b.stamp.size {
            return false;
        }
        let same_stamp = a.stamp == b.stamp;
        if same_stamp && a.changed == b.changed && a.blob.is_none() {
            return true;
        }
        let b = live.map(|path| Source::Live(path.to_owned())).or_else(|| self.source(b));
        match (self.source(a), b) {
            (Some(a), Some(b)) => {
                a == b || a.open(self.journal).and_then(|a| a.equals(b.open(self.journal)?)).unwrap_or(false)
            }
            _ => same_stamp,
        }
    }

    /// Whether two states are alike, times aside.
    pub(crate) fn same(&self, a: Option<&Node>, b: Option<&Node>, live: Option<&Path>) -> bool {
        match (a, b) {
            (Some(a), Some(b)) => a.looks_like(b) && (!a.is_file() || self.same_content(a, b, live)),
            _ => a.is_none() && b.is_none(),
        }
    }
}

/// Where content is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Source {
    Saved(Blob),
    Live(PathBuf),
}

impl Source {
    pub fn open(&self, journal: &Journal) -> io::Result<Content> {
        match self {
            Self::Saved(blob) => journal.store.content(blob),
            Self::Live(path) => Content::of(journal.tree.read(path)?),
        }
    }
}

fn share(node: &mut Node, saved: &mut HashMap<Stamp, Blob>) {
    match &node.blob {
        Some(blob) => drop(saved.insert(node.stamp, blob.clone())),
        None => node.blob = saved.get(&node.stamp).cloned(),
    }
}

fn read_changes(journal: &Journal, run: &Run) -> io::Result<Vec<Change>> {
    if run.outcome.is_none() {
        return Ok(Log::read(&journal.store, run.key)?.changes);
    }
    let mut reader = Reader::new(journal.store.file(&run.key.file(SEAL), OFlags::RDONLY)?)?;
    reader.read::<Outcome>()?;
    std::iter::from_fn(|| reader.read().transpose()).collect()
}
