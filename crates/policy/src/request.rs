//! What an agent proposes. A request is only ever a claim: nothing in it can widen a grant.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;
use toprope_shell::{Access, MAX_BYTES};

use crate::diagnostic::suggestion;
use crate::tool::Tool;

/// The largest request, in bytes.
pub const SIZE_LIMIT: usize = 16 << 20;

/// The most paths, URLs or credentials that a request may list.
pub const LIST_LIMIT: usize = 1024;

/// The most names and values in a request, an event or a message. Each takes far more memory than its text.
const MOST_VALUES: usize = 1_000_000;

/// Refuses JSON with too many names and values, before it is parsed.
pub fn check_breadth(json: &str) -> Result<(), &'static str> {
    if json.len() <= MOST_VALUES {
        return Ok(());
    }
    let (mut bytes, mut in_string, mut count) = (json.bytes(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => drop(bytes.next()),
            b'[' | b'{' | b',' | b':' if !in_string => count += 1,
            _ => {}
        }
        if count > MOST_VALUES {
            return Err("it has more than 1,000,000 names and values");
        }
    }
    Ok(())
}

/// The parser's message, in which its limit on nesting is named.
pub fn json_fault(error: &serde_json::Error) -> String {
    error.to_string().replace("recursion limit exceeded", "it is nested more than 127 deep")
}

/// The capability that a request uses, with the fields that it cannot do without.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// A program and its arguments, run with no shell.
    Argv(Vec<OsString>),
    /// A shell line.
    Shell(String),
    /// An access to the request's `paths`, which the caller performs.
    File(Access),
    /// A request to the URLs in `network`, which the caller performs.
    Net,
    /// A call of an agent's tool, which the caller performs.
    Tool {
        name: String,
        input: Value,
    },
    PolicyChange,
}

/// How far a request says that it reaches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SideEffect {
    ReadOnly,
    Workspace,
    External,
}

/// What the gate knows of a request's idempotency key. It can only tighten a decision.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Attempt {
    /// Nothing keeps track of its retries.
    #[default]
    Unguarded,
    /// toprope is to perform it, so an effect elsewhere needs a key.
    Guarded,
    /// An attempt that began at this time has no outcome.
    InDoubt(String),
}

/// The identifiers that join a request to the audit log.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ids {
    pub session: Option<String>,
    pub turn: Option<String>,
    pub call: Option<String>,
}

/// One proposed action.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    pub action: Action,
    pub actor: Option<String>,
    /// Relative to the directory that toprope works in, which is also the default.
    pub cwd: Option<PathBuf>,
    pub paths: Vec<PathBuf>,
    /// `None` declares nothing; an empty list declares that no network is used.
    pub network: Option<Vec<String>>,
    pub credentials: Vec<String>,
    pub side_effect: Option<SideEffect>,
    pub reason: Option<String>,
    pub payload: Option<Value>,
    pub influenced_by: Vec<String>,
    pub idempotency_key: Option<String>,
    pub attempt: Attempt,
    /// Ignored, and reported as ignored.
    pub claimed_permissions: Option<Value>,
    pub ids: Ids,
}

/// Why some text is not a request.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid request: {0}")]
pub struct InvalidRequest(pub String);

impl From<Action> for Request {
    fn from(action: Action) -> Self {
        Self {
            action,
            actor: None,
            cwd: None,
            paths: Vec::new(),
            network: None,
            credentials: Vec::new(),
            side_effect: None,
            reason: None,
            payload: None,
            influenced_by: Vec::new(),
            idempotency_key: None,
            attempt: Attempt::Unguarded,
            claimed_permissions: None,
            ids: Ids::default(),
        }
    }
}

impl Request {
    /// A request to run a shell line.
    pub fn shell(line: impl Into<String>) -> Self {
        Action::Shell(line.into()).into()
    }

    /// A request to run a program.
    pub fn argv(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Action::Argv(argv.into_iter().map(Into::into).collect()).into()
    }

