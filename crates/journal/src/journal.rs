//! Lists recorded runs, and works out which ones a person means.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::OFlags;

use crate::error::{Context, Error, Result};
use crate::format::Reader;
use crate::node::Time;
use crate::run::{Header, LOG, Outcome, RunInfo, RunKey, SEAL, Scope, Summary};
use crate::seal::{Ending, Sealer};
use crate::store::Store;
use crate::tree::Tree;
use crate::{History, Settings, retention};

/// A session that has changed nothing for this long no longer makes "the last run" unclear.
const SESSION_MEMORY: Duration = Duration::from_secs(60 * 60);

/// A run that has just been killed holds its lock until its processes are gone, so wait a little for that.
const DYING_POLL: Duration = Duration::from_millis(5);
const DYING_POLLS: u32 = 20;

/// Every recorded run of one user.
#[derive(Debug)]
pub struct Journal {
    pub(crate) path: PathBuf,
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) tree: Tree,
}

/// A recorded run. An undo is one too.
#[derive(Debug, Clone)]
pub struct Run {
    pub(crate) key: RunKey,
    pub(crate) header: Header,
    /// `None` while it is still going.
    pub(crate) outcome: Option<Outcome>,
}

impl Run {
    pub fn info(&self) -> &RunInfo {
        &self.header.info
    }

    pub fn started(&self) -> SystemTime {
        self.key.started.system()
    }

    /// `None` while it is still going.
    pub fn summary(&self) -> Option<&Summary> {
        self.outcome.as_ref().map(|outcome| &outcome.summary)
    }

    pub fn is_undo(&self) -> bool {
        !self.header.undoes.is_empty()
    }

    /// Whether it was killed before it could finish its record.
    pub fn was_interrupted(&self) -> bool {
        self.outcome.as_ref().is_some_and(|outcome| outcome.interrupted)
    }

    pub(crate) fn ended(&self) -> Time {
        self.outcome.as_ref().map_or(Time(i64::MAX), |outcome| outcome.ended)
    }

    fn changed_files(&self) -> bool {
        !self.info().is_backstop() && self.summary().is_none_or(|summary| summary.changed() > 0)
    }
}

/// Which runs are meant. Each field that is set narrows it. With none, it is the last run that changed files.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selector {
    /// A run's ID, or a start of it that no other ID has.
    pub call: Option<String>,
    pub turn: Option<String>,
    pub session: Option<String>,
}

impl Selector {
    pub fn call(id: impl Into<String>) -> Self {
        Self { call: Some(id.into()), ..Self::default() }
    }

    fn admits(&self, info: &RunInfo) -> bool {
        self.turn.as_ref().is_none_or(|turn| *turn == info.turn)
            && self.session.as_ref().is_none_or(|session| *session == info.session)
    }

    pub fn matches(&self, info: &RunInfo) -> bool {
        self.admits(info) && self.call.as_ref().is_none_or(|call| *call == info.call)
    }

    fn describe(&self) -> String {
        let named = [("run", self.call.as_ref()), ("turn", self.turn.as_ref()), ("session", self.session.as_ref())];
        named.iter().filter_map(|(what, id)| id.map(|id| format!("{what} {id:?}"))).collect::<Vec<_>>().join(" of ")
    }
}

impl Journal {
    pub fn open(path: &Path, settings: Settings) -> Result<Self> {
        let store = Store::open(path).doing("open the journal", path)?;
        Ok(Self { path: path.to_owned(), settings, store, tree: Tree::new().doing("open", "/")? })
    }

    /// The runs in `workspace`, oldest first. Any that was killed is sealed on the way.
    pub fn runs(&self, workspace: &Path) -> Result<Vec<Run>> {
        let (mut runs, mut patience) = (Vec::new(), DYING_POLLS);
        for key in self.keys()?.into_iter().filter(|key| key.may_be_in(workspace)) {
            let run = match self.load(key, &mut patience) {
                // Retention has just removed it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                run => run.doing("read the journal's", self.path.join(key.to_string()))?,
            };
            runs.extend(run.filter(|run| run.info().workspace == workspace));
        }
        Ok(runs)
    }

