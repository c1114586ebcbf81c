//! Decides which of the host's files are replaced inside, and by what.

use std::collections::{BTreeSet, HashMap};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use rustix::io::Errno;
use sha2::{Digest, Sha256};
use toprope_git::{Index, Repository, config};
use toprope_policy::grant::{Barrier, PathPattern, Rights, beneath, protected};
use toprope_secrets::FileKind;
use walkdir::os::unix::{DirEntryExt, MetadataExt as _};

use super::{Node, Plan, git_credentials, scan, settings};
use crate::session::Inquiry;
use crate::{Error, paths};

/// A secret file past this size is hidden whole.
pub const SECRET_SIZE_LIMIT: usize = 1 << 20;

/// Of a directory's path, in bytes. Nothing can be mounted at a path of twice this, though a command can get there.
const LONGEST_SEARCHED: usize = 2048;
const LONGEST_NAME: usize = 255;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Cover {
    /// A secret file, with the values of `keys` replaced, and those of `revealed` kept.
    Masked { kind: FileKind, content: Vec<u8>, keys: Vec<String>, revealed: Vec<String> },
    /// A settings file, as the jail's programs should read it.
    Replaced(Vec<u8>),
    /// A repository's configuration without its credentials. Git may still change it.
    GitConfig(Vec<u8>),
    /// Nothing readable.
    Hidden,
}

impl Cover {
    /// The cover for a file that has taken the covered one's place. `file` names it on the host.
    pub fn renewed(&self, file: &Path) -> Self {
        match (self, toprope_git::file::read(file, SECRET_SIZE_LIMIT)) {
            (&Self::Masked { kind, ref revealed, .. }, Ok(content)) => {
                let masked = Self::masked(kind, &content, revealed.clone());
                masked.unwrap_or(Self::Masked { kind, content, keys: Vec::new(), revealed: Vec::new() })
            }
            (Self::GitConfig(_), Ok(content)) => config::parse(&content)
                .map_or(Self::Hidden, |entries| Self::GitConfig(git_credentials::without(&entries).unwrap_or(content))),
            (Self::Replaced(_), _) => self.clone(),
            _ => Self::Hidden,
        }
    }

    fn masked(kind: FileKind, content: &[u8], revealed: Vec<String>) -> Option<Self> {
        toprope_secrets::mask_except(kind, content, &revealed).map(|masked| Self::Masked {
            kind,
            content: masked.content,
            keys: masked.keys,
            revealed,
        })
    }
}

/// In bytes.
const LARGE_INDEX: u64 = 16 << 10;

/// Indexes by work tree, each read at most once.
#[derive(Default)]
pub(super) struct Indexes(HashMap<PathBuf, Option<Index>>);

impl Indexes {
    /// Whether git has these very bytes. A name in the index would not do: a sandbox can add any name.
    fn hold(&mut self, path: &Path, content: &[u8], state: &Path) -> bool {
        let Some(repository) = path.ancestors().skip(1).find_map(Repository::at) else { return false };
        let Ok(index) = repository.git_dir.join("index").metadata() else { return false };
        // A large index takes long to read, so a "no" is remembered until it or the file changes.
        let stamp = format!("{} {} {}.{}", index.ino(), index.len(), index.ctime(), index.ctime_nsec());
        let question = Sha256::new_with_prefix(stamp).chain_update(content).finalize();
        let is_large = index.len() > LARGE_INDEX;
        let memory = || scan::memory_of(path, state);
        if is_large && std::fs::read(memory()).is_ok_and(|known| known == question[..]) {
            return false;
        }
        let index = self.0.entry(repository.work_tree.clone()).or_insert_with(|| repository.index().ok());
        let name = beneath(path, &repository.work_tree);
        let holds = index.as_ref().zip(name).is_some_and(|(index, name)| index.holds(name, content));
        if is_large && !holds {
            let _ = scan::store(&memory(), &question);
        }
        holds
    }
}

/// Notes that a sandbox wrote a file with this content itself, so there is nothing in it to hide from one.
pub fn remember_authored(state: &Path, digest: &[u8]) -> std::io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(state.join("authored"))?;
    std::fs::write(authored_mark(state, digest), "")
}

