//! Changes to files that a host program would load.
//!
//! The command writes to a file with no name. Once nothing can write to it any more, its content is
//! judged, and it is published, refused, or held for a person to approve.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use toprope_git::Repository;
use toprope_policy::grant::{Rights, beneath, protected};
use toprope_provenance::Kind;

use super::caller::Caller;
use super::judge::{Check, Leave};
use super::record::Change;
use super::resolve::Entry;
use super::{Broker, git};
use crate::error::errno;
use crate::paths::{self, Inode};
use crate::refusal::Objection;
use crate::{Held, Version, VersionKind};

/// Bounds one checked file, and all held ones together.
const SIZE_LIMIT: usize = 64 << 20;
/// Each is looked at on every call.
const MOST_OPEN: usize = 256;

#[derive(Default)]
pub struct Staging {
    open: Vec<Draft>,
    held: BTreeMap<PathBuf, (String, Version)>,
    /// What git deleted at the top of the workspace, which may have to come back.
    removed: BTreeMap<PathBuf, Removed>,
    /// Files that passed their check in this run. Their times, and git's files' modes, may be set.
    pub published: HashSet<Inode>,
}

struct Draft {
    dir: OwnedFd,
    name: Vec<u8>,
    /// Open for reading only.
    file: File,
}

struct Removed {
    what: String,
    /// As the run found it.
    version: Version,
    /// The last version deleted is safe in a commit.
    committed: bool,
}

impl Staging {
    pub fn held(&mut self, path: &Path) -> Option<&mut Version> {
        self.held.get_mut(path).map(|(_, version)| version)
    }

    pub fn drop_held(&mut self, path: &Path) -> bool {
        self.held.remove(path).is_some()
    }

    /// Held files go where their directory goes.
    pub fn follow_rename(&mut self, from: &Path, to: &Path) {
        let moved: Vec<_> = self.held.extract_if(.., |path, _| beneath(path, from).is_some()).collect();
        self.held.extend(moved.into_iter().filter_map(|(path, held)| Some((to.join(beneath(&path, from)?), held))));
    }
}

impl Version {
    fn git_kind(&self) -> Kind {
        match self.kind {
            VersionKind::Symlink => Kind::Symlink,
            VersionKind::File { mode } if mode & 0o100 != 0 => Kind::Executable,
            VersionKind::File { .. } => Kind::File,
        }
    }
}

impl Broker<'_, '_> {
    /// Opens a draft in the place of `entry`.
    pub(super) fn stage(&mut self, entry: Entry, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        if self.staging.open.len() >= MOST_OPEN {
            return Err(Errno::NFILE);
        }
        let start = match self.staging.held(&entry.path) {
            Some(held) => Some(held.clone()),
            None => entry.stat.map(|_| self.read_version(&entry)).transpose()?,
        };
        let unnamed = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let draft = rustix::fs::openat(&entry.dir, ".", unnamed, mode);
        // Not every file system has files with no name.
        let mut draft = File::from(draft.or_else(|_| rustix::fs::openat(CWD, "/dev/shm", unnamed, mode))?);
        let mut mode = rustix::fs::fstat(&draft)?.st_mode;
        if let Some(Version { kind: VersionKind::File { mode: old }, bytes }) = start {
            mode = old;
            draft.write_all(if flags.contains(OFlags::TRUNC) { &[] } else { &bytes }).map_err(errno)?;
        }
        rustix::fs::fchmod(&draft, Mode::RUSR | Mode::WUSR)?;
        let reopen = |flags| rustix::fs::open(paths::by_descriptor(&draft), flags | OFlags::CLOEXEC, Mode::empty());
        let (file, theirs) = (reopen(OFlags::RDONLY)?.into(), reopen(flags & (OFlags::ACCMODE | OFlags::APPEND))?);
        rustix::fs::fchmod(&draft, Mode::from_raw_mode(mode))?;
        self.staging.open.push(Draft { dir: entry.dir, name: entry.name, file });
        Ok(theirs)
    }

    /// Judges each draft that nothing can write to any more, or at the `end`, all of them.
    /// Git makes a trapped call as it starts, so it finds in place what an earlier program wrote.
    pub(super) fn settle_staged(&mut self, end: bool) {
        let is_done = |draft: &mut Draft| end || toprope_sys::file::has_writers(&draft.file) == Ok(false);
        for draft in self.staging.open.extract_if(.., is_done).collect::<Vec<_>>() {
            // The caller is past its close, so a refusal reaches the user and nobody else.
            let _ = self.settle(draft);
        }
    }

