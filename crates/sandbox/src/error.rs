//! Why a command did not run.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} does not exist, so it cannot be granted; create it first, or grant a directory above it", .0.display())]
    NoSuchPath(PathBuf),
    #[error("{} can be granted only with the right to read, because the jail shows files in or around it; add it to `read`, or grant a narrower path", .0.display())]
    NeedsRead(PathBuf),
    #[error("{} cannot be searched for the files that a rule denies, nor hidden, because {} is granted; let it be listed and entered (`chmod u+rx`), or narrow the rule or the grant", dir.display(), granted.display())]
    Unsearchable { dir: PathBuf, granted: PathBuf },
    #[error("a standard stream is a directory, which would lead out of the jail; redirect it from a file")]
    DirectoryStream,
    #[error("{} is not in the jail, or its interpreter is not; if it lies outside the workspace, add --read with its directory", .0.display())]
    NotFound(PathBuf),
    #[error("{} is not in the container; use an image that has it", .0.display())]
    NotInImage(PathBuf),
    #[error("cannot execute {}: {}", .0.display(), .1)]
    NotExecutable(PathBuf, std::io::Error),
    #[error("the jail could not be set up, so nothing ran: {0}")]
    Setup(#[from] Failure),
    #[error("the {0} boundary is not available, so nothing ran: {1}")]
    Unavailable(toprope_policy::Boundary, String),
    #[error("the promise `{0}` cannot be kept, so nothing ran: {1}. Or {waiver}", waiver = .0.waiver())]
    Unkept(toprope_policy::grant::Promise, &'static str),
    #[error(
        "a dry run needs namespaces, which this machine refuses, so nothing ran. Run it for real and use `toprope undo`, or see `toprope doctor`"
    )]
    NoDryRun,
    #[error(
        "a jail cannot start inside another; use `toprope run`, which asks the outer one, or run the command directly"
    )]
    Nested,
    #[error("the jail broke down, and the command was ended with it")]
    Lost,
}

impl Error {
    /// Why the kernel would not run `program`.
    pub(crate) fn of_exec(program: &Path, error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::NotFound => Self::NotFound(program.to_owned()),
            _ => Self::NotExecutable(program.to_owned(), error),
        }
    }
}

/// A step of building the jail that did not work.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("cannot {step}: {cause}")]
pub struct Failure {
    step: String,
    cause: String,
    lacks_namespaces: bool,
}

impl Failure {
    pub(crate) fn new(step: impl Display, cause: impl Display) -> Self {
        Self { step: step.to_string(), cause: cause.to_string(), lacks_namespaces: false }
    }

    /// Marks it as the machine's refusal of namespaces, or of mounts in them.
    pub(crate) fn blame_namespaces(self) -> Self {
        Self { lacks_namespaces: true, ..self }
    }

    pub(crate) fn lacks_namespaces(&self) -> bool {
        self.lacks_namespaces
    }

    pub(crate) fn advise(self, advice: &str) -> Self {
        Self { cause: format!("{}. {advice}", self.cause), ..self }
    }
}

pub trait Step<T> {
    /// Names what was being done, in words that follow "cannot".
    fn step(self, step: impl Display) -> Result<T, Failure>;
}

impl<T, E: Display> Step<T> for Result<T, E> {
    fn step(self, step: impl Display) -> Result<T, Failure> {
        self.map_err(|cause| Failure::new(step, cause))
    }
}

pub fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
