//! The journal as the gate sees it: its settings, and an undo with its audit records.

use std::path::PathBuf;

use serde_json::json;
use toprope_audit::{Call, Log, Record};
use toprope_journal::{self as journal, History, Journal, OnConflict, Recorder, RunInfo, Selector, Settings, Undone};

use crate::ids::lone_call;
use crate::records::{Start, fields};
use crate::text::excerpt;
use crate::{Error, Gate, log_index};

impl Gate {
    pub(crate) fn journal_settings(&self) -> Settings {
        let (table, default) = (self.policy.journal(), Settings::default());
        Settings {
            enabled: table.enabled.unwrap_or(default.enabled),
            max_file_size: table.max_file_size.unwrap_or(default.max_file_size),
            max_size: table.max_size.unwrap_or(default.max_size),
            max_age: table.max_age.unwrap_or(default.max_age),
            unsaved: table.unsaved.into_iter().flatten().map(|name| name.0).collect(),
        }
    }

    fn journal_dir(&self) -> PathBuf {
        self.policy.dirs().state.join("journal")
    }

    fn run_info(&self, call: &Call, command: &str) -> RunInfo {
        RunInfo {
            call: call.tool_call_id.clone(),
            turn: call.turn_id.clone(),
            session: call.session_id.clone(),
            workspace: self.policy.workspace().to_owned(),
            command: excerpt(command),
        }
    }

    /// A recorder for one run of `command`.
    pub fn recorder(&self, call: &Call, command: &str) -> journal::Result<Recorder> {
        Recorder::open(&self.journal_dir(), self.run_info(call, command), self.journal_settings())
    }

    pub fn journal(&self) -> journal::Result<Journal> {
        Journal::open(&self.journal_dir(), self.journal_settings())
    }

    /// What the selected runs in this workspace changed. `None` if they took place and the journal has nothing.
    pub fn history<'a>(&self, journal: &'a Journal, selector: &Selector) -> Result<Option<History<'a>>, Error> {
        match journal.history(self.policy.workspace(), selector) {
            Err(journal::Error::NoSuchRun(_)) if *selector == Selector::default() || self.was_idle(selector)? => {
                Ok(None)
            }
            history => Ok(Some(history?)),
        }
    }

    /// Whether the audit log knows the selected runs, and says that they changed nothing. It tells them from a
    /// mistyped ID, and from runs that the journal has dropped.
    fn was_idle(&self, selector: &Selector) -> Result<bool, Error> {
        let Some(id) = [&selector.call, &selector.turn, &selector.session].into_iter().flatten().next() else {
            return Ok(false);
        };
        let log = Log::open(&self.policy.dirs().state)?.remembering_sizes();
        let (found, mut known) = (log_index::find(&log, id), false);
        for stretch in found.stretches.into_iter().chain(std::iter::once(found.known_until..u64::MAX)) {
            let mut scan = log.scan_within(stretch, &json!(id).to_string())?;
            while let Some(stored) = scan.read()? {
                let (call, extra) = match &stored.record {
                    Record::Tool(tool) => (&tool.call, &tool.extra),
                    Record::Permission(permission) => (&permission.call, &permission.extra),
                    Record::Launch(_) | Record::Connection(_) | Record::Recovery(_) => continue,
                };
                if selector.matches(&self.run_info(call, "")) {
                    let count = |key| extra.get("changes").and_then(|changes| changes[key].as_u64()).unwrap_or(0);
                    if count("created") + count("modified") + count("deleted") > 0 {
                        return Ok(false);
                    }
                    known = true;
                }
            }
        }
        Ok(known)
    }

    /// Takes changes back, and returns the undo's own ID with what it did.
    pub fn undo(&self, history: History, on_conflict: OnConflict) -> Result<(String, Undone), Error> {
        let call = lone_call("undo");
        Ok((call.tool_call_id.clone(), self.undo_as(call, history, on_conflict, "the caller asked for it")?))
    }

    pub(super) fn undo_as(
        &self,
        call: Call,
        history: History,
        on_conflict: OnConflict,
        reason: &str,
    ) -> Result<Undone, Error> {
        let mut runs: Vec<_> = history.runs().map(|run| run.info().call.clone()).collect();
        runs.dedup();
        let request = format!("undo {}", runs.join(" "));
        let (log, started) = (Log::open(&self.policy.dirs().state)?, Start::now());
        log.append(&self.own_action(&call, reason.into(), fields([("request", json!(excerpt(&request)))])))?;
        let result = history.undo(self.run_info(&call, &request), on_conflict);
        let (error, details) = match &result {
            Ok(Undone { summary, skipped, overwritten, .. }) => {
                let changes =
                    json!({"created": summary.created, "modified": summary.modified, "deleted": summary.deleted});
                (
                    None,
                    json!({"runs": runs, "changes": changes, "skipped": skipped.len(), "overwritten": overwritten.len()}),
                )
            }
            Err(journal::Error::Conflicts(found)) => {
                (Some("conflict"), json!({"runs": runs, "conflicts": found.len()}))
            }
            Err(error) => (Some("undo_failed"), json!({"runs": runs, "error": excerpt(&error.to_string())})),
        };
        log.append(&Record::Tool(started.ended(&call, error, fields([("undo", details)]))))?;
        Ok(result?)
    }
}
