//! Lists recorded runs, and works out which ones a person means.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::error::{Context, Error, Result};
use crate::index::List;
use crate::node::Time;
use crate::run::{Header, Outcome, RunInfo, RunKey, Scope, Summary};
use crate::store::Store;
use crate::survey::Survey;
use crate::tree::Tree;
use crate::{History, Settings, retention};

/// A session that has changed nothing for this long no longer makes "the last run" unclear.
const SESSION_MEMORY: Duration = Duration::from_secs(60 * 60);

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

    pub(crate) fn until(&self) -> Time {
        self.ended().max(self.key.started)
    }

    pub(crate) fn changed_files(&self) -> bool {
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

    /// Every run in `workspace` that `selector` matches in full, oldest first. Any that was killed is sealed on the way.
    pub fn runs(&self, workspace: &Path, selector: &Selector) -> Result<Vec<Run>> {
        let mut survey = Survey::new(self, workspace)?;
        survey.add_selected(selector, Time(0))?;
        Ok(survey.into_runs().into_iter().filter(|run| selector.matches(run.info())).collect())
    }

    /// The last run to begin that is no undo, and that changed files or is still going.
    pub fn last_work(&self, workspace: &Path) -> Result<Option<Run>> {
        let is_work = |run: &Run| !run.is_undo() && run.summary().is_none_or(|summary| summary.changed() > 0);
        let mut survey = Survey::new(self, workspace)?;
        survey.add_latest(|run| is_work(run).then_some(run.key.started))?;
        Ok(survey.into_runs().into_iter().rfind(is_work))
    }

    /// What the selected runs changed.
    pub fn history(&self, workspace: &Path, selector: &Selector) -> Result<History<'_>> {
        let mut survey = Survey::new(self, workspace)?;
        if *selector != Selector::default() {
            let chosen = self.named(&mut survey, workspace, selector)?;
            return History::load(self, survey, chosen, Scope::All);
        }
        let last = last(&mut survey)?;
        // An undo that was cut short is finished, not taken back.
        let (chosen, scope) = if last.is_undo() && last.was_interrupted() {
            (last.header.undoes.iter().copied().chain([last.key]).collect(), last.header.scope)
        } else {
            // A contract's checks share the ID of the run that they check.
            let RunInfo { call, session, .. } = last.header.info;
            (selected(&mut survey, &Selector { session: Some(session), ..Selector::call(call) }, Time(0))?, Scope::All)
        };
        History::load(self, survey, chosen, scope)
    }

    /// What the runs that began at `since` or later and that `selector` matches in full changed, if there are any.
    pub fn history_since(
        &self,
        workspace: &Path,
        selector: &Selector,
        since: SystemTime,
    ) -> Result<Option<History<'_>>> {
        let mut survey = Survey::new(self, workspace)?;
        let chosen = selected(&mut survey, selector, Time::of(since))?;
        (!chosen.is_empty()).then(|| History::load(self, survey, chosen, Scope::All)).transpose()
    }

    /// The runs since the last that changed files, if any did something that undo does not cover.
    pub fn since_last_change(&self, workspace: &Path) -> Result<Option<History<'_>>> {
        let mut survey = Survey::new(self, workspace)?;
        survey.add_latest(|run| run.changed_files().then_some(run.key.started))?;
        let chosen: BTreeSet<_> =
            survey.runs().rev().take_while(|run| !run.changed_files()).map(|run| run.key).collect();
        (!chosen.is_empty()).then(|| History::load(self, survey, chosen, Scope::All)).transpose()
    }

    /// The nearest of `dir` and its parents in which a run is on record.
    pub fn enclosing_workspace<'a>(&self, dir: &'a Path) -> Result<Option<&'a Path>> {
        let unfinished = self.unfinished()?;
        for dir in dir.ancestors() {
            let mut listed =
                List::of_workspace(dir).newest_first(&self.store).doing("read the index of", &self.path)?;
            if unfinished.iter().any(|key| key.may_be_in(dir)) || listed.next().is_some() {
                return Ok(Some(dir));
            }
        }
        Ok(None)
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
        let mut keys = self.unfinished()?;
        keys.extend(self.listed(workspace, selector)?);
        let others = keys.into_iter().filter(|key| !key.may_be_in(workspace));
        let infos = others.filter_map(|key| self.store.header(key)).map(|header| header.info);
        Ok(infos.filter(|info| selector.matches(info)).map(|info| info.workspace).collect())
    }

    pub(crate) fn unfinished(&self) -> Result<BTreeSet<RunKey>> {
        self.store.unfinished().doing("list", &self.path)
    }

    /// The runs in the index that `selector` may match: anywhere if it has an ID, or else in `workspace`.
    pub(crate) fn listed(&self, workspace: &Path, selector: &Selector) -> Result<BTreeSet<RunKey>> {
        let Selector { call, turn, session } = selector;
        let id = call.as_ref().or(turn.as_ref()).or(session.as_ref());
        let list = id.map_or_else(|| List::of_workspace(workspace), |id| List::of_id(id));
        let entries = list.read(&self.store).doing("read the index of", &self.path)?.into_iter();
        Ok(entries.filter(|entry| session.as_ref().is_none_or(|id| entry.is_of(id))).map(|entry| entry.key).collect())
    }

    fn named(&self, survey: &mut Survey, workspace: &Path, selector: &Selector) -> Result<BTreeSet<RunKey>> {
        survey.add_selected(selector, Time(0))?;
        let mut found: Vec<_> = survey.runs().filter(|run| selector.matches(run.info())).cloned().collect();
        if let Some(start) = selector.call.as_ref().filter(|start| found.is_empty() && !start.is_empty()) {
            survey.add_starting_with(start)?;
            let begins = |info: &RunInfo| info.call.starts_with(start) && selector.admits(info);
            found.extend(survey.runs().filter(|run| begins(run.info())).cloned());
            if found.iter().any(|run| run.info().call != found[0].info().call) {
                return Err(Error::Ambiguous(found));
            }
        }
        let Some(first) = found.first() else {
            let wanted = selector.describe();
            return Err(match self.elsewhere(workspace, selector)?.pop_first() {
                Some(workspace) => Error::Elsewhere { wanted, workspace },
                None => Error::NoSuchRun(format!("no changes by {wanted} are on record")),
            });
        };
        // Agents often number their turns and calls from one, so two sessions may share an ID.
        for other in found.iter().map(Run::info).filter(|other| other.session != first.info().session) {
            if other.call == first.info().call || selector.call.is_none() && !is_lone(survey, &other.session)? {
                return Err(Error::Ambiguous(found));
            }
        }
        if found.iter().all(|run| run.outcome.is_none()) {
            return Err(Error::StillRunning(first.info().call.clone()));
        }
        Ok(found.iter().map(|run| run.key).collect())
    }
}

