//! One HTTP exchange on a line to the proxy. It is HTTP/1.0, so a body simply runs to the line's end.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use base64::Engine;
use serde_json::Value;
use toprope_gate::policy::request::SIZE_LIMIT;

use crate::mcp::message::Message;

pub type Headers = Vec<(String, String)>;

pub struct Response<'a> {
    pub status: u16,
    headers: Headers,
    body: BufReader<&'a UnixStream>,
}

/// Where a stream of events can be taken up again.
#[derive(Default)]
pub struct Position {
    pub last_id: Option<String>,
    pub retry: Option<Duration>,
}

/// A value as a header can carry it, in the protocol's wrapping if need be.
fn carried(value: &str) -> String {
    let is_plain = value.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && value.trim() == value;
    if is_plain && !(value.starts_with("=?base64?") && value.ends_with("?=")) {
        return value.to_owned();
    }
    format!("=?base64?{}?=", base64::engine::general_purpose::STANDARD.encode(value))
}

/// The headers in which a request of 2026-07-28 repeats parts of its body. `schema` is that of a called tool's input.
pub fn routing(message: &Message, schema: Option<&Value>) -> Headers {
    fn marked(schema: &Value, input: &Value, headers: &mut Headers) {
        for (name, own) in schema["properties"].as_object().into_iter().flatten() {
            let is_token = |name: &&str| {
                name.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"(),/:;<=>?@[\\]{}".contains(&byte))
            };
            let value = match &input[name] {
                Value::String(text) => Some(text.clone()),
                value => (value.is_number() || value.is_boolean()).then(|| value.to_string()),
            };
            let header = own["x-mcp-header"].as_str().filter(is_token).map(|header| format!("Mcp-Param-{header}"));
            headers.extend(header.zip(value));
            marked(own, &input[name], headers);
        }
    }
    let (method, params) = (message.method(), message.params());
    let key = match method.split('/').next() {
        Some("resources" | "skills") => "uri",
        Some("tasks") => "taskId",
        _ => "name",
    };
    let mut headers = vec![("Mcp-Method".to_owned(), method.to_owned())];
    headers.extend(params[key].as_str().map(|name| ("Mcp-Name".to_owned(), name.to_owned())));
    schema.into_iter().for_each(|schema| marked(schema, &params["arguments"], &mut headers));
    headers
}

pub fn exchange<'a>(mut line: &'a UnixStream, start: &str, headers: &Headers, body: &str) -> io::Result<Response<'a>> {
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {}\r\n", carried(value))).collect();
    let fixed = concat!(
        "Accept: application/json, text/event-stream\r\nContent-Type: application/json\r\nUser-Agent: toprope/",
        env!("CARGO_PKG_VERSION")
    );
    let request = format!("{start} HTTP/1.0\r\n{headers}{fixed}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    // The proxy may refuse before it has read everything, and its reason is the better one.
    let _ = line.write_all(request.as_bytes());
    let mut body = BufReader::new(line);
    let mut head = body.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let status = head.next().and_then(|first| first.split(' ').nth(1)?.parse().ok());
    let status = status.ok_or_else(|| io::Error::other("the connection ended with no response"))?;
    let field = |line: String| line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()));
    Ok(Response { status, headers: head.filter_map(field).collect(), body })
}

fn too_large() -> io::Error {
    io::Error::other("it sent a message that is larger than 16 MiB")
}

impl Response<'_> {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    pub fn is_stream(&self) -> bool {
        self.header("content-type").is_some_and(|kind| kind.to_lowercase().starts_with("text/event-stream"))
    }

    pub fn text(self) -> io::Result<String> {
        let mut all = Vec::new();
        let length = self.body.take(SIZE_LIMIT as u64 + 1).read_to_end(&mut all)?;
        if length > SIZE_LIMIT { Err(too_large()) } else { Ok(String::from_utf8_lossy(&all).into_owned()) }
    }

    /// The data of the next event that has some. `None` at the stream's end.
    pub fn event(&mut self, position: &mut Position) -> io::Result<Option<String>> {
        let (mut data, mut bytes, mut id) = (String::new(), Vec::new(), None);
        loop {
            bytes.clear();
            // A broken connection is an end like any other, and can be taken up again.
            if !matches!(self.body.by_ref().take(SIZE_LIMIT as u64 + 1).read_until(b'\n', &mut bytes), Ok(1..)) {
                return Ok(None);
            } else if data.len() + bytes.len() > SIZE_LIMIT {
                return Err(too_large());
            }
            let line = String::from_utf8_lossy(&bytes);
            let line = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
            match line.split_once(':').map(|(name, value)| (name, value.strip_prefix(' ').unwrap_or(value))) {
                Some(("data", value)) => data.extend([value, "\n"]),
                Some(("id", value)) => id = Some(value.to_owned()),
                Some(("retry", value)) => position.retry = value.parse().ok().map(Duration::from_millis),
                None if line.is_empty() => {
                    position.last_id = id.take().or(position.last_id.take());
                    if !data.trim().is_empty() {
                        return Ok(Some(data));
                    }
                }
                _ => {}
            }
        }
    }
}
