//! Rules, in Claude Code's spelling (`Bash(npm test:*)`) and PilotDeck's (`bash:npm test:*`).

mod argument;
mod command;
mod path;
mod set;
mod url;
pub(crate) mod wildcard;

use serde_json::Value;

pub use command::quoted;
pub(crate) use command::{CommandPattern, Subject, base_name, push_word};
pub(crate) use path::Anchors;
pub(crate) use path::{PathMatcher, Spelling};
pub(crate) use set::RuleSet;
pub(crate) use url::UrlPattern;

use crate::Verdict;
use crate::diagnostic::Place;
use crate::grant::Rights;
use crate::tool::Tool;

/// A rule, and where it came from.
#[derive(Debug, Clone)]
pub struct Rule {
    pub verdict: Verdict,
    /// As its author wrote it.
    pub text: String,
    /// A pattern of the actors that it is confined to.
    pub actor: Option<String>,
    pub place: Place,
    /// It stands in the managed policy.
    pub managed: bool,
}

impl Rule {
    pub(crate) fn binds(&self, actor: Option<&str>) -> bool {
        self.actor.as_ref().is_none_or(|pattern| wildcard::matches(pattern, actor.unwrap_or_default()))
    }

    /// The rule and its place, for a message.
    pub fn cited(&self) -> String {
        format!("`{}` ({})", self.text, self.place)
    }
}

/// How an effect comes about. A rule with no pattern is about one tool, so it needs to know.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Via {
    Tool(Tool),
    /// An `fs.` or `net.request` capability.
    Capability,
    /// A command, inside the sandbox.
    Command,
}

/// One kind of effect that a rule is about. A rule whose tool is `*` has several.
#[derive(Debug, Clone)]
pub(crate) enum Matcher {
    /// Every command, if there is no pattern.
    Command(Option<CommandPattern>),
    Path(PathMatcher),
    /// Every use of a file tool.
    FileTool(Tool),
    /// Every URL, if there is no pattern.
    Url(Option<UrlPattern>),
    Tool(ToolPattern),
}

/// Calls of tools that are judged by name.
#[derive(Debug, Clone)]
pub(crate) struct ToolPattern {
    /// In lower case.
    name: String,
    argument: Option<String>,
}

impl ToolPattern {
    /// A rule that restricts needs one text of the input to match. One that allows needs the tool's main argument,
    /// or failing that every text.
    fn matches_input(&self, input: &Value, verdict: Verdict) -> bool {
        let Some(pattern) = &self.argument else { return true };
        if argument::matches(pattern, input, verdict) == Some(true) {
            return true;
        }
        let fits = |text: &&str| wildcard::matches(pattern, text);
        let texts = texts(input);
        if verdict != Verdict::Allow {
            return texts.iter().any(fits);
        }
        let keys: &[&str] =
            if self.name.starts_with("mcp__") { &["query"] } else { &["subagent_type", "skill", "query"] };
        let texts = match keys.iter().find(|key| input[key].is_string()) {
            Some(main) => {
                let fields = input.as_object().into_iter().flatten().filter(|(key, _)| argument::is_named(key, main));
                fields.flat_map(|(_, value)| self::texts(value)).collect()
            }
            None => texts,
        };
        !texts.is_empty() && texts.iter().all(fits)
    }
}

/// Every string in a JSON value, at any depth.
pub(crate) fn texts(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(fields) => fields.values().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}

/// Why some text is not a rule.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RuleError {
    pub message: String,
    pub help: String,
}

impl RuleError {
    fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), help: help.into() }
    }
}

/// A rule split into its two parts.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Parts<'a> {
    pub tool: &'a str,
    /// `None` if it is absent or `*`.
    pub pattern: Option<&'a str>,
    pub spelling: Spelling,
}

