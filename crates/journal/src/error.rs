//! What can go wrong. Paths are shown quoted, which escapes control characters.

use std::io;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

use crate::{Conflict, Run};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{path:?} ({size}) is too large to save for undo; raise `journal.max_file_size` ({limit}) in the policy")]
    FileTooLarge { path: PathBuf, size: ByteSize, limit: ByteSize },
    #[error("saving {path:?} for undo would overfill the journal; raise `journal.max_size` ({limit}) in the policy")]
    JournalFull { path: PathBuf, limit: ByteSize },
    #[error(
        "cannot save {path:?} for undo: {cause}; make room in the state directory, \
         or set `journal.enabled = false` in the policy to work without undo"
    )]
    Unsaved { path: PathBuf, cause: io::Error },
    #[error("{0}; `toprope diff --list` shows the runs that are kept")]
    NoSuchRun(String),
    #[error("{wanted} changed files in {workspace:?}, not here; add `--workspace` with that directory")]
    Elsewhere { wanted: String, workspace: PathBuf },
    #[error("run {0:?} is still going; wait for it or stop it first")]
    StillRunning(String),
    #[error("more than one run could be meant; name one by its ID, or add `--session`")]
    Ambiguous(Vec<Run>),
    #[error("`journal.max_size` or `journal.max_age` has dropped some of these runs; name a later turn or run")]
    Dropped,
    #[error("nothing at {0:?} was changed; `toprope diff` shows what was")]
    NotChanged(PathBuf),
    #[error("later changes are in the way, so nothing was undone")]
    Conflicts(Vec<Conflict>),
    #[error("{0:?} changed while it was being restored; run `toprope undo` again")]
    Raced(PathBuf),
    #[error("cannot {action} {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
}

impl Error {
    /// The error number with which to fail the call that could not be recorded.
    pub fn errno(&self) -> i32 {
        use rustix::io::Errno;
        match self {
            Self::Unsaved { cause, .. } | Self::Io { cause, .. } => Errno::from_io_error(cause).unwrap_or(Errno::IO),
            _ => Errno::ACCESS,
        }
        .raw_os_error()
    }
}

/// Says what was being done when a system call failed.
pub(crate) trait Context<T> {
    fn doing(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
    fn saving(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn doing(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.as_ref().to_owned(), cause: cause.into() })
    }

    fn saving(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Unsaved { path: path.to_owned(), cause: cause.into() })
    }
}
