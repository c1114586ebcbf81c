//! Leave to do one thing, once.

use std::ffi::OsString;
use std::path::PathBuf;

use rustix::process::{Uid, getuid};
use toprope_audit::{Call, Log};
use toprope_policy::grant::Grant;
use toprope_policy::tool::Tool;
use toprope_policy::{Action, Boundary, Decision, Mode, Request};

use crate::files::Stamp;
use crate::records::{Decided, fields};
use crate::{Gate, Refusal};

/// A process to start.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Launch {
    /// Absolute. Links in it are not resolved, because programs find their own files by the path they were run as.
    pub program: PathBuf,
    /// With the program's name first. A shell line is `bash -c LINE`.
    pub argv: Vec<OsString>,
    /// Resolved.
    pub cwd: PathBuf,
}

/// What a request would start, and which file its program is.
pub(crate) type Target = Option<(Launch, Option<Stamp>)>;

/// Proof that one request was allowed or approved. It cannot be made, copied or changed, and redeeming it uses it up.
#[must_use = "a ticket does nothing until it is redeemed"]
pub struct Ticket {
    request: Request,
    decision: Decision,
    target: Target,
    holder: Uid,
    call: Call,
    log: Log,
    /// The source of the untrusted content that it brings into its session.
    pub(crate) takes_in: Option<String>,
}

impl Ticket {
    pub(crate) fn new(request: Request, decision: Decision, target: Target, call: Call, log: Log) -> Self {
        Self { request, decision, target, holder: getuid(), call, log, takes_in: None }
    }

    /// The decision as the policy made it. Its verdict is `ask` if a person approved.
    pub fn decision(&self) -> &Decision {
        &self.decision
    }
}

/// A redeemed ticket: all that is needed to act, and to record the outcome.
#[non_exhaustive]
pub struct Authorized {
    /// `None` for an action that the caller performs itself.
    pub launch: Option<Launch>,
    pub grant: Grant,
    pub mode: Mode,
    /// Its `ids.call` is always set.
    pub request: Request,
    /// The ids and the tool name of the `permission` record, for the `tool` record.
    pub call: Call,
    pub log: Log,
    pub(crate) policy_hash: crate::trail::PolicyHash,
}

impl Gate {
    pub(crate) fn target(&self, request: &Request) -> Result<Target, Refusal> {
        let cwd = self.directory(request);
        let search = &self.machine.search_path;
        let line = match &request.action {
            Action::Shell(line) => Some(line.as_str()),
            Action::Tool { name, input } if Tool::named(name) == Some(Tool::Bash) => Tool::Bash.argument(input),
            _ => None,
        };
        if request.cwd.is_some() && !cwd.is_dir() {
            return Err(Refusal::NoDirectory(cwd));
        }
        let argv = match &request.action {
            Action::Argv(argv) => Some(argv.clone()),
            Action::Tool { name, input } => self.policy.argv_for(name, input),
            _ => None,
        };
        let (program, argv) = match (argv, line) {
            (Some(argv), _) => {
                let name = argv.first().cloned().unwrap_or_default();
                // A container has programs of its own, and looks for them itself.
                let in_image =
                    || (self.judge(request).boundary() == Some(Boundary::Container)).then(|| PathBuf::from(&name));
                (
                    search
                        .find(&name, &cwd)
                        .or_else(in_image)
                        .ok_or_else(|| Refusal::NotFound(name.to_string_lossy().into_owned()))?,
                    argv,
                )
            }
            (_, Some(line)) => {
                let (name, program) = search.shell().ok_or_else(|| Refusal::NotFound("bash".into()))?;
                let prelude =
                    self.agent().filter(|_| name == "bash" && self.guest.is_none()).map_or("", |agent| agent.prelude());
                let line = &*format!("{prelude}{line}");
                // Without `--`, the shell would take a line that starts with `-` or `+` for its own options.
                let separator = line.starts_with(['-', '+']).then_some("--");
                (program, [name, "-c"].into_iter().chain(separator).chain([line]).map(OsString::from).collect())
            }
            _ => return Ok(None),
        };
        let stamp = Stamp::of(&program);
        Ok(Some((Launch { program, argv, cwd }, stamp)))
    }

    /// Uses a ticket up. Call it just before acting: it decides the request again, and any change voids the ticket.
    pub fn redeem(&mut self, ticket: Ticket) -> Result<Authorized, Refusal> {
        self.refresh()?;
        let Ticket { mut request, decision, target, holder, call, log, takes_in } = ticket;
        let now = self.judge(&request);
        let same_effects = now
            .effects
            .iter()
            .map(|effect| (effect.kind, &effect.target))
            .eq(decision.effects.iter().map(|effect| (effect.kind, &effect.target)));
        let was_approved = |asked: &toprope_policy::Approval| {
            decision.approvals.iter().any(|shown| shown.consequence == asked.consequence)
        };
        let why = match &now.grant {
            _ if holder != getuid() => "it was issued to another user",
            _ if self.target(&request).ok() != Some(target.clone()) => "its program has changed",
            None => "the request is now denied",
            _ if !same_effects || now.grant != decision.grant => "its paths or origins have changed",
            _ if !now.approvals.iter().all(was_approved) => "it needs an approval that it does not have",
            Some(scope) => {
                let grant = self.grant_as(&now, scope, &mut request);
                // Only now, since the request was written before that content was read.
                takes_in.map_or(Ok(()), |source| self.note_source(&call.session_id, &source))?;
                return Ok(Authorized {
                    launch: target.map(|(launch, _)| launch),
                    grant,
                    mode: now.mode,
                    policy_hash: self.policy_hash.clone(),
                    request,
                    call,
                    log,
                });
            }
        };
        let refusal = Refusal::Void(why);
        let decided = Decided { call: &call, request: &request, decision: &now, outcome: Err(&refusal) };
        decided.record(&log, &self.directory(&request), fields([self.policy_hash.field()]))?;
        Err(refusal)
    }
}
