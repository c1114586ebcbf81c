//! From a decision to a ticket, by way of a person where one is needed.

use toprope_audit::{Call, Fields, Log};
use toprope_policy::tool::Tool;
use toprope_policy::{Action, Decision, Request, Verdict};

use crate::approval::{self, Answer, Approver, Duration, Ledger, Question};
use crate::ids::call_of;
use crate::records::Decided;
use crate::text::excerpt;
use crate::ticket::Ticket;
use crate::{Error, Gate, Refusal};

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
        mut notes: Fields,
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
        notes.extend(self.circumstances(&decision, outcome.as_ref().ok().map(|(target, _)| target)));
        let approved = outcome.as_ref().map(|(_, approved)| approved.as_ref());
        Decided { call: &call, request: &request, decision: &decision, outcome: approved }.record(
            &log,
            &self.directory(&request),
            notes,
        )?;
        let (target, _) = outcome?;
        Ok(Ticket::new(request, decision, target, call, log))
    }

    pub(crate) fn question_of(&self, request: &Request, decision: &Decision) -> Question {
        Question::new(request, self.lodging(), self.policy.workspace(), &self.directory(request), decision)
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
        let question = self.question_of(request, decision);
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
            let mut notes = self.circumstances(decision, None);
            notes.insert("waiting".into(), true.into());
            Decided { call, request, decision, outcome: Ok(None) }.record(log, &question.cwd, notes)?;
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

    /// Notes that a session has read untrusted content. From then on it is asked about what undo cannot cover.
    pub fn mark_influenced(&mut self, session: &str, source: &str) -> Result<(), Error> {
        Ledger::mark_influenced(&self.policy.dirs().state, session, self.lodging(), &excerpt(source))?;
        self.refresh()
    }
}
