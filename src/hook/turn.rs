//! The start and the end of a turn.

use std::io::{Read, Seek, SeekFrom};

use serde_json::json;
use toprope_gate::approval::Console;
use toprope_gate::hooked::{Asking, Moment, Turn};
use toprope_gate::policy::quoted;
use toprope_gate::policy::request::Ids;
use toprope_gate::verify::{Checks, TURN_CONTRACT, Verification};
use toprope_gate::{Action, Gate, Request, Verdict};

use super::{Hook, told};
use crate::hosts::TURN_TIMEOUT;
use crate::hosts::reply::Reply;
use crate::output::{Failure, say};

/// How often an agent is sent back before the person is told instead.
const RETRIES: u32 = 3;
/// Bytes from the end of the checks' output that a model is shown.
const MOST_SHOWN: u64 = 4000;

impl Hook {
    pub(super) fn start_turn(&self) -> Result<(), Failure> {
        let turn = match self.conversation.turn() {
            Ok(Some(turn)) if turn.sent_back && self.event.turn().is_none() => Turn { sent_back: false, ..turn },
            _ => Turn { mode: self.host.turn_mode(&self.event), ..Turn::new(self.event.turn()) },
        };
        self.conversation.set_turn(&turn)?;
        Ok(self.setting().open()?.settle_calls(&self.conversation, Moment::BetweenTurns)?)
    }

    /// The person has asked for it, so only a denial stops it.
    pub(super) fn typed_skill(&self) -> Result<(), Failure> {
        let Self { event, .. } = self;
        let action = Action::Tool { name: "Skill".into(), input: json!({"skill": event.command_name}) };
        let ids = Ids { session: Some(event.session_id.clone()), turn: event.turn(), call: None };
        let request = Request { actor: Some(self.host.name().into()), ids, ..action.into() };
        let mut gate = self.setting().open()?;
        if gate.decide(&request).verdict != Verdict::Ask {
            drop(gate.admit(request, Asking::Approver(None))?);
        }
        Ok(())
    }

    pub(super) fn end_turn(&self) -> Result<Option<Reply>, Failure> {
        let mut gate = self.setting().open()?;
        gate.settle_calls(&self.conversation, Moment::BetweenTurns)?;
        self.conversation.prune();
        if !gate.policy().contracts().contains_key(TURN_CONTRACT) {
            return Ok(None);
        }
        let known = self.conversation.turn()?.filter(|turn| self.event.turn().is_none_or(|id| id == turn.id));
        let turn = known.unwrap_or_else(|| Turn::new(self.event.turn()));
        self.watchdog.wait_within(TURN_TIMEOUT);
        let (verification, output) = self.verify(&mut gate, &turn.id)?;
        let failed = verification.filter(|verification| !verification.passed);
        let sent_back = failed.is_some() && turn.retries < RETRIES;
        self.conversation.set_turn(&Turn {
            retries: turn.retries + u32::from(sent_back),
            sent_back,
            ..turn.clone()
        })?;

        let Some(Verification { breaches, errors, .. }) = failed else { return Ok(None) };
        let failures = breaches.iter().map(ToString::to_string).chain(errors);
        let mut lines: Vec<_> = failures.map(|why| format!("the contract of this turn failed: {why}")).collect();
        if !sent_back {
            lines.push(format!("The changes are kept. `toprope undo --turn {}` takes them back.", quoted([&turn.id])));
            return Ok(Some(Reply::Notice(told(&lines))));
        }
        lines.push("The work is not done. Put this right, or tell the user that it fails.".into());
        lines.extend((!output.is_empty()).then(|| format!("The checks' output ends:\n{output}")));
        Ok(Some(Reply::Block(told(&lines))))
    }

    /// Returns the end of what the checks printed, too.
    fn verify(&self, gate: &mut Gate, turn: &str) -> Result<(Option<Verification>, String), Failure> {
        let mut output = tempfile::tempfile()?;
        let mut console = Console::attended(&self.dirs.state);
        let checks = Checks {
            approver: console.as_mut().map(|console| console as _),
            actor: Some(self.host.name().into()),
            foreground: false,
            say: &mut |line| say(line),
        };
        let stderr = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), 3).map_err(std::io::Error::from)?;
        rustix::stdio::dup2_stderr(&output).map_err(std::io::Error::from)?;
        let verification = gate.verify_turn(&self.event.session_id, turn, checks);
        rustix::stdio::dup2_stderr(stderr).map_err(std::io::Error::from)?;
        let mut end = Vec::new();
        output.seek(SeekFrom::Start(output.metadata()?.len().saturating_sub(MOST_SHOWN)))?;
        output.take(MOST_SHOWN).read_to_end(&mut end)?;
        Ok((verification?, String::from_utf8_lossy(&end).trim().to_owned()))
    }
}