    fn settle(&mut self, Draft { dir, name, file }: Draft) -> Result<()> {
        let dir_path = self.names.object(dir.try_clone().map_err(errno)?)?.path.ok_or(Errno::NOENT)?;
        let entry = Entry::new(dir, &dir_path, &name, false)?;
        let stat = rustix::fs::fstat(&file)?;
        let version =
            Version { kind: VersionKind::File { mode: stat.st_mode & 0o777 }, bytes: self.read(&file, &entry.path)? };
        // If it has no other name, the very file is put in place, so what git noted of it stays true.
        let same_file = (stat.st_nlink == 0).then_some(&file);
        match self.judge(if entry.stat.is_some() { Rights::WRITE } else { Rights::CREATE }, &entry.path)? {
            Leave::Checked(check) => self.offer(&entry, &check, version, same_file),
            _ => self.publish(&entry, &version, same_file),
        }
    }

    /// Publishes `version` at `entry` if it passes `check`. Otherwise it is held, or if it is git's, refused.
    pub(super) fn offer(&mut self, entry: &Entry, check: &Check, version: Version, file: Option<&File>) -> Result<()> {
        let old = entry.stat.map(|_| self.read_version(entry)).transpose()?;
        self.staging.drop_held(&entry.path);
        let what = match check {
            Check::Protected(what) => what,
            Check::Git(git_file) => {
                let old = old.map(|old| old.bytes).unwrap_or_default();
                self.vet(*git_file, &entry.path, &old, &version)
                    .map_err(|why| self.refuse(why, "change", &entry.path))?;
                self.before_arrival(entry)?;
                return self.publish(entry, &version, file);
            }
        };
        let is_same = |old: &Version| old.git_kind() == version.git_kind() && old.bytes == version.bytes;
        if old.as_ref().is_some_and(is_same) {
            return Ok(());
        }
        let was_here = self.staging.removed.get(&entry.path).is_some_and(|removed| is_same(&removed.version));
        if was_here || self.is_vouched(&entry.path, &version) {
            old.iter().for_each(|old| self.remember(&entry.path, old));
            return self.publish(entry, &version, file);
        }
        let total: usize = self.staging.held.values().map(|(_, held)| held.bytes.len()).sum();
        if what == protected::POLICY || total + version.bytes.len() > SIZE_LIMIT {
            return Err(self.refuse(check.objection(&entry.path), "change", &entry.path));
        }
        self.staging.held.insert(entry.path.clone(), (what.clone(), version));
        Ok(())
    }

    /// Whether these bytes come from the disk or from a commit that no sandbox wrote.
    fn is_vouched(&mut self, path: &Path, version: &Version) -> bool {
        let Some((repository, name)) = enclosing_repository(path) else { return false };
        // A clone of the workspace has the workspace's files.
        let sources = [Some(repository), self.guards().repository.clone()];
        sources.iter().flatten().any(|source| self.ledger.vouches(source, name, version.git_kind(), &version.bytes))
    }

    fn remember(&mut self, path: &Path, version: &Version) {
        if let Some((repository, name)) = enclosing_repository(path) {
            // Without the note, these bytes would be held when they come back.
            let _ = self.ledger.remember(&repository, name, version.git_kind(), &version.bytes);
        }
    }

    /// Call it before a protected file is deleted. Only git may delete one that the grant does not let go,
    /// since it must to switch branches, and the end of the run decides whether that stands.
    pub(super) fn before_protected_removal(
        &mut self,
        caller: &Caller,
        entry: &Entry,
        check: Option<&Check>,
    ) -> Result<()> {
        let is_git = caller.program().is_ok_and(|program| program.ends_with(b"/git"));
        let repository = enclosing_repository(&entry.path).filter(|_| is_git);
        let tracked = repository.filter(|(repository, name)| repository.index().is_ok_and(|index| index.tracks(name)));
        match (check, tracked) {
            (Some(Check::Protected(what)), Some((repository, name))) => {
                let version = self.read_version(entry)?;
                let committed = self.ledger.vouches_committed(&repository, name, version.git_kind(), &version.bytes);
                self.remember(&entry.path, &version);
                let first = Removed { what: what.clone(), version, committed };
                self.staging.removed.entry(entry.path.clone()).or_insert(first).committed = committed;
            }
            (Some(check), _) => return Err(self.refuse(check.objection(&entry.path), "delete", &entry.path)),
            (None, Some(_)) => self.read_version(entry).iter().for_each(|version| self.remember(&entry.path, version)),
            (None, None) => {}
        }
        Ok(())
    }

    /// Puts a fresh file at `entry`, in one step. No descriptor of the command's can write to it.
    pub(super) fn publish(&mut self, entry: &Entry, version: &Version, same_file: Option<&File>) -> Result<()> {
        self.replace(entry, |dir, name| {
            let VersionKind::File { mode } = version.kind else {
                return rustix::fs::symlinkat(&version.bytes, dir, name);
            };
            let link = |file| rustix::fs::linkat(CWD, paths::by_descriptor(file), dir, name, AtFlags::SYMLINK_FOLLOW);
            if same_file.is_some_and(|file| link(file).is_ok()) {
                return Ok(());
            }
            let mut file = create(dir, name)?;
            file.write_all(&version.bytes).map_err(errno)?;
            rustix::fs::fchmod(&file, Mode::from_raw_mode(mode))
        })?;
        let inode = Inode::of(&rustix::fs::statat(&entry.dir, &entry.name, AtFlags::SYMLINK_NOFOLLOW)?);
        self.made.remove(&inode);
        self.staging.published.insert(inode);
        Ok(())
    }

