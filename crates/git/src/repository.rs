//! Where a work tree keeps its git directory.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use crate::index::{HashKind, Index};
use crate::{config, file};

/// A file that holds one path is never longer than this.
const POINTER_LIMIT: usize = 8192;

/// A work tree and its git directories. All three paths are canonical.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    pub work_tree: PathBuf,
    /// Holds `HEAD` and the index.
    pub git_dir: PathBuf,
    /// Holds objects, refs, hooks and configuration. It is `git_dir`, except in a linked worktree.
    pub common_dir: PathBuf,
}

impl Repository {
    /// The nearest repository whose work tree holds `dir`.
    pub fn discover(dir: &Path) -> Option<Self> {
        dir.canonicalize().ok()?.ancestors().find_map(Self::at)
    }

    /// The repository whose work tree is exactly `work_tree`, a canonical path.
    pub fn at(work_tree: &Path) -> Option<Self> {
        let dot_git = work_tree.join(".git");
        let git_dir = match dot_git.symlink_metadata().ok()? {
            metadata if metadata.is_dir() => dot_git,
            _ if dot_git.is_dir() => dot_git.canonicalize().ok()?,
            _ => pointer(&dot_git, "gitdir: ")?.canonicalize().ok()?,
        };
        git_dir.join("HEAD").symlink_metadata().ok()?;
        let common_dir = match pointer(&git_dir.join("commondir"), "") {
            Some(path) => path.canonicalize().ok()?,
            None => git_dir.clone(),
        };
        Some(Self { work_tree: work_tree.to_owned(), git_dir, common_dir })
    }

    /// Whether the git directories belong to this work tree: they lie inside it, or they name it from outside.
    ///
    /// Anyone who can write the work tree can aim `.git` or `commondir` at another project. Only files outside
    /// the work tree can vouch for the link, so grant nothing outside it unless this holds.
    pub fn points_back(&self) -> bool {
        if self.git_dir.starts_with(&self.work_tree) && self.common_dir.starts_with(&self.work_tree) {
            return true;
        }
        let named = if self.git_dir == self.common_dir {
            let value =
                ["config.worktree", "config"].iter().find_map(|name| setting(&self.common_dir, name, "core.worktree"));
            value.map(|value| self.git_dir.join(OsStr::from_bytes(&value)))
        } else if self.git_dir.parent() == Some(&self.common_dir.join("worktrees")) {
            // The last component stays unresolved: a planted `.git` may be a link to the real one.
            pointer(&self.git_dir.join("gitdir"), "").and_then(|dot_git| Some(dot_git.parent()?.to_owned()))
        } else {
            None
        };
        named.and_then(|path| path.canonicalize().ok()).is_some_and(|path| path == self.work_tree)
    }

    /// What is staged. A repository that has no index yet tracks nothing.
    pub fn index(&self) -> io::Result<Index> {
        Index::read(&self.git_dir, self.hash())
    }

    /// Where git would store a file with this content, as a loose object.
    pub fn loose_blob(&self, content: &[u8]) -> PathBuf {
        let hash = self.hash();
        let id = hex::encode(&hash.blob_id(content)[..hash.len()]);
        self.common_dir.join("objects").join(&id[..2]).join(&id[2..])
    }

    fn hash(&self) -> HashKind {
        match setting(&self.common_dir, "config", "extensions.objectformat") {
            Some(format) if format == "sha256" => HashKind::Sha256,
            _ => HashKind::Sha1,
        }
    }
}

/// Whether the repository with this git directory turns a boolean setting off, which outranks the user's own files.
pub fn turns_off(git_dir: &Path, key: &str) -> bool {
    let common_dir = pointer(&git_dir.join("commondir"), "");
    let own = setting(git_dir, "config.worktree", key)
        .or_else(|| setting(common_dir.as_deref().unwrap_or(git_dir), "config", key));
    own.is_some_and(|value| config::boolean(&value) == Some(false))
}

/// The last value of `key` in one file of a git directory. Like git when it finds a repository, it follows no include.
fn setting(dir: &Path, name: &str, key: &str) -> Option<BString> {
    let content = file::read(&dir.join(name), config::SIZE_LIMIT).ok()?;
    config::parse(&content).ok()?.into_iter().rfind(|entry| entry.key == key)?.value
}

/// The path that the file at `path` holds after `prefix`, taken from that file's directory.
fn pointer(path: &Path, prefix: &str) -> Option<PathBuf> {
    let content = file::read(path, POINTER_LIMIT).ok()?;
    let target = content.strip_prefix(prefix.as_bytes())?;
    let end = target.rfind_not_byteset(b"\r\n")?;
    Some(path.parent()?.join(OsStr::from_bytes(&target[..=end])))
}