/// The runs that `selector` matches in full, and that began at `since` or later.
fn selected(survey: &mut Survey, selector: &Selector, since: Time) -> Result<BTreeSet<RunKey>> {
    survey.add_selected(selector, since)?;
    Ok(survey
        .runs()
        .filter(|run| selector.matches(run.info()) && run.key.started >= since)
        .map(|run| run.key)
        .collect())
}

/// Whether a session has only one run, as when nobody named a session.
fn is_lone(survey: &mut Survey, session: &str) -> Result<bool> {
    survey.add_first(session, 2, |_| true)?;
    Ok(survey.runs().filter(|run| run.info().session == session).count() == 1)
}

fn changing<'a>(survey: &'a Survey) -> impl Iterator<Item = &'a Run> {
    survey.runs().filter(|run| run.changed_files())
}

/// The last run that changed files, unless another session was at work at the same time.
fn last(survey: &mut Survey) -> Result<Run> {
    survey.add_latest(|run| (run.changed_files() && run.outcome.is_some()).then(|| run.ended()))?;
    let Some(last) = changing(survey).filter(|run| run.outcome.is_some()).max_by_key(|run| run.ended()).cloned() else {
        return Err(match changing(survey).next() {
            Some(run) => Error::StillRunning(run.info().call.clone()),
            None => Error::NoSuchRun("no run has changed files here".to_owned()),
        });
    };
    if let Some(newer) = changing(survey).find(|run| run.key.started > last.ended()) {
        return Err(Error::Ambiguous(vec![last, newer.clone()]));
    }
    if last.is_undo() {
        return Ok(last);
    }
    let own = &last.info().session;
    survey.add_first(own, 1, Run::changed_files)?;
    let began = changing(survey).find(|run| run.info().session == *own).unwrap_or(&last).key.started;
    let since = began.max(last.key.started.minus(SESSION_MEMORY));
    survey.add_since(since, |entry| entry.is_work && !entry.is_of(own))?;
    let is_rival = |run: &&Run| !run.is_undo() && run.info().session != *own && run.ended() > since;
    let rivals: HashMap<_, _> = changing(survey).filter(is_rival).map(|run| (&run.info().session, run)).collect();
    if rivals.is_empty() {
        return Ok(last);
    }
    let mut candidates: Vec<_> = rivals.into_values().chain([&last]).cloned().collect();
    candidates.sort_by_key(|run| run.key);
    Err(Error::Ambiguous(candidates))
}