    /// Reads one JSON request.
    pub fn from_json(text: &str) -> Result<Self, InvalidRequest> {
        let text = text.trim_start_matches('\u{feff}');
        if !text.trim_start().starts_with('{') {
            return Err(InvalidRequest(
                r#"expected a JSON object, such as {"capability": "process.run", "command": "ls"}"#.into(),
            ));
        }
        check_breadth(text).map_err(|why| InvalidRequest(why.into()))?;
        let wire: Wire = serde_json::from_str(text).map_err(|error| {
            let message = json_fault(&error);
            InvalidRequest(suggestion(&message).map_or_else(|| message.clone(), |help| format!("{message}; {help}")))
        })?;
        let request = wire.into_request().map_err(InvalidRequest)?;
        request.validate()?;
        Ok(request)
    }

    /// Checks that the request has what its capability needs.
    pub fn validate(&self) -> Result<(), InvalidRequest> {
        const TOO_LONG: &str = "the command is longer than 1 MiB; put its data in a file";
        let has_nul = |text: &std::ffi::OsStr| text.as_encoded_bytes().contains(&0);
        let longest = self.paths.len().max(self.urls().len()).max(self.credentials.len());
        let fault = match &self.action {
            _ if longest > LIST_LIMIT => "it lists over 1,024 paths, URLs or credentials; split it up",
            Action::Argv(argv) if argv.iter().map(|word| word.len() + 1).sum::<usize>() > MAX_BYTES => TOO_LONG,
            Action::Shell(line) if line.len() > MAX_BYTES => TOO_LONG,
            Action::Argv(argv) if argv.first().is_none_or(|program| program.is_empty()) => "`argv` names no program",
            Action::Argv(argv) if argv.iter().any(|word| has_nul(word)) => "`argv` holds a NUL character",
            Action::Shell(line) if line.trim().is_empty() => "the command is empty",
            Action::Shell(line) if line.contains('\0') => "the command holds a NUL character",
            Action::File(_) if self.paths.is_empty() => "an `fs.` capability needs `paths`",
            Action::Net if self.urls().is_empty() => "`net.request` needs URLs in `network`",
            Action::Tool { name, .. } if name.trim().is_empty() => "`tool` is empty",
            Action::Tool { name, input } => match Tool::named(name).and_then(|tool| tool.missing_input(input)) {
                Some(key) => return Err(InvalidRequest(format!("the tool `{name}` needs text in `input.{key}`"))),
                None => "",
            },
            _ => "",
        };
        if !fault.is_empty() {
            return Err(InvalidRequest(fault.into()));
        }
        if self.paths.iter().chain(&self.cwd).any(|path| path.as_os_str().is_empty() || has_nul(path.as_os_str())) {
            return Err(InvalidRequest("a path is empty or holds a NUL character".into()));
        }
        Ok(())
    }

    /// The URLs that it declares.
    pub fn urls(&self) -> &[String] {
        self.network.as_deref().unwrap_or_default()
    }

