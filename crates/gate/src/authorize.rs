//! From a decision to a ticket, by way of a person where one is needed.

use serde_json::json;
use toprope_audit::{Call, Fields, Log, Permission, Timestamp};
use toprope_policy::request::InvalidRequest;
use toprope_policy::tool::Tool;
use toprope_policy::{Action, Decision, Request, Verdict};

use crate::approval::{self, Answer, Approver, Duration, Ledger, Question, excerpt, fresh_id};
use crate::ticket::Ticket;
use crate::trail::PolicyHash;
use crate::{Error, Gate};

/// Why nothing may run.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Invalid(#[from] InvalidRequest),
    #[error("denied: {}", explain(.0))]
    Denied(Box<Decision>),
    /// Nobody could be asked. The request waits under this id.
    #[error(
        "not approved, as nobody can be asked; a person can run `toprope approve {id}`, and the same request will then pass"
    )]
    Unapproved { decision: Box<Decision>, id: String },
    #[error("denied at the prompt: {}", .decision.reason)]
    Declined { decision: Box<Decision>, by: String },
    #[error("cancelled at the prompt; nothing ran")]
    Cancelled,
    #[error("{0}: program not found")]
    NotFound(String),
    #[error("the directory {} does not exist", .0.display())]
    NoDirectory(std::path::PathBuf),
    #[error("only a process.run request can be run; `toprope check` decides the others")]
    NotACommand,
    /// Something that the decision rested on changed before the launch.
    #[error("the ticket is void, because {0}; nothing ran, and the request can be made again")]
    Void(&'static str),
    #[error(transparent)]
    Failed(#[from] Error),
}

fn explain(decision: &Decision) -> String {
    let remedy = decision.remedy.as_ref().map(|remedy| format!("; {remedy}")).unwrap_or_default();
    let rule = if decision.reason.contains(&*decision.rule) { String::new() } else { format!(" [{}]", decision.rule) };
    format!("{}{rule}{remedy}", decision.reason)
}

impl Refusal {
    /// The exit status of `toprope run`.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Invalid(_)
            | Self::NotACommand
            | Self::NoDirectory(_)
            | Self::Failed(Error::Policy(_) | Error::Override(_)) => 2,
            Self::Failed(_) => 125,
            Self::NotFound(_) => 127,
            _ => 126,
        }
    }

    /// One line for each thing that was refused, then this error itself. They are not yet escaped.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Self::Unapproved { decision, .. } = self {
            lines.push(format!("needs approval: {}", explain(decision)));
            let others =
                decision.approvals.iter().filter(|approval| !decision.reason.starts_with(&approval.consequence));
            lines.extend(
                others.map(|approval| format!("needs approval: {}: {}", approval.consequence, approval.reason)),
            );
        }
        lines.push(self.to_string());
        lines
    }
}

/// A person's yes.
pub(crate) struct Approved {
    pub by: String,
    pub duration: Duration,
}

impl Gate {
    /// Decides a request, asks `approver` if need be, and writes the `permission` record. With no approver, an ask is
    /// refused at once and left for `toprope approve`. If the record cannot be written, there is no ticket.
    pub fn authorize(&mut self, request: Request, approver: Option<&mut dyn Approver>) -> Result<Ticket, Refusal> {
        self.authorize_noting(request, approver, Fields::new())
    }

    /// The same, with further fields for the record.
    pub(crate) fn authorize_noting(
        &mut self,
        mut request: Request,
        approver: Option<&mut dyn Approver>,
        notes: Fields,
    ) -> Result<Ticket, Refusal> {
        request.validate()?;
        self.refresh()?;
        let call = call_of(&mut request);
        let log = Log::open(&self.policy.dirs().state).map_err(Error::from)?;

        let decision = self.judge(&request);
        let outcome = match decision.verdict {
            Verdict::Deny => Err(Refusal::Denied(decision.clone().into())),
            _ => self
                .target(&request)
                .and_then(|target| Ok((target, self.approval(&log, &call, &request, &decision, approver)?))),
        };
        let outcome = outcome.and_then(|found| self.note_influence(&request).map(|()| found).map_err(Refusal::from));
        let mut permission = permission(
            &call,
            &request,
            &decision,
            self.directory(&request).to_string_lossy().as_ref(),
            outcome.as_ref().map(|(_, approved)| approved.as_ref()),
        );
        permission.extra.extend(self.circumstances(&decision, outcome.as_ref().ok().map(|(target, _)| target)));
        permission.extra.extend(notes);
        crate::trail::write(&log, permission, &decision)?;
        let (target, _) = outcome?;
        Ok(Ticket::new(request, decision, target, call, log))
    }

    fn approval(
        &self,
        log: &Log,
        call: &Call,
        request: &Request,
        decision: &Decision,
        approver: Option<&mut dyn Approver>,
    ) -> Result<Option<Approved>, Refusal> {
        if decision.verdict == Verdict::Allow {
            return Ok(None);
        }
        let state = &self.policy.dirs().state;
        let question =
            Question::new(request, self.lodging(), self.policy.workspace(), &self.directory(request), decision);
        if self.grants.once(|| question.fingerprint.clone()).is_some()
            && let Some(grant) = Ledger::spend(state, &question.fingerprint)?
        {
            return Ok(Some(Approved { by: grant.granted_by, duration: Duration::Once }));
        }
        let leave = |decision: Decision| {
            Err(Refusal::Unapproved { id: approval::leave(state, &question)?, decision: decision.into() })
        };
        let Some(approver) = approver else { return leave(decision.clone()) };
        if approver.waits() {
            // This process may not live to record the answer.
            let mut asked = permission(call, request, decision, &question.cwd.to_string_lossy(), Ok(None));
            asked.extra.extend(self.circumstances(decision, None));
            asked.extra.insert("waiting".into(), true.into());
            crate::trail::write(log, asked, decision)?;
        }
        match approver.ask(&question) {
            Answer::Allow(duration) => {
                if duration != Duration::Once {
                    Ledger::grant(state, &question, duration, &approver.name())?;
                }
                Ok(Some(Approved { by: approver.name(), duration }))
            }
            Answer::Deny => Err(Refusal::Declined { decision: decision.clone().into(), by: approver.name() }),
            Answer::Cancel => Err(Refusal::Cancelled),
            Answer::Missed => {
                leave(Decision { reason: format!("{}; no answer came in time", decision.reason), ..decision.clone() })
            }
        }
    }

