//! One run's directory in the journal, and the records in it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::node::{Inode, Node, Time};
use crate::store::Blob;

/// A [`Header`], then [`Record`]s. Whoever writes it holds a lock on it.
pub const LOG: &str = "log";
/// An [`Outcome`], then [`Change`]s.
pub const SEAL: &str = "seal";

/// Says which run is being recorded.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunInfo {
    /// The ID by which people name the run.
    pub call: String,
    pub turn: String,
    pub session: String,
    #[serde(with = "crate::format::path")]
    pub workspace: PathBuf,
    /// The command, with secrets already redacted.
    pub command: String,
}

impl RunInfo {
    /// The `turn` of a run around a whole agent. Its hooks record most of those changes too, each in its own turn. So
    /// that run stands in no other's way, and is taken back only when it is named.
    pub const EVERY_TURN: &str = "(every turn)";

    pub(crate) fn is_backstop(&self) -> bool {
        self.turn == Self::EVERY_TURN
    }
}

/// What tells one recorder from another.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Identity {
    pub(crate) key: RunKey,
    pub(crate) info: RunInfo,
}

/// The name of a run's directory. It sorts by time and tells the workspace, so listing runs opens few files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunKey {
    pub started: Time,
    workspace: u32,
    nonce: u32,
}

impl RunKey {
    pub fn new(workspace: &Path) -> Self {
        Self {
            started: Time::now(),
            workspace: workspace_number(workspace),
            nonce: fastrand::u32(..) ^ std::process::id(),
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let mut fields = name.split('-');
        let started = Time(i64::from_str_radix(fields.next()?, 16).ok()?);
        let mut next = || u32::from_str_radix(fields.next()?, 16).ok();
        Some(Self { started, workspace: next()?, nonce: next()? })
    }

    pub fn may_be_in(self, workspace: &Path) -> bool {
        self.workspace == workspace_number(workspace)
    }

    /// The path of one of the run's files, from the journal's directory.
    pub fn file(self, name: impl fmt::Display) -> String {
        format!("{self}/{name}")
    }
}

impl fmt::Display for RunKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}-{:08x}-{:08x}", self.started.0, self.workspace, self.nonce)
    }
}

/// FNV-1a, because the standard library's hash may change between releases.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}

pub fn workspace_number(workspace: &Path) -> u32 {
    fingerprint(workspace.as_os_str().as_bytes()) as u32
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Header {
    pub info: RunInfo,
    /// For an undo, the runs that it takes back.
    pub undoes: Vec<RunKey>,
    /// For an undo, the paths that it is limited to.
    pub scope: Scope,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Scope {
    All,
    Beneath(BTreeSet<OsString>),
    Exactly(BTreeSet<OsString>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    /// What was at a path when the run first went to change it.
    Before {
        #[serde(with = "crate::format::path")]
        path: PathBuf,
        node: Option<Node>,
        at: Time,
    },
    /// The bytes of a file that an earlier `Before` describes.
    Saved { inode: Inode, blob: Blob },
    /// What a file held when it was first opened with only the right to append.
    AppendOnly {
        #[serde(with = "crate::format::path")]
        path: PathBuf,
        node: Node,
    },
    /// The run changed something in this directory, which is not saved.
    Unsaved(#[serde(with = "crate::format::path")] PathBuf),
}

/// What a run did, for its report and its audit record.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// Paths of every type, directories too.
    pub created: usize,
    pub modified: usize,
    pub deleted: usize,
    /// Directories that the run changed and that undo does not cover.
    #[serde(with = "crate::format::paths")]
    pub unsaved: Vec<PathBuf>,
    /// Append-only files that the run rewrote. They have been put back.
    #[serde(with = "crate::format::paths")]
    pub rolled_back: Vec<PathBuf>,
    /// The first of the changed paths, for whoever seals the run. They are not stored here.
    #[serde(skip)]
    pub first_paths: Vec<PathBuf>,
}

impl Summary {
    pub fn changed(&self) -> usize {
        self.created + self.modified + self.deleted
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outcome {
    /// When the run ended. If it was interrupted, the last moment at which it is known to have been alive.
    pub ended: Time,
    /// It was killed, and someone else sealed it later.
    pub interrupted: bool,
    pub summary: Summary,
    /// What it did beyond files, such as a push or a connection.
    pub external: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Change {
    #[serde(with = "crate::format::path")]
    pub path: PathBuf,
    pub before: Option<Node>,
    pub after: Option<Node>,
    /// When the run first went to change it.
    pub at: Time,
    /// The path did not change. It is kept because undo may need its file, to link to or to copy.
    pub bystander: bool,
}