/// Whether a command would find something of this file masked. The path is resolved, and nothing is written.
pub fn is_masked(path: &Path, state: &Path) -> bool {
    let repository = || Repository::discover(path.parent()?);
    if path.ends_with("config") && repository().is_some_and(|own| own.common_dir.join("config") == path) {
        let entries = toprope_git::file::read(path, config::SIZE_LIMIT).ok().and_then(|text| config::parse(&text).ok());
        return entries.is_some_and(|entries| git_credentials::without(&entries).is_some());
    }
    let Some(kind) = kind_of(path) else { return false };
    let content = match toprope_git::file::read(path, SECRET_SIZE_LIMIT) {
        Ok(content) => content,
        Err(error) => return !is_data(kind, &error),
    };
    let is_in_git = || {
        let own = repository()?;
        Some(own.index().ok()?.holds(beneath(path, &own.work_tree)?, &content))
    };
    toprope_secrets::mask(kind, &content).is_some()
        && !authored_mark(state, &Sha256::digest(&content)).exists()
        && is_in_git() != Some(true)
}

/// A private key may have any name, but ssh-keygen leaves the public one beside it.
fn kind_of(path: &Path) -> Option<FileKind> {
    let paired = || path.with_added_extension("pub").is_file().then_some(FileKind::PossibleKey);
    path.file_name().and_then(FileKind::of).or_else(paired)
}

/// No key is too large to read, and these names are also those of data, such as `id_map.csv`.
fn is_data(kind: FileKind, error: &std::io::Error) -> bool {
    error.kind() == ErrorKind::InvalidData && matches!(kind, FileKind::PossibleKey | FileKind::PossibleJson)
}

fn is_absent(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename)
}

/// A command could give itself the right to list or enter it.
fn is_closed(dir: &Path) -> bool {
    rustix::fs::access(dir, Access::READ_OK | Access::EXEC_OK) == Err(Errno::ACCESS)
}

fn authored_mark(state: &Path, digest: &[u8]) -> PathBuf {
    state.join("authored").join(hex::encode(digest))
}

