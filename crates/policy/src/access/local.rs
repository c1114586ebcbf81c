//! What a grant holds of the user's own machine, besides paths and ports.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Access;
use crate::rule::wildcard;

/// The name of the credential that signs commits and tags.
pub const SIGNING: &str = "signing";

/// A command that the user declared, to be run outside any sandbox.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct HostCommand {
    pub name: String,
    pub argv: Vec<String>,
    /// Absolute.
    #[serde(serialize_with = "super::paths")]
    pub reads: Vec<PathBuf>,
}

/// Leave to run a host command while its files are as they were judged.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct HostRun {
    #[serde(flatten)]
    pub command: HostCommand,
    pub digest: String,
}

/// Keys of the env files at the paths that match a pattern.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Reveal {
    pub file: String,
    pub keys: Vec<String>,
}

impl Access {
    /// The keys of the env file at this resolved path that are not to be masked.
    pub fn revealed_keys(&self, file: &Path) -> Vec<String> {
        let matching = self.revealed.iter().filter(|entry| wildcard::matches(&entry.file, &file.to_string_lossy()));
        matching.flat_map(|entry| entry.keys.iter().cloned()).collect()
    }
}
