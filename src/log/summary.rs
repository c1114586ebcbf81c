//! What was denied most, and what was slowest.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use super::calls::{Entry, State};
use super::tree::{text, took};
use crate::output::print;

const MOST_LISTED: usize = 10;

#[derive(Default)]
pub struct Summary {
    calls: u64,
    denied: u64,
    failed: u64,
    interrupted: u64,
    /// By rule and target.
    denials: BTreeMap<(String, String), u64>,
    slowest: Vec<(Reverse<Duration>, String)>,
}

impl Summary {
    pub fn add(&mut self, entry: &Entry) {
        // A recovery, or what a person did to toprope itself, is no call.
        if entry.call.tool_name.is_empty() || entry.call.tool_name.starts_with("toprope.") {
            return;
        }
        self.calls += 1;
        self.denied += u64::from(entry.state == State::Denied);
        self.failed += u64::from(entry.state == State::Error);
        self.interrupted += u64::from(entry.state == State::Interrupted);
        let whole = (entry.state == State::Denied).then(|| (text(entry.field("rule")), entry.request()));
        let inside = entry.list("refusals").map(|refusal| (text(&refusal["rule"]), text(&refusal["target"])));
        let refused = entry.connections().filter(|connection| connection.event == "refused");
        let refused = refused.map(|connection| (connection.rule.as_deref().unwrap_or_default(), &*connection.origin));
        // A call counts once, however often it tried.
        let mut denials: Vec<_> = whole.into_iter().chain(inside).chain(refused).collect();
        denials.sort_unstable();
        denials.dedup();
        for (rule, target) in denials {
            *self.denials.entry((rule.to_owned(), target.to_owned())).or_default() += 1;
        }
        if let Some(duration) = entry.duration() {
            self.slowest.push((Reverse(duration), format!("{}  {}", entry.call.tool_call_id, entry.request())));
            self.slowest.sort();
            self.slowest.truncate(MOST_LISTED);
        }
    }

    pub fn print(self) -> io::Result<()> {
        let Self { calls, denied, failed, interrupted, denials, slowest } = self;
        print(format_args!("Calls: {calls}, of which {denied} denied, {failed} failed and {interrupted} interrupted"))?;
        let mut denials: Vec<_> = denials.into_iter().collect();
        denials.sort_by_key(|(_, count)| Reverse(*count));
        let denials = denials.iter().take(MOST_LISTED);
        let denials = denials.map(|((rule, target), count)| format!("{count:>9}  {target} [{rule}]")).collect();
        section("Denied or refused most often", denials)?;
        section("Slowest", slowest.iter().map(|(time, call)| format!("{:>9}  {call}", took(Some(time.0)))).collect())
    }
}

fn section(title: &str, lines: Vec<String>) -> io::Result<()> {
    if lines.is_empty() {
        return Ok(());
    }
    ["", title].into_iter().chain(lines.iter().map(String::as_str)).try_for_each(print)
}
