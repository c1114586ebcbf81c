//! What changed, for people and for programs.

mod patch;
mod text;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use serde::Serialize;

use crate::error::{Context, Result};
use crate::history::Source;
use crate::node::{Kind, Node};
use crate::store::Content;
use crate::undo::git::{self, Role};
use crate::{History, Journal};
use patch::Omitted;
pub use patch::hunks;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Created,
    Modified,
    Deleted,
    Renamed,
}

/// How one path differs. Recorded content is read only when a [`Diff`] is made.
#[derive(Debug)]
pub struct Difference<'a> {
    pub path: PathBuf,
    /// The name that the same file had before.
    pub renamed_from: Option<PathBuf>,
    before: Option<Side<'a>>,
    after: Option<Side<'a>>,
    /// Made at once for plain files, which may not be there later.
    patch: Option<patch::Patch>,
}

#[derive(Debug)]
struct Side<'a> {
    node: Node,
    origin: Origin<'a>,
}

#[derive(Debug)]
enum Origin<'a> {
    Plain(PathBuf),
    Recorded(&'a Journal, Option<Source>),
}

impl Side<'_> {
    fn content(&self) -> io::Result<Content> {
        match &self.origin {
            Origin::Plain(path) => Content::of(File::open(path)?),
            Origin::Recorded(journal, source) => source.as_ref().ok_or(io::ErrorKind::NotFound)?.open(journal),
        }
    }

    fn plain(file: Option<&Path>) -> Result<Option<Self>> {
        let Some(file) = file else { return Ok(None) };
        let target = || file.read_link().map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO));
        match rustix::fs::lstat(file).and_then(|stat| Node::new(&stat, target)) {
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            node => Ok(Some(Self { node: node.doing("inspect", file)?, origin: Origin::Plain(file.to_owned()) })),
        }
    }
}

impl Difference<'_> {
    /// How `path` differs between the states that `before` and `after` hold on disk, if it does.
    /// Either may be `None`, or may not exist. A link in last place is not followed.
    pub fn between(path: PathBuf, before: Option<&Path>, after: Option<&Path>) -> Result<Option<Self>> {
        let (before, after) = (Side::plain(before)?, Side::plain(after)?);
        let same = match (&before, &after) {
            (Some(a), Some(b)) => {
                let same_bytes = || crate::store::same_bytes(a.content()?.bytes, b.content()?.bytes);
                (&a.node.kind, a.node.mode) == (&b.node.kind, b.node.mode)
                    && (!a.node.is_file() || a.node.stamp.size == b.node.stamp.size && same_bytes().unwrap_or(false))
            }
            (a, b) => a.is_none() && b.is_none(),
        };
        let difference = Self { path, renamed_from: None, before, after, patch: None };
        Ok((!same).then(|| Self { patch: Some(difference.patch()), ..difference }))
    }

    pub fn status(&self) -> Status {
        match (&self.before, &self.after) {
            _ if self.renamed_from.is_some() => Status::Renamed,
            (None, _) => Status::Created,
            (_, None) => Status::Deleted,
            _ => Status::Modified,
        }
    }

    /// Whether a directory was made or removed here, as opposed to changed.
    pub fn is_dir_that_came_or_went(&self) -> bool {
        self.is_dir() && self.status() != Status::Modified
    }

    /// Whether nothing but a directory was or is at the path.
    fn is_dir(&self) -> bool {
        self.before.iter().chain(&self.after).all(|side| side.node.is_dir())
    }

    /// Whether a file or link was at the path, and is now nowhere.
    pub fn deletes_file(&self) -> bool {
        let is_file = |side: &Option<Side>| side.as_ref().is_some_and(|side| !side.node.is_dir());
        is_file(&self.before) && !is_file(&self.after)
    }

    /// The git directory, if the path is one of git's own files there and means little to a reader.
    fn counted_under(&self) -> Option<&Path> {
        let (dir, role) = git::classify(&self.path).filter(|(dir, _)| dir.ends_with(".git"))?;
        let is_notable = role == Role::Ref
            || self.path == dir
            || self.path.ends_with("config")
            || self.path.starts_with(dir.join("hooks"));
        (!is_notable || self.is_dir()).then_some(dir)
    }

    /// For a person who must judge code that a sandbox wrote, in a file that it could read. Secrets are redacted,
    /// but the file is not masked: that would drop the commands from an `.envrc`.
    pub fn for_review(self) -> Self {
        Self { patch: Some(patch::of(&self, false)), ..self }
    }

    fn patch(&self) -> patch::Patch {
        match &self.patch {
            Some(made) => made.clone(),
            None if self.counted_under().is_some() => Ok(None),
            None => patch::of(self, true),
        }
    }
}

