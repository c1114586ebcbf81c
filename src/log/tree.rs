//! Calls as a tree of sessions and turns.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::time::Duration;

use serde_json::Value;
use toprope_audit::{Call, Record};

use super::calls::{Entry, State};
use crate::output::print;

/// A call as it will be printed.
pub struct Leaf {
    seq: u64,
    call: Call,
    lines: Vec<String>,
}

impl Leaf {
    pub fn of(entry: &Entry) -> Self {
        let time = humantime::format_rfc3339_seconds(entry.started());
        let lines = if let Record::Recovery(recovery) = &entry.records[0].record {
            vec![format!("{time}  a writer died {} bytes into a record, which was dropped", recovery.dropped_bytes)]
        } else {
            let mut request = entry.request().lines();
            let (id, first) = (&entry.call.tool_call_id, request.next().unwrap_or_default());
            let heading = format!("{time}  {id}  {:<11} {:>7}  {first}", ending(entry), took(entry.duration()));
            let rest = request.map(|line| format!("| {line}")).chain(details(entry));
            [heading].into_iter().chain(rest.map(|line| format!("    {line}"))).collect()
        };
        Self { seq: entry.seq(), call: entry.call.clone(), lines }
    }
}

/// Remembers the session and turn that were printed last.
#[derive(Default)]
pub struct Tree {
    session: Option<String>,
    turn: Option<String>,
}

impl Tree {
    /// Prints each session and turn once, in the order in which they began.
    pub fn print(&mut self, mut leaves: Vec<Leaf>) -> io::Result<()> {
        leaves.sort_by_key(|leaf| leaf.seq);
        let mut began = HashMap::new();
        leaves.sort_by_cached_key(|Leaf { seq, call, .. }| {
            let mut first = |turn| *began.entry((call.session_id.clone(), turn)).or_insert(*seq);
            (first(None), first(Some(call.turn_id.clone())))
        });
        for Leaf { call, lines, .. } in leaves {
            // A call that was given no ids is its own session and turn, which need no heading.
            let given = |id: String| (id != call.tool_call_id).then_some(id);
            let (session, turn) = (given(call.session_id), given(call.turn_id));
            let mut indent = String::new();
            if let Some(id) = &session {
                if session != self.session {
                    print(format_args!("session {id}"))?;
                }
                indent += "  ";
            }
            if let Some(id) = &turn {
                if session != self.session || turn != self.turn {
                    print(format_args!("{indent}turn {id}"))?;
                }
                indent += "  ";
            }
            lines.iter().try_for_each(|line| print(format_args!("{indent}{line}")))?;
            (self.session, self.turn) = (session, turn);
        }
        Ok(())
    }
}

fn ending(entry: &Entry) -> &str {
    match entry.state {
        State::Success => "success",
        State::Error => entry.outcome().and_then(|tool| tool.error_code.as_deref()).unwrap_or("error"),
        State::Denied => "denied",
        State::Asked => "asked",
        State::Allowed => "allowed",
        State::Running => "running",
        State::Interrupted => "interrupted",
    }
}

pub fn took(duration: Option<Duration>) -> String {
    match duration {
        Some(duration) if duration.as_secs() > 0 => format!("{:.1} s", duration.as_secs_f64()),
        Some(duration) => format!("{} ms", duration.as_millis()),
        None => String::new(),
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn details(entry: &Entry) -> Vec<String> {
    let mut lines = Vec::new();
    match text(entry.field("boundary")) {
        "process" => lines.push("boundary: process, uncontained".into()),
        stronger @ ("container" | "microvm") => lines.push(format!("boundary: {stronger}")),
        _ => {}
    }
    for permission in entry.permissions() {
        let grounds = ["rule", "source"].map(|key| permission.extra.get(key).and_then(Value::as_str));
        let grounds: Vec<_> = grounds.into_iter().flatten().filter(|part| !permission.reason.contains(part)).collect();
        let grounds = if grounds.is_empty() { String::new() } else { format!(" [{}]", grounds.join(", ")) };
        lines.push(format!("{}: {}{grounds}", permission.decision, permission.reason));
    }
    lines.extend(entry.field("actor").as_str().map(|actor| format!("actor: {actor}")));
    lines.extend(entry.field("error").as_str().map(|error| format!("error: {error}")));
    lines.extend((entry.field("dryRun") == true).then(|| "dry run".to_owned()));
    let changes = [entry.field("changes"), &entry.field("undo")["changes"]];
    let count =
        |kind| Some(format!("{} {kind}", changes.iter().find_map(|all| all[kind].as_u64()).filter(|&n| n > 0)?));
    let counts: Vec<_> = ["created", "modified", "deleted"].into_iter().filter_map(count).collect();
    lines.extend((!counts.is_empty()).then(|| format!("files: {}", counts.join(", "))));
    lines.extend(entry.list("held").map(|path| format!("held: {}", text(path))));
    lines.extend(entry.list("refusals").map(|refusal| {
        format!("refused: {} {} [{}]", text(&refusal["action"]), text(&refusal["target"]), text(&refusal["rule"]))
    }));
    let mut connections = BTreeMap::<_, u64>::new();
    for connection in entry.connections().filter(|connection| connection.event != "closed") {
        *connections.entry((&connection.origin, &connection.event)).or_default() += 1;
    }
    lines.extend(connections.iter().map(|((origin, event), count)| format!("connections: {count} {event}, {origin}")));
    let verification = entry.field("verification");
    lines.extend(verification["passed"].as_bool().map(|passed| {
        format!("contract {}: {}", text(&verification["contract"]), if passed { "passed" } else { "failed" })
    }));
    lines
}
