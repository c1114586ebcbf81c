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
    /// Put to a person, or left to the agent's own prompt, with no answer on record
    Asked,
    /// Allowed, with no outcome on record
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
            Record::Tool(record) => record.started_at.0,
            other => other.time().0,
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
        matches!(self.records[0].record, Record::Launch(_) | Record::Tool(_) | Record::Connection(_))
            && self.call.tool_name != "verify"
    }

    pub fn has_died(&self) -> bool {
        (self.state == State::Running || self.is_waiting())
            && !self.runner().is_some_and(|(pid, then)| is_alive(pid, then))
    }

    /// Whether its last word is that its own process put a question to a person.
    fn is_waiting(&self) -> bool {
        self.records.last().is_some_and(|stored| field(&stored.record, "waiting").is_some())
    }

    /// The last process that wrote for it, and when.
    fn runner(&self) -> Option<(i64, SystemTime)> {
        self.records.iter().rev().find_map(|stored| Some((pid(&stored.record)?, stored.record.time().0)))
    }

    /// Whether more of it may follow. A person's own acts have no boundary, and nothing follows them.
    fn is_open(&self) -> bool {
        match self.state {
            State::Running | State::Asked => true,
            State::Allowed => !self.field("boundary").is_null(),
            _ => false,
        }
    }

    /// Whether the next word may come from any process: a hook decides, and another launches or reports.
    fn is_handed_over(&self) -> bool {
        (self.state == State::Asked && !self.is_waiting())
            || (self.state == State::Allowed && self.field("handedOver") == true)
    }
}

fn pid(record: &Record) -> Option<i64> {
    match record {
        Record::Launch(launch) => Some(launch.pid.into()),
        other => field(other, "pid")?.as_i64(),
    }
}

fn field<'a>(record: &'a Record, name: &str) -> Option<&'a Value> {
    match record {
        Record::Permission(Permission { extra, .. }) | Record::Tool(Tool { extra, .. }) => extra.get(name),
        Record::Launch(_) | Record::Connection(_) | Record::Recovery(_) => None,
    }
}

/// The calls that have begun and not ended.
#[derive(Default)]
pub struct Open(HashMap<Call, Vec<Entry>>);

impl Open {
    /// Takes the next record, and returns the call that it ends.
    pub fn add(&mut self, stored: Stored) -> Option<Entry> {
        let record = &stored.record;
        let (call, state) = (record.call().cloned().unwrap_or_default(), state_after(record));
        let mut attempts = self.0.remove(&call).unwrap_or_default();
        let mut entry = match continued(&attempts, record) {
            Some(at) => attempts.remove(at),
            None => Entry { call: call.clone(), state, records: Vec::new(), shown: 0 },
        };
        // A connection, or an approval that a running command got, does not end the call.
        if state != State::Allowed || entry.state == State::Asked {
            entry.state = state;
        }
        entry.records.push(stored);
        let mut entry = Some(entry);
        attempts.extend(entry.take_if(|entry| entry.is_open()));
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

fn state_after(record: &Record) -> State {
    let runs_here =
        || field(record, "boundary").is_some_and(|own| own != "none") && field(record, "handedOver").is_none();
    match record {
        Record::Permission(permission) => match permission.decision.as_str() {
            "allow" if runs_here() => State::Running,
            "allow" => State::Allowed,
            "ask" => State::Asked,
            _ => State::Denied,
        },
        Record::Launch(_) => State::Running,
        Record::Connection(_) => State::Allowed,
        Record::Tool(tool) if tool.status == Status::Success => State::Success,
        Record::Tool(_) => State::Error,
        Record::Recovery(_) => State::Interrupted,
    }
}

/// Which of the open attempts at its call a record belongs to, unless it begins another.
fn continued(attempts: &[Entry], record: &Record) -> Option<usize> {
    let is_own = |entry: &Entry| pid(record).is_none_or(|own| entry.runner().is_some_and(|(pid, _)| pid == own));
    let handed_over = attempts.iter().rposition(Entry::is_handed_over);
    let answered = attempts.iter().rposition(|entry| entry.is_waiting() && is_own(entry));
    match (record, state_after(record)) {
        (_, State::Asked) => None,
        (Record::Permission(_), _) if answered.is_some() => answered,
        _ if field(record, "handedOver").is_some() => None,
        (Record::Launch(_), _) => handed_over,
        // A decision that lets something begin.
        (Record::Permission(_), _) if field(record, "boundary").is_some() => handed_over,
        _ => attempts.iter().rposition(is_own).or(handed_over),
    }
}
