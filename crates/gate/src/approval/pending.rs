//! Requests that were refused because nobody could be asked. A person can approve one, and its retry then passes.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::json;
use toprope_audit::Timestamp;

use super::ledger::{HOUR, is_within};
use super::{Duration, Ledger, Question, outside_sandbox, person};
use crate::Error;
use crate::ids::fresh_id;
use crate::records::{fields, record_by_person, record_by_person_with};
use crate::store::Stored;

/// Beyond this many, the oldest is dropped.
const LIMIT: usize = 200;

/// A request that waits, for at most a day. What an id stands for never changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    pub id: String,
    pub asked_at: Timestamp,
    #[serde(flatten)]
    pub question: Question,
}

#[derive(Default, Serialize, Deserialize)]
struct Queue {
    requests: Vec<Pending>,
}

impl Stored for Queue {
    const NAME: &'static str = "approvals.json";

    fn prune(&mut self) {
        self.requests.retain(|request| is_within(request.asked_at, 24 * HOUR));
    }
}

/// Leaves a question for later, and returns its id. The same question keeps its id.
pub(crate) fn leave(state: &Path, question: &Question) -> Result<String, Error> {
    Queue::update(state, |queue| {
        let is_same = |known: &Question| known.fingerprint == question.fingerprint && known.lodging == question.lodging;
        if let Some(known) = queue.requests.iter().find(|known| is_same(&known.question)) {
            return Ok(known.id.clone());
        }
        queue.requests.drain(..queue.requests.len().saturating_sub(LIMIT - 1));
        let id = fresh_id();
        queue.requests.push(Pending { id: id.clone(), asked_at: Timestamp::now(), question: question.clone() });
        Ok(id)
    })
}

/// The requests that wait, oldest first.
pub fn pending(state: &Path) -> Result<Vec<Pending>, Error> {
    Ok(Queue::load(state)?.requests)
}

/// Approves a waiting request.
pub fn approve(state: &Path, id: &str, duration: Duration) -> Result<Pending, Error> {
    answer(state, id, |question| {
        question.offers(duration)?;
        let reason = format!("approved {id} ({}): {}", duration.word(), question.request);
        record_by_person(state, "toprope.approve", question.session.as_deref(), true, reason)?;
        Ledger::grant(state, question, duration, &person())
    })
}

/// Turns a waiting request down.
pub fn deny(state: &Path, id: &str) -> Result<Pending, Error> {
    answer(state, id, |question| {
        // These keep `policy suggest` from proposing what was turned down.
        let permits: Vec<_> = question.approvals.iter().filter_map(|approval| approval.remember.as_ref()).collect();
        let extra = fields([
            ("workspace", json!(question.workspace)),
            ("permits", json!(permits)),
            ("request", json!(question.request)),
        ]);
        let reason = format!("denied {id}: {}", question.request);
        record_by_person_with(state, "toprope.deny", question.session.as_deref(), false, reason, extra)
    })
}

fn answer(state: &Path, id: &str, act: impl FnOnce(&Question) -> Result<(), Error>) -> Result<Pending, Error> {
    outside_sandbox()?;
    Queue::update(state, |queue| {
        let at = queue.requests.iter().position(|request| request.id.eq_ignore_ascii_case(id.trim()));
        let request = queue.requests.remove(at.ok_or_else(|| Error::NoSuchRequest(id.to_owned()))?);
        act(&request.question).map(|()| request)
    })
}
