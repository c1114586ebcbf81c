//! Claude Code.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::json;
use toprope_gate::Verdict;
use toprope_gate::policy::AgentRule;
use toprope_gate::policy::import::from_user_settings;

use super::settings::{Part, Piece};
use super::{Host, OwnPlace, files_in, parse_settings, read_settings, variable};
use crate::output::Failure;

pub const SETTINGS: &str = "settings.json";
/// Variables that make it skip hooks. A workspace's settings can set them.
pub const HOOKLESS: [&str; 2] = ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"];
const EVENTS: [&str; 6] =
    ["PreToolUse", "Stop", "UserPromptExpansion", "PostToolUse", "PostToolUseFailure", "SessionEnd"];

pub fn pieces(dir: &Path, managed: bool, binary: &Path) -> Vec<Piece> {
    let hooks = Host::Claude.hooks(binary, &EVENTS);
    let env = serde_json::Value::from_iter(HOOKLESS.map(|name| (name, "0")));
    vec![match managed {
        true => Piece::whole(
            dir.join("managed-settings.d/toprope.json"),
            format!("{:#}\n", json!({"env": env, "hooks": hooks})),
        ),
        false => Piece { path: dir.join(SETTINGS), part: Part::Hooks { hooks, switch: None, flag: None } },
    }]
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    permissions: Permissions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Permissions {
    deny: Vec<String>,
    ask: Vec<String>,
}

pub fn rules(dir: &Path, root: &Path) -> Result<Vec<AgentRule>, Failure> {
    let managed = Host::Claude.managed_dir();
    let mut files =
        vec![dir.join(SETTINGS), root.join(".claude/settings.json"), root.join(".claude/settings.local.json")];
    if managed.exists() {
        files.push(managed.join("managed-settings.json"));
        files.extend(files_in(&managed.join("managed-settings.d"), "json"));
    }
    let mut found = Vec::new();
    for file in files {
        found.push((read_settings::<Settings>(&file)?.permissions, file));
    }
    found.extend(from_command_line(root)?);

    let mut rules = Vec::new();
    for (at, (Permissions { deny, ask }, source)) in found.into_iter().enumerate() {
        let all =
            deny.into_iter().map(|rule| (Verdict::Deny, rule)).chain(ask.into_iter().map(|rule| (Verdict::Ask, rule)));
        // Claude Code holds a command to these kinds of rule, and to no others.
        let binds =
            |rule: &str| rule == "Bash" || ["Bash(", "Read(", "Edit("].iter().any(|kind| rule.starts_with(kind));
        for (verdict, written) in all.filter(|(_, rule)| binds(rule.trim())) {
            let rule = if at == 0 { from_user_settings(written.clone()) } else { written.clone() };
            rules.push(AgentRule { verdict, rule, written, source: source.clone() });
        }
    }
    Ok(rules)
}

/// The rules of `--disallowedTools` and `--settings`, where the system shows another process's arguments.
fn from_command_line(root: &Path) -> Result<Vec<(Permissions, PathBuf)>, Failure> {
    let pid = std::env::var("CLAUDE_PID").ok().and_then(|pid| pid.parse::<u32>().ok());
    let bytes = pid.and_then(|pid| std::fs::read(format!("/proc/{pid}/cmdline")).ok()).unwrap_or_default();
    let (mut found, mut option) = (Vec::new(), "");
    let text = String::from_utf8_lossy(&bytes);
    for word in text.split('\0') {
        let mut value = word;
        if word.starts_with('-') {
            (option, value) = word.split_once('=').unwrap_or((word, ""));
        }
        let source = PathBuf::from(format!("claude {option}"));
        match option {
            _ if value.is_empty() => continue,
            "--disallowedTools" | "--disallowed-tools" => {
                let mut depth = 0;
                let ends_rule = |c: char| {
                    depth += i32::from(c == '(') - i32::from(c == ')');
                    depth <= 0 && matches!(c, ',' | ' ')
                };
                let deny = value.split(ends_rule).map(str::to_owned).collect();
                found.push((Permissions { deny, ask: Vec::new() }, source));
                continue;
            }
            "--settings" if value.trim_start().starts_with('{') => {
                found.push((parse_settings::<Settings>(&source, value)?.permissions, source));
            }
            "--settings" => found.push((read_settings::<Settings>(&root.join(value))?.permissions, root.join(value))),
            _ => {}
        }
        option = "";
    }
    Ok(found)
}

pub fn own_places(dir: &Path, transcript: Option<&Path>) -> Vec<OwnPlace> {
    let mut places = vec![OwnPlace::notes(dir, "plans")];
    places.extend([OwnPlace::readable(&dir.join("skills"), ""), OwnPlace::readable(&dir.join("plugins"), "cache")]);
    // The transcript is `projects/PROJECT/SESSION.jsonl`.
    let session = transcript.map(|path| path.with_extension(""));
    if let Some(session) = session
        && let Ok(names) = session.strip_prefix(dir.join("projects"))
    {
        let base = variable("CLAUDE_CODE_TMPDIR").unwrap_or_else(std::env::temp_dir);
        let temporary = base.join(format!("claude-{}", rustix::process::getuid().as_raw()));
        let session = Path::new("projects").join(names);
        places.extend([
            OwnPlace::scratch(&temporary, names.join("scratchpad")),
            OwnPlace::readable(&temporary, names.join("tasks")),
            OwnPlace::notes(dir, session.with_file_name("memory")),
            OwnPlace::readable(dir, session.join("tool-results")),
        ]);
    }
    places
}
