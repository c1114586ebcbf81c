//! A contract at the end of an agent's turn. Nothing is rolled back, so that the agent can put it right.

use std::time::UNIX_EPOCH;

use toprope_audit::Call;
use toprope_journal::Selector;

use super::{Checks, Subject, Verification};
use crate::ids::fresh_id;
use crate::{Error, Gate};

/// The name of the contract that gates turns.
pub const TURN_CONTRACT: &str = "turn";

impl Gate {
    /// `None` if the policy has no such contract, or the turn has changed nothing.
    pub fn verify_turn(&mut self, session: &str, turn: &str, checks: Checks) -> Result<Option<Verification>, Error> {
        if !self.policy.contracts().contains_key(TURN_CONTRACT) {
            return Ok(None);
        }
        let terms = self.contract(TURN_CONTRACT)?;
        let selector = Selector { call: None, turn: Some(turn.to_owned()), session: Some(session.to_owned()) };
        let journal = self.journal()?;
        let history = journal.history_since(self.policy.workspace(), &selector, UNIX_EPOCH)?;
        if history.is_none_or(|history| history.net().differences().is_empty()) {
            return Ok(None);
        }
        let (session_id, turn_id) = (session.to_owned(), turn.to_owned());
        let call = Call { session_id, turn_id, tool_call_id: fresh_id(), tool_name: String::new() };
        Ok(Some(self.hold_to(&terms, &Subject { selector, since: UNIX_EPOCH, call, rolls_back: false }, checks)))
    }
}
