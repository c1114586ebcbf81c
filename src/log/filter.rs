//! Which calls to show.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::calls::{Entry, State};

#[derive(Default, clap::Args)]
pub struct Filter {
    /// Only this session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only this turn
    #[arg(long, value_name = "ID")]
    turn: Option<String>,
    /// Only this call
    #[arg(long, value_name = "ID")]
    call: Option<String>,
    /// Begun at or after this: an age such as 2h, or a UTC date or time such as 2026-05-01T09:30:00Z
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<SystemTime>,
    /// Begun before this
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    until: Option<SystemTime>,
    /// With this verdict, from the policy or from a person
    #[arg(long, value_parser = ["allow", "ask", "deny"], ignore_case = true)]
    verdict: Option<String>,
    /// Of this tool, such as bash or undo
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// That ended this way
    #[arg(long, ignore_case = true)]
    status: Option<State>,
    /// That named, changed or were refused this path or one beneath it
    #[arg(long, value_name = "PATH", value_parser = resolved)]
    path: Option<PathBuf>,
    /// That named or tried an origin with this text in it
    #[arg(long, value_name = "TEXT")]
    origin: Option<String>,
    /// That took at least this long, such as 500ms
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    slower_than: Option<Duration>,
}

impl Filter {
    pub fn of_session(session: Option<String>) -> Self {
        Self { session, ..Self::default() }
    }

    /// The narrowest id that is asked for, and its field.
    pub fn id(&self) -> Option<(&str, &str)> {
        let ids = [("toolCallId", &self.call), ("turnId", &self.turn), ("sessionId", &self.session)];
        ids.into_iter().find_map(|(key, id)| Some((key, id.as_deref()?)))
    }

    /// Text that every record of a matching call holds.
    pub fn text(&self) -> String {
        self.id().map(|(key, id)| format!("\"{key}\":{}", json!(id))).unwrap_or_default()
    }

    pub fn matches(&self, entry: &Entry) -> bool {
        let call = &entry.call;
        let ids = [(&self.session, &call.session_id), (&self.turn, &call.turn_id), (&self.call, &call.tool_call_id)];
        ids.iter().all(|(wanted, id)| wanted.as_ref().is_none_or(|wanted| wanted == *id))
            && self.since.is_none_or(|since| entry.started() >= since)
            && self.until.is_none_or(|until| entry.started() < until)
            && self.verdict.as_ref().is_none_or(|verdict| has_verdict(entry, &verdict.to_lowercase()))
            && self.tool.as_ref().is_none_or(|tool| tool.eq_ignore_ascii_case(&call.tool_name))
            && self.status.is_none_or(|status| status == entry.state)
            && self.path.as_ref().is_none_or(|path| has_path(entry, path))
            && self.origin.as_ref().is_none_or(|origin| has_origin(entry, &origin.to_lowercase()))
            && self.slower_than.is_none_or(|least| entry.duration().is_some_and(|took| took >= least))
    }
}

fn has_verdict(entry: &Entry, verdict: &str) -> bool {
    entry.permissions().any(|record| record.decision == verdict || record.extra.get("verdict") == Some(&json!(verdict)))
}

fn has_path(entry: &Entry, wanted: &Path) -> bool {
    let targets = entry.list("effects").chain(entry.list("refusals")).map(|item| &item["target"]);
    let paths = targets.chain(["held", "paths", "files"].into_iter().flat_map(|name| entry.list(name)));
    paths.filter_map(|path| path.as_str()).any(|path| Path::new(path).starts_with(wanted))
}

fn has_origin(entry: &Entry, wanted: &str) -> bool {
    let named = entry.list("effects").filter(|effect| effect["kind"] == "network");
    let named = named.filter_map(|effect| effect["target"].as_str());
    named.chain(entry.connections().map(|tried| &*tried.origin)).any(|origin| origin.to_lowercase().contains(wanted))
}

pub fn moment(text: &str) -> Result<SystemTime, &'static str> {
    let ago = humantime::parse_duration(text).ok().and_then(|age| SystemTime::now().checked_sub(age));
    ago.or_else(|| humantime::parse_rfc3339_weak(text).ok())
        .or_else(|| humantime::parse_rfc3339(&format!("{text}T00:00:00Z")).ok())
        .ok_or("give an age such as 2h, or a UTC date or time such as 2026-05-01 or 2026-05-01T09:30:00Z")
}

/// The path as records spell it. A link to a directory stands for the directory.
fn resolved(text: &str) -> std::io::Result<PathBuf> {
    let path = crate::options::typed_path(Path::new(text))?;
    Ok(if path.is_dir() { path.canonicalize()? } else { path })
}
