//! JSON-RPC messages, one a line.

use rmcp::model::{ErrorCode, ErrorData};
use serde_json::{Value, json};
use toprope_gate::policy::request::{SIZE_LIMIT, check_breadth, json_fault};

use super::json;

pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Request,
    Notification,
    Response,
}

/// What is judged is `value` and what is passed on is `text`, so the text must have no other reading.
pub struct Message {
    pub text: String,
    pub value: Value,
    pub kind: Kind,
}

/// Why a line is no message.
pub struct Fault {
    pub code: ErrorCode,
    pub why: String,
    /// Its id, if that much can be read.
    pub id: Value,
    /// It began as a message does, so somebody probably waits for it.
    pub was_meant: bool,
    pub start: String,
}

impl Fault {
    fn new(code: ErrorCode, why: impl Into<String>, text: &str, id: Value) -> Self {
        let start = toprope_secrets::redact(&text[..text.floor_char_boundary(4096)]).chars().take(200).collect();
        let was_meant = ["{\"jsonrpc\"", "{\"result\"", "{\"id\""].iter().any(|opening| text.starts_with(opening));
        Self { code, why: why.into(), id, was_meant, start }
    }

    pub fn too_large(start: &[u8]) -> Self {
        let start = String::from_utf8_lossy(&start[..start.len().min(4096)]);
        Self {
            was_meant: true,
            ..Self::new(ErrorCode::INVALID_REQUEST, "it is larger than 16 MiB", &start, Value::Null)
        }
    }
}

impl Message {
    pub fn parse(text: String) -> Result<Self, Box<Fault>> {
        let fault = |code, why: &str, text: &str| {
            let id = json::get(text, &["id"]).and_then(|id| serde_json::from_str(id).ok());
            Box::new(Fault::new(code, why, text, id.filter(is_id).unwrap_or_default()))
        };
        check_breadth(&text).map_err(|why| fault(ErrorCode::INVALID_REQUEST, why, &text))?;
        let (text, value): (_, Value) = match serde_json::from_str(&text) {
            Ok(value) => (text, value),
            Err(_) => {
                let text = json::with_whole_characters(&text);
                match serde_json::from_str(&text) {
                    Ok(value) => (text, value),
                    Err(error) if error.to_string().starts_with("recursion") => {
                        return Err(fault(ErrorCode::INVALID_REQUEST, &json_fault(&error), &text));
                    }
                    Err(error) => {
                        return Err(fault(ErrorCode::PARSE_ERROR, &format!("it is not JSON ({error})"), &text));
                    }
                }
            }
        };
        let has = |name| value.get(name).is_some();
        let is_answer = has("result") || has("error");
        let kind = match (value["method"].is_string(), has("id")) {
            _ if value.is_array() => Err("it is a batch; send one message a line"),
            _ if value["jsonrpc"] != "2.0" => Err("it is no JSON-RPC 2.0 message"),
            _ if json::repeats_a_name(&text, &value) => Err("an object in it has two fields of one name"),
            (true, true) if !is_answer && is_id(&value["id"]) => Ok(Kind::Request),
            (true, false) if !is_answer => Ok(Kind::Notification),
            (false, _) if has("result") != has("error") && !has("method") => Ok(Kind::Response),
            _ => Err("it is no request, notification or response"),
        };
        match kind {
            // Between tokens these are spaces to JSON, and the end of a line to some readers.
            Ok(kind) if text.contains(['\r', '\n']) => Ok(Self { text: text.replace(['\r', '\n'], " "), value, kind }),
            Ok(kind) => Ok(Self { text, value, kind }),
            Err(why) => Err(fault(ErrorCode::INVALID_REQUEST, why, &text)),
        }
    }

    /// A message of toprope's own.
    pub fn new(kind: Kind, mut value: Value) -> Self {
        value["jsonrpc"] = "2.0".into();
        Self { text: value.to_string(), value, kind }
    }

    pub fn error(id: &Value, error: ErrorData) -> Self {
        Self::new(Kind::Response, json!({"id": id, "error": error}))
    }

    pub fn id(&self) -> &Value {
        &self.value["id"]
    }

    pub fn method(&self) -> &str {
        self.value["method"].as_str().unwrap_or_default()
    }

    pub fn params(&self) -> &Value {
        &self.value["params"]
    }

    pub fn meta(&self) -> &Value {
        &self.params()["_meta"]
    }

    /// Whether it is of 2026-07-28 or later, where each request says its revision.
    pub fn is_modern(&self) -> bool {
        self.meta().get(VERSION).is_some()
    }

    /// Puts JSON text at `path`, or removes what is there.
    pub fn set(&mut self, path: &[&str], value: Option<&str>) {
        self.text = json::set(&self.text, path, value);
        self.value = serde_json::from_str(&self.text).unwrap_or_default();
    }
}

fn is_id(value: &Value) -> bool {
    value.is_string() || value.is_number()
}

/// Cuts a stream into lines, holding no more than the largest message.
#[derive(Default)]
pub struct Lines {
    held: Vec<u8>,
    is_skipping: bool,
}

impl Lines {
    /// An empty piece is the stream's end.
    pub fn feed(&mut self, piece: &[u8], mut emit: impl FnMut(Result<Message, Box<Fault>>)) {
        let piece: &[u8] = if piece.is_empty() { b"\n" } else { piece };
        for part in piece.split_inclusive(|byte| *byte == b'\n') {
            if !self.is_skipping && self.held.len() + part.len() > SIZE_LIMIT {
                emit(Err(Fault::too_large(&std::mem::take(&mut self.held)).into()));
                self.is_skipping = true;
            }
            if !self.is_skipping {
                self.held.extend_from_slice(part);
            }
            if part.ends_with(b"\n") {
                self.is_skipping = false;
                let line = std::mem::take(&mut self.held);
                match String::from_utf8_lossy(&line).trim_start_matches('\u{feff}').trim() {
                    "" => {}
                    line => emit(Message::parse(line.to_owned())),
                }
            }
        }
    }
}