    /// Has `make` create a file under a passing name, and then moves it over `entry`.
    pub(super) fn replace(&mut self, entry: &Entry, make: impl FnOnce(&OwnedFd, &str) -> Result<()>) -> Result<()> {
        let passing = format!(".toprope-{:016x}", fastrand::u64(..));
        let passing_path = entry.path.with_file_name(&passing);
        self.note(Change::Create, &passing_path)?;
        let result = make(&entry.dir, &passing)
            .and_then(|()| self.note(Change::RenameFrom(&passing_path), &entry.path))
            .and_then(|()| rustix::fs::renameat(&entry.dir, &passing, &entry.dir, &entry.name));
        if result.is_err() {
            let _ = rustix::fs::unlinkat(&entry.dir, &passing, AtFlags::empty());
        }
        result
    }

    pub(super) fn read_version(&self, entry: &Entry) -> Result<Version> {
        self.read_object(&entry.object()?.file, &entry.path)
    }

    /// The content of the file or link that `handle` refers to, on its way to or from `path`.
    pub(super) fn read_object(&self, handle: &OwnedFd, path: &Path) -> Result<Version> {
        let stat = rustix::fs::fstat(handle)?;
        let (kind, bytes) = match paths::kind(&stat) {
            FileType::Symlink => (VersionKind::Symlink, rustix::fs::readlinkat(handle, "", Vec::new())?.into_bytes()),
            FileType::RegularFile => {
                let file = File::open(paths::by_descriptor(handle)).map_err(errno)?;
                (VersionKind::File { mode: stat.st_mode & 0o777 }, self.read(&file, path)?)
            }
            _ => return Err(self.refuse(Objection::protected("what has this name"), "change", path)),
        };
        Ok(Version { kind, bytes })
    }

    fn read(&self, file: &File, path: &Path) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if file.take(SIZE_LIMIT as u64 + 1).read_to_end(&mut bytes).map_err(errno)? > SIZE_LIMIT {
            let objection = Objection::new("jail.protected", "a protected file cannot be larger than 64 MiB");
            return Err(self.refuse(objection.unless_granted(path), "change", path));
        }
        Ok(bytes)
    }

    /// Settles what is left, and returns the changes that need a person.
    pub(super) fn finish_staging(&mut self) -> Vec<Held> {
        self.settle_staged(true);
        let mut held = Vec::new();
        for (path, Removed { what, version, committed }) in std::mem::take(&mut self.staging.removed) {
            let is_replaced = paths::lstat(&path).is_ok();
            let is_gone = |(repository, name): (Repository, &Path)| self.ledger.vouches_absence(&repository, name);
            if is_replaced || (committed && enclosing_repository(&path).is_some_and(is_gone)) {
                continue;
            }
            if let Err(error) = self.restore(&path, &version) {
                let reason = format_args!("it is protected, and could not be put back ({error}); run `toprope undo`");
                self.refuse(Objection::new("jail.protected", reason).unless_granted(&path), "delete", &path);
            } else if what == protected::POLICY {
                self.refuse(Check::Protected(what).objection(&path), "delete", &path);
            } else if !self.staging.held.contains_key(&path) {
                held.push(Held { path: path.into(), what, version: None });
            }
        }
        // A file whose directory is gone went with it.
        let kept = std::mem::take(&mut self.staging.held)
            .into_iter()
            .filter(|(path, _)| path.parent().is_some_and(Path::is_dir));
        held.extend(kept.map(|(path, (what, version))| Held { path: path.into(), what, version: Some(version) }));
        held
    }

    fn restore(&mut self, path: &Path, version: &Version) -> Result<()> {
        let missing: Vec<_> = path.ancestors().skip(1).take_while(|dir| paths::lstat(dir).is_err()).collect();
        for dir in missing.into_iter().rev() {
            let entry = Entry::at(dir)?;
            self.note(Change::Create, dir)?;
            rustix::fs::mkdirat(&entry.dir, &entry.name, Mode::from_raw_mode(0o755))?;
        }
        self.publish(&Entry::at(path)?, version, None)
    }
}

pub fn create(dir: &OwnedFd, name: &str) -> Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    rustix::fs::openat(dir, name, flags, Mode::RUSR | Mode::WUSR).map(File::from)
}

/// The repository whose work tree holds `path`, and the path within it. Git tracks nothing inside `.git`.
fn enclosing_repository(path: &Path) -> Option<(Repository, &Path)> {
    let repository = path.ancestors().skip(1).find_map(Repository::at)?;
    let name = beneath(path, &repository.work_tree)?;
    let is_gits = name.iter().any(|part| part.eq_ignore_ascii_case(".git")) || git::classify(path).is_some();
    (git::is_watched(&repository.common_dir) && !is_gits).then_some((repository, name))
}
