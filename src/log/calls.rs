//! Gathers records into the calls that they are about.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use toprope_audit::{Call, Connection, Permission, Record, Status, Stored, Tool};

use super::alive::is_alive;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Success,
    Error,
    /// Nothing ran
    Denied,
    /// Allowed, with no outcome for toprope to record
    Allowed,
    Running,
    /// toprope died before it could record the outcome
    Interrupted,
}

/// One attempt at a call. A retry with the same ids is another.
#[derive(Clone)]
pub struct Entry {
    pub call: Call,
    pub state: State,
    /// Never empty.
    pub records: Vec<Stored>,
    /// How many of them have been printed.
    pub shown: usize,
}

impl Entry {
    pub fn seq(&self) -> u64 {
        self.records[0].seq
    }

    pub fn started(&self) -> SystemTime {
        match &self.records[0].record {
            Record::Permission(record) => record.created_at.0,
            Record::Tool(record) => record.started_at.0,
            Record::Connection(record) => record.created_at.0,
            Record::Recovery(record) => record.created_at.0,
        }
    }

    pub fn permissions(&self) -> impl Iterator<Item = &Permission> {
        self.records.iter().filter_map(|stored| match &stored.record {
            Record::Permission(permission) => Some(permission),
            _ => None,
        })
    }

    pub fn connections(&self) -> impl Iterator<Item = &Connection> {
        self.records.iter().filter_map(|stored| match &stored.record {
            Record::Connection(connection) => Some(connection),
            _ => None,
        })
    }

    pub fn outcome(&self) -> Option<&Tool> {
        match &self.records.last()?.record {
            Record::Tool(tool) => Some(tool),
            _ => None,
        }
    }

    pub fn duration(&self) -> Option<Duration> {
        self.outcome().map(|tool| Duration::from_millis(tool.duration_ms))
    }

    /// A further field, from the first record that has it, or null.
    pub fn field(&self, name: &str) -> &Value {
        self.records.iter().find_map(|stored| field(&stored.record, name)).unwrap_or(&Value::Null)
    }

    pub fn list(&self, name: &str) -> impl Iterator<Item = &Value> {
        self.field(name).as_array().into_iter().flatten()
    }

    /// What was asked for.
    pub fn request(&self) -> &str {
        self.field("request").as_str().unwrap_or(&self.call.tool_name)
    }

    /// Whether its decision lies before the records that were read. A verification has none.
    pub fn lacks_start(&self) -> bool {
        matches!(self.records[0].record, Record::Tool(_) | Record::Connection(_)) && self.call.tool_name != "verify"
    }

    pub fn has_died(&self) -> bool {
        !self.field("pid").as_i64().is_some_and(|pid| is_alive(pid, self.started()))
    }
}

fn field<'a>(record: &'a Record, name: &str) -> Option<&'a Value> {
    match record {
        Record::Permission(Permission { extra, .. }) | Record::Tool(Tool { extra, .. }) => extra.get(name),
        Record::Connection(_) | Record::Recovery(_) => None,
    }
}

/// The calls that have begun and not ended.
#[derive(Default)]
pub struct Open(HashMap<Call, Vec<Entry>>);

impl Open {
    /// Takes the next record, and returns the call that it ends.
    pub fn add(&mut self, stored: Stored) -> Option<Entry> {
        let record = &stored.record;
        let (call, state) = match record {
            Record::Permission(permission) if permission.decision != "allow" => {
                (permission.call.clone(), State::Denied)
            }
            Record::Permission(permission) if has_outcome(permission) => (permission.call.clone(), State::Running),
            Record::Permission(Permission { call, .. }) | Record::Connection(Connection { call, .. }) => {
                (call.clone(), State::Allowed)
            }
            Record::Tool(tool) if tool.status == Status::Success => (tool.call.clone(), State::Success),
            Record::Tool(tool) => (tool.call.clone(), State::Error),
            Record::Recovery(_) => (Call::default(), State::Interrupted),
        };
        let mut attempts = self.0.remove(&call).unwrap_or_default();
        let is_own = |entry: &Entry| field(record, "pid").is_none_or(|pid| pid == entry.field("pid"));
        let mut entry = match attempts.iter().rposition(is_own).filter(|_| state != State::Running) {
            Some(at) => attempts.remove(at),
            None => Entry { call: call.clone(), state, records: Vec::new(), shown: 0 },
        };
        // A connection, or an approval that a running command got, does not end the call.
        if state != State::Allowed {
            entry.state = state;
        }
        entry.records.push(stored);
        let mut entry = Some(entry);
        attempts.extend(entry.take_if(|entry| entry.state == State::Running));
        if !attempts.is_empty() {
            self.0.insert(call, attempts);
        }
        entry
    }

    /// Oldest first.
    pub fn entries(&mut self) -> Vec<&mut Entry> {
        let mut entries: Vec<_> = self.0.values_mut().flatten().collect();
        entries.sort_by_key(|entry| entry.seq());
        entries
    }

    /// Ends the calls that began with these records, as interrupted. `seqs` is sorted.
    pub fn interrupt(&mut self, seqs: &[u64]) -> Vec<Entry> {
        let is_named = |entry: &mut Entry| seqs.binary_search(&entry.seq()).is_ok();
        let named = self.0.values_mut().flat_map(|attempts| attempts.extract_if(.., is_named));
        let mut ended: Vec<_> = named.map(|entry| Entry { state: State::Interrupted, ..entry }).collect();
        self.0.retain(|_, attempts| !attempts.is_empty());
        ended.sort_by_key(Entry::seq);
        ended
    }
}

/// Whether a `tool` record should follow.
fn has_outcome(permission: &Permission) -> bool {
    permission.extra.get("boundary").is_some_and(|boundary| boundary != "none")
}
