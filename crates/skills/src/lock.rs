//! The lock file. It says what a project uses, and grants nothing: anyone who can commit can write it.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::{Error, Manifest, is_valid_name};

const VERSION: u32 = 1;
const LARGEST: usize = 64 << 20;

/// Where a skill came from.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    /// A git URL, or the path of a folder or an archive. `None` if another tool installed it and did not say.
    pub source: Option<String>,
    /// The branch, tag or commit that was asked for.
    #[serde(rename = "ref", default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// The commit that it led to, or an archive's hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The skill's directory within the source.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub path: String,
    /// The files were taken as they lay on the disk, so the source may never have held them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
}

impl fmt::Display for Provenance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.source.as_deref().unwrap_or("an unknown source"))?;
        self.reference.iter().try_for_each(|reference| write!(f, "#{reference}"))?;
        if !self.path.is_empty() {
            write!(f, ", in {}", self.path)?;
        }
        self.revision.iter().try_for_each(|revision| write!(f, ", at {revision}"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Locked {
    #[serde(flatten)]
    pub provenance: Provenance,
    pub files: Manifest,
}

impl Locked {
    /// Whether these files came from a source, and so are not the only copy of somebody's work.
    pub fn is_restorable(&self) -> bool {
        self.provenance.source.is_some() && !self.provenance.adopted
    }
}

pub(crate) type Skills = BTreeMap<String, Locked>;

#[derive(Serialize, Deserialize)]
struct LockFile<S> {
    version: u32,
    skills: S,
}

/// A missing file lists nothing.
pub(crate) fn read(path: &Path) -> Result<Skills, Error> {
    let bytes = match toprope_git::file::read(path, LARGEST) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(Skills::new());
        }
        other => other.map_err(Error::io("read", path))?,
    };
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let why = match serde_json::from_slice::<LockFile<Skills>>(json) {
        Ok(LockFile { version: VERSION, skills }) => match skills.keys().find(|name| !is_valid_name(name)) {
            Some(name) => format!("`{name}` is no valid name"),
            None => return Ok(skills),
        },
        Ok(other) => format!("it has version {}, and this toprope reads version {VERSION}", other.version),
        Err(error) => error.to_string(),
    };
    Err(Error::Invalid(format!("{} is unusable ({why}); repair it, or take it from version control", path.display())))
}

/// Replaces `path` whole, by way of `draft`.
pub(crate) fn write(path: &Path, draft: &Path, skills: &Skills) -> Result<(), Error> {
    let write = || {
        std::fs::write(draft, serde_json::to_string_pretty(&LockFile { version: VERSION, skills })? + "\n")?;
        std::fs::rename(draft, path)
    };
    write().map_err(Error::io("write", path))
}
