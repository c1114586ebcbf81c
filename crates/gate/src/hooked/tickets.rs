//! A ticket that waits in the state directory, where no sandbox can read or make one, for its launcher.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toprope_audit::{Call, Launch, Log, Record, Timestamp};
use toprope_policy::grant::beneath;
use toprope_policy::{Action, EffectKind, Request, Verdict};

use super::{Admission, Prompted, Setting, files};
use crate::approval::fingerprint;
use crate::ids::{ids_of, random_hex};
use crate::{Error, Gate, Refusal, Ticket};

/// Long enough for a prompt that is left open overnight.
pub(super) const LIFE: Duration = Duration::from_secs(24 * 3600);
const ID_LENGTH: usize = 20;

/// Leave to run one shell line, once.
#[derive(Serialize, Deserialize)]
pub struct StoredTicket {
    setting: Setting,
    line: String,
    cwd: Option<PathBuf>,
    actor: Option<String>,
    call: Call,
    /// Of the decision that was recorded.
    fingerprint: String,
    /// The agent was to ask, so a launch means that a person agreed.
    prompted: bool,
    uses_network: bool,
    issued: Timestamp,
}

pub(super) fn dir(state: &Path) -> PathBuf {
    state.join("tickets")
}

/// `None` for anything but an id, so that no argument can name another file.
fn path(state: &Path, id: &str, extension: &str) -> Option<PathBuf> {
    let is_id = id.len() == ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then(|| dir(state).join(id).with_extension(extension))
}

impl StoredTicket {
    /// Takes a ticket out of the store. If the launcher was shown a line, it must be the ticket's.
    pub fn claim(state: &Path, id: &str, shown: Option<&str>) -> Result<Self, Refusal> {
        let found: Option<Self> = path(state, id, "json").map(|path| files::take(&path)).transpose()?.flatten();
        match found.filter(|ticket| ticket.issued.0.elapsed().unwrap_or_default() < LIFE) {
            None => Err(Refusal::Void("it is unknown, used or expired")),
            Some(ticket) if shown.is_some_and(|line| line != ticket.line) => {
                Err(Refusal::Void("it was issued for another command"))
            }
            Some(ticket) => Ok(ticket),
        }
    }

    pub fn setting(&self) -> &Setting {
        &self.setting
    }

    /// Opens the gate that issued it, and turns it into a ticket that can be executed there.
    pub fn present(self) -> Result<(Gate, Ticket), Refusal> {
        let mut gate = self.setting.open()?;
        let request =
            Request { actor: self.actor, cwd: self.cwd, ids: ids_of(&self.call), ..Request::shell(&self.line) };
        let (decision, cwd) = (gate.judge(&request), gate.directory(&request));
        let mut ticket = if !self.prompted && fingerprint(&request, &cwd, &decision) == self.fingerprint {
            let log = Log::open(&gate.policy.dirs().state).map_err(Error::from)?;
            let target = gate.target(&request)?;
            let launch = Launch { call: self.call.clone(), pid: std::process::id(), created_at: Timestamp::now() };
            log.append(&Record::Launch(launch)).map_err(Error::from)?;
            Ticket::new(request.clone(), decision, target, self.call.clone(), log)
        } else {
            // What has changed since the hook is decided afresh, and no earlier yes covers it.
            let mut prompt = self.prompted.then_some(Prompted(Some(&self.fingerprint)));
            gate.authorize(request.clone(), prompt.as_mut().map(|prompt| prompt as _))?
        };
        ticket.takes_in = self.uses_network.then(|| gate.policy.untrusted_source(&self.line, &cwd)).flatten();
        Ok((gate, ticket))
    }
}

impl Gate {
    /// Stores the ticket of an admitted shell line, and returns its id.
    pub fn issue(&self, admission: &Admission) -> Result<String, Refusal> {
        let Admission { request, call, decision, prompt } = admission;
        let (Action::Shell(line), Some(setting)) = (&request.action, self.agent()) else {
            return Err(Refusal::NotACommand);
        };
        let connects =
            |effect: &toprope_policy::Effect| effect.kind == EffectKind::Network && effect.verdict != Verdict::Deny;
        let ticket = StoredTicket {
            setting: setting.clone(),
            line: line.clone(),
            cwd: request.cwd.clone(),
            actor: request.actor.clone(),
            call: call.clone(),
            fingerprint: fingerprint(request, &self.directory(request), decision),
            prompted: prompt.is_some(),
            uses_network: decision.effects.iter().any(connects),
            issued: Timestamp::now(),
        };
        loop {
            let id = random_hex::<{ ID_LENGTH / 2 }>();
            if files::leave(&dir(&self.policy.dirs().state).join(&id).with_extension("json"), &ticket)? {
                return Ok(id);
            }
        }
    }

    /// Keeps the directory that a ticket's shell ended in, if the next command could work there.
    pub fn keep_directory(&self, id: &str, reported: &Path) -> Result<(), Error> {
        let is_ours = |dir: &PathBuf| self.policy.writable().iter().any(|root| beneath(dir, root).is_some());
        let dir = reported.canonicalize().ok().filter(|dir| dir.is_dir() && dir.to_str().is_some() && is_ours(dir));
        match dir.zip(path(&self.policy.dirs().state, id, "cwd")) {
            Some((dir, path)) => files::leave(&path, &dir).map(drop),
            None => Ok(()),
        }
    }
}

/// The directory that [`Gate::keep_directory`] kept.
pub fn take_directory(state: &Path, id: &str) -> Result<Option<PathBuf>, Error> {
    path(state, id, "cwd").map_or(Ok(None), |path| files::take(&path))
}
