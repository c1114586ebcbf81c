//! What a decision hands to a boundary. The boundary enforces this and nothing else.

mod boundary;
mod limits;
mod pattern;
mod promise;
pub mod protected;
mod within;

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::access::Access;
use crate::origin::OriginGrant;

pub use boundary::{Base, Boundary, Container};
pub use limits::{Limits, parse_duration, parse_size};
pub use pattern::{PathPattern, PatternError};
pub use promise::Promise;

bitflags::bitflags! {
    /// What may be done to a file.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
    pub struct Rights: u8 {
        const READ = 1;
        /// Make a name that does not exist yet.
        const CREATE = 1 << 1;
        const APPEND = 1 << 2;
        /// Overwrite, truncate, or change mode or times.
        const WRITE = 1 << 3;
        const DELETE = 1 << 4;
    }
}

impl Rights {
    /// Every right that changes something.
    pub const CHANGE: Self = Self::all().difference(Self::READ);
}

/// Rights over a file, or over a directory and all that is beneath it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct PathGrant {
    /// Absolute, with links resolved.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    pub rights: Rights,
    /// A person named this very path, so it may be changed even if it is protected.
    pub named: bool,
}

/// A deny or ask rule about paths, which the boundary enforces whatever the command does.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct PathRule {
    pub pattern: PathPattern,
    /// The rights that it takes away. With `READ`, what it matches is hidden.
    pub removes: Rights,
    /// The rule as its author wrote it, and where.
    pub rule: String,
    /// A grant that names the path lifts it, as for `protect` entries and ask rules.
    pub liftable: bool,
}

/// The directories of the person whom a run acts for. All are absolute, with links resolved.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct UserDirs {
    pub home: PathBuf,
    /// toprope's configuration directory.
    pub config: PathBuf,
    /// toprope's state directory.
    pub state: PathBuf,
}

/// Everything that one action may touch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Grant {
    pub workspace: PathBuf,
    #[serde(skip)]
    pub dirs: UserDirs,
    /// Includes the workspace itself. Rights add up where entries overlap.
    pub paths: Vec<PathGrant>,
    pub rules: Vec<PathRule>,
    /// Where it may connect.
    pub network: Vec<OriginGrant>,
    pub access: Access,
    /// Variables passed through besides the built-in allowlist. A trailing `*` matches any ending.
    pub env: Vec<String>,
    pub limits: Limits,
    pub boundary: Boundary,
    #[serde(skip)]
    pub container: Container,
    /// Where the microVM's guest is, if not in the state directory.
    #[serde(skip)]
    pub guest: Option<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waived: Vec<Promise>,
}

/// Why a grant does not cover an access.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Barrier {
    /// A hard boundary: a credential store.
    Credentials,
    /// A hard boundary: toprope's own policy or state.
    Toprope,
    /// A deny or ask rule.
    Rule { rule: String, liftable: bool },
    /// No granted path holds it.
    Outside,
    /// It is granted, without this right.
    Lacks(Rights),
    /// A host program would run it later. `root` is the protected file or directory.
    Protected { what: String, root: PathBuf },
}

impl Grant {
    /// The whole workspace, and nothing else.
    pub fn for_workspace(workspace: PathBuf, dirs: UserDirs) -> Self {
        let paths = vec![PathGrant { path: workspace.clone(), rights: Rights::all(), named: false }];
        Self {
            workspace,
            dirs,
            paths,
            rules: Vec::new(),
            network: Vec::new(),
            access: Access::default(),
            env: Vec::new(),
            limits: Limits::default(),
            boundary: Boundary::default(),
            container: Container::default(),
            guest: None,
            waived: Vec::new(),
        }
    }

    /// The rights that the granted paths give over `path`, before any barrier.
    pub fn rights(&self, path: &Path) -> Rights {
        let holding = self.paths.iter().filter(|grant| beneath(path, &grant.path).is_some());
        holding.fold(Rights::empty(), |rights, grant| rights | grant.rights)
    }

    /// Whether a person's grant names `path`, or a parent of it that is no higher than `root`.
    pub fn names(&self, path: &Path, root: &Path) -> bool {
        self.names_for(Rights::CHANGE, path, root)
    }

