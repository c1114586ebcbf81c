use std::io;
use std::path::{Path, PathBuf};

use crate::Place;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the audit log at {path:?}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("an audit record cannot have a second field named {0:?}")]
    ReservedField(String),
    #[error("cannot encode an audit record: {0}")]
    Encode(#[from] serde_json::Error),
    #[error("{0} is not an audit record that this version can read")]
    Unreadable(Place),
    #[error("{0} is not a checkpoint that this version can read")]
    NotACheckpoint(Place),
    #[error("{} has no checkpoint", .0.display())]
    NoCheckpoint(PathBuf),
    #[error("{0:?} is not an Ed25519 key in PKCS #8 DER form")]
    NotAKey(PathBuf),
    #[error("{0:?} does not begin with the manifest of a bundle that this version can read")]
    NotABundle(PathBuf),
    #[error("{0:?} is not a cursor that this version can read; remove it to export from the beginning")]
    NotACursor(PathBuf),
    #[error("another export to that collector is running")]
    Exporting,
    #[error("the audit log has no session {0:?}; `toprope log` shows the ids")]
    NoSuchSession(String),
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}
