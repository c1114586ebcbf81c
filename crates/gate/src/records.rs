//! Makes the audit log's `permission` and `tool` records.

use std::path::Path;
use std::time::Instant;

use serde_json::{Value, json};
use toprope_audit::{Call, Fields, Log, Permission, Record, Status, Timestamp, Tool};
use toprope_policy::{Decision, EffectKind, Mode, Request, Verdict};

use crate::approval::person;
use crate::authorize::Approved;
use crate::ids::{call_of, lone_call};
use crate::text::excerpt;
use crate::{Error, Gate, Refusal};

/// Further fields. One that is null is left out.
pub(crate) fn fields<'a>(all: impl IntoIterator<Item = (&'a str, Value)>) -> Fields {
    all.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.to_owned(), value)).collect()
}

/// What became of a decision.
pub(crate) struct Decided<'a> {
    pub call: &'a Call,
    pub request: &'a Request,
    pub decision: &'a Decision,
    /// With the approval, if it took one.
    pub outcome: Result<Option<&'a Approved>, &'a Refusal>,
}

impl Decided<'_> {
    /// Writes its `permission` record. That of an approval, or of leave to act elsewhere, will outlast a power cut.
    pub fn record(self, log: &Log, cwd: &Path, notes: Fields) -> Result<(), Error> {
        let Self { call, request, decision, outcome } = self;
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
        let mut extra = fields([
            ("request", json!(excerpt(&request.summary()))),
            ("cwd", json!(cwd.to_string_lossy())),
            ("pid", json!(std::process::id())),
            ("actor", json!(decision.actor.as_deref().or(request.actor.as_deref()).map(excerpt))),
            ("verdict", json!(decision.verdict)),
            ("rule", json!(decision.rule)),
            ("source", json!(decision.source)),
            ("approver", json!(approved.map(|approved| &approved.by))),
            ("approvedFor", json!(approved.map(|approved| approved.duration.word()))),
            ("deniedBy", json!(denier)),
            ("permits", crate::trail::permits(decision)),
            ("approvalId", json!(waiting)),
            ("idempotencyKey", json!(request.idempotency_key.as_deref().map(excerpt))),
            ("ignored", json!(Some(&decision.ignored).filter(|ignored| !ignored.is_empty()))),
        ]);
        extra.extend(notes);
        let is_external = decision.effects.iter().any(|effect| effect.kind == EffectKind::External);
        let record = permission(call, decision.mode, verdict, reason, extra);
        let must_last = verdict == Verdict::Allow && (is_external || approved.is_some());
        if must_last { log.append_synced(&record) } else { log.append(&record) }?;
        Ok(())
    }
}

pub(crate) fn permission(call: &Call, mode: Mode, verdict: Verdict, reason: String, extra: Fields) -> Record {
    let (call, mode, decision) = (call.clone(), mode.to_string(), verdict.to_string());
    Record::Permission(Permission { call, mode, decision, reason, created_at: Timestamp::now(), extra })
}

impl Gate {
    /// Writes the `permission` record of a request that gets no ticket.
    pub(crate) fn record_only(
        &self,
        request: &Request,
        decision: &Decision,
        refusal: Option<&Refusal>,
    ) -> Result<(), Error> {
        let (log, call) = (Log::open(&self.policy.dirs().state)?, &call_of(&mut request.clone()));
        let decided = Decided { call, request, decision, outcome: refusal.map_or(Ok(None), Err) };
        decided.record(&log, &self.directory(request), fields([self.policy_hash.field()]))
    }

    /// The `permission` record of something that toprope is about to do itself, and whose outcome it will record.
    pub(crate) fn own_action(&self, call: &Call, reason: String, mut extra: Fields) -> Record {
        let workspace = json!(self.policy.workspace().to_string_lossy());
        extra.extend(fields([
            ("workspace", workspace),
            ("boundary", json!("toprope")),
            ("pid", json!(std::process::id())),
        ]));
        permission(call, self.policy.mode(), Verdict::Allow, reason, extra)
    }
}

/// Records something that a person did to toprope itself.
pub(crate) fn record_by_person(
    state: &Path,
    tool: &str,
    session: Option<&str>,
    allowed: bool,
    reason: String,
) -> Result<(), Error> {
    record_by_person_with(state, tool, session, allowed, reason, Fields::new())
}

/// Records something that a person did to toprope itself, with further fields.
pub fn record_by_person_with(
    state: &Path,
    tool: &str,
    session: Option<&str>,
    allowed: bool,
    reason: String,
    mut extra: Fields,
) -> Result<(), Error> {
    let mut call = lone_call(tool);
    call.session_id = session.map_or(call.session_id, str::to_owned);
    extra.insert("approver".to_owned(), person().into());
    let verdict = if allowed { Verdict::Allow } else { Verdict::Deny };
    Log::open(state)?.append_synced(&permission(&call, Mode::Ask, verdict, reason, extra))?;
    Ok(())
}

/// When an action began.
#[derive(Clone, Copy)]
pub(crate) struct Start {
    at: Timestamp,
    /// Absent if another process began it.
    clock: Option<Instant>,
}

impl Start {
    pub fn now() -> Self {
        Self { at: Timestamp::now(), clock: Some(Instant::now()) }
    }

    pub fn elsewhere(at: Timestamp) -> Self {
        Self { at, clock: None }
    }

    fn elapsed_ms(self) -> u64 {
        self.clock.map_or_else(|| self.at.0.elapsed().unwrap_or_default(), |clock| clock.elapsed()).as_millis() as u64
    }

    /// The `tool` record of the action, which has just ended. `error` is `None` for a success.
    pub fn ended(self, call: &Call, error: Option<&str>, extra: Fields) -> Tool {
        Tool {
            call: call.clone(),
            status: if error.is_some() { Status::Error } else { Status::Success },
            error_code: error.map(str::to_owned),
            started_at: self.at,
            completed_at: Timestamp::now(),
            duration_ms: self.elapsed_ms(),
            extra,
        }
    }
}
