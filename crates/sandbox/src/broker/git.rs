//! Keeps git directories harmless.
//!
//! Git takes any directory with the right entries for a repository, whatever its name. So the rule is
//! about content: no directory that git could accept gets a hook or a harmful setting from a sandbox.
//! A directory is inspected at the moment when it would gain the last of those entries.

use std::path::Path;
use std::sync::LazyLock;

use bstr::ByteSlice;
use rustix::fs::FileType;
use rustix::io::{Errno, Result};
use toprope_git::config;
use toprope_policy::grant::{Rights, beneath};
use toprope_policy::list;

use super::judge::Check;
use super::record::Change;
use super::resolve::Entry;
use super::{Broker, Record};
use crate::error::errno;
use crate::paths::{self, is_named};
use crate::refusal::Objection;
use crate::view::git_credentials;
use crate::{Version, VersionKind};

/// Git needs one of these pairs, in the directory that has the configuration or in one that points at it.
const MARKERS: [[&str; 2]; 2] = [["objects", "refs"], ["HEAD", "commondir"]];
const SETTINGS: [(&str, GitFile); 3] =
    [("config", GitFile::Config), ("config.worktree", GitFile::Config), ("commondir", GitFile::CommonDir)];

/// A file of git's whose content decides whether it is harmless.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GitFile {
    Config,
    /// A `.git` that is a file, and names the git directory.
    Pointer,
    CommonDir,
}

impl GitFile {
    pub fn what(self) -> &'static str {
        match self {
            Self::Config => "git's configuration",
            Self::Pointer | Self::CommonDir => "the repository that it names",
        }
    }
}

pub fn hook_names() -> impl Iterator<Item = &'static str> {
    static NAMES: LazyLock<Vec<&str>> =
        LazyLock::new(|| list::entries(include_str!("../../data/git-hooks.txt")).map(|(_, name)| name).collect());
    NAMES.iter().copied()
}

/// Whether the last component of `path` can make a directory git's, or is one that git would load from it.
pub fn is_pivotal(path: &Path) -> bool {
    let Some(name) = path.file_name() else { return false };
    let fixed = MARKERS.as_flattened().iter().copied().chain(SETTINGS.map(|(name, _)| name)).chain([".git", "hooks"]);
    fixed.chain(hook_names()).any(|pivotal| name.eq_ignore_ascii_case(pivotal))
}

/// Whether `dir` is a git directory, or would be with one more entry.
fn is_git_dir(dir: &Path, gaining: Option<&Path>) -> bool {
    let has = |name| gaining.is_some_and(|path| is_named(path, name)) || paths::lstat(&dir.join(name)).is_ok();
    is_named(dir, ".git") || MARKERS.iter().any(|pair| pair.iter().copied().all(has))
}

/// `path` and each directory above it that has one of `names`. This runs for every change, so it compares bytes.
pub fn named<'a>(path: &'a Path, names: &'a [&str]) -> impl Iterator<Item = &'a Path> {
    let bytes = paths::bytes(path);
    let ends = bytes.find_iter("/").skip(1).chain([bytes.len()]);
    ends.map(|end| paths::of(&bytes[..end])).filter(|part| names.iter().any(|name| is_named(part, name)))
}

/// If git would load `path`: its git directory, the highest path that is protected with it, and its check.
pub fn classify(path: &Path) -> Option<(&Path, &Path, Check)> {
    let dir = path.parent()?;
    if is_named(path, ".git") {
        return Some((path, path, Check::Git(GitFile::Pointer)));
    }
    if let Some((_, file)) = SETTINGS.iter().find(|(name, _)| is_named(path, name))
        && is_git_dir(dir, Some(path))
    {
        return Some((dir, path, Check::Git(*file)));
    }
    let hooks = named(path, &["hooks"]).find(|hooks| {
        let Some(git_dir) = hooks.parent() else { return false };
        is_hook(path, hooks, named(git_dir, &[".git"]).next().is_some()) && is_git_dir(git_dir, None)
    })?;
    Some((hooks.parent()?, hooks, Check::Protected("git hooks".into())))
}

