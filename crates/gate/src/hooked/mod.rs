//! The path for an agent's hooks, where one process decides and a later one acts, or hears the outcome.

mod binary;
mod calls;
mod draft;
mod files;
mod places;
mod tickets;
mod turns;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toprope_audit::{Call, Log};
use toprope_policy::grant::{Grant, Rights, beneath};
use toprope_policy::host::Host;
use toprope_policy::{AgentLimits, Decision, Overrides, Request, Verdict};

pub use binary::unfit_as_hook;
pub use calls::Moment;
pub use places::OwnPlace;
pub use tickets::{StoredTicket, take_directory};
pub use turns::{Conversation, Turn};

use crate::approval::{self, Answer, Approver, Duration, Question};
use crate::ids::{call_of, ids_of};
use crate::records::{Decided, fields};
use crate::{Error, Gate, Options, Refusal};

/// What a hook knows about its agent. It travels with a ticket, so that the launch is judged by the same policy.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    /// The resolved directory that the agent was started in.
    pub root: PathBuf,
    /// In place of the work tree around `root`.
    pub workspace: Option<PathBuf>,
    /// The id of the `agent` call whose jail the event comes from.
    pub lodging: Option<String>,
    pub limits: AgentLimits,
    /// The agent's own files that the call needs, such as its plans.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// The shell reports on standard input's descriptor which directory it ends in.
    pub reports_directory: bool,
}

/// The variable in which a hook is told its [`Setting::lodging`]. Nothing in the jail has a say in it.
pub const LODGING: &str = "TOPROPE_AGENT_CALL";

/// The name under which a session's `/tmp`, loopback and grants are kept. An agent in a jail could give any id, so
/// its sessions are those of its own start.
pub fn bound_session(lodging: Option<&str>, session: &str) -> String {
    lodging.map_or_else(|| session.to_owned(), |lodging| format!("{lodging}/{session}"))
}

impl Setting {
    pub fn open(&self) -> Result<Gate, Error> {
        // An agent in a jail can make links among its own files, and they must grant nothing.
        let only_resolved = self.workspace.is_some();
        let overrides =
            Overrides { read: self.read.clone(), write: self.write.clone(), only_resolved, ..Overrides::default() };
        let options =
            Options { workspace: self.workspace.clone(), overrides, agent: Some(self.clone()), ..Options::default() };
        Gate::load(options, self.root.clone(), None)
    }

    /// What bash runs before the line.
    pub(crate) fn prelude(&self) -> &'static str {
        if self.reports_directory {
            "exec 199>&0 </dev/null; trap 'builtin pwd -P 2>/dev/null >&199' EXIT; "
        } else {
            ""
        }
    }
}

/// Who hears of an ask.
pub enum Asking<'a> {
    /// The agent, which will show its own prompt and act only on a yes. If it may have nobody to show it to, the
    /// request is also left for `toprope approve`.
    Agent {
        attended: bool,
    },
    Approver(Option<&'a mut dyn Approver>),
}

/// A request that is not refused, and is in the log.
#[must_use]
pub struct Admission {
    request: Request,
    call: Call,
    pub decision: Decision,
    /// The agent has yet to ask about it.
    pub prompt: Option<Prompt>,
}

pub struct Prompt {
    pub question: Question,
    /// Its id for `toprope approve`, if it was left there too.
    pub waiting: Option<String>,
}

/// The yes that a person gave at the agent's prompt. It holds for the question with this fingerprint, if one is given.
struct Prompted<'a>(Option<&'a str>);

impl Approver for Prompted<'_> {
    fn waits(&self) -> bool {
        false
    }

    fn name(&self) -> String {
        format!("{} at the agent's prompt", approval::person())
    }

    fn ask(&mut self, question: &Question) -> Answer {
        let was_shown = self.0.is_none_or(|shown| shown == question.fingerprint);
        if was_shown { Answer::Allow(Duration::Once) } else { Answer::Missed }
    }
}

impl Gate {
    pub(crate) fn agent(&self) -> Option<&Setting> {
        self.options.agent.as_ref()
    }

    pub(crate) fn lodging(&self) -> Option<&str> {
        self.agent()?.lodging.as_deref()
    }

    /// Decides a call that the agent is about to make, and records that.
    pub fn admit(&mut self, mut request: Request, asking: Asking) -> Result<Admission, Refusal> {
        request.validate()?;
        let call = call_of(&mut request);
        request.ids = ids_of(&call);
        let approver = match asking {
            Asking::Approver(approver) => approver,
            Asking::Agent { attended } => match self.decide(&request) {
                decision if decision.verdict == Verdict::Ask => return self.defer(request, call, decision, attended),
                _ => None,
            },
        };
        // This process ends before the call begins, which must not look like a run that died.
        let notes = fields([("handedOver", true.into())]);
        let ticket = self.authorize_noting(request.clone(), approver, notes)?;
        let decision = ticket.decision().clone();
        if decision.verdict == Verdict::Ask {
            // Much may have changed while a person thought about it.
            self.redeem(ticket)?;
        }
        Ok(Admission { request, call, decision, prompt: None })
    }

    fn defer(&self, request: Request, call: Call, decision: Decision, attended: bool) -> Result<Admission, Refusal> {
        self.target(&request)?;
        let (state, question) = (&self.policy.dirs().state, self.question_of(&request, &decision));
        let waiting = (!attended).then(|| approval::leave(state, &question)).transpose()?;
        let mut notes = self.circumstances(&decision, None);
        notes.extend(waiting.clone().map(|id| ("approvalId".to_owned(), id.into())));
        let decided = Decided { call: &call, request: &request, decision: &decision, outcome: Ok(None) };
        decided.record(&Log::open(state).map_err(Error::from)?, &question.cwd, notes)?;
        Ok(Admission { request, call, decision, prompt: Some(Prompt { question, waiting }) })
    }

    /// Whether a directory holds anything that a command would find masked or hidden.
    pub fn hides_within(&self, dir: &Path, actor: Option<&str>) -> bool {
        let dir = self.machine.resolve(dir, true).path;
        let Grant { rules, dirs, .. } = match self.decide_afresh(&Request::shell("true")).grant {
            Some(scope) => self.policy.grant(&scope, actor),
            None => return true,
        };
        let mut hidden =
            rules.iter().filter(|rule| rule.removes.contains(Rights::READ)).map(|rule| rule.pattern.base());
        let is_secret = |path: &PathBuf| path.is_file() && self.machine.is_secret_file(path);
        dir.is_dir()
            && (hidden.any(|base| beneath(base, &dir).or(beneath(&dir, base)).is_some())
                || toprope_sandbox::finds(&dir, &dir, &dirs.state).iter().chain([&dir.join("config")]).any(is_secret))
    }
}
