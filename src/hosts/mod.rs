//! What differs between the agents: where their settings are, and the words of their events, tools and replies.

mod claude;
mod codex;
pub mod event;
pub mod gemini;
mod opencode;
pub mod reply;
pub mod saved;
pub mod settings;
pub mod status;
pub mod tools;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toprope_gate::Mode;
use toprope_gate::hooked::OwnPlace;
use toprope_gate::policy::{AgentRule, quoted};

use event::Event;
use settings::Piece;

use crate::output::Failure;

/// Seconds that an agent gives a hook. The hook's own deadlines are shorter, since most agents carry on after theirs.
pub const CALL_TIMEOUT: u32 = 130;
pub const TURN_TIMEOUT: u32 = 1830;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Host {
    Claude,
    Codex,
    Gemini,
    Opencode,
}

/// Whose settings hold the hooks.
#[derive(Debug, Clone, Copy)]
pub enum Scope<'a> {
    /// Those of the user with this home directory.
    User(&'a Path),
    /// The administrator's, which a workspace cannot override.
    Managed,
}

impl Host {
    pub const ALL: [Self; 4] = [Self::Claude, Self::Codex, Self::Gemini, Self::Opencode];

    /// Its program, and its actor in rules and in the log.
    pub fn name(self) -> &'static str {
        ["claude", "codex", "gemini", "opencode"][self as usize]
    }

    pub fn title(self) -> &'static str {
        ["Claude Code", "Codex", "Gemini CLI", "opencode"][self as usize]
    }

    /// Where it keeps the user's settings.
    pub fn config_dir(self, home: &Path) -> PathBuf {
        match self {
            Self::Claude => variable("CLAUDE_CONFIG_DIR").unwrap_or_else(|| home.join(".claude")),
            Self::Codex => variable("CODEX_HOME").unwrap_or_else(|| home.join(".codex")),
            Self::Gemini => variable("GEMINI_CLI_HOME").as_deref().unwrap_or(home).join(".gemini"),
            Self::Opencode => variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")).join("opencode"),
        }
    }

    /// Where it reads the administrator's.
    pub fn managed_dir(self) -> &'static Path {
        Path::new(["/etc/claude-code", "/etc/codex", "/etc/gemini-cli", "/etc/opencode"][self as usize])
    }

    /// The files that put its hooks in force, with toprope's part of each.
    pub fn pieces(self, scope: Scope, binary: &Path) -> Vec<Piece> {
        let (dir, managed) = match scope {
            Scope::User(home) => (self.config_dir(home), false),
            Scope::Managed => (self.managed_dir().to_owned(), true),
        };
        [claude::pieces, codex::pieces, gemini::pieces, opencode::pieces][self as usize](&dir, managed, binary)
    }

    /// Whether hooks of the user's would run beside the administrator's, so that each call is decided twice.
    pub fn would_repeat(self, binary: &Path) -> Result<bool, Failure> {
        if !matches!(self, Self::Codex | Self::Gemini) {
            return Ok(false);
        }
        let registration = self.pieces(Scope::Managed, binary).remove(0);
        let old = read_optional(&registration.path)?;
        Ok(registration.edit(old.as_deref(), false)? != old)
    }

    /// The user's files among those.
    pub fn hook_files(self, home: &Path) -> impl Iterator<Item = PathBuf> {
        let names: &[&str] = match self {
            Self::Claude => &[claude::SETTINGS],
            Self::Codex => &[codex::HOOKS, codex::RULES],
            Self::Gemini => &[gemini::SETTINGS, gemini::POLICY],
            Self::Opencode => &[opencode::PLUGIN],
        };
        let dir = self.config_dir(home);
        names.iter().map(move |name| dir.join(name))
    }

    /// The `hooks` object of its settings, for `events`: the one before a call first, and the end of a turn second.
    fn hooks(self, binary: &Path, events: &[&str]) -> Value {
        let command = format!("{} hook {}", quoted([binary.to_string_lossy()]), self.name());
        let unit = if self == Self::Gemini { 1000 } else { 1 };
        let group = |(at, event): (usize, &&str)| {
            let mut handler = json!({"type": "command", "command": command});
            if at == 0 {
                // The agents take any status but 2, a crash included, for consent.
                handler["command"] =
                    format!("{command} || {{ echo 'toprope: the call is refused' >&2; exit 2; }}").into();
                if self != Self::Gemini {
                    handler["onFailure"] = "block".into();
                }
            }
            if let Some(seconds) = [CALL_TIMEOUT, TURN_TIMEOUT].get(at) {
                handler["timeout"] = (seconds * unit).into();
            }
            (event.to_string(), json!([{"hooks": [handler]}]))
        };
        events.iter().enumerate().map(group).collect::<serde_json::Map<_, _>>().into()
    }

    /// The directory that it was started in, unless that is where its hooks run. A model chooses an event's `cwd`.
    pub fn root(self) -> Option<PathBuf> {
        match self {
            Self::Claude => variable("CLAUDE_PROJECT_DIR"),
            Self::Gemini => variable("GEMINI_PROJECT_DIR"),
            Self::Codex | Self::Opencode => None,
        }
    }

    /// Its own deny and ask rules that bear on a shell line. It will see only the launcher, so toprope upholds them.
    pub fn rules(self, event: &Event, line: &str, root: &Path, home: &Path) -> Result<Vec<AgentRule>, Failure> {
        let dir = self.config_dir(home);
        match self {
            Self::Claude => claude::rules(&dir, root),
            Self::Codex => codex::rules(&dir, root, home),
            Self::Gemini => gemini::rules(&dir, root, home, line),
            Self::Opencode => Ok(opencode::rules(&event.shell_rules, home, line)),
        }
    }

    pub fn own_places(self, event: &Event, home: &Path) -> Vec<OwnPlace> {
        let (dir, transcript) = (self.config_dir(home), event.transcript_path.as_deref());
        match self {
            Self::Claude => claude::own_places(&dir, transcript),
            Self::Codex => Vec::new(),
            Self::Gemini => gemini::own_places(&dir, transcript, &event.session_id),
            Self::Opencode => opencode::own_places(&dir, home),
        }
    }

    /// Where in a project it keeps its plans, if it keeps any there.
    pub fn project_plans(self) -> Option<&'static str> {
        (self == Self::Opencode).then_some(".opencode/plans")
    }

    /// The mode that a turn starts in, where the events of its calls do not say.
    pub fn turn_mode(self, event: &Event) -> Option<Mode> {
        codex::turn_mode(event.transcript_path.as_deref().filter(|_| self == Self::Codex)?)
    }

    /// Whether it has used a search tool that runs at its model's provider, and so reaches no hook.
    pub fn has_searched_unseen(self, event: &Event) -> bool {
        self == Self::Codex && event.transcript_path.as_deref().is_some_and(codex::has_searched)
    }
}

pub fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// The text of a file that need not exist.
pub fn read_optional(path: &Path) -> Result<Option<String>, Failure> {
    match toprope_gate::read_text(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        text => text.map(Some).map_err(|error| Failure::unreadable(path, error)),
    }
}

/// Settings in JSON, which may have comments.
pub fn parse_settings<T: serde::de::DeserializeOwned + Default>(path: &Path, text: &str) -> Result<T, Failure> {
    let parsed =
        jsonc_parser::parse_to_serde_value::<Option<T>>(text.trim_start_matches('\u{feff}'), &Default::default());
    parsed.map(Option::unwrap_or_default).map_err(|error| Failure::unreadable(path, error))
}

pub fn read_settings<T: serde::de::DeserializeOwned + Default>(path: &Path) -> Result<T, Failure> {
    parse_settings(path, &read_optional(path)?.unwrap_or_default())
}

/// The files of a directory that have this extension, in order.
pub fn files_in(dir: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = dir.read_dir().into_iter().flatten().map_while(io::Result::ok).map(|entry| entry.path());
    let mut paths: Vec<_> = entries.filter(|path| path.extension().is_some_and(|own| own == extension)).collect();
    paths.sort();
    paths
}