/// Under `.git` all but the samples counts, since hooks load other files. Elsewhere a directory may
/// only look like git's, so just the names that git runs do.
fn is_hook(path: &Path, hooks: &Path, under_dot_git: bool) -> bool {
    match under_dot_git {
        true => !paths::bytes(path).ends_with(b".sample"),
        false => path == hooks || (path.parent() == Some(hooks) && hook_names().any(|name| is_named(path, name))),
    }
}

impl Broker<'_, '_> {
    /// Whether `new` may stand at `path` in place of `old`.
    pub(super) fn vet(
        &self,
        file: GitFile,
        path: &Path,
        old: &[u8],
        new: &Version,
    ) -> std::result::Result<(), Objection> {
        let dir = path.parent().unwrap_or(path);
        let is_ours = |target: &Path| self.grant.rights(target).intersects(Rights::CHANGE);
        let leads_to = |text: &Path| paths::trace(&dir.join(text)).map(|trace| trace.end);
        let harm = match file {
            _ if new.kind == VersionKind::Symlink => Some("it would be a link".into()),
            _ if old == new.bytes => None,
            GitFile::Config => {
                // Only a submodule keeps its work tree apart.
                let accepts = |work_tree: &Path| {
                    is_within(dir, "modules")
                        && !self.guards().is_own(dir)
                        && leads_to(work_tree).is_some_and(|tree| {
                            is_ours(&tree) && tree != self.grant.workspace && named(&tree, &[".git"]).next().is_none()
                        })
                };
                config::check_change(old, &new.bytes, accepts).err().map(|harm| harm.to_string())
            }
            GitFile::Pointer => {
                let target = new.bytes.strip_prefix(b"gitdir: ").and_then(|text| leads_to(paths::of(line(text))));
                let is_kept =
                    |target: &Path| is_ours(target) && (is_within(target, "modules") || is_within(target, "worktrees"));
                (self.guards().is_own(path) || !target.is_some_and(|target| is_kept(&target)))
                    .then(|| "it would redirect the repository".into())
            }
            GitFile::CommonDir => {
                let is_work_tree = dir.parent().is_some_and(|parent| is_named(parent, "worktrees"));
                (!is_work_tree || line(&new.bytes) != b"../..").then(|| "it would redirect the repository".into())
            }
        };
        harm.map_or(Ok(()), |harm| Err(Objection::new("jail.git", harm).unless_granted(path)))
    }

    /// Carries git's edit of a configuration that it sees without credentials over to the real one.
    pub(super) fn edit_covered_config(&mut self, entry: &Entry, edited: &Version) -> Result<()> {
        let path = &entry.path;
        self.grant
            .permits(Rights::WRITE, path)
            .map_err(|barrier| self.refuse(Objection::of(&barrier, path), "change", path))?;
        let seen = self.covered_content(&entry.object()?).unwrap_or_else(|| Ok(self.read_version(entry)?.bytes))?;
        self.vet(GitFile::Config, path, &seen, edited).map_err(|why| self.refuse(why, "change", path))?;
        if Record::lock(self.record).is_preview() {
            let objection = Objection::new("jail.secret", "it holds credentials, so a dry run has only a fixed copy");
            return Err(self.refuse(objection.unless_granted(path), "change", path));
        }
        let handle = paths::open_exact(&self.host, paths::from_root(path))?;
        let real = paths::by_descriptor(&handle);
        let parse = |content: &[u8]| config::parse(content).map_err(|_| Errno::INVAL);
        let content = git_credentials::restored(&parse(&edited.bytes)?, &parse(&std::fs::read(&real).map_err(errno)?)?);
        // In place, because a rename would drop the cover and show the credentials for a moment.
        self.note(Change::Write, path)?;
        std::fs::write(&real, content).map_err(errno)?;
        if self.unmounted.is_some() { Ok(()) } else { self.requests.renew(self.view, path) }
    }