impl<'a> History<'a> {
    /// Each path that differs between before the first of these runs and after the last, in order.
    pub fn differences(&self) -> Vec<Difference<'a>> {
        let side = |node: Option<&Node>| {
            let node = node?.clone();
            let source = node.is_file().then(|| self.source(&node)).flatten();
            Some(Side { node, origin: Origin::Recorded(self.journal, source) })
        };
        let tracks = self.tracks();
        let differing = tracks.iter().filter(|(path, track)| {
            self.includes(path) && !track.is_bystander() && !self.same(track.before(), track.after(), None)
        });
        let mut found: Vec<_> = differing
            .map(|(&path, track)| {
                let (before, after) = (side(track.before()), side(track.after()));
                Difference { path: path.to_owned(), renamed_from: None, before, after, patch: None }
            })
            .collect();

        let version =
            |side: &Option<Side>| side.as_ref().filter(|side| !side.node.is_dir()).map(|side| side.node.stamp);
        let deleted = found.iter().enumerate().filter(|(_, difference)| difference.after.is_none());
        let mut deleted: HashMap<_, _> = deleted.filter_map(|(at, gone)| Some((version(&gone.before)?, at))).collect();
        for at in 0..found.len() {
            if found[at].before.is_none()
                && let Some(from) = version(&found[at].after).and_then(|stamp| deleted.remove(&stamp))
            {
                found[at].before = found[from].before.take();
                found[at].renamed_from = Some(found[from].path.clone());
            }
        }
        found.retain(|difference| difference.before.is_some() || difference.after.is_some());
        found
    }
}

/// Differences with their patches, free of secrets. Serialise it, or show its summary and patches.
#[derive(Debug, Serialize)]
pub struct Diff {
    files: Vec<Entry>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    /// Relative, if it is in the workspace.
    path: String,
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    renamed_from: Option<String>,
    before: Option<State>,
    after: Option<State>,
    /// The hunks of a unified diff.
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    /// Why changed content has no patch.
    #[serde(skip_serializing_if = "Option::is_none")]
    omitted: Option<Omitted>,
    /// The git directory under which the text only counts it.
    #[serde(skip)]
    counted_under: Option<String>,
}

#[derive(Debug, Serialize)]
struct State {
    r#type: &'static str,
    mode: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<u64>,
}

impl Diff {
    pub fn new(workspace: &Path, differences: &[Difference]) -> Self {
        let name = |path: &Path| {
            let inside = path.strip_prefix(workspace).unwrap_or(path).to_string_lossy();
            if inside.is_empty() { ".".to_owned() } else { toprope_secrets::redact(&inside).into_owned() }
        };
        let entry = |difference: &Difference| {
            let (counted_under, patch) = (difference.counted_under().map(name), difference.patch());
            Entry {
                path: name(&difference.path),
                status: difference.status(),
                renamed_from: difference.renamed_from.as_deref().map(name),
                before: difference.before.as_ref().map(State::of),
                after: difference.after.as_ref().map(State::of),
                omitted: patch.as_ref().err().copied(),
                patch: patch.ok().flatten(),
                counted_under,
            }
        };
        Self { files: differences.iter().map(entry).collect() }
    }

    /// The patch of each difference, in their order, if it has one.
    pub fn hunks(&self) -> impl Iterator<Item = Option<&str>> {
        self.files.iter().map(|entry| entry.patch.as_deref())
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }
}

impl State {
    fn of(Side { node, .. }: &Side) -> Self {
        let r#type = match node.kind {
            Kind::File => "file",
            Kind::Directory => "directory",
            Kind::Symlink(_) => "symlink",
            Kind::Fifo => "fifo",
            Kind::Other => "special",
        };
        Self { r#type, mode: format!("{:04o}", node.mode), size: node.is_file().then_some(node.stamp.size) }
    }
}