impl Plan<'_> {
    pub(super) fn covers(&mut self, cwd: &Path, inquiry: Option<&Inquiry>) -> Result<(), Error> {
        let grant = self.grant;
        for place in grant.dirs.sealed().chain(self.locations.section("credentials")) {
            if self.locations.may_exist(&place) {
                self.seal(&place)?;
            }
        }
        let login_files = protected::login_files()
            .map(|file| grant.dirs.home.join(file))
            .filter(|file| self.locations.may_exist(file) && file.is_symlink());
        let targets = login_files.filter_map(|file| Some(paths::trace(&file)?.end));
        self.view.login_targets = targets.filter(|target| self.is_plantable(target)).collect();
        let roots: BTreeSet<&Path> = grant.paths.iter().map(|granted| granted.path.as_path()).collect();
        let repository = Repository::at(&grant.workspace);
        let is_gits = |root: &Path| repository.as_ref().is_some_and(|own| beneath(root, &own.common_dir).is_some());
        let mut indexes = Indexes::default();
        for root in roots.iter().filter(|root| !is_gits(root)) {
            let known = inquiry.filter(|_| **root == grant.workspace).and_then(Inquiry::answer);
            for found in known.unwrap_or_else(|| scan::finds(root, cwd, &grant.dirs.state)) {
                if found.ends_with(".git") {
                    if let Some(repository) = found.parent().and_then(Repository::at) {
                        self.cover_git_credentials(&repository);
                        self.keep_worktrees(&repository);
                    }
                } else {
                    self.cover_secret(&found, &mut indexes);
                }
                self.view.guarded.push(found);
            }
        }
        repository.iter().for_each(|own| self.ignore_masked(own));
        for rule in grant.rules.iter().filter(|rule| rule.removes.contains(Rights::READ)) {
            let base = rule.pattern.base();
            self.hide_if_denied(base)?;
            // A wide pattern is sought only in the granted trees.
            let inner = roots.iter().copied().filter(|root| beneath(root, base).is_some());
            let starts: Vec<&Path> = if grant.rights(base).is_empty() { inner.collect() } else { vec![base] };
            for start in starts {
                // A granted tree may lie inside a match.
                if rule.pattern.matched_root(start).is_some_and(|root| root != start) {
                    self.hide_if_denied(start)?;
                }
                self.hide_matches(&rule.pattern, start)?;
            }
        }
        Ok(())
    }

    /// Hides what `pattern` matches beneath `start`, and any directory in which a match could go unseen.
    fn hide_matches(&mut self, pattern: &PathPattern, start: &Path) -> Result<(), Error> {
        let depth = pattern.depth().unwrap_or(usize::MAX);
        let mut entries = paths::tree(start).follow_root_links(false).max_depth(depth).into_iter();
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) if error.io_error().is_some_and(is_absent) => continue,
                Err(error) => {
                    self.hide_unsearched(error.path().unwrap_or(start))?;
                    continue;
                }
            };
            let (path, is_entered) = (entry.path(), entry.file_type().is_dir() && entry.depth() < depth);
            if pattern.matches(path) {
                // A command can make a link of any name, and that must not hide the system from later ones.
                let is_granted = |trace: paths::Trace| !self.grant.rights(&trace.end).is_empty();
                if !entry.path_is_symlink() || paths::trace(path).is_some_and(is_granted) {
                    self.hide_if_denied(path)?;
                }
            } else if is_entered && (path.as_os_str().len() > LONGEST_SEARCHED || is_closed(path)) {
                self.hide_unsearched(path)?;
            } else {
                continue;
            }
            if is_entered {
                entries.skip_current_dir();
            }
        }
        Ok(())
    }

    /// Hides the nearest of `path` and its parents that can be reached. A granted path in there would go with it, and
    /// to leave it in view would show whatever else it holds, so then nothing may run.
    fn hide_unsearched(&mut self, path: &Path) -> Result<(), Error> {
        let nearest = path.ancestors().find_map(|dir| dir.canonicalize().ok()).unwrap_or_default();
        let is_within = |path: &&PathBuf| beneath(path, &nearest).is_some() && self.view.shows(path) && path.exists();
        if let Some(granted) = self.grant.paths.iter().map(|granted| &granted.path).find(is_within) {
            return Err(Error::Unsearchable { granted: granted.clone(), dir: nearest });
        }
        self.hide(&nearest);
        self.view.unsearched.push(nearest);
        Ok(())
    }

    /// Hides a credential store wherever the view would show it.
    fn seal(&mut self, place: &Path) -> Result<(), Error> {
        // Most of the system's are closed to an ordinary user already, and a cover costs a mount.
        let may_be_ours = || match place.metadata() {
            Ok(file) => file.uid() == rustix::process::getuid().as_raw(),
            Err(error) => error.kind() == ErrorKind::PermissionDenied && !self.grant.rights(place).is_empty(),
        };
        match rustix::fs::access(place, Access::READ_OK) {
            Ok(()) => self.hide_target(place),
            Err(error) if error != Errno::NOENT && self.view.shows(place) && may_be_ours() => self.hide_target(place),
            Err(_) => Ok(()),
        }
    }

    fn hide_if_denied(&mut self, path: &Path) -> Result<(), Error> {
        match self.grant.permits(Rights::READ, path) {
            Err(Barrier::Rule { .. }) => self.hide_target(path),
            _ => Ok(()),
        }
    }

    /// Hides what `path` leads to, even if the way there is closed or too long.
    fn hide_target(&mut self, path: &Path) -> Result<(), Error> {
        match paths::real(path) {
            Ok(real) => self.hide(&real),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            Err(error) => {
                let is_deep = |end: &Path| {
                    end.as_os_str().len() > LONGEST_SEARCHED && end.iter().all(|name| name.len() <= LONGEST_NAME)
                };
                let may_exist = |end: &PathBuf| self.view.shows(end) && (!is_absent(&error) || is_deep(end));
                if let Some(end) = paths::trace(path).map(|trace| trace.end).filter(may_exist) {
                    self.hide_unsearched(&end)?;
                }
            }
        }
        Ok(())
    }

    fn hide(&mut self, path: &Path) {
        let inner: Vec<_> = self.view.beneath(path).map(|(inner, _)| inner.as_os_str().to_owned()).collect();
        inner.iter().for_each(|inner| drop(self.view.nodes.remove(inner)));
        // A masked copy still shows part of the file.
        let node = self.view.nodes.get(path.as_os_str());
        if self.view.shows(path) || matches!(node, Some(Node::Cover(Cover::Masked { .. } | Cover::GitConfig(_)))) {
            self.cover(path, Cover::Hidden);
        }
    }

    /// Covers the file that `path` leads to, if its name and content are those of a secret file.
    pub(super) fn cover_secret(&mut self, path: &Path, indexes: &mut Indexes) {
        let Some(kind) = kind_of(path) else { return };
        let Some(real) = paths::real(path).ok().filter(|real| self.view.shows(real)) else { return };
        // Password managers serve an env file through a pipe, so that it is never on the disk.
        let is_served = kind == FileKind::Env && real.metadata().is_ok_and(|file| file.file_type().is_fifo());
        if !is_served && !real.is_file() {
            return;
        }
        // A link of this name must not turn a system file into a secret one.
        if self.is_revealed(&real) || (real != path && self.grant.rights(&real).is_empty()) {
            return;
        }
        let cover = match (!is_served).then(|| toprope_git::file::read(&real, SECRET_SIZE_LIMIT)) {
            None => Some(Cover::Masked {
                kind: FileKind::Store,
                content: Vec::new(),
                keys: Vec::new(),
                revealed: Vec::new(),
            }),
            // It is protected already, and git must be able to stash it.
            Some(Ok(content)) if real.ends_with(".envrc") && toprope_secrets::is_plain_envrc(&content) => None,
            Some(Ok(content)) => Cover::masked(kind, &content, self.grant.access.revealed_keys(&real)).filter(|_| {
                !authored_mark(&self.grant.dirs.state, &Sha256::digest(&content)).exists()
                    && !indexes.hold(&real, &content, &self.grant.dirs.state)
            }),
            Some(Err(error)) if is_data(kind, &error) => None,
            Some(Err(_)) => Some(Cover::Hidden),
        };
        if let Some(cover) = cover {
            let links = (real != path).then(|| paths::trace(path)).flatten().map(|trace| trace.links);
            self.view.secret_links.extend(links.into_iter().flatten().map(|(link, _)| link));
            self.cover(&real, cover);
        }
    }

    fn cover_git_credentials(&mut self, repository: &Repository) {
        let path = repository.common_dir.join("config");
        let entries =
            toprope_git::file::read(&path, config::SIZE_LIMIT).ok().and_then(|content| config::parse(&content).ok());
        self.view.lacks_signing_key |= entries.iter().flatten().any(settings::asks_to_sign);
        if let Some(stripped) = entries.and_then(|entries| git_credentials::without(&entries))
            && let Some(real) = path.canonicalize().ok().filter(|real| self.view.shows(real) && !self.is_revealed(real))
        {
            self.cover(&real, Cover::GitConfig(stripped));
        }
    }

    /// Whether a person granted this very file.
    fn is_revealed(&self, file: &Path) -> bool {
        self.grant.paths.iter().any(|granted| granted.named && granted.path == file)
    }

    /// Covers `path`, and any hard link to it in the granted trees.
    fn cover(&mut self, path: &Path, cover: Cover) {
        if let Some(file) = path.metadata().ok().filter(|file| file.is_file() && file.nlink() > 1) {
            let everything = self.grant.paths.iter().flat_map(|granted| paths::walk(&granted.path, None));
            for other in everything.filter(|entry| entry.ino() == file.ino()) {
                if other.metadata().is_ok_and(|other| other.dev() == file.dev()) && self.view.shows(other.path()) {
                    self.view.set(other.path(), Node::Cover(cover.clone()));
                }
            }
        }
        self.view.set(path, Node::Cover(cover));
    }
}
