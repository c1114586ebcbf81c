//! What a decision needs to know about the machine. Everything else in this crate is pure.

use std::path::{Path, PathBuf};

use crate::access::HostCommand;
use crate::grant::PathPattern;

/// What all the patterns of one line may cost in [`Host::expand`].
pub const GLOB_BUDGET: usize = 500_000;

/// What a path leads to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Missing,
    Directory,
    /// Anything else, a link that was not followed included.
    File,
}

/// An absolute path with no links, `.` or `..` in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resolved {
    pub path: PathBuf,
    pub kind: Kind,
}

/// Which file a program's name runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Program {
    /// What the directories of `PATH` that no sandbox can write give for its base name.
    Trusted,
    /// Another file: one that was named by its path, or that a writable directory of `PATH` holds.
    Other(PathBuf),
}

/// What a sandbox shows of the machine without any grant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ambient {
    /// The system or a toolchain.
    ReadOnly,
    /// A tool's settings, without their credentials.
    Stripped,
    /// A package cache, whose changes stay in the sandbox.
    Cache,
}

/// In whose name git would sign.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signer {
    /// `Name <email>`.
    pub identity: String,
    /// The user's own settings give it, and not the repository's.
    pub is_usual: bool,
}

/// A host command's words and files, as they are now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pin {
    /// SHA-256, in hexadecimal.
    pub digest: String,
    pub standing: Standing,
}

/// How they compare with what a person last approved. The text is a diff with no secret in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Standing {
    Approved,
    New(String),
    Changed(String),
}

/// Read-only questions about the file system. Paths passed in are absolute.
pub trait Host {
    /// Where `path` really leads. Names that do not exist are kept as they are.
    fn resolve(&self, path: &Path, follow_last: bool) -> Resolved;

    /// Some of the paths in `base` that match a shell pattern; all of them unless there are thousands.
    /// Past that, the workspace's `.git` is among them if it could match. The search takes its cost, in names read,
    /// from `budget`.
    fn expand(&self, base: &Path, pattern: &str, budget: &mut usize) -> Vec<PathBuf>;

    /// How a sandbox shows this resolved path, if it does so unasked.
    fn ambient(&self, path: &Path) -> Option<Ambient>;

    /// The file that `name` runs from `dir`.
    fn program(&self, name: &str, dir: &Path) -> Program;

    /// The URL or path of a git remote of the repository at `dir`; with no name, of the default remote.
    fn git_remote(&self, dir: &Path, name: Option<&str>, push: bool) -> Option<String>;

    /// What `git push` at `dir` would send, as "3 commits to main", if that can be told.
    fn git_outgoing(&self, dir: &Path, remote: Option<&str>, branch: Option<&str>) -> Option<String>;

    /// The branch that is checked out at `dir`.
    fn git_branch(&self, dir: &Path) -> Option<String>;

    /// Who signs in the workspace's repository. `None` unless git is set to sign there, or the command `insists`.
    fn git_signer(&self, insists: bool) -> Option<Signer>;

    /// The ID of held changes that would install git hooks which the workspace lacks.
    fn waiting_hooks(&self) -> Option<String>;

    /// The error says why the command cannot be run. No diff shows a file that `unreadable` matches.
    fn pin(&self, command: &HostCommand, actor: Option<&str>, unreadable: &[PathPattern]) -> Result<Pin, String>;

    /// Whether the repository at `dir` has a branch or a tag of this name.
    fn git_has_ref(&self, dir: &Path, name: &str) -> bool;

    /// Whether `go build` of these packages, a directory that `...` may follow, may leave a program behind.
    fn builds_go_program(&self, packages: &Path) -> bool;

    /// The name and version of the package at `dir`, which is what a publish there sends.
    fn package(&self, dir: &Path) -> Option<String>;

    /// Whether `path` is a file of secrets, such as an untracked `.env`, which a sandbox sees only masked.
    fn is_secret_file(&self, path: &Path) -> bool;
}
