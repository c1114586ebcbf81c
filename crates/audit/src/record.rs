//! What a record says. The log stores text as given, so redact it first.

use std::time::SystemTime;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Further fields, stored beside the typed ones.
pub type Fields = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Record {
    Permission(Permission),
    Launch(Launch),
    Tool(Tool),
    Connection(Connection),
    Recovery(Recovery),
}

/// The tool call that a record is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Call {
    pub session_id: String,
    pub turn_id: String,
    pub tool_call_id: String,
    pub tool_name: String,
}

/// A decision, written before the action starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Permission {
    #[serde(flatten)]
    pub call: Call,
    pub mode: String,
    pub decision: String,
    pub reason: String,
    pub created_at: Timestamp,
    #[serde(flatten)]
    pub extra: Fields,
}

/// A process is about to act on a decision that another one made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Launch {
    #[serde(flatten)]
    pub call: Call,
    pub pid: u32,
    pub created_at: Timestamp,
}

/// How an action ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tool {
    #[serde(flatten)]
    pub call: Call,
    pub status: Status,
    pub error_code: Option<String>,
    pub started_at: Timestamp,
    pub completed_at: Timestamp,
    pub duration_ms: u64,
    #[serde(flatten)]
    pub extra: Fields,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Success,
    Error,
}

/// Something that happened to a connection of a running command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Connection {
    #[serde(flatten)]
    pub call: Call,
    /// An origin, a port of the host's, or a socket's path.
    pub origin: String,
    pub verdict: String,
    /// `opened`, `closed` or `refused`.
    pub event: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_sent: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_received: Option<u64>,
    /// The names of the secrets that were sent over it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    pub created_at: Timestamp,
}

/// The log's own note that it dropped the start of a record whose writer died.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recovery {
    pub dropped_bytes: u64,
    pub created_at: Timestamp,
}

impl Record {
    pub fn call(&self) -> Option<&Call> {
        match self {
            Self::Permission(Permission { call, .. }) | Self::Tool(Tool { call, .. }) => Some(call),
            Self::Launch(Launch { call, .. }) | Self::Connection(Connection { call, .. }) => Some(call),
            Self::Recovery(_) => None,
        }
    }

    /// When it was written.
    pub fn time(&self) -> Timestamp {
        match self {
            Self::Permission(record) => record.created_at,
            Self::Launch(record) => record.created_at,
            Self::Tool(record) => record.completed_at,
            Self::Connection(record) => record.created_at,
            Self::Recovery(record) => record.created_at,
        }
    }

    /// A further field that would repeat one of the record's own.
    pub(crate) fn clashing_field(&self) -> Option<&str> {
        const SHARED: [&str; 9] =
            ["type", "sessionId", "turnId", "toolCallId", "toolName", "version", "seq", "prev", "hash"];
        let (extra, own): (_, &[&str]) = match self {
            Self::Permission(record) => (&record.extra, &["mode", "decision", "reason", "createdAt"]),
            Self::Tool(record) => (&record.extra, &["status", "errorCode", "startedAt", "completedAt", "durationMs"]),
            Self::Launch(_) | Self::Connection(_) | Self::Recovery(_) => return None,
        };
        extra.keys().map(String::as_str).find(|key| SHARED.contains(key) || own.contains(key))
    }
}

/// A moment, stored as RFC 3339 in UTC, to the millisecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub SystemTime);

impl Timestamp {
    pub fn now() -> Self {
        Self(SystemTime::now())
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_millis(self.0))
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        humantime::parse_rfc3339(&String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}
