//! The hash and mode of each file, and how two such lists differ.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Error, Tree};

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Mode {
    #[serde(rename = "644")]
    Plain,
    #[serde(rename = "755")]
    Executable,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Record {
    sha256: String,
    mode: Mode,
}

/// Stands for the exact content of a skill.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest(BTreeMap<String, Record>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Changed,
    ModeChanged,
    Added,
    Missing,
}

/// One file that is not as a manifest has it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Drift {
    pub change: Change,
    pub file: String,
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", ["changed", "changed the mode of", "added", "missing"][self.change as usize], self.file)
    }
}

impl Manifest {
    pub fn of(tree: &Tree) -> Self {
        let record = |file: &crate::File| Record {
            sha256: sha256(&file.bytes),
            mode: if file.executable { Mode::Executable } else { Mode::Plain },
        };
        Self(tree.files().iter().map(|(path, file)| (path.clone(), record(file))).collect())
    }

    pub fn read(dir: &Path) -> Result<Self, Error> {
        Tree::read(dir).map(|tree| Self::of(&tree))
    }

    /// Each path with its SHA-256.
    pub fn hashes(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(path, record)| (path.as_str(), record.sha256.as_str()))
    }

    /// One hash over all paths, hashes and modes.
    pub fn digest(&self) -> String {
        let line = |(path, Record { sha256, mode }): (_, &Record)| format!("{sha256} {} {path}\n", *mode as u8);
        sha256(self.0.iter().map(line).collect::<String>().as_bytes())
    }

    /// How `now` differs from this.
    pub fn drift(&self, now: &Self) -> Vec<Drift> {
        let paths: BTreeSet<_> = self.0.keys().chain(now.0.keys()).collect();
        let drift = |path: &String| {
            let change = match (self.0.get(path), now.0.get(path)) {
                (Some(old), Some(new)) if old.sha256 != new.sha256 => Change::Changed,
                (Some(old), Some(new)) => (old.mode != new.mode).then_some(Change::ModeChanged)?,
                (None, _) => Change::Added,
                (_, None) => Change::Missing,
            };
            Some(Drift { change, file: path.clone() })
        };
        paths.into_iter().filter_map(drift).collect()
    }
}
