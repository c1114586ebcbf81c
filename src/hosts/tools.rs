//! An agent's tool call, in the terms that the policy knows.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toprope_gate::policy::grant::normalised;
use toprope_gate::policy::tool::{PATCH, Tool};
use toprope_gate::{Action, Request};

use super::Host;
use super::event::Event;
use crate::output::Failure;

/// The fields in which file tools take a path.
const PATH_KEYS: [&str; 5] = ["file_path", "filePath", "notebook_path", "path", "dir_path"];

pub struct Proposal {
    /// With no ids yet.
    pub request: Request,
    /// The input that the agent must use, so that it acts on the very paths that were judged.
    pub pinned: Option<Value>,
}

impl Host {
    /// The name that rules know a tool by, where the agent has another.
    fn known_as(self, tool: &str) -> &str {
        match (self, tool) {
            (Self::Codex, "view_image") | (Self::Opencode, "read" | "lsp") => "read_file",
            (Self::Gemini, "replace") | (Self::Opencode, "edit" | "multiedit") => "edit_file",
            (Self::Gemini, "list_directory") | (Self::Opencode, "list") => "glob",
            (Self::Gemini, "grep_search") => "grep",
            (Self::Gemini, "google_web_search") | (Self::Opencode, "codesearch") => "web_search",
            (Self::Gemini, "invoke_agent") => "agent",
            (Self::Gemini, "write_todos") => "todo_write",
            (Self::Gemini, "activate_skill") | (Self::Opencode, "skill") => "Skill",
            (Self::Opencode, "patch") => PATCH,
            _ => tool,
        }
    }

    pub fn proposal(self, event: &Event, root: &Path, home: &Path) -> Result<Proposal, Failure> {
        let invalid = |why: &str| Failure::Invalid(format!("invalid call of `{}`: {why}", event.tool_name));
        let cwd = event.cwd.as_ref().map_or_else(|| root.to_owned(), |cwd| root.join(cwd));
        let mut input = if event.tool_input.is_null() { json!({}) } else { event.tool_input.clone() };
        let text = |key: &str| event.tool_input.get(key).and_then(Value::as_str);
        let mut name = match &event.mcp_context {
            Some(context) => format!("mcp__{}__{}", context.server_name, context.tool_name),
            None => self.known_as(&event.tool_name).to_owned(),
        };
        let tool = Tool::named(&name);
        let runs =
            tool == Some(Tool::Bash) || name == "run_shell_command" || (name == "Monitor" && text("command").is_some());
        if runs {
            let line = text("command").ok_or_else(|| invalid("it needs text in `command`"))?;
            let dir = text("dir_path").or(text("workdir")).filter(|dir| !dir.is_empty());
            let cwd = dir.map_or_else(|| cwd.clone(), |dir| absolute(dir, &cwd, home));
            return Ok(Proposal { request: Request { cwd: Some(cwd), ..Request::shell(line) }, pinned: None });
        }
        if !input.is_object() {
            input = json!({"input": input});
        }

        let (mut pinned, mut network) = (None, None);
        match tool {
            Some(Tool::Read | Tool::Write | Tool::Edit | Tool::Notebook | Tool::Glob | Tool::Grep) => {
                for (key, written) in PATH_KEYS.iter().filter_map(|key| Some((key, text(key)?))) {
                    let path = absolute(written.trim(), &cwd, home).to_string_lossy().into_owned();
                    if self == Self::Gemini && has_escape(&path) {
                        return Err(invalid("Gemini CLI would decode the `%` in this path; use a shell command"));
                    }
                    input[key] = path.into();
                }
                if self == Self::Gemini && tool == Some(Tool::Grep) && text("dir_path").is_none() {
                    // It would also search the directories that it was started with, which no event names.
                    input["dir_path"] = cwd.to_string_lossy().into();
                }
                pinned = (input != event.tool_input && self != Self::Codex).then(|| input.clone());
            }
            Some(Tool::Fetch) if self == Self::Gemini && text("url").is_none() => {
                let words = text("prompt").unwrap_or_default().split_whitespace();
                let urls: Vec<_> = words.filter(|word| word.contains("://")).map(str::to_owned).collect();
                match urls.first() {
                    Some(first) => (input["url"], network) = (first.clone().into(), Some(urls)),
                    None => name = "web_search".into(),
                }
            }
            _ if name == PATCH => input = json!({"patch": text("command").or(text("patchText"))}),
            _ if name == "Skill" && self != Self::Claude => input["skill"] = text("name").into(),
            _ => {}
        }
        Ok(Proposal { request: Request { cwd: Some(cwd), network, ..Action::Tool { name, input }.into() }, pinned })
    }
}

/// A path as the agents read it: `..` goes before any link is followed.
fn absolute(written: &str, cwd: &Path, home: &Path) -> PathBuf {
    let path = Path::new(written);
    normalised(&path.strip_prefix("~").map_or_else(|_| cwd.join(path), |rest| home.join(rest)))
}

fn has_escape(path: &str) -> bool {
    path.as_bytes().windows(3).any(|three| three[0] == b'%' && three[1..].iter().all(u8::is_ascii_hexdigit))
}
