//! One run's use of the ledger.

use std::collections::HashMap;
use std::fs::DirBuilder;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bstr::ByteSlice;
use sha2::{Digest, Sha256};
use toprope_git::Repository;

use crate::dir::{Dir, optional};
use crate::history::{Ancestry, Cache, History};
use crate::id::Id;
use crate::objects::Objects;
use crate::record::{self, Record, Share, Version};
use crate::refs::{self, Tips};
use crate::search::Search;
use crate::{Kind, taint};

/// The name holds the version of the format.
const DIRECTORY: &str = "provenance/v1";
/// Enough to look through some 50,000 commits and their trees.
const SEARCH_BUDGET: usize = 512 << 20;
/// Enough to taint some 400,000 commits.
const TAINT_BUDGET: usize = 1 << 30;
/// Git writes a commit this shortly before it moves a ref to it.
const COMMIT_TO_REF: Duration = Duration::from_secs(1);

/// A run's handle on the ledger. Dropping it without [`Ledger::finish`] is as safe as a crash.
///
/// Ask only about a repository all of whose ref changes are reported here: history that the ledger has never heard
/// of is the host's.
#[derive(Debug)]
pub struct Ledger {
    dir: Dir,
    opened: SystemTime,
    watched: HashMap<String, Watched>,
    cache: Cache,
}

/// A repository's common directory, which the descriptor follows if it is moved.
#[derive(Debug)]
struct Store {
    dir: Dir,
    path: PathBuf,
    key: String,
}

impl Store {
    fn open(common_dir: &Path) -> io::Result<Self> {
        let dir = Dir::open(common_dir)?;
        Ok(Self { key: record::key(&dir)?, dir, path: common_dir.to_owned() })
    }

    fn is_deleted(&self) -> bool {
        self.dir.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }
}

/// A repository whose refs this run may have changed.
#[derive(Debug)]
struct Watched {
    store: Store,
    share: Share,
    since: SystemTime,
    born: bool,
}

/// The ledger's directory. Everything is read and written beneath this descriptor.
impl AsFd for Ledger {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.dir.as_fd()
    }
}

impl Ledger {
    pub fn open(state_dir: &Path) -> io::Result<Self> {
        let path = state_dir.join(DIRECTORY);
        let dir = match optional(Dir::open(&path))? {
            Some(dir) => dir,
            None => DirBuilder::new().recursive(true).mode(0o700).create(&path).and_then(|()| Dir::open(&path))?,
        };
        Ok(Self { dir, opened: SystemTime::now(), watched: HashMap::new(), cache: Cache::default() })
    }

    /// Call before each change to a path in `git_dir` that [`names_commits`](crate::names_commits), and refuse the
    /// change on an error. Only the first call for a repository does any work.
    pub fn before_ref_change(&mut self, git_dir: &Path) -> io::Result<()> {
        self.watch(git_dir, false)
    }

    /// A sandbox made this repository, so no commit that it has at the end of the run is trusted.
    /// A new linked worktree is no new repository, and counts as a change of refs.
    pub fn born(&mut self, git_dir: &Path) -> io::Result<()> {
        self.watch(git_dir, common_dir(git_dir) == git_dir)
    }

    /// Taints the commits that appeared. Call it once every sandboxed process is dead.
    /// After an error the window stays open, which trusts less and not more.
    pub fn finish(&mut self) -> io::Result<()> {
        let mut result = Ok(());
        for watched in std::mem::take(&mut self.watched).into_values() {
            result = result.and(self.release(watched));
        }
        result
    }

    /// Notes that these bytes stood on disk at `path`, which is relative to the work tree.
    pub fn remember(&mut self, repository: &Repository, path: &Path, kind: Kind, bytes: &[u8]) -> io::Result<()> {
        Record::lock(&self.dir, &Store::open(&repository.common_dir)?.key)?.learn(version(
            Source::Disk,
            path,
            kind,
            bytes,
        ))
    }