    /// Whether a person's grant lifts the protection of `root` for this change to `path`. Leave to delete something
    /// covers the protected files in it, and is no leave to write any.
    pub fn lifts(&self, needed: Rights, path: &Path, root: &Path) -> bool {
        let deletes = |grant: &PathGrant| {
            grant.named && grant.rights & Rights::CHANGE == Rights::DELETE && beneath(path, &grant.path).is_some()
        };
        self.names_for(Rights::CHANGE - Rights::DELETE, path, root)
            || (needed & Rights::CHANGE == Rights::DELETE && self.paths.iter().any(deletes))
    }

    fn names_for(&self, rights: Rights, path: &Path, root: &Path) -> bool {
        self.paths.iter().any(|grant| {
            grant.named
                && grant.rights.intersects(rights)
                && beneath(path, &grant.path).is_some()
                && beneath(&grant.path, root).is_some()
        })
    }

    /// Judges one access to a resolved path. Both `check` and the broker ask here, so they agree.
    pub fn permits(&self, needed: Rights, path: &Path) -> Result<(), Barrier> {
        if let Some(barrier) = self.dirs.seal(path) {
            return Err(barrier);
        }
        for rule in self.rules.iter().filter(|rule| rule.removes.intersects(needed)) {
            if let Some(root) = rule.pattern.matched_root(path)
                && !(rule.liftable
                    && self.names_for(
                        if needed == Rights::DELETE { rule.removes } else { rule.removes - Rights::DELETE },
                        path,
                        root,
                    ))
            {
                return Err(Barrier::Rule { rule: rule.rule.clone(), liftable: rule.liftable });
            }
        }
        let rights = self.rights(path);
        if rights.is_empty() {
            return Err(Barrier::Outside);
        }
        if !rights.contains(needed) {
            return Err(Barrier::Lacks(needed - rights));
        }
        if needed.intersects(Rights::CHANGE) { self.unprotected(needed, path) } else { Ok(()) }
    }

    fn unprotected(&self, needed: Rights, path: &Path) -> Result<(), Barrier> {
        let Some(found) = protected::find(path, &self.workspace, &self.dirs.home) else {
            return Ok(());
        };
        // Deleting a nested project or a package takes its protected files along, and runs nothing.
        if needed == Rights::DELETE && found.nested {
            return Ok(());
        }
        if found.what == protected::POLICY {
            return Err(Barrier::Toprope);
        }
        if self.lifts(needed, path, found.root) {
            return Ok(());
        }
        Err(Barrier::Protected { what: found.what.to_owned(), root: found.root.to_owned() })
    }
}

impl UserDirs {
    /// `path` with a leading `~` expanded, or taken from `base` if it is relative.
    pub fn absolute(&self, path: &Path, base: &Path) -> PathBuf {
        path.strip_prefix("~").map_or_else(|_| base.join(path), |rest| self.home.join(rest))
    }

    /// Every place that a hard boundary closes to reading and writing.
    pub fn sealed(&self) -> impl Iterator<Item = PathBuf> {
        let stores = protected::credential_stores().map(|store| self.home.join(store));
        stores.chain([self.config.clone(), self.state.clone()])
    }

    /// The hard boundary that `path` is behind, if any.
    pub fn seal(&self, path: &Path) -> Option<Barrier> {
        if beneath(path, &self.config).or(beneath(path, &self.state)).is_some() {
            return Some(Barrier::Toprope);
        }
        let rest = beneath(path, &self.home).unwrap_or(path);
        let first = rest.as_os_str().as_encoded_bytes().first();
        protected::credential_stores()
            .any(|store| store.as_bytes().first() == first && beneath(rest, Path::new(store)).is_some())
            .then_some(Barrier::Credentials)
    }
}

/// The rest of `path` if it is `root` or lies beneath it. Both must be normalised, which
/// lets this compare bytes: it runs many times for each brokered call.
pub fn beneath<'a>(path: &'a Path, root: &Path) -> Option<&'a Path> {
    use std::os::unix::ffi::OsStrExt;
    let root = root.as_os_str().as_bytes();
    let rest = match path.as_os_str().as_bytes().strip_prefix(root)? {
        [b'/', rest @ ..] => rest,
        rest if rest.is_empty() || root == b"/" => rest,
        _ => return None,
    };
    Some(Path::new(std::ffi::OsStr::from_bytes(rest)))
}

/// JSON has no way to spell a name that is not UTF-8.
pub(crate) fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

/// An absolute path without `.` and `..`, read as text: links are not followed.
pub fn normalised(path: &Path) -> PathBuf {
    let mut normal = PathBuf::with_capacity(path.as_os_str().len());
    for part in path.components() {
        if part == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(part);
        }
    }
    normal
}
