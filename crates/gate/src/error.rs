//! What can go wrong before anything runs.

use std::io;
use std::path::{Path, PathBuf};

use toprope_policy::OverrideError;
use toprope_policy::diagnostic::Diagnostic;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the home directory is unknown; set HOME to an absolute path")]
    NoHome,
    #[error("{} is too wide to be a workspace by default; change to a project's directory, or pass --workspace", .0.display())]
    TooWide(PathBuf),
    #[error("{} cannot be a workspace: {why}", path.display())]
    Workspace { path: PathBuf, why: &'static str },
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    /// It shows as several lines.
    #[error(transparent)]
    Policy(#[from] Diagnostic),
    #[error(transparent)]
    Override(#[from] OverrideError),
    #[error("{} is unusable ({why}); move it away to start afresh", path.display())]
    State { path: PathBuf, why: String },
    #[error("the audit log cannot be written, so nothing may proceed: {0}")]
    Audit(#[from] toprope_audit::Error),
    #[error(transparent)]
    Journal(#[from] toprope_journal::Error),
    #[error(transparent)]
    Sandbox(#[from] toprope_sandbox::Error),
    #[error(transparent)]
    Skill(#[from] toprope_skills::Error),
    #[error("the policy has no [verify.{name}] table; it has {}", if known.is_empty() { "no contracts".into() } else { known.join(", ") })]
    NoSuchContract { name: String, known: Vec<String> },
    #[error("a contract needs the journal to see and roll back changes; remove `journal.enabled = false`")]
    NoJournal,
    #[error(
        "nothing inside a sandbox can approve, revoke, trust, end a session or manage secrets; do it in a terminal of your own"
    )]
    InSandbox,
    #[error("this is inside a sandbox, and the toprope outside cannot be reached ({0}); run the command directly")]
    NoOuter(io::Error),
    #[error("no request with the id `{0}` is waiting; `toprope approvals` lists those that are")]
    NoSuchRequest(String),
    #[error("no grant has the id `{0}`; `toprope grants list` lists them")]
    NoSuchGrant(String),
    #[error("missing_api_key: the secret `{name}` has no usable value, so nothing ran: {why}")]
    MissingSecret { name: String, why: String },
    #[error("the host command `{name}` did not run: {why}")]
    HostCommand { name: String, why: String },
    #[error("the value {0}; nothing was stored")]
    BadSecret(&'static str),
    #[error("no value is stored under `{0}`; `toprope secret list` lists the names")]
    NoSuchSecret(String),
    #[error("{0}; approve it once instead")]
    OnlyOnce(&'static str),
    #[error("the change to {} cannot be applied: {why}. Run the command again, and drop this one with `toprope deny`", path.display())]
    Stale { path: PathBuf, why: String },
    #[error("{source}; the changes before it were applied, and `toprope undo {id}` takes them back")]
    PartlyApplied { id: String, source: Box<Error> },
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.to_owned(), source }
    }
}
