//! Gathers the runs of one workspace that bear on a question, and leaves the others unopened.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use rustix::fs::OFlags;

use crate::error::{Context, Result};
use crate::format::Reader;
use crate::index::{self, Entry, List};
use crate::node::Time;
use crate::run::{LOG, RunKey};
use crate::seal::{Ending, Sealer};
use crate::store::if_present;
use crate::{Journal, Run, Selector, retention};

/// A run that has just been killed holds its lock until its processes are gone, so wait a little for that.
const DYING_POLL: Duration = Duration::from_millis(5);
const DYING_POLLS: u32 = 20;

pub struct Survey<'a> {
    journal: &'a Journal,
    workspace: &'a Path,
    runs: BTreeMap<RunKey, Run>,
    patience: u32,
}

impl<'a> Survey<'a> {
    /// Starts with the runs that are on no list yet. Any that was killed is sealed on the way.
    pub fn new(journal: &'a Journal, workspace: &'a Path) -> Result<Self> {
        let mut survey = Self { journal, workspace, runs: BTreeMap::new(), patience: DYING_POLLS };
        survey.add_all(journal.unfinished()?)?;
        Ok(survey)
    }

    /// Those gathered so far, oldest first.
    pub fn runs(&self) -> impl DoubleEndedIterator<Item = &Run> {
        self.runs.values()
    }

    pub fn into_runs(self) -> Vec<Run> {
        self.runs.into_values().collect()
    }

    pub fn add_all(&mut self, keys: impl IntoIterator<Item = RunKey>) -> Result<()> {
        keys.into_iter().try_for_each(|key| self.add(key).map(drop))
    }

    /// Adds the runs that lasted until `time` or later, and that are wanted.
    pub fn add_since(&mut self, time: Time, is_wanted: impl Fn(&Entry) -> bool) -> Result<()> {
        for entry in self.newest_first()? {
            match entry? {
                entry if entry.horizon < time => break,
                entry if entry.until >= time && is_wanted(&entry) => drop(self.add(entry.key)?),
                _ => {}
            }
        }
        Ok(())
    }

    /// Adds every run that `selector` matches and that began at `since` or later.
    pub fn add_selected(&mut self, selector: &Selector, since: Time) -> Result<()> {
        self.add_all(self.journal.listed(self.workspace, selector)?.into_iter().filter(|key| key.started >= since))
    }

    /// Adds every run whose ID begins with `start`.
    pub fn add_starting_with(&mut self, start: &str) -> Result<()> {
        let Journal { store, path, .. } = self.journal;
        self.add_all(index::starting_with(store, self.workspace, start).doing("read the index of", path)?)
    }

    /// Adds the first `count` runs of a session that are wanted.
    pub fn add_first(&mut self, session: &str, mut count: usize, is_wanted: impl Fn(&Run) -> bool) -> Result<()> {
        let selector = Selector { session: Some(session.to_owned()), ..Selector::default() };
        let mut keys = self.journal.listed(self.workspace, &selector)?.into_iter();
        while let Some(key) = keys.next().filter(|_| count > 0) {
            count -= usize::from(self.add(key)?.is_some_and(|run| run.info().session == session && is_wanted(run)));
        }
        Ok(())
    }

    /// Adds the run with the latest `time`, which is its start or its end, and every run that lasted until then.
    pub fn add_latest(&mut self, time: impl Fn(&Run) -> Option<Time>) -> Result<()> {
        let mut latest = self.runs().filter_map(&time).max();
        for entry in self.newest_first()? {
            match entry? {
                entry if Some(entry.horizon) < latest => break,
                entry if Some(entry.until) >= latest => latest = latest.max(self.add(entry.key)?.and_then(&time)),
                _ => {}
            }
        }
        Ok(())
    }

    fn newest_first(&self) -> Result<impl Iterator<Item = Result<Entry>> + use<'a>> {
        let Journal { store, path, .. } = self.journal;
        let entries = List::of_workspace(self.workspace).newest_first(store).doing("read the index of", path)?;
        Ok(entries.map(move |entry| entry.doing("read the index of", path)))
    }

    fn add(&mut self, key: RunKey) -> Result<Option<&Run>> {
        if key.may_be_in(self.workspace) && !self.runs.contains_key(&key) {
            // It has no log if it is parked, or if retention has removed it.
            let run =
                if_present(self.load(key)).doing("read the journal's", self.journal.path.join(key.to_string()))?;
            self.runs.extend(run.flatten().filter(|run| run.info().workspace == self.workspace).map(|run| (key, run)));
        }
        Ok(self.runs.get(&key))
    }

    fn load(&mut self, key: RunKey) -> io::Result<Option<Run>> {
        let Journal { store, tree, settings, .. } = self.journal;
        let log = store.file(&key.file(LOG), OFlags::RDONLY)?;
        let Some(header) = Reader::new(&log)?.read()? else { return Ok(None) };
        let mut outcome = store.outcome(key)?;
        while outcome.is_none() && log.try_lock().is_err() && self.patience > 0 {
            self.patience -= 1;
            std::thread::sleep(DYING_POLL);
        }
        if outcome.is_none() && log.try_lock().is_ok() {
            if store.outcome(key)?.is_none() {
                Sealer { store, tree, key, settings }.seal(Ending::Interrupted)?;
                // Otherwise it stays marked as unfinished, and is found that way.
                let _ = retention::account_late(store, key);
            }
            let Some(recovered) = store.outcome(key)? else { return Ok(None) };
            outcome = Some(recovered);
        }
        Ok(Some(Run { key, header, outcome }))
    }
}
