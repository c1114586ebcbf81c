//! An agent's event, and the request that it becomes.

use std::path::Path;

use toprope_policy::grant::normalised;
use toprope_policy::tool::Tool;
use toprope_policy::{Action, Verdict};

use crate::hosts::Host;
use crate::hosts::event::Event;
use crate::{Target, parts, rules, seeds, text};

pub const ALL: &[Target] = &[Target { name: "hook-event", run: event, seeds: || seeds(CALLS) }];

/// A tool, its input, and the event's other fields.
const CALLS: [&str; 8] = [
    "Bash\x02{\"command\": \"ls\", \"workdir\": \"~/a\"}\x02, \"cwd\": \"b\", \"shell_rules\": [[\"*\", \"ask\"]]",
    "Monitor\x02{\"command\": \"forbidden\", \"dir_path\": \"\"}\x02",
    "Write\x02{\"file_path\": \" a/../locked/b.c\"}\x02, \"turn_id\": \"a\"",
    "multiedit\x02{\"filePath\": \"~/a%2e\", \"path\": \"/b\"}\x02, \"tool_response\": {\"error\": 1}",
    "grep_search\x02{\"pattern\": \"a\"}\x02",
    "web_fetch\x02{\"prompt\": \"a https://b.test/ c://d\"}\x02",
    "activate_skill\x02{\"name\": \"a\"}\x02",
    "a\x02[1]\x02, \"mcp_context\": {\"server_name\": \"b\", \"tool_name\": \"c\"}",
];

/// What is judged is what the agent will do: the very line, or paths that it cannot read another way.
fn event(data: &[u8]) {
    let [tool, input, rest] = parts(data).map(text);
    let start = r#""hook_event_name": "PreToolUse", "session_id": "a""#;
    let json = format!(r#"{{{start}, "tool_name": "{tool}", "tool_input": {input} {rest}}}"#);
    let Ok(event) = serde_json::from_str::<Event>(&json) else { return };
    let _ = (event.turn(), event.has_failed());
    for host in [Host::Claude, Host::Codex, Host::Gemini, Host::Opencode] {
        let Ok(proposal) = host.proposal(&event, "/workspace".as_ref(), "/home/me".as_ref()) else { continue };
        let request = proposal.request;
        assert!(request.cwd.as_ref().is_some_and(|cwd| cwd.is_absolute()));
        let verdict = request.validate().map_or(Verdict::Deny, |()| rules::strict_verdict(&request));
        match &request.action {
            Action::Shell(line) => {
                assert_eq!(event.tool_input["command"], **line);
                assert!(line != "forbidden" || verdict == Verdict::Deny);
            }
            Action::Tool { name, input } => {
                assert!(proposal.pinned.is_none_or(|pinned| pinned == *input));
                let Some(tool @ (Tool::Read | Tool::Write | Tool::Edit | Tool::Notebook)) = Tool::named(name) else {
                    continue;
                };
                for path in tool.arguments(input).map(Path::new) {
                    assert!(path.is_absolute() && normalised(path) == path, "{path:?}");
                    let is_locked = path.parent().is_some_and(|dir| dir.starts_with("/workspace/locked"));
                    assert!(tool == Tool::Read || !is_locked || verdict == Verdict::Deny, "{path:?}");
                }
            }
            other => panic!("{other:?}"),
        }
    }
}
