//! Asking a person, and remembering the answer.

mod console;
mod ledger;
mod pending;
mod terminal;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toprope_policy::permit::Permit;
use toprope_policy::{Approval, Boundary, Decision, Request};

pub(crate) use console::is_console_port;
pub use console::{Attendant, Console, Waiting, answer_waiting, waiting};
pub(crate) use ledger::{InForce, Ledger};
pub use ledger::{StoredGrant, Term, grants, revoke};
pub(crate) use pending::leave;
pub use pending::{Pending, approve, deny, pending};
pub use terminal::Terminal;

use crate::Error;
use crate::ids::digest;
use crate::text::excerpt;

/// How long an approval lasts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Duration {
    Once,
    Session,
    Always,
}

impl Duration {
    pub const fn word(self) -> &'static str {
        ["once", "session", "always"][self as usize]
    }
}

/// A person's answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Allow(Duration),
    Deny,
    /// No answer at all. Nothing runs.
    Cancel,
    /// Nobody answered in time. Nothing runs, and the request is left for `toprope approve`.
    Missed,
}

impl Answer {
    /// Those that a person can give. A word is typed at the terminal, and is a file's extension for the console.
    const WORDS: [(&str, Self); 5] = [
        (Duration::Once.word(), Self::Allow(Duration::Once)),
        (Duration::Session.word(), Self::Allow(Duration::Session)),
        (Duration::Always.word(), Self::Allow(Duration::Always)),
        ("deny", Self::Deny),
        ("cancel", Self::Cancel),
    ];
}

/// Somebody who can be asked.
pub trait Approver {
    /// Who answers, for the audit log.
    fn name(&self) -> String;

    /// False if the answer was given beforehand. Otherwise the question is recorded before it is put.
    fn waits(&self) -> bool {
        true
    }

    /// Shows the question and waits. Give only an answer that [`Question::offers`].
    fn ask(&mut self, question: &Question) -> Answer;
}

/// The person at the terminal, or else one at a console.
pub fn anyone(state: &Path) -> Option<Box<dyn Approver>> {
    match Terminal::open() {
        Some(terminal) => Some(Box::new(terminal)),
        None => Some(Box::new(Console::attended(state)?)),
    }
}

/// What a person is asked. Its text has no secrets, but it comes from an agent: escape it before showing it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    pub actor: Option<String>,
    pub session: Option<String>,
    /// The `agent` call that the session is bound to.
    pub(crate) lodging: Option<String>,
    pub workspace: PathBuf,
    pub cwd: PathBuf,
    /// The capability or tool.
    pub operation: String,
    pub request: String,
    /// The reason that the request gives for itself.
    pub claim: Option<String>,
    /// Each consequence that needs the approval.
    pub approvals: Vec<Approval>,
    /// What the command would run under. `None` for an action that the caller performs itself.
    #[serde(default)]
    pub boundary: Option<Boundary>,
    /// Stands for this very request, with these very effects.
    pub(crate) fingerprint: String,
}

impl Question {
    pub(crate) fn new(
        request: &Request,
        lodging: Option<&str>,
        workspace: &Path,
        cwd: &Path,
        decision: &Decision,
    ) -> Self {
        Self {
            actor: decision.actor.clone().or_else(|| request.actor.clone()),
            session: request.ids.session.clone(),
            lodging: lodging.map(str::to_owned),
            workspace: workspace.to_owned(),
            cwd: cwd.to_owned(),
            operation: request.capability().to_owned(),
            request: excerpt(&request.summary()),
            claim: request.reason.as_deref().map(excerpt),
            approvals: decision.approvals.clone(),
            boundary: decision.boundary(),
            fingerprint: fingerprint(request, cwd, decision),
        }
    }

    /// What a lasting approval would save, if every consequence can be remembered.
    pub fn permits(&self) -> Option<Vec<&Permit>> {
        let (mut permits, mut seen) = (Vec::new(), HashSet::new());
        for approval in &self.approvals {
            let permit = approval.remember.as_ref()?;
            permits.extend(seen.insert(permit).then_some(permit));
        }
        Some(permits)
    }

    /// Whether an approval of this duration can be given, and if not, why not.
    pub fn offers(&self, duration: Duration) -> Result<(), Error> {
        match duration {
            Duration::Once => Ok(()),
            _ if self.permits().is_none() => Err(Error::OnlyOnce("part of this request has to be asked each time")),
            Duration::Session if self.session.is_none() => Err(Error::OnlyOnce("this request belongs to no session")),
            _ => Ok(()),
        }
    }

    /// The durations that it offers, the shortest first.
    pub fn durations(&self) -> impl Iterator<Item = Duration> {
        [Duration::Once, Duration::Session, Duration::Always].into_iter().filter(|own| self.offers(*own).is_ok())
    }

    /// The question as lines for a terminal, already escaped.
    pub fn lines(&self) -> Vec<String> {
        let who = self.actor.as_deref().map_or("An unnamed agent".into(), excerpt);
        let mut lines = vec![format!("{who} asks, in {}:", self.cwd.display())];
        lines.extend(self.request.lines().map(|line| format!("  | {line}")));
        lines.extend(self.claim.as_ref().map(|claim| format!("  Its own reason (unchecked): {claim}")));
        lines.extend(self.boundary.map(|boundary| match boundary {
            Boundary::Process => "  Boundary: process. It runs UNCONTAINED, with all of your files and network.".into(),
            contained => format!("  Boundary: {contained}."),
        }));
        for (approval, number) in self.approvals.iter().zip(1..) {
            lines.push(format!("  {number}. {approval}"));
            lines.push(format!("     Asked because {}.", approval.reason));
            lines.extend(
                approval
                    .diff
                    .iter()
                    .flat_map(|diff| diff.lines())
                    .map(|line| format!("     {}", line.replace('\t', "    "))),
            );
        }
        lines.iter().map(|line| crate::escaped(line).into_owned()).collect()
    }
}

/// A digest of all that an approval is for. A retry has another call id and may give another reason.
pub(crate) fn fingerprint(request: &Request, cwd: &Path, decision: &Decision) -> String {
    let mut request = request.clone();
    (request.reason, request.ids.turn, request.ids.call, request.cwd) = (None, None, None, None);
    // A client that names no session gets another each time that it starts.
    request.ids.session.take_if(|id| id.starts_with(crate::mcp::handover::UNNAMED));
    let Decision { effects, approvals, grant, .. } = decision;
    let effects: Vec<_> = effects.iter().map(|effect| (effect.kind, &effect.target)).collect();
    let consequences: Vec<_> = approvals.iter().map(|approval| &approval.consequence).collect();
    digest(format!("{:?}", (request, cwd, effects, consequences, grant)))
}

/// The account that this process runs as.
pub(crate) fn person() -> String {
    let uid = rustix::process::getuid().as_raw();
    std::env::var("USER").map_or_else(|_| format!("uid {uid}"), |name| format!("{name} (uid {uid})"))
}

/// Gives a clear message inside a sandbox. What keeps a sandbox from approving is that it cannot reach the state.
pub(crate) fn outside_sandbox() -> Result<(), Error> {
    if std::env::var_os("TOPROPE_SANDBOX").is_some() { Err(Error::InSandbox) } else { Ok(()) }
}
