//! The tools that agents share, under Claude Code's and PilotDeck's names.

use serde_json::Value;

/// A tool whose effects toprope knows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Bash,
    Read,
    Write,
    Edit,
    Notebook,
    Glob,
    Grep,
    Fetch,
    Search,
    Agent,
    Todo,
}

const NAMES: [(Tool, &[&str]); 11] = [
    (Tool::Bash, &["bash"]),
    (Tool::Read, &["read_file", "Read"]),
    (Tool::Write, &["write_file", "Write"]),
    (Tool::Edit, &["edit_file", "Edit", "MultiEdit"]),
    (Tool::Notebook, &["edit_notebook", "NotebookEdit"]),
    (Tool::Glob, &["glob"]),
    (Tool::Grep, &["grep"]),
    (Tool::Fetch, &["web_fetch", "WebFetch"]),
    (Tool::Search, &["web_search", "WebSearch"]),
    (Tool::Agent, &["agent", "Task"]),
    (Tool::Todo, &["todo_write", "TodoWrite"]),
];

impl Tool {
    /// Each tool with its names.
    pub fn all() -> impl Iterator<Item = (Self, &'static [&'static str])> {
        NAMES.into_iter()
    }

    /// The tool of this name, in either spelling and any letter case.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim();
        Self::all().find(|(_, names)| names.iter().any(|known| known.eq_ignore_ascii_case(name))).map(|(tool, _)| tool)
    }

    /// PilotDeck's name.
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1[0]
    }

    /// The input fields that can hold what the tool acts on, the usual one first.
    pub fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Bash => &["command"],
            Self::Read | Self::Write | Self::Edit => &["file_path", "filePath", "path"],
            Self::Notebook => &["notebook_path", "file_path", "path"],
            Self::Glob | Self::Grep => &["path", "dir_path"],
            Self::Fetch => &["url"],
            Self::Search => &["query"],
            Self::Agent => &["subagent_type"],
            Self::Todo => &[],
        }
    }

    /// Everything in `input` that the tool may act on. Hosts differ in which field they read, so all are judged.
    pub fn arguments(self, input: &Value) -> impl Iterator<Item = &str> {
        self.keys().iter().filter_map(|key| input.get(key)?.as_str()).filter(|text| !text.trim().is_empty())
    }

    /// What the tool acts on.
    pub fn argument(self, input: &Value) -> Option<&str> {
        self.arguments(input).next()
    }

    /// The field that the tool needs and `input` lacks, or that has the wrong type.
    pub fn missing_input(self, input: &Value) -> Option<&'static str> {
        let unusable = |value: &Value| !value.is_null() && value.as_str().is_none_or(|text| text.contains('\0'));
        let optional = matches!(self, Self::Glob | Self::Grep | Self::Search | Self::Agent | Self::Todo);
        let wrong = self.keys().iter().find(|key| input.get(key).is_some_and(unusable));
        wrong.or(self.keys().first().filter(|_| !optional && self.argument(input).is_none())).copied()
    }
}

/// Whether a tool of this name acts only on the conversation.
pub fn is_conversational(name: &str) -> bool {
    crate::list::entries(include_str!("../data/tools.txt")).any(|(_, known)| known.eq_ignore_ascii_case(name))
}

/// The tool that changes several files by one patch, which is in `input.patch`.
pub const PATCH: &str = "apply_patch";

/// Each file that a patch names, and whether it goes away. A line that only looks like a header counts too.
pub(crate) fn patched(patch: &str) -> Vec<(&str, bool)> {
    let mut files: Vec<(&str, bool)> = Vec::new();
    for (verb, path) in patch.lines().filter_map(|line| line.trim().strip_prefix("***")?.split_once(':')) {
        match (verb.trim(), files.last_mut()) {
            ("Move to", Some((_, moved))) => *moved = true,
            ("Add File" | "Update File" | "Delete File" | "Move to", _) => {}
            _ => continue,
        }
        files.push((path.trim(), verb.trim() == "Delete File"));
    }
    files
}
