//! Gemini CLI's policy files.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Import;
use crate::Verdict;
use crate::diagnostic::{Diagnostic, Source};

/// Gemini CLI's tools, and their names in a rule.
const TOOLS: [(&str, &str); 13] = [
    ("run_shell_command", "Bash"),
    ("read_file", "Read"),
    ("read_many_files", "Read"),
    ("write_file", "Write"),
    ("replace", "Edit"),
    ("glob", "Glob"),
    ("list_directory", "Glob"),
    ("grep_search", "Grep"),
    ("web_fetch", "WebFetch"),
    ("google_web_search", "WebSearch"),
    ("invoke_agent", "Task"),
    ("write_todos", "TodoWrite"),
    ("mcp_*", "mcp__*"),
];

/// Keys that do not narrow what a rule matches.
const COSMETIC: [&str; 5] = ["name", "denyMessage", "deny_message", "allowRedirection", "allowCommandSubstitution"];
/// Keys that say when a rule holds. A restriction is safe to keep without them.
const OCCASIONS: [&str; 3] = ["modes", "interactive", "subagent"];

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    rule: Vec<Rule>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    tool_name: Option<Names>,
    command_prefix: Option<Names>,
    mcp_name: Option<String>,
    decision: Decision,
    #[serde(default)]
    priority: i64,
    #[serde(flatten)]
    others: BTreeMap<String, toml::Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Names {
    One(String),
    Several(Vec<String>),
}

impl Names {
    fn list(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Several(names) => names,
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Decision {
    Allow,
    AskUser,
    Deny,
}

impl Rule {
    fn verdict(&self) -> Verdict {
        [Verdict::Allow, Verdict::Ask, Verdict::Deny][self.decision as usize]
    }

    fn texts(&self) -> Vec<String> {
        if let Some(prefixes) = &self.command_prefix {
            return prefixes.list().iter().map(|prefix| format!("Bash({}:*)", prefix.trim())).collect();
        }
        let any = ["*".to_owned()];
        let text = |name: &String| match (&self.mcp_name, TOOLS.iter().find(|(own, _)| own == name)) {
            (Some(server), _) => format!("mcp__{server}__{name}"),
            (None, Some((_, tool))) => (*tool).to_owned(),
            (None, None) => name.clone(),
        };
        self.tool_name.as_ref().map_or(&any[..], Names::list).iter().map(text).collect()
    }
}

pub fn read(import: &mut Import, source: &Arc<Source>) -> Result<(), Diagnostic> {
    let File { rule: rules, others } = source.toml()?;
    for (rule, number) in rules.iter().zip(1..) {
        let verdict = rule.verdict();
        let is_droppable =
            |key: &str| COSMETIC.contains(&key) || (verdict != Verdict::Allow && OCCASIONS.contains(&key));
        if let Some((key, value)) = rule.others.iter().find(|(key, _)| !is_droppable(key)) {
            import.lose(format!(
                "rule {number} ({verdict} {}), because `{key} = {value}` has no counterpart",
                rule.texts().join(", ")
            ));
            continue;
        }
        for key in rule.others.keys() {
            import.lose(format!("`{key}` of rule {number}; the rule holds without it"));
        }
        rule.texts().into_iter().for_each(|text| import.rule(verdict, text));
    }
    let priorities = |verdict| rules.iter().filter(move |rule| rule.verdict() == verdict).map(|rule| rule.priority);
    let outranks =
        |(loose, strict)| priorities(loose).max().zip(priorities(strict).min()).is_some_and(|(high, low)| high > low);
    if [(Verdict::Allow, Verdict::Ask), (Verdict::Allow, Verdict::Deny), (Verdict::Ask, Verdict::Deny)]
        .into_iter()
        .any(outranks)
    {
        import.lose("the priorities: where rules overlap, deny now beats ask, and ask beats allow");
    }
    others.keys().for_each(|key| import.lose(format!("`{key}`")));
    Ok(())
}