    /// Whether these bytes stood at `path` on disk, or do in a commit that no sandbox wrote.
    pub fn vouches(&mut self, repository: &Repository, path: &Path, kind: Kind, bytes: &[u8]) -> bool {
        self.try_vouch(&[Source::Disk, Source::Commit], repository, path, kind, bytes).unwrap_or(false)
    }

    /// Whether a commit that no sandbox wrote has these bytes at `path`, whatever stood on disk.
    pub fn vouches_committed(&mut self, repository: &Repository, path: &Path, kind: Kind, bytes: &[u8]) -> bool {
        self.try_vouch(&[Source::Commit], repository, path, kind, bytes).unwrap_or(false)
    }

    /// Whether `HEAD` has no file at `path`, and that is not just the work of a sandbox's commit.
    /// The answer is the same before and after [`Ledger::finish`].
    pub fn vouches_absence(&mut self, repository: &Repository, path: &Path) -> bool {
        self.ask_about_head(repository, |search, head, _| Ok(search.finds_absence(head, path))).unwrap_or(false)
    }

    /// Whether `HEAD` has no file at `path`, and a commit that no sandbox wrote deleted these very bytes from there.
    /// A rebase or a cherry-pick repeats such a deletion in a commit of the sandbox's.
    pub fn vouches_removal(&mut self, repository: &Repository, path: &Path, kind: Kind, bytes: &[u8]) -> bool {
        let version = version(Source::Removal, path, kind, bytes);
        let ask = |mut search: Search, head, record: &Record| {
            let stands = search.history.held_by(head, path) == Some(None)
                && (record.knows(&version)? || search.finds_removal(path, kind, &blobs(kind, bytes)));
            if stands { record.learn(version).map(|()| true) } else { Ok(false) }
        };
        self.ask_about_head(repository, ask).unwrap_or(false)
    }

    fn try_vouch(
        &mut self,
        sources: &[Source],
        repository: &Repository,
        path: &Path,
        kind: Kind,
        bytes: &[u8],
    ) -> io::Result<bool> {
        let store = Store::open(&repository.common_dir)?;
        let record = self.record(&store)?;
        for &source in sources {
            if record.knows(&version(source, path, kind, bytes))? {
                return Ok(true);
            }
        }
        let mut objects = Objects::new(&store.dir, SEARCH_BUDGET);
        let mut blobs = blobs(kind, bytes);
        // Most bytes that came from no commit are no object at all, and need no walk.
        blobs.retain(|&blob| objects.lists(blob));
        if blobs.is_empty() || !self.search(&store, &record, objects)?.finds(path, kind, &blobs) {
            return Ok(false);
        }
        // A rebase may be about to replace the commit that was found by a tainted copy.
        record.learn(version(Source::Commit, path, kind, bytes)).map(|()| true)
    }

    fn ask_about_head(
        &mut self,
        repository: &Repository,
        ask: impl FnOnce(Search, Id, &Record) -> io::Result<bool>,
    ) -> io::Result<bool> {
        let store = Store::open(&repository.common_dir)?;
        let record = self.record(&store)?;
        let Some(head) = refs::head(&Dir::open(&repository.git_dir)?, &store.dir) else { return Ok(false) };
        ask(self.search(&store, &record, Objects::new(&store.dir, SEARCH_BUDGET))?, head, &record)
    }

    fn search<'a>(&'a mut self, store: &Store, record: &Record, objects: Objects<'a>) -> io::Result<Search<'a>> {
        // The record's lock keeps any run from opening a window, and so from changing refs, while they are read.
        let tips = record.window()?.unwrap_or_else(|| Tips::read(&store.dir).ids);
        let pristine = record.pristine()?;
        Ok(Search {
            history: History { objects, cache: &mut self.cache, opaque: record.opaque()? },
            trusted: Ancestry::of(&tips),
            tainted: record.tainted()?,
            pristine: pristine.as_deref().map(Ancestry::of),
        })
    }

