//! Codex.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;

use serde_json::{Value, json};
use toprope_gate::Mode;
use toprope_gate::policy::AgentRule;
use toprope_gate::policy::import::Import;

use super::settings::{Part, Piece};
use super::{Host, files_in, read_optional};
use crate::output::Failure;

pub const HOOKS: &str = "hooks.json";
pub const RULES: &str = "rules/toprope.rules";
const EVENTS: [&str; 5] = ["PreToolUse", "Stop", "PostToolUse", "UserPromptSubmit", "SessionEnd"];
/// A turn's context is written as the turn starts, so it is this near the transcript's end.
const CONTEXT_WITHIN: u64 = 1 << 20;

pub fn pieces(dir: &Path, managed: bool, binary: &Path) -> Vec<Piece> {
    let hooks = Host::Codex.hooks(binary, &EVENTS);
    let rule = format!(
        "# Written by `toprope init`. The launcher makes a sandbox of its own, and runs nothing without a ticket.\n\
         prefix_rule(pattern=[{}, \"launch\"], decision=\"allow\")\n",
        json!(binary.to_string_lossy())
    );
    let registration = match managed {
        true => Piece { path: dir.join("requirements.toml"), part: Part::Requirements(hooks) },
        false => Piece { path: dir.join(HOOKS), part: Part::Hooks { hooks, switch: None, flag: None } },
    };
    vec![registration, Piece::whole(dir.join(RULES), rule)]
}

pub fn rules(dir: &Path, root: &Path, home: &Path) -> Result<Vec<AgentRule>, Failure> {
    let projects = root.ancestors().take_while(|dir| !home.starts_with(dir)).map(|dir| dir.join(".codex"));
    let dirs = [dir.to_owned(), Host::Codex.managed_dir().to_owned()].into_iter().chain(projects);
    let mut rules = Vec::new();
    for source in dirs.flat_map(|dir| files_in(&dir.join("rules"), "rules")) {
        let text = read_optional(&source)?.unwrap_or_default();
        // Most files hold only what was allowed at prompts.
        if text.contains("forbidden") || text.contains("prompt") {
            let mut import = Import::default();
            import.add(&source, &text, home)?;
            rules.extend(import.restrictions().map(|(verdict, rule)| AgentRule {
                verdict,
                rule: rule.to_owned(),
                written: rule.to_owned(),
                source: source.clone(),
            }));
        }
    }
    Ok(rules)
}

/// The transcript's entries from its last `within` bytes that hold `kind` as a type.
fn entries(transcript: &Path, within: u64, kind: &str) -> impl Iterator<Item = Value> {
    let open = || {
        let mut file = File::open(transcript).ok()?;
        file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(within))).ok()?;
        Some(BufReader::new(file).split(b'\n').map_while(Result::ok))
    };
    let mark = format!("\"type\":\"{kind}\"");
    let marked = open().into_iter().flatten().filter(move |line| String::from_utf8_lossy(line).contains(&mark));
    marked.filter_map(|line| serde_json::from_slice(&line).ok())
}

/// The launcher leaves Codex's sandbox, so a read-only one must become a mode of toprope's.
pub fn turn_mode(transcript: &Path) -> Option<Mode> {
    let entry =
        entries(transcript, CONTEXT_WITHIN, "turn_context").filter(|entry| entry["type"] == "turn_context").last()?;
    let context = &entry["payload"];
    if context["collaboration_mode"]["mode"] == "plan" {
        return Some(Mode::Plan);
    }
    (context["sandbox_policy"]["type"] == "read-only").then_some(Mode::Ask)
}

pub fn has_searched(transcript: &Path) -> bool {
    entries(transcript, u64::MAX, "web_search_call").any(|entry| entry["payload"]["type"] == "web_search_call")
}