    /// What the selected runs changed.
    pub fn history(&self, workspace: &Path, selector: &Selector) -> Result<History<'_>> {
        let runs = self.runs(workspace)?;
        if *selector != Selector::default() {
            let chosen = self.named(&runs, selector)?;
            return History::load(self, runs, chosen, Scope::All);
        }
        let last = last(&runs)?;
        // An undo that was cut short is finished, not taken back.
        let (chosen, scope) = if last.is_undo() && last.was_interrupted() {
            (last.header.undoes.iter().copied().chain([last.key]).collect(), last.header.scope.clone())
        } else {
            // A contract's checks share the ID of the run that they check.
            let is_part =
                |run: &&Run| (&run.info().call, &run.info().session) == (&last.info().call, &last.info().session);
            (runs.iter().filter(is_part).map(|run| run.key).collect(), Scope::All)
        };
        History::load(self, runs, chosen, scope)
    }

    /// What the runs that `is_chosen` picks changed, if it picks any.
    pub fn history_where(&self, workspace: &Path, is_chosen: impl Fn(&Run) -> bool) -> Result<Option<History<'_>>> {
        let runs = self.runs(workspace)?;
        let chosen: BTreeSet<_> = runs.iter().filter(|run| is_chosen(run)).map(|run| run.key).collect();
        (!chosen.is_empty()).then(|| History::load(self, runs, chosen, Scope::All)).transpose()
    }

    /// The runs since the last that changed files, if any did something that undo does not cover.
    pub fn since_last_change(&self, workspace: &Path) -> Result<Option<History<'_>>> {
        let runs = self.runs(workspace)?;
        let chosen: BTreeSet<_> = runs.iter().rev().take_while(|run| !run.changed_files()).map(|run| run.key).collect();
        (!chosen.is_empty()).then(|| History::load(self, runs, chosen, Scope::All)).transpose()
    }

    /// The nearest of `dir` and its parents in which a run is on record.
    pub fn enclosing_workspace<'a>(&self, dir: &'a Path) -> Result<Option<&'a Path>> {
        let keys = self.keys()?;
        Ok(dir.ancestors().find(|dir| keys.iter().any(|key| key.may_be_in(dir))))
    }

    /// Whether the size or age cap has taken a run of the selected turn or session.
    pub fn has_dropped(&self, workspace: &Path, selector: &Selector) -> bool {
        let is_part = |info: &RunInfo| info.workspace == workspace && selector.matches(info);
        *selector != Selector::default()
            && selector.call.is_none()
            && retention::dropped(&self.store).iter().any(is_part)
    }

    /// Other workspaces in which the selected runs changed files.
    pub fn elsewhere(&self, workspace: &Path, selector: &Selector) -> Result<BTreeSet<PathBuf>> {
        if *selector == Selector::default() {
            return Ok(BTreeSet::new());
        }
        let others = self.keys()?.into_iter().filter(|key| !key.may_be_in(workspace));
        Ok(self.workspaces(others, selector))
    }

    fn workspaces(&self, keys: impl Iterator<Item = RunKey>, selector: &Selector) -> BTreeSet<PathBuf> {
        let infos = keys.filter_map(|key| self.store.header(key)).map(|header| header.info);
        infos.filter(|info| selector.matches(info)).map(|info| info.workspace).collect()
    }

    fn keys(&self) -> Result<Vec<RunKey>> {
        self.store.runs().doing("list", &self.path)
    }

    fn named(&self, runs: &[Run], selector: &Selector) -> Result<BTreeSet<RunKey>> {
        let mut found: Vec<_> = runs.iter().filter(|run| selector.matches(run.info())).collect();
        if let (Some(start), []) = (&selector.call, &found[..]) {
            let begins = |info: &RunInfo| !start.is_empty() && info.call.starts_with(start) && selector.admits(info);
            found.extend(runs.iter().filter(|run| begins(run.info())));
            if found.iter().any(|run| run.info().call != found[0].info().call) {
                return Err(Error::Ambiguous(found.into_iter().cloned().collect()));
            }
        }
        let Some(first) = found.first() else {
            let wanted = selector.describe();
            return Err(match self.workspaces(self.keys()?.into_iter(), selector).pop_first() {
                Some(workspace) => Error::Elsewhere { wanted, workspace },
                None => Error::NoSuchRun(format!("no changes by {wanted} are on record")),
            });
        };
        // Agents often number their turns and calls from one, so two sessions may share an ID.
        let shares_id = |run: &&Run| {
            let (a, b) = (run.info(), first.info());
            a.session != b.session && (a.call == b.call || selector.call.is_none() && !is_lone(runs, run))
        };
        if found.iter().any(shares_id) {
            return Err(Error::Ambiguous(found.into_iter().cloned().collect()));
        }
        if found.iter().all(|run| run.outcome.is_none()) {
            return Err(Error::StillRunning(first.info().call.clone()));
        }
        Ok(found.iter().map(|run| run.key).collect())
    }

    fn load(&self, key: RunKey, patience: &mut u32) -> io::Result<Option<Run>> {
        let log = self.store.file(&key.file(LOG), OFlags::RDONLY)?;
        let Some(header) = Reader::new(&log)?.read()? else { return Ok(None) };
        let sealed = || match self.store.file(&key.file(SEAL), OFlags::RDONLY) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => Reader::new(file?)?.read::<Outcome>(),
        };
        let mut outcome = sealed()?;
        while outcome.is_none() && log.try_lock().is_err() && *patience > 0 {
            *patience -= 1;
            std::thread::sleep(DYING_POLL);
        }
        if outcome.is_none() && log.try_lock().is_ok() {
            if sealed()?.is_none() {
                Sealer { store: &self.store, tree: &self.tree, key, settings: &self.settings }
                    .seal(Ending::Interrupted)?;
            }
            let Some(recovered) = sealed()? else { return Ok(None) };
            outcome = Some(recovered);
        }
        Ok(Some(Run { key, header, outcome }))
    }
}

