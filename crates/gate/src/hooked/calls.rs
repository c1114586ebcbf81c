//! Calls that the agent performs itself. What they are about to overwrite is saved before, and sealed after.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use toprope_audit::{Call, Log, Record, Timestamp};
use toprope_journal::{Parked, Summary};
use toprope_policy::grant::{Rights, beneath};
use toprope_policy::host::Host;
use toprope_policy::{Action, Request};
use toprope_secrets::FileKind;

use super::draft::Draft;
use super::turns::TURN;
use super::{Admission, Conversation, Prompted, files};
use crate::ids::ids_of;
use crate::records::{Start, fields};
use crate::{Error, Gate, Refusal};

/// How many calls with one key are looked for. Only an agent with no ids for its calls has more than one.
const ALIKE: usize = 32;

#[derive(Serialize, Deserialize)]
struct OpenCall {
    call: Call,
    started: Timestamp,
    prompted: bool,
    saved: Option<Parked>,
    authors: Vec<Draft>,
}

/// When calls that never reported back are dealt with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// A prompt of a background task may still be open.
    BetweenTurns,
    SessionEnd,
}

impl Conversation {
    fn slots(&self, key: &str) -> impl Iterator<Item = PathBuf> {
        let name = files::name(key);
        (0..).map(move |number| self.dir.join(format!("{name}-{number}")))
    }
}

impl Gate {
    /// Prepares for an admitted call. `key` is what [`Self::end_call`] will know it by.
    pub fn begin_call(&self, conversation: &Conversation, key: &str, admission: &Admission) -> Result<(), Error> {
        let open = OpenCall {
            call: admission.call.clone(),
            started: Timestamp::now(),
            prompted: admission.prompt.is_some(),
            saved: self.save(admission)?,
            authors: self.authors(admission),
        };
        for path in conversation.slots(key) {
            if files::leave(&path, &open)? {
                break;
            }
        }
        Ok(())
    }

    fn authors(&self, admission: &Admission) -> Vec<Draft> {
        let granted = || admission.decision.grant.iter().flat_map(|scope| &scope.paths);
        let changed = granted().filter(|granted| granted.rights.intersects(Rights::CHANGE));
        let mut named: Vec<_> = changed.map(|granted| granted.path.clone()).collect();
        named.retain(|path| path.file_name().and_then(FileKind::of).is_some() && path.to_str().is_some());
        let is_secret = |path: &Path| path.exists() && self.machine.is_secret_file(path);
        match &admission.request.action {
            Action::Tool { input, .. } if !named.is_empty() && !granted().any(|granted| is_secret(&granted.path)) => {
                named.into_iter().map(|path| Draft::new(path, input)).collect()
            }
            _ => Vec::new(),
        }
    }

    fn save(&self, Admission { request, call, decision, .. }: &Admission) -> Result<Option<Parked>, Error> {
        let own = self.agent().map_or(&[][..], |setting| &setting.write);
        let is_agents = |path: &Path| own.iter().any(|dir| beneath(path, dir).is_some());
        let granted = decision.grant.iter().flat_map(|scope| &scope.paths);
        let mut changed =
            granted.filter(|granted| granted.rights.intersects(Rights::CHANGE) && !is_agents(&granted.path)).peekable();
        if changed.peek().is_none() {
            return Ok(None);
        }
        let mut recorder = self.recorder(call, &request.summary())?;
        for path in changed.map(|granted| &granted.path) {
            let missing: Vec<_> = path.ancestors().take_while(|path| path.symlink_metadata().is_err()).collect();
            missing.iter().rev().try_for_each(|path| recorder.create(path))?;
            recorder.write(path)?;
        }
        Ok(recorder.park()?)
    }

    /// Records the outcome of the call that began under `key`, if one did. `request` is that call's.
    pub fn end_call(
        &mut self,
        conversation: &Conversation,
        key: &str,
        mut request: Request,
        failed: bool,
    ) -> Result<(), Refusal> {
        let found = conversation.slots(key).take(ALIKE).find_map(|path| files::take::<OpenCall>(&path).transpose());
        let Some(open) = found.transpose()? else { return Ok(()) };
        let changes = open.saved.map(|parked| self.journal()?.seal_parked(parked, true)).transpose();
        for content in open.authors.iter().filter(|_| !failed).filter_map(Draft::written) {
            // A mark that is missing only gets a file masked that need not be.
            let _ = toprope_sandbox::remember_authored(&self.policy.dirs().state, &Sha256::digest(content));
        }
        if open.prompted {
            request.ids = ids_of(&open.call);
            // The call has happened, so this only records the person's yes, and what follows from it.
            drop(self.authorize(request, Some(&mut Prompted(None))));
        }
        Ok(self.record_outcome(&open, failed.then_some("tool_failed"), changes.map_err(Error::from)?)?)
    }

    /// Deals with the calls that never reported back: those that failed, were declined or were cut short.
    pub fn settle_calls(&self, conversation: &Conversation, moment: Moment) -> Result<(), Error> {
        let entries = conversation.dir.read_dir().into_iter().flatten().flatten();
        for entry in entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with(TURN)) {
            let is_due = |open: &OpenCall| !open.prompted || moment == Moment::SessionEnd;
            // One that cannot be read is being written.
            if !files::read(&entry.path()).is_ok_and(|open| open.as_ref().is_some_and(is_due)) {
                continue;
            }
            match files::take::<OpenCall>(&entry.path())? {
                Some(OpenCall { prompted: true, saved: Some(parked), .. }) => self.journal()?.drop_parked(parked)?,
                Some(open) if !open.prompted => {
                    let changes = open.saved.map(|parked| self.journal()?.seal_parked(parked, false)).transpose()?;
                    self.record_outcome(&open, Some("not_reported"), changes)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn record_outcome(&self, open: &OpenCall, error: Option<&str>, changes: Option<Summary>) -> Result<(), Error> {
        let mut extra = fields([("boundary", json!("none"))]);
        if let Some(changes) = changes.filter(|changes| changes.changed() > 0) {
            extra.insert("files".into(), crate::trail::files(&changes).collect());
            extra.insert("changes".into(), json!(changes));
        }
        let record = Start::elsewhere(open.started).ended(&open.call, error, extra);
        Log::open(&self.policy.dirs().state)?.append(&Record::Tool(record))?;
        Ok(())
    }
}
