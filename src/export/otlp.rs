//! Records in OTLP's JSON encoding.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use toprope_audit::RawLine;

const INFO: (u8, &str) = (9, "INFO");
const WARN: (u8, &str) = (13, "WARN");

/// An `ExportLogsServiceRequest`.
pub fn request(records: Vec<Value>) -> Value {
    let resource = [
        ("service.name", json!("toprope")),
        ("service.version", json!(env!("CARGO_PKG_VERSION"))),
        ("host.name", json!(rustix::system::uname().nodename().to_string_lossy())),
        ("process.user.id", json!(rustix::process::getuid().as_raw())),
    ];
    let attributes: Value = resource.iter().filter_map(|(key, value)| attribute(key, value)).collect();
    let scope = json!({"scope": {"name": "toprope.audit", "version": "1"}, "logRecords": records});
    json!({"resourceLogs": [{"resource": {"attributes": attributes}, "scopeLogs": [scope]}]})
}

/// A `LogRecord`. Its body is the line itself, so that the chain can be checked where it arrives.
pub fn log_record(line: RawLine) -> Value {
    let record = line.record().map(|stored| stored.record);
    let fields: Value = serde_json::from_slice(line.bytes).unwrap_or_default();
    let kind = fields["type"].as_str().filter(|_| record.is_some()).unwrap_or("damaged");
    let is_trouble = matches!(kind, "damaged" | "recovery")
        || [("decision", "deny"), ("verdict", "deny"), ("status", "error")]
            .iter()
            .any(|(key, bad)| fields[key] == *bad)
        || fields["refusals"].is_array();
    let (severity, severity_text) = if is_trouble { WARN } else { INFO };
    let own = fields.as_object().into_iter().flatten().map(|(key, value)| attribute(&format!("toprope.{key}"), value));
    let usual = [attribute("session.id", &fields["sessionId"]), attribute("log.record.uid", &fields["hash"])];
    let mut log_record = json!({
        "observedTimeUnixNano": nanoseconds(SystemTime::now()),
        "severityNumber": severity,
        "severityText": severity_text,
        "eventName": format!("toprope.{kind}"),
        "body": {"stringValue": String::from_utf8_lossy(line.bytes.trim_ascii_end())},
        "attributes": usual.into_iter().chain(own).flatten().collect::<Value>(),
    });
    if let Some(record) = &record {
        log_record["timeUnixNano"] = nanoseconds(record.time().0).into();
    }
    if let Some(call) = record.as_ref().and_then(|record| record.call()) {
        let id = |of: Value, bytes: usize| Value::from(hex::encode(&Sha256::digest(of.to_string())[..bytes]));
        log_record["traceId"] = id(json!(call.session_id), 16);
        log_record["spanId"] = id(json!([call.turn_id, call.tool_call_id]), 8);
    }
    log_record
}

/// `None` for a list or an object, which few back ends can search. The body has those.
fn attribute(key: &str, value: &Value) -> Option<Value> {
    let value = match value {
        Value::String(text) => json!({"stringValue": text}),
        Value::Bool(truth) => json!({"boolValue": truth}),
        number => json!({"intValue": number.as_i64()?.to_string()}),
    };
    Some(json!({"key": key, "value": value}))
}

fn nanoseconds(time: SystemTime) -> String {
    u64::try_from(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos()).unwrap_or(u64::MAX).to_string()
}
