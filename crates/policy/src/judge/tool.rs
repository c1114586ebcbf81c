//! Judges a call of an agent's tool: by its effects if they are known, else by its name.

use std::path::{Path, PathBuf};

use serde_json::Value;
use toprope_shell::Access;

use super::Judge;
use super::command::Cover;
use super::file::Use;
use super::ruling::{Ruling, label};
use crate::decision::{EffectKind, Undo};
use crate::grant::normalised;
use crate::permit::{Operation, Permit};
use crate::rule::Via;
use crate::tool::{self, Tool};

impl<'a> Judge<'a> {
    pub(super) fn tool(&mut self, name: &str, input: &Value) -> Option<Cover<'a>> {
        if name == tool::PATCH && self.patch(input) {
            return None;
        }
        let Some(tool) = Tool::named(name) else { return self.by_name(name.trim(), input, None) };
        let via = Via::Tool(tool);
        match tool {
            Tool::Bash => return tool.argument(input).and_then(|line| self.line(line)),
            Tool::Search | Tool::Agent | Tool::Todo => return self.by_name(tool.name(), input, Some(tool)),
            Tool::Fetch => tool.arguments(input).for_each(|url| self.url(url, via, None)),
            Tool::Read | Tool::Write | Tool::Edit | Tool::Notebook => {
                let access = if tool == Tool::Read { Access::Read } else { Access::Write };
                for path in tool.arguments(input) {
                    self.file(&self.absolute(Path::new(path)), Use::new(access, via), None);
                }
            }
            Tool::Glob | Tool::Grep => {
                let mut dirs: Vec<PathBuf> = tool.arguments(input).map(|path| self.absolute(Path::new(path))).collect();
                dirs.extend(dirs.is_empty().then(|| self.cwd.to_owned()));
                // A glob's pattern can lead out of its directory.
                let pattern =
                    input.get("pattern").and_then(Value::as_str).filter(|_| tool == Tool::Glob).unwrap_or_default();
                let fixed: PathBuf = Path::new(pattern)
                    .iter()
                    .take_while(|part| !part.to_string_lossy().contains(['*', '?', '[', '{']))
                    .collect();
                for dir in dirs {
                    let start = if fixed.starts_with("~") { self.absolute(&fixed) } else { dir.join(&fixed) };
                    self.file(&start, Use { recursive: true, ..Use::new(Access::Read, via) }, None);
                }
            }
        }
        None
    }

    /// Judges the files of a patch, and says whether that settles it.
    fn patch(&mut self, input: &Value) -> bool {
        let files = tool::patched(input["patch"].as_str().unwrap_or_default());
        for (path, goes) in &files {
            // Agents take `~` for a name, and drop `..` before they follow links.
            let path = normalised(&self.cwd.join(path));
            let access = if *goes { Access::Delete } else { Access::Write };
            self.file(&path, Use::new(access, Via::Tool(Tool::Edit)), None);
            if *goes {
                // A move brings the content to another name.
                self.file(&path, Use::new(Access::Read, Via::Tool(Tool::Read)), None);
            }
        }
        !files.is_empty() && self.restriction(|set| set.tool(tool::PATCH, input, self.actor)).is_none()
    }

    fn by_name(&mut self, name: &str, input: &Value, tool: Option<Tool>) -> Option<Cover<'a>> {
        let key = name.to_lowercase();
        let granted = || {
            self.permit(Operation::Tool, &key)
                .or_else(|| self.policy.allow.tool(&key, input, self.actor).map(Ruling::rule))
        };
        let ruled = self.restriction(|set| set.tool(&key, input, self.actor)).or_else(granted);
        let cover = ruled.clone().map(|ruling| Cover { ruling, pattern: None, settles: true, push: None });
        let is_open = tool.is_none() && !tool::is_conversational(name);
        let (kind, ruling) = match tool {
            Some(Tool::Search) => {
                (EffectKind::Network, ruled.unwrap_or_else(|| self.by_mode("it sends a query to a search service")))
            }
            // A subagent's own calls are judged one by one.
            _ if !is_open => (EffectKind::Tool, ruled.unwrap_or_else(|| self.read_only())),
            _ => (EffectKind::Tool, ruled.unwrap_or_else(|| self.by_mode("no sandbox contains this tool"))),
        };
        let ruling = match ruling.can_remember {
            true => ruling.remedy(|| format!("add `{name}` to `allow` under [rules]")),
            false => ruling,
        };
        self.record(kind, name.to_owned(), is_open, ruling, |_| {
            (
                label(EffectKind::Tool, name),
                Undo::Impossible,
                Some(Permit { operation: Operation::Tool, target: key.clone() }),
            )
        });
        cover
    }
}