impl<'a> Parts<'a> {
    pub fn of(text: &'a str) -> Result<Self, RuleError> {
        let text = text.trim();
        if let Some(hidden) = text
            .chars()
            .find(|c| (c.is_control() && !c.is_whitespace()) || matches!(c, '\u{200b}' | '\u{2060}' | '\u{feff}'))
        {
            return Err(RuleError::new(
                format!("this rule holds the invisible character {}", hidden.escape_unicode()),
                "delete it",
            ));
        }
        let (tool, rest) = text.split_at(text.find(['(', ':']).unwrap_or(text.len()));
        let tool = tool.trim_end();
        if tool.is_empty() || !tool.chars().all(|c| c.is_alphanumeric() || "_-.*".contains(c)) {
            let command = text.trim_end_matches([':', '*', ' ']);
            let help = format!("a rule starts with a tool, as in `Bash({command}:*)` or `Read({command})`");
            return Err(RuleError::new("this rule names no tool", help));
        }
        let (pattern, spelling) = match rest.strip_prefix('(') {
            Some(inner) => {
                let unclosed = || RuleError::new("this rule does not end with `)`", format!("write `{tool}(PATTERN)`"));
                (inner.strip_suffix(')').ok_or_else(unclosed)?, Spelling::Claude)
            }
            None => (rest.strip_prefix(':').unwrap_or("*"), Spelling::PilotDeck),
        };
        match pattern.trim() {
            "" | ":*" => Err(RuleError::new("this rule's pattern is empty", format!("for every use, write `{tool}`"))),
            pattern => Ok(Self { tool, pattern: (pattern != "*").then_some(pattern), spelling }),
        }
    }

    /// What the rule is about.
    pub fn matchers(self, verdict: Verdict, anchors: &Anchors<'_>) -> Result<Vec<Matcher>, RuleError> {
        let name = self.tool.to_lowercase();
        let by_name = |name: String| {
            let argument = self
                .pattern
                .map(|pattern| pattern.strip_suffix(":*").map_or(pattern.into(), |head| format!("{head}*")));
            Matcher::Tool(ToolPattern { name, argument })
        };
        let known: Vec<Tool> = match Tool::named(&name) {
            Some(tool) => vec![tool],
            None if name.contains('*') => {
                let fits = |known: &&str| wildcard::matches(&name, &known.to_lowercase());
                Tool::all().filter(|(_, names)| names.iter().any(fits)).map(|(tool, _)| tool).collect()
            }
            None => Vec::new(),
        };
        let mut matchers = Vec::new();
        for &tool in &known {
            let edits = if verdict == Verdict::Allow { Rights::CHANGE - Rights::DELETE } else { Rights::CHANGE };
            let (rights, only) = match tool {
                Tool::Read => (Rights::READ, None),
                Tool::Glob | Tool::Grep => (Rights::READ, Some(tool)),
                Tool::Write | Tool::Edit => (edits, None),
                Tool::Notebook => (edits, Some(tool)),
                Tool::Bash => {
                    matchers.push(Matcher::Command(self.pattern.map(|text| CommandPattern::new(text, anchors.home))));
                    continue;
                }
                Tool::Fetch => {
                    match self.pattern.map(UrlPattern::new).transpose() {
                        Ok(pattern) => matchers.push(Matcher::Url(pattern)),
                        Err(error) if known.len() == 1 => return Err(error),
                        // Under a wildcard tool, the pattern may be meant for commands or paths.
                        Err(_) => {}
                    }
                    continue;
                }
                Tool::Search | Tool::Agent | Tool::Todo => {
                    matchers.push(by_name(tool.name().into()));
                    continue;
                }
            };
            match self.pattern {
                Some(pattern) => {
                    let found = anchors.matchers(pattern, self.spelling, verdict, rights)?;
                    matchers.extend(found.into_iter().map(|found| Matcher::Path(PathMatcher { only, ..found })));
                }
                None => matchers.push(Matcher::FileTool(tool)),
            }
        }
        if Tool::named(&name).is_none() {
            if name.strip_prefix("mcp__").is_some_and(|server| !server.contains("__") && !server.ends_with('*')) {
                matchers.push(by_name(format!("{name}__*")));
            }
            matchers.push(by_name(name));
        }
        Ok(matchers)
    }
}