/// Whether `run` is all of its session, as when nobody named a session.
fn is_lone(runs: &[Run], run: &Run) -> bool {
    runs.iter().filter(|other| other.info().session == run.info().session).count() == 1
}

/// The last run that changed files, unless another session was at work at the same time.
fn last(runs: &[Run]) -> Result<&Run> {
    let changing = || runs.iter().filter(|run| run.changed_files());
    let Some(last) = changing().filter(|run| run.outcome.is_some()).max_by_key(|run| run.ended()) else {
        return Err(match changing().next() {
            Some(run) => Error::StillRunning(run.info().call.clone()),
            None => Error::NoSuchRun("no run has changed files here".to_owned()),
        });
    };
    if let Some(newer) = changing().find(|run| run.key.started > last.ended()) {
        return Err(Error::Ambiguous(vec![last.clone(), newer.clone()]));
    }
    if last.is_undo() {
        return Ok(last);
    }
    let own = &last.info().session;
    let began = changing().find(|run| run.info().session == *own).unwrap_or(last).key.started;
    let mut rivals = HashMap::new();
    for run in changing().filter(|run| !run.is_undo() && run.info().session != *own) {
        if run.ended() > began && run.ended().plus(SESSION_MEMORY) > last.key.started {
            rivals.insert(&run.info().session, run);
        }
    }
    if rivals.is_empty() {
        return Ok(last);
    }
    let mut candidates: Vec<_> = rivals.into_values().chain([last]).cloned().collect();
    candidates.sort_by_key(|run| run.key);
    Err(Error::Ambiguous(candidates))
}