    /// Call it before a granted `entry` comes into being, by whatever call.
    pub(super) fn before_arrival(&mut self, entry: &Entry) -> Result<()> {
        if let Some(source) = self.guards().masked_source(&entry.path) {
            let objection =
                Objection::new("jail.secret", "git would store the jail's masked copy, and not the real file");
            return Err(self.refuse(objection.unless_granted(source), "stage", source));
        }
        let Some(dir) = entry.path.parent() else { return Ok(()) };
        let is_marker = MARKERS.as_flattened().iter().any(|name| is_named(&entry.path, name));
        if is_marker && !is_git_dir(dir, None) && is_git_dir(dir, Some(&entry.path)) {
            self.inspect(dir, dir)?;
            self.note_birth(dir)?;
        }
        Ok(())
    }

    /// Checks what `dir` holds, before it becomes the git directory at `destination`.
    pub(super) fn inspect(&mut self, dir: &Path, destination: &Path) -> Result<()> {
        let action = "make a repository at";
        for (name, file) in SETTINGS {
            let entry = Entry::at(&dir.join(name))?;
            if entry.stat.is_none() || entry.is_directory() {
                continue;
            }
            let version = self.read_version(&entry)?;
            self.vet(file, &destination.join(name), b"", &version)
                .map_err(|why| self.refuse(why, action, destination))?;
            // The command may have it open still.
            self.publish(&entry, &version, None)?;
        }
        let hooks = dir.join("hooks");
        let under_dot_git = named(destination, &[".git"]).next().is_some();
        let is_link = paths::lstat(&hooks).is_ok_and(|stat| paths::kind(&stat) == FileType::Symlink);
        // An error could hide a hook, so it counts as one.
        let runs = |entry: std::result::Result<walkdir::DirEntry, walkdir::Error>| {
            entry.map_or(true, |entry| !entry.file_type().is_dir() && is_hook(entry.path(), &hooks, under_dot_git))
        };
        if is_link || (hooks.is_dir() && paths::tree(&hooks).into_iter().any(runs)) {
            return Err(self.refuse(Objection::new("jail.git", "it would have hooks"), action, destination));
        }
        Ok(())
    }

    pub(super) fn note_birth(&mut self, git_dir: &Path) -> Result<()> {
        let noted = self.ledger.born(git_dir);
        noted.map_err(|error| self.refuse_unnoted(&error, git_dir))
    }

    /// Notes how refs and paused rebases stood before the run first changed them, to tell what it added.
    pub(super) fn note_git_state(&mut self, path: &Path) -> Result<()> {
        self.scripts.before_change(path);
        for top in named(path, &["HEAD", "refs", "packed-refs", "logs", "reftable", "worktrees"]) {
            let Some(git_dir) = top.parent() else { continue };
            if beneath(path, git_dir).is_some_and(toprope_provenance::names_commits) && is_git_dir(git_dir, None) {
                let noted = self.ledger.before_ref_change(git_dir);
                noted.map_err(|error| self.refuse_unnoted(&error, path))?;
            }
        }
        Ok(())
    }

    fn refuse_unnoted(&self, error: &std::io::Error, path: &Path) -> Errno {
        let reason = format_args!("the record of commits cannot be written ({error})");
        let remedy = format_args!("make room in {}", self.grant.dirs.state.display());
        self.refuse(Objection::new("jail.git", reason).unless(remedy), "change", path)
    }
}

/// Git drops only line ends, so a trailing space is part of a path.
fn line(text: &[u8]) -> &[u8] {
    &text[..text.rfind_not_byteset(b"\r\n").map_or(0, |last| last + 1)]
}

/// Whether `path` lies beneath a git directory's own directory called `name`.
fn is_within(path: &Path, name: &str) -> bool {
    named(path, &[name]).any(|dir| dir != path && dir.parent().is_some_and(|git_dir| is_git_dir(git_dir, None)))
}

/// Whether the ledger hears of each change to the refs in `dir`, so that it can answer for them.
pub fn is_watched(dir: &Path) -> bool {
    is_git_dir(dir, None)
}