    fn watch(&mut self, git_dir: &Path, born: bool) -> io::Result<()> {
        let store = Store::open(common_dir(git_dir))?;
        if self.watched.get(&store.key).is_some_and(|watched| watched.born || !born) {
            return Ok(());
        }
        // A test suite may make and delete thousands of repositories, and each holds descriptors.
        if self.watched.len() % 16 == 15 {
            let deleted: Vec<_> = self.watched.extract_if(|_, watched| watched.store.is_deleted()).collect();
            deleted.into_iter().try_for_each(|(_, watched)| self.release(watched))?;
        }
        let record = self.record(&store)?;
        let share = record.join_window(|| if born { Vec::new() } else { Tips::read(&store.dir).ids })?;
        if born {
            record.disown_history()?;
        }
        let since = self.opened.max(SystemTime::now() - COMMIT_TO_REF);
        self.watched.insert(store.key.clone(), Watched { store, share, since, born });
        Ok(())
    }

    fn release(&mut self, Watched { store, share, since, born }: Watched) -> io::Result<()> {
        let record = Record::lock(&self.dir, &store.key)?;
        drop(share);
        if born && store.is_deleted() && !record.has_marks() {
            return record.delete(&self.dir, &store.key, &store.path);
        }
        self.settle(&store, &record, since)
    }

    /// The repository's record, locked, with any window that a crash left open closed.
    fn record(&mut self, store: &Store) -> io::Result<Record> {
        let record = Record::lock(&self.dir, &store.key)?;
        if !self.watched.contains_key(&store.key) {
            record.claim(&self.dir, &store.key, &store.path)?;
            self.settle(store, &record, self.opened)?;
        }
        Ok(record)
    }

    /// Closes the window if no run shares it.
    fn settle(&mut self, store: &Store, record: &Record, since: SystemTime) -> io::Result<()> {
        if !record.window_is_due()? {
            return Ok(());
        }
        let now = Tips::read(&store.dir);
        if !now.complete {
            // A commit may hide behind the ref that could not be read, so the window stays open while it is there.
            return Ok(());
        }
        let before = record.window()?.unwrap_or_default();
        let visited = refs::visited(&store.dir, record.window_opened()?.min(since));
        let objects = Objects::new(&store.dir, TAINT_BUDGET);
        let mut history = History { objects, cache: &mut self.cache, opaque: record.opaque()? };
        record.close_window(taint::appeared(&before, &now.ids, &visited, since, &mut history))
    }
}

/// A linked worktree's git directory is `worktrees/NAME` in the common one. Its `commondir` file is not asked:
/// git writes `HEAD` first, and a sandbox can aim the file anywhere.
fn common_dir(git_dir: &Path) -> &Path {
    let worktrees = git_dir.parent().filter(|parent| parent.ends_with("worktrees") && !git_dir.ends_with(".git"));
    worktrees.and_then(Path::parent).filter(|common| common.join("objects").is_dir()).unwrap_or(git_dir)
}

/// Where good bytes were seen.
#[derive(Clone, Copy)]
enum Source {
    Disk = 0,
    Commit = 1,
    /// In the parent of a commit that deleted them.
    Removal = 2,
}

fn version(source: Source, path: &Path, kind: Kind, bytes: &[u8]) -> Version {
    let path = path.as_os_str().as_bytes();
    Sha256::new_with_prefix(path).chain_update([0, source as u8, kind as u8]).chain_update(bytes).finalize().into()
}

/// Each name that a repository may have for a file with these bytes.
fn blobs(kind: Kind, bytes: &[u8]) -> Vec<Id> {
    let converted = without_crlf(bytes).filter(|_| kind != Kind::Symlink);
    [bytes].into_iter().chain(converted.as_deref()).flat_map(Id::of_blob).collect()
}

/// The blob that git would have checked out as `bytes` under `eol=crlf`, which converts every line or none.
fn without_crlf(bytes: &[u8]) -> Option<Vec<u8>> {
    let converted = bytes.find_iter("\r\n").count();
    (converted > 0 && converted == bytes.find_iter("\n").count()).then(|| bytes.replace("\r\n", "\n"))
}