    /// Marks the session if this request brings untrusted content into it.
    fn note_influence(&mut self, request: &Request) -> Result<(), Error> {
        let fetched = match &request.action {
            Action::Net => Some("the network"),
            Action::Tool { name, .. } => {
                matches!(Tool::named(name), Some(Tool::Fetch | Tool::Search)).then_some("the web")
            }
            _ => None,
        };
        match request.ids.session.as_ref().zip(request.influenced_by.first().map(String::as_str).or(fetched)) {
            Some((session, source)) => self.note_source(session, source),
            None => Ok(()),
        }
    }

    /// Marks a session, unless its mark covers this source already.
    pub(crate) fn note_source(&mut self, session: &str, source: &str) -> Result<(), Error> {
        if self.grants.is_news(session, self.lodging(), source) {
            self.mark_influenced(session, source)
        } else {
            Ok(())
        }
    }

    /// Writes the `permission` record of a request that gets no ticket.
    pub(crate) fn record_only(
        &self,
        request: &Request,
        decision: &Decision,
        refusal: Option<&Refusal>,
    ) -> Result<(), Error> {
        let (log, call) = (Log::open(&self.policy.dirs().state)?, call_of(&mut request.clone()));
        let cwd = self.directory(request);
        record(&log, &self.policy_hash, &call, request, decision, &cwd.to_string_lossy(), refusal.map_or(Ok(None), Err))
    }

    /// Notes that a session has read untrusted content. From then on it is asked about what undo cannot cover.
    pub fn mark_influenced(&mut self, session: &str, source: &str) -> Result<(), Error> {
        Ledger::mark_influenced(&self.policy.dirs().state, session, self.lodging(), &excerpt(source))?;
        self.refresh()
    }
}

/// Gives a request a call id if it has none. One with no other ids is a session and a turn of its own.
fn call_of(request: &mut Request) -> Call {
    let id = request.ids.call.get_or_insert_with(fresh_id).clone();
    let own = |given: &Option<String>| given.clone().unwrap_or_else(|| id.clone());
    let (session_id, turn_id) = (own(&request.ids.session), own(&request.ids.turn));
    Call { session_id, turn_id, tool_call_id: id, tool_name: request.tool_name().to_owned() }
}

/// Writes the `permission` record of an outcome.
pub(crate) fn record(
    log: &Log,
    policy: &PolicyHash,
    call: &Call,
    request: &Request,
    decision: &Decision,
    cwd: &str,
    outcome: Result<Option<&Approved>, &Refusal>,
) -> Result<(), Error> {
    let mut permission = permission(call, request, decision, cwd, outcome);
    permission.extra.insert("policyHash".into(), policy.to_json());
    crate::trail::write(log, permission, decision)
}

pub(crate) fn permission(
    call: &Call,
    request: &Request,
    decision: &Decision,
    cwd: &str,
    outcome: Result<Option<&Approved>, &Refusal>,
) -> Permission {
    let approved = outcome.ok().flatten();
    let (verdict, reason, waiting) = match outcome {
        Ok(None) | Err(Refusal::Denied(_) | Refusal::NotFound(_) | Refusal::NoDirectory(_)) => {
            (decision.verdict, decision.reason.clone(), None)
        }
        Ok(Some(Approved { by, .. })) => (Verdict::Allow, format!("{}; approved by {by}", decision.reason), None),
        Err(Refusal::Unapproved { id, decision }) => {
            (Verdict::Deny, format!("{}; nobody could be asked", decision.reason), Some(id))
        }
        Err(Refusal::Declined { by, .. }) => {
            (Verdict::Deny, format!("{}; denied at the prompt, by {by}", decision.reason), None)
        }
        Err(refusal) => (Verdict::Deny, excerpt(&refusal.to_string()), None),
    };
    let denier = if let Err(Refusal::Declined { by, .. }) = outcome { Some(by) } else { None };
    let fields = [
        ("request", json!(excerpt(&request.summary()))),
        ("cwd", json!(cwd)),
        ("pid", json!(std::process::id())),
        ("actor", json!(decision.actor.as_deref().or(request.actor.as_deref()).map(excerpt))),
        ("verdict", json!(decision.verdict)),
        ("rule", json!(decision.rule)),
        ("source", json!(decision.source)),
        ("approver", json!(approved.map(|approved| &approved.by))),
        ("approvedFor", json!(approved.map(|approved| format!("{:?}", approved.duration).to_lowercase()))),
        ("deniedBy", json!(denier)),
        ("permits", crate::trail::permits(decision)),
        ("approvalId", json!(waiting)),
        ("idempotencyKey", json!(request.idempotency_key.as_deref().map(excerpt))),
        ("ignored", json!(Some(&decision.ignored).filter(|ignored| !ignored.is_empty()))),
    ];
    let extra =
        fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.to_owned(), value)).collect();
    let (mode, created_at) = (decision.mode.to_string(), Timestamp::now());
    Permission { call: call.clone(), mode, decision: verdict.to_string(), reason, created_at, extra }
}
