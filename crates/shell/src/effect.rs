//! What a command does.

use std::path::{Path, PathBuf};

use crate::Context;

/// One thing that a command may do. Text in it comes from the command: escape it before showing it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Reads or changes a path.
    File(FileEffect),
    /// Uses the network.
    Network(Network),
    /// Changes something beyond this machine's files, where undo cannot reach.
    External(External),
    /// Uses the user's login for this service (`github`, `aws`, `kubernetes`, `ssh`…).
    Credential(String),
    /// Prints or exports a stored credential of this service, as `gh auth token` does.
    RevealsCredential(String),
    /// Throws away uncommitted work. The text says how: "Discard all uncommitted changes".
    Discards(String),
    /// Endangers the machine: `sudo`, `mkfs`, writing to a disk device, a fork bomb. The text says how.
    /// `rm -rf ~` is a [`Effect::File`], since only the caller knows where a path leads.
    Wrecks(String),
    /// Drives toprope itself: approves, trusts, changes grants, secrets or hooks. The text says how.
    Controls(String),
    /// Changes what later commands mean, if the shell outlives this line: sets a variable that picks a program or a
    /// configuration, or defines an alias, function or trap. The text names it. Harmless under `bash -c`.
    Poisons(String),
    /// Runs code that the analysis cannot see: an unknown program, a script, a build, a test suite, inline code.
    RunsCode,
    /// Runs code in a form that is meant only to report, and that works with the workspace read-only: a linter that is
    /// not told to fix, inline code that prints. Its configuration or imports may do more, so it is not read-only.
    Checks,
    /// Compiles the Go packages at this path, which may end in `...`. It leaves a file if they are one `main` package.
    BuildsGo(PathBuf),
    /// Switches to the git branch of this name, or else throws away uncommitted changes to the path of this name.
    ChecksOut(String),
    /// Part of the text could not be analysed, so any command may hide in it. The text says why.
    NotUnderstood(String),
}

impl Effect {
    /// Whether this effect changes nothing. Reading from the network counts as changing nothing.
    pub fn is_read_only(&self) -> bool {
        match self {
            Self::File(file) => file.access == Access::Read,
            Self::Network(_) | Self::Credential(_) | Self::Poisons(_) => true,
            _ => false,
        }
    }

    pub(crate) fn notation(&self, context: Context<'_>) -> String {
        let lower = |name: &dyn std::fmt::Debug| format!("{name:?}").to_lowercase();
        let short = |path: &Path| match (path.strip_prefix(context.cwd), path.strip_prefix(context.home)) {
            (Ok(rest), _) if rest.as_os_str().is_empty() => ".".to_owned(),
            (Ok(rest), _) => rest.display().to_string(),
            (_, Ok(rest)) => format!("~/{}", rest.display()),
            _ => path.display().to_string(),
        };
        match self {
            Self::File(file) => {
                let target = match &file.target {
                    Target::Path(path) => short(path),
                    Target::Glob { base, pattern } => short(&base.join(pattern)),
                    Target::Within(dir) => format!("in {}", short(dir)),
                    Target::Unknown(_) => "?".into(),
                };
                let (maybe, tree) =
                    (if file.certain { "" } else { "maybe " }, if file.recursive { "-tree" } else { "" });
                format!("{maybe}{}{tree} {target}", lower(&file.access))
            }
            Self::Network(Network::Url(url)) => format!("url {url}"),
            Self::Network(Network::GitRemote(Some(name))) => format!("remote {name}"),
            Self::Network(Network::GitRemote(None)) => "remote".into(),
            Self::Network(Network::Registry(name)) => format!("registry:{name}"),
            Self::Network(Network::Unknown) => "network".into(),
            Self::External(external) => lower(&external.kind),
            Self::Credential(name) => format!("credential:{name}"),
            Self::RevealsCredential(name) => format!("reveals:{name}"),
            Self::Discards(_) => "discards".into(),
            Self::Wrecks(_) => "wrecks".into(),
            Self::Controls(_) => "controls".into(),
            Self::Poisons(_) => "poisons".into(),
            Self::RunsCode => "code".into(),
            Self::Checks => "checks".into(),
            Self::BuildsGo(packages) => format!("builds {}", short(packages)),
            Self::ChecksOut(name) => format!("checks out {name}"),
            Self::NotUnderstood(_) => "opaque".into(),
        }
    }
}

/// A use of a path. `/dev/null`, the standard streams and the like are never reported.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileEffect {
    pub access: Access,
    pub target: Target,
    /// If the target is a directory, what is beneath it may be touched too.
    pub recursive: bool,
    /// False for a guess, such as an argument of an unknown program that looks like a path (reported as a read).
    pub certain: bool,
    /// The shell does it for a redirection, so a rule that allows the program does not cover it.
    pub redirect: bool,
}

/// The right that a use of a path needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    /// Makes the path, and leaves it alone if it exists.
    Create,
    /// Adds to the end, creating the file if need be.
    Append,
    /// Creates, overwrites, or changes metadata.
    Write,
    Delete,
}

/// Where a file effect lands. Paths are absolute, and keep `..` and a final `/`, since links are not resolved here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Path(PathBuf),
    /// What matches `pattern` (relative, with `*`, `?` and `[…]`) in `base`.
    Glob {
        base: PathBuf,
        pattern: String,
    },
    /// Some paths beneath this directory, but not the whole of it: what `git commit`, `find -delete` or
    /// `rm build/$name` touches.
    Within(PathBuf),
    /// Known only at run time. The text is the word as written.
    Unknown(String),
}

/// Where a command connects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Network {
    /// A URL as written, not validated. A bare host gets the scheme that the program would use, and
    /// `git@host:path` becomes `ssh://host`.
    Url(String),
    /// A git remote by name, which the repository at the command's directory maps to a URL. `None` is the default one.
    GitRemote(Option<String>),
    /// The package registry of this ecosystem (`npm`, `pypi`, `crates`, `go`…), to download from.
    Registry(String),
    /// Somewhere that the command does not spell out.
    Unknown,
}

/// A consequence elsewhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct External {
    pub kind: ExternalKind,
    /// The action and its target, for a prompt: "Push main to origin".
    pub summary: String,
    /// The command's operands, which name what it acts on.
    pub targets: Vec<String>,
    /// Whether the service lets it be taken back afterwards.
    pub reversible: bool,
}

/// The kinds of consequence that a prompt lists apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExternalKind {
    Push,
    Publish,
    Deploy,
    Comment,
    /// Deletes something remote.
    Destroy,
    /// Any other change to a remote system or a daemon.
    Change,
}
