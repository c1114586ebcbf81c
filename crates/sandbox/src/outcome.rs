//! How a run went.

use std::ffi::OsString;
use std::fmt::{self, Display};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toprope_secrets::FileKind;

use crate::{Limit, Refusal, paths};

#[derive(Debug)]
pub struct Outcome {
    pub ending: Ending,
    /// The terminal sent an interrupt during the run.
    pub interrupted: bool,
    /// What was refused. Likely causes of a failure are included only if the command failed.
    pub refusals: Vec<Refusal>,
    pub masked: Vec<Masked>,
    pub held: Vec<Held>,
    /// Why what it put in the package caches is not there for later runs.
    pub unkept: Option<std::io::Error>,
    /// What a dry run did.
    pub preview: Option<Preview>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(u8),
    Signalled(i32),
    Limited(Limit),
}

/// A secret file that the command saw only a masked copy of.
#[derive(Debug, Clone, Serialize)]
pub struct Masked {
    pub path: String,
    /// Empty if the whole file is the secret.
    pub keys: Vec<String>,
    /// The command never opened it, so it is no cause of a failure.
    #[serde(skip)]
    pub unread: bool,
}

impl Display for Masked {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let what = if self.keys.is_empty() { "the content".into() } else { self.keys.join(", ") };
        let quoted = shlex::try_quote(&self.path).unwrap_or_default();
        let is_env = Path::new(&self.path).file_name().and_then(FileKind::of) == Some(FileKind::Env);
        let reveal = if is_env && !self.keys.is_empty() {
            "the user lists the key under [[reveal]] in their policy; or "
        } else {
            ""
        };
        write!(
            f,
            "masked {what} in {}. If the command failed for want of that, {reveal}run again with --read {quoted}",
            self.path
        )
    }
}

/// A change to a protected file that was kept off the disk.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Held {
    pub path: OsString,
    /// What kind of protected file it is, in words.
    pub what: String,
    /// `None` for a deletion.
    pub version: Option<Version>,
}

/// A file's content, or a link's text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub kind: VersionKind,
    pub bytes: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum VersionKind {
    File { mode: u32 },
    Symlink,
}

/// The throwaway view of a dry run, which lasts as long as this does.
#[derive(Debug)]
pub struct Preview {
    pub(crate) root: OwnedFd,
    /// Init, and so the jail's mounts, last until this is closed.
    pub(crate) _init: std::os::unix::net::UnixStream,
    /// Init also ends with the container that it is in.
    pub(crate) _container: Option<crate::container::Running>,
    /// Every path that the run may have changed, in order.
    pub touched: Vec<PathBuf>,
}

impl Preview {
    /// Calls `read` with a name for what the run left at `path`, or with `None` if its directory is gone.
    /// The name leads through no link, though it may itself be one.
    pub fn with_file<T>(&self, path: &Path, read: impl FnOnce(Option<&Path>) -> T) -> T {
        let dir = path.parent().and_then(|dir| paths::open_exact(&self.root, paths::from_root(dir)).ok());
        let file = dir.as_ref().zip(path.file_name()).map(|(dir, name)| paths::by_descriptor(dir).join(name));
        read(file.as_deref())
    }
}
