//! opencode. It has plugins and no hooks, so a small plugin sends its events in Claude Code's form.

use std::path::Path;

use serde_json::json;
use toprope_gate::Verdict;
use toprope_gate::policy::{AgentLimits, AgentRule, quoted};

use super::settings::{Part, Piece};
use super::{OwnPlace, variable};

pub const PLUGIN: &str = "plugins/toprope.js";

pub fn pieces(dir: &Path, managed: bool, binary: &Path) -> Vec<Piece> {
    let binary = binary.to_string_lossy();
    let plugin = format!(
        "// Written by `toprope init`.\nconst binary = {};\nconst launcher = {};\n{}",
        json!(binary),
        json!(quoted([&binary, "launch"])),
        include_str!("opencode.js")
    );
    let path = dir.join(PLUGIN);
    let listed = Part::Plugin(format!("file://{}", path.display()));
    let listing = managed.then(|| Piece { path: dir.join("opencode.json"), part: listed });
    [Piece::whole(path, plugin)].into_iter().chain(listing).collect()
}

/// For each command of the line, the last rule that matches it.
pub fn rules(rules: &[(String, Verdict)], home: &Path, line: &str) -> Vec<AgentRule> {
    if rules.iter().all(|(_, verdict)| *verdict == Verdict::Allow) {
        return Vec::new();
    }
    let last = |command: String| rules.iter().rfind(|(pattern, _)| matches(pattern, &command));
    let rule = |(written, verdict): &(String, Verdict)| AgentRule {
        verdict: *verdict,
        rule: "Bash".into(),
        written: written.clone(),
        source: "opencode's permissions".into(),
    };
    AgentLimits::commands(line, home).into_iter().filter_map(last).map(rule).collect()
}

/// `*` is any text and `?` any character. A final ` *` also matches no arguments at all.
fn matches(pattern: &str, command: &str) -> bool {
    let (head, tail) = pattern.strip_suffix(" *").map_or((pattern, ""), |head| (head, "( .*)?"));
    let head = regex_lite::escape(head).replace("\\*", ".*").replace("\\?", ".");
    regex_lite::Regex::new(&format!("(?s)^{head}{tail}$")).is_ok_and(|regex| regex.is_match(command))
}

pub fn own_places(dir: &Path, home: &Path) -> Vec<OwnPlace> {
    let data = variable("XDG_DATA_HOME").unwrap_or_else(|| home.join(".local/share")).join("opencode");
    vec![
        OwnPlace::readable(&dir.join("skills"), ""),
        OwnPlace::readable(&data, "tool-output"),
        OwnPlace::notes(&data, "plans"),
    ]
}
