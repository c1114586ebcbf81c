//! Putting approved changes on disk.

use std::path::Path;

use serde_json::json;
use toprope_audit::{Call, Log, Record};
use toprope_git::Repository;
use toprope_journal::Recorder;
use toprope_provenance::Ledger;
use toprope_sandbox::Version;

use super::disk::Place;
use super::{Change, Held, store};
use crate::approval::{outside_sandbox, person};
use crate::ids::lone_call;
use crate::records::{Start, fields};
use crate::text::excerpt;
use crate::{Error, Gate};

impl Change {
    /// The file's place, if it still holds what it held when the run ended.
    fn place(&self) -> Result<Place<'_>, Error> {
        let stale = |why: String| Error::Stale { path: self.path().to_owned(), why };
        match Place::open(self.path()).and_then(|place| Ok((place.digest()?, place))) {
            Ok((digest, place)) if digest == self.base => Ok(place),
            Ok(_) => Err(stale("it has changed since".into())),
            Err(error) => Err(stale(error.to_string())),
        }
    }
}

impl Held {
    /// Whether all the changes can still be applied.
    pub fn check(&self) -> Result<(), Error> {
        self.changes.iter().try_for_each(|change| change.place().map(drop))
    }

    /// Applies the changes, once a person has seen their [`Held::review`]. `gate` is that of their workspace.
    /// Returns the ID by which undo knows this.
    pub fn approve(self, gate: &Gate) -> Result<String, Error> {
        outside_sandbox()?;
        self.check()?;
        let call = Call { session_id: self.session.clone(), ..lone_call("toprope.approve") };
        let (state, id) = (&gate.policy().dirs().state, call.tool_call_id.clone());
        let request = format!("approve {}", self.id);
        let paths: Vec<_> = self.changes.iter().map(|change| excerpt(&change.path.to_string_lossy())).collect();
        let mut recorder = gate.recorder(&call, &request)?;
        let (log, started) = (Log::open(state)?, Start::now());
        let reason = format!("approved {}: changes to protected files by {}", self.id, self.command);
        let extra = fields([("approver", json!(person())), ("paths", json!(paths))]);
        log.append_synced(&gate.own_action(&call, reason, extra))?;

        let applied =
            self.with_copies().try_for_each(|(change, copy)| apply(state, change, copy.as_deref(), &mut recorder));
        let sealed = recorder.seal(Vec::new());
        let error = (applied.is_err() || sealed.is_err()).then_some("approve_failed");
        log.append(&Record::Tool(started.ended(&call, error, fields([("changes", json!(sealed.as_ref().ok()))]))))?;
        match (applied, sealed?) {
            (Ok(()), _) => store::remove(&self.dir).map(|()| id),
            (Err(error), summary) if summary.changed() == 0 => Err(error),
            (Err(error), _) => Err(Error::PartlyApplied { id, source: error.into() }),
        }
    }
}

fn apply(state: &Path, change: &Change, copy: Option<&Path>, recorder: &mut Recorder) -> Result<(), Error> {
    let read = |copy| Place::open(copy).and_then(|place| place.read()?.ok_or(std::io::ErrorKind::NotFound.into()));
    let version = copy.map(|copy| read(copy).map_err(Error::io("read", copy))).transpose()?;
    let (path, place) = (change.path(), change.place()?);
    if change.base.is_some() {
        recorder.remove(path)?;
        place.remove().map_err(Error::io("remove", path))?;
    }
    if let Some(version) = version {
        recorder.create(path)?;
        place.create(&version).map_err(Error::io("write", path))?;
        remember(state, path, &version);
    }
    Ok(())
}

/// Lets git bring these bytes back later. Without the note they would only be held again.
fn remember(state: &Path, path: &Path, version: &Version) {
    if let Some(repository) = path.parent().and_then(Repository::discover)
        && let Ok(name) = path.strip_prefix(&repository.work_tree)
    {
        let _ = Ledger::open(state)
            .and_then(|mut ledger| ledger.remember(&repository, name, version.git_kind(), &version.bytes));
    }
}
