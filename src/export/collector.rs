//! A collector's address and headers, and what its answers mean.

use std::fmt;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use serde_json::Value;
use toprope_egress::{Denial, Poster};
use toprope_gate::policy::origin::Address;

use crate::output::Failure;

const LOGS_PATH: &str = "/v1/logs";
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub struct Collector {
    address: Address,
    headers: HeaderMap,
    poster: Poster,
}

/// Why a batch did not arrive.
pub struct Unsent {
    /// Follows the collector's name.
    pub why: String,
    /// The least time to wait, if trying again can help.
    pub retry_after: Option<Duration>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(format!("OTEL_EXPORTER_OTLP_{name}")).ok().filter(|value| !value.trim().is_empty())
}

impl Collector {
    /// The one at `url`, or else where OpenTelemetry's variables say.
    pub fn new(url: Option<String>) -> Result<Self, Failure> {
        let invalid = |why: String| Failure::Invalid(format!("the collector's address is not valid: {why}"));
        let whole = variable("LOGS_ENDPOINT").filter(|_| url.is_none());
        let is_base = whole.is_none();
        let url = whole.or(url).or_else(|| variable("ENDPOINT")).ok_or_else(|| {
            Failure::Invalid("name a collector with --otlp URL, or a session to bundle with --session ID".into())
        })?;
        let mut address = Address::parse(url.trim()).map_err(|error| invalid(error.to_string()))?;
        if !matches!(address.origin.scheme(), "http" | "https") {
            return Err(invalid("it must start with http:// or https://".into()));
        }
        let (path, query) = address.rest.split_at(address.rest.find('?').unwrap_or(address.rest.len()));
        if is_base {
            address.rest = format!("{}{LOGS_PATH}{query}", path.trim_end_matches('/').trim_end_matches(LOGS_PATH));
        }
        let poster = Poster::new(&std::env::vars_os().collect()).map_err(|denial| Failure::Invalid(denial.reason))?;
        Ok(Self { address, headers: headers()?, poster })
    }

    pub fn address(&self) -> String {
        self.address.to_string()
    }

    /// Gives the number of records that it rejected and its reason, if there were any.
    pub fn send(&self, request: &Value) -> Result<Option<(u64, String)>, Unsent> {
        let unreached = |Denial { reason, remedy, .. }| Unsent {
            why: format!("cannot be reached: {reason} ({})", remedy.unwrap_or_default()),
            retry_after: Some(Duration::ZERO),
        };
        let sent = self.poster.post(&self.address, self.headers.clone(), request.to_string().into_bytes());
        let (head, body) = sent.map_err(unreached)?.into_parts();
        let answer = serde_json::from_slice::<Value>(&body).unwrap_or_default();
        let text = |value: &Value| value.as_str().unwrap_or_default().chars().take(300).collect::<String>();
        if !head.status.is_success() {
            let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let least = Duration::from_secs(seconds.unwrap_or(0)).min(LONGEST_RETRY_AFTER);
            let may_pass = head.status.is_server_error() || matches!(head.status.as_u16(), 408 | 429);
            let why = format!("answered {} {}", head.status, text(&answer["message"]));
            return Err(Unsent { why: why.trim_end().to_owned(), retry_after: may_pass.then_some(least) });
        }
        // A login page says 200 too.
        if !body.is_empty() && !answer.is_object() {
            let why = "did not answer in OTLP; collectors take OTLP over HTTP on port 4318".to_owned();
            return Err(Unsent { why, retry_after: Some(Duration::ZERO) });
        }
        let partial = &answer["partialSuccess"];
        let rejected = &partial["rejectedLogRecords"];
        let rejected = rejected.as_u64().or_else(|| rejected.as_str()?.parse().ok()).filter(|&count| count > 0);
        Ok(rejected.map(|count| (count, text(&partial["errorMessage"]))))
    }
}

/// Only the origin: the rest may hold a key.
impl fmt::Display for Collector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the collector at {}", self.address.origin)
    }
}

/// They come from the environment, where other users cannot read them.
fn headers() -> Result<HeaderMap, Failure> {
    let listed = variable("LOGS_HEADERS").or_else(|| variable("HEADERS")).unwrap_or_default();
    let header = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let value: Vec<u8> = percent_encoding::percent_decode_str(value.trim()).collect();
        Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value).ok()?))
    };
    let headers: Option<HeaderMap> = listed.split(',').filter(|pair| !pair.trim().is_empty()).map(header).collect();
    let mut headers = headers
        .ok_or_else(|| Failure::Invalid("OTEL_EXPORTER_OTLP_HEADERS must be NAME=VALUE pairs between commas".into()))?;
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(headers)
}
