//! Judges a call of an agent's tool: by its effects if they are known, else by its name.

use std::path::{Path, PathBuf};

use serde_json::Value;
use toprope_shell::Access;

use super::Judge;
use super::command::Cover;
use super::file::Use;
use super::ruling::{Ruling, Weight, label, never};
use crate::decision::{EffectKind, Mode, Undo, Verdict};
use crate::grant::normalised;
use crate::permit::{Operation, Permit};
use crate::rule::{RuleSet, Via};
use crate::server::{self, Front, Started};
use crate::tool::{self, Tool};

impl<'a> Judge<'a> {
    pub(super) fn tool(&mut self, name: &str, input: &Value) -> Option<Cover<'a>> {
        if let Some(Front::Own { name: server, .. }) = &self.policy.front {
            // The host knows it by this name, so what restricts that name holds too.
            let served = server::tool_name(server, name);
            let ruling = self.unexposed(server, name).or_else(|| self.by_rules(&served, input));
            if let Some(ruling) = ruling.filter(|ruling| ruling.verdict != Verdict::Allow) {
                let what = label(EffectKind::Tool, &served);
                self.record(EffectKind::Tool, served, false, ruling, |_| never(&what));
            }
        }
        if name == tool::PATCH && self.patch(input) {
            return None;
        }
        if let Some(typed) = self.policy.typed_tool(name) {
            self.typed(typed, input);
            return None;
        }
        let Some(tool) = Tool::named(name) else {
            return match server::split(&name.trim().to_lowercase()) {
                Some((server, tool)) => self.served(name.trim(), server, tool, input),
                None => self.by_name(name.trim(), input, None),
            };
        };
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
                if let Some((program, tool)) = self.policy.file_tool(name) {
                    self.contain_file_tool(program, tool);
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

    /// Steps 2 to 5 for a tool whose name is in lower case.
    pub(super) fn by_rules(&self, key: &str, input: &Value) -> Option<Ruling> {
        // Hosts show a name with `_` in place of other marks, and people copy that into rules.
        let spelt = server::spelt(key);
        let find = |set: &'a RuleSet| {
            set.tool(key, input, self.actor).or_else(|| (spelt != key).then(|| set.tool(&spelt, input, self.actor))?)
        };
        let restriction = find(&self.policy.deny).or_else(|| find(&self.policy.ask)).map(Ruling::rule);
        restriction.or_else(|| self.permit(Operation::Tool, key)).or_else(|| find(&self.policy.allow).map(Ruling::rule))
    }

    fn unexposed(&self, server: &str, tool: &str) -> Option<Ruling> {
        let place = self.policy.server(server)?.hides(tool)?;
        let why = format!("`tools` under [servers.{server}] does not list it ({place})");
        let ruling = Ruling::builtin(Verdict::Deny, "servers.tools", why).remedy(|| "add it there".into());
        Some(Ruling { source: Some(place.to_string()), ..ruling.weighing(Weight::Written) })
    }

    /// A tool of an MCP server. What the server says of it has no part in this.
    fn served(&mut self, name: &str, server: &str, tool: &str, input: &Value) -> Option<Cover<'a>> {
        let (policy, key) = (self.policy, name.to_lowercase());
        let (table, started) = (policy.server(server), policy.fronted().filter(|started| started.name == server));
        let is_contained = started.is_some_and(Started::is_contained);
        let only_reads = table.is_some_and(|table| table.only_reads(tool));
        let ruled = self.unexposed(server, tool).or_else(|| self.by_rules(&key, input));
        let cover = ruled.clone().map(|ruling| Cover { ruling, pattern: None, settles: true, push: None });
        let ruling = ruled.unwrap_or_else(|| {
            let why = if is_contained { "nobody has allowed this tool yet" } else { "no sandbox contains this tool" };
            let ruling = if only_reads { self.read_only() } else { self.by_mode(why) };
            ruling.remedy(|| format!("add `{name}` to `allow` under [rules]"))
        });
        // Whoever allows a server's tool expects the agent to have read that server's results, and no other's.
        let is_own_content = self.session.influence.and_then(server::sole_source) == Some(server);
        let is_exempt =
            (is_contained || is_own_content) && self.request.influenced_by.is_empty() && self.mode() != Mode::Plan;
        self.record(EffectKind::Tool, name.to_owned(), !only_reads && !is_exempt, ruling, |_| {
            let undo = if is_contained { Undo::Covered } else { Undo::Impossible };
            (label(EffectKind::Tool, name), undo, Some(Permit { operation: Operation::Tool, target: key.clone() }))
        });
        self.sends |= !is_contained;
        self.arguments(tool, input, started, cover.as_ref().filter(|cover| cover.ruling.verdict == Verdict::Allow));
        cover
    }

    fn by_name(&mut self, name: &str, input: &Value, tool: Option<Tool>) -> Option<Cover<'a>> {
        let key = name.to_lowercase();
        let ruled = self.by_rules(&key, input);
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