    pub fn capability(&self) -> &'static str {
        match &self.action {
            Action::Argv(_) | Action::Shell(_) => "process.run",
            Action::File(access) => ["fs.read", "fs.create", "fs.append", "fs.write", "fs.delete"][*access as usize],
            Action::Net => "net.request",
            Action::Tool { .. } => "tool.call",
            Action::PolicyChange => "policy.change",
        }
    }

    /// The name of its tool in the audit log.
    pub fn tool_name(&self) -> &str {
        match &self.action {
            Action::Argv(_) | Action::Shell(_) => "bash",
            Action::Tool { name, .. } => name,
            _ => self.capability(),
        }
    }

    /// What it asks for, in one piece of text. The text is the agent's: redact and escape it before showing it.
    pub fn summary(&self) -> String {
        match &self.action {
            Action::Argv(argv) => crate::rule::quoted(argv.iter().map(|word| word.to_string_lossy())),
            Action::Shell(line) => line.clone(),
            Action::File(_) => {
                let paths = self.paths.iter().map(|path| path.to_string_lossy());
                format!("{} {}", self.tool_name(), crate::rule::quoted(paths))
            }
            Action::Net => format!("net.request {}", self.urls().join(" ")),
            Action::Tool { name, input } => match Tool::named(name).and_then(|tool| tool.argument(input)) {
                Some(argument) => format!("{name} {argument}"),
                None if name == crate::tool::PATCH => {
                    let files = crate::tool::patched(input["patch"].as_str().unwrap_or_default());
                    format!("{name} {}", crate::rule::quoted(files.iter().map(|(path, _)| path)))
                }
                None => format!("{name} {input}"),
            },
            Action::PolicyChange => "policy.change".into(),
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
enum Capability {
    #[serde(rename = "process.run")]
    Run,
    #[serde(rename = "fs.read")]
    Read,
    #[serde(rename = "fs.create")]
    Create,
    #[serde(rename = "fs.append")]
    Append,
    #[serde(rename = "fs.write")]
    Write,
    #[serde(rename = "fs.delete")]
    Delete,
    #[serde(rename = "net.request")]
    Net,
    #[serde(rename = "tool.call")]
    Tool,
    #[serde(rename = "policy.change")]
    PolicyChange,
}

/// A request as JSON spells it. `null` stands for an absent field.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wire {
    capability: Capability,
    actor: Option<String>,
    argv: Option<Vec<String>>,
    command: Option<String>,
    tool: Option<String>,
    input: Option<serde_json::Map<String, Value>>,
    cwd: Option<PathBuf>,
    paths: Option<Vec<PathBuf>>,
    network: Option<Vec<String>>,
    credentials: Option<Vec<String>>,
    side_effect: Option<SideEffect>,
    reason: Option<String>,
    payload: Option<Value>,
    influenced_by: Option<Vec<String>>,
    idempotency_key: Option<String>,
    claimed_permissions: Option<Value>,
    session: Option<String>,
    turn: Option<String>,
    call: Option<String>,
}

impl Wire {
    fn into_request(self) -> Result<Request, String> {
        let argv = self.argv.filter(|argv| !argv.is_empty());
        // A field that the capability does not use would go unjudged, so it is refused.
        if !matches!(self.capability, Capability::Run) && (argv.is_some() || self.command.is_some()) {
            return Err("`argv` and `command` belong to the capability `process.run`".into());
        }
        if !matches!(self.capability, Capability::Tool) && (self.tool.is_some() || self.input.is_some()) {
            return Err("`tool` and `input` belong to the capability `tool.call`".into());
        }
        let action = match self.capability {
            Capability::Run => match (argv, self.command) {
                (Some(argv), None) => Action::Argv(argv.into_iter().map(Into::into).collect()),
                (None, Some(line)) => Action::Shell(line),
                _ => return Err("`process.run` needs exactly one of `argv` and `command`".into()),
            },
            Capability::Read => Action::File(Access::Read),
            Capability::Create => Action::File(Access::Create),
            Capability::Append => Action::File(Access::Append),
            Capability::Write => Action::File(Access::Write),
            Capability::Delete => Action::File(Access::Delete),
            Capability::Net => Action::Net,
            Capability::Tool => Action::Tool {
                name: self.tool.ok_or("`tool.call` needs `tool`")?,
                input: self.input.unwrap_or_default().into(),
            },
            Capability::PolicyChange => Action::PolicyChange,
        };
        Ok(Request {
            action,
            actor: self.actor,
            cwd: self.cwd,
            paths: self.paths.unwrap_or_default(),
            network: self.network,
            credentials: self.credentials.unwrap_or_default(),
            side_effect: self.side_effect,
            reason: self.reason,
            payload: self.payload,
            influenced_by: self.influenced_by.unwrap_or_default(),
            idempotency_key: self.idempotency_key,
            attempt: Attempt::Unguarded,
            claimed_permissions: self.claimed_permissions,
            ids: Ids { session: self.session, turn: self.turn, call: self.call },
        })
    }
}
