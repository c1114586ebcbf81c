//! What earlier runs of a workspace put in the package caches.
//!
//! A run changes a cache only in memory. If it had the network, its changes are then copied to a new layer under the
//! state directory, which later runs of that workspace mount between their own and the host's. No run writes to a layer.
//! A run holds a shared lock on each layer that it mounts, and neighbours that nobody holds are merged.

pub mod tree;

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use toprope_policy::grant::Grant;

use super::mount::BACKSTAGE;
use crate::paths;

/// In the state directory. Its last part is the version of the layout.
const PLACE: &str = "caches/1";
/// The most that one run may add.
const SIZE_LIMIT: u64 = 10 << 30;
/// Far below what the kernel can stack. Only runs that overlap leave more than one.
const MOST_LAYERS: usize = 64;
const UNUSED_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
/// Starts the name of a layer that is still being written.
const DRAFT: &str = "draft-";

#[derive(Debug, Default)]
pub struct Kept {
    /// This workspace's layers are here.
    dir: PathBuf,
    /// By the key of a cache, the newest first.
    lowers: BTreeMap<String, Vec<PathBuf>>,
    locks: Vec<File>,
    /// Each cache, and where its changes are in the jail's root. Empty for a run with no network.
    sources: BTreeMap<PathBuf, PathBuf>,
    is_online: bool,
}

pub fn key(path: &Path) -> String {
    hex::encode(&Sha256::digest(paths::bytes(path))[..12])
}

/// The name of a cache's private layer, backstage.
pub fn upper_name(cache: &Path) -> String {
    format!("cache-{}", key(cache))
}

/// Opens a directory, and waits to have it to itself.
fn hold(dir: &Path) -> io::Result<File> {
    let file = File::open(dir)?;
    file.lock().map(|()| file)
}

fn hold_if_free(dir: &Path) -> Option<File> {
    File::open(dir).ok().filter(|file| file.try_lock().is_ok())
}

/// In order, which for layers is the oldest first.
fn entries(dir: &Path) -> Vec<PathBuf> {
    let mut all: Vec<_> = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    all.sort();
    all
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl Kept {
    /// For a workspace that never had the network, this is one failed `open`.
    pub fn open(grant: &Grant, previewed: bool) -> Self {
        let dir = grant.dirs.state.join(PLACE).join(key(&grant.workspace));
        let mut kept = Self { is_online: grant.access.is_online() && !previewed, ..Self::default() };
        if let Ok(listing) = hold(&dir) {
            let layers = entries(&dir).into_iter().rev().filter(|layer| !name(layer).starts_with(DRAFT));
            for layer in layers.take(MOST_LAYERS) {
                let Some(lock) = File::open(&layer).ok().filter(|file| file.try_lock_shared().is_ok()) else { break };
                kept.locks.push(lock);
                entries(&layer).into_iter().for_each(|cache| kept.lowers.entry(name(&cache)).or_default().push(cache));
            }
            // A child that another thread forked meanwhile would keep a lock that was only closed.
            let _ = listing.unlock();
        }
        kept.dir = dir;
        kept
    }

    /// Whether a cache that the host lacks is worth a look.
    pub fn is_active(&self) -> bool {
        self.is_online || !self.lowers.is_empty()
    }

    /// Whether the jail's root is needed after the run.
    pub fn saves(&self) -> bool {
        !self.sources.is_empty()
    }

    pub fn lowers(&self, cache: &Path) -> &[PathBuf] {
        if self.lowers.is_empty() { &[] } else { self.lowers.get(&key(cache)).map_or(&[], Vec::as_slice) }
    }

    /// Notes a cache of the jail. One that is not `layered` is a plain private directory.
    pub fn watch(&mut self, cache: &Path, layered: bool) {
        if self.is_online {
            let source =
                if layered { Path::new(BACKSTAGE).join(upper_name(cache)) } else { paths::from_root(cache).into() };
            self.sources.insert(cache.into(), source);
        }
    }

    /// Has each cache's changes looked for at another `place` in the root that `save` is given.
    pub fn relocate(&mut self, place: impl Fn(&Path) -> PathBuf) {
        self.sources.iter_mut().for_each(|(cache, source)| *source = place(cache));
    }

    /// Keeps what the run changed. Every process of the command must be gone.
    pub fn save(&self, root: &OwnedFd) -> io::Result<()> {
        tree::open_up(&paths::by_descriptor(root).join(BACKSTAGE))?;
        let opened =
            self.sources.iter().filter_map(|(cache, source)| Some((key(cache), paths::open_exact(root, source).ok()?)));
        let changed: Vec<_> = opened.filter(|(_, dir)| !entries(&paths::by_descriptor(dir)).is_empty()).collect();
        if changed.is_empty() {
            return Ok(());
        }
        let layer = || {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
            format!("{now:024}-{}", std::process::id())
        };
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        let draft = self.dir.join(format!("{DRAFT}{}", layer()));
        let writing = hold(&self.dir).and_then(|_listing| fs::create_dir(&draft).and_then(|()| hold(&draft)))?;
        let mut room = SIZE_LIMIT;
        let copied = changed
            .iter()
            .try_for_each(|(key, dir)| tree::copy(&paths::by_descriptor(dir).join("."), &draft.join(key), &mut room));

        let listing = hold(&self.dir)?;
        let published = copied.and_then(|()| fs::rename(&draft, self.dir.join(layer())));
        self.locks.iter().chain([&writing]).try_for_each(File::unlock)?;
        let tidied = self.tidy();
        listing.unlock()?;
        self.forget_unused();
        published.and(tidied)
    }

    /// Merges what is free, and removes the drafts that nobody is writing.
    fn tidy(&self) -> io::Result<()> {
        let (drafts, layers): (Vec<_>, Vec<_>) =
            entries(&self.dir).into_iter().partition(|path| name(path).starts_with(DRAFT));
        drafts.iter().filter(|draft| hold_if_free(draft).is_some()).try_for_each(|draft| tree::remove(draft))?;
        let mut below: Option<&PathBuf> = None;
        for layer in &layers {
            match (below, hold_if_free(layer)) {
                (_, None) => below = None,
                (None, Some(_)) => below = Some(layer),
                (Some(older), Some(_)) => tree::merge(layer, older, Some(older) == layers.first())?,
            }
        }
        Ok(())
    }

    /// Drops the layers of workspaces that have added nothing for a month.
    fn forget_unused(&self) {
        let is_old = |dir: &PathBuf| {
            dir.metadata().and_then(|dir| dir.modified()).is_ok_and(|at| at.elapsed().is_ok_and(|age| age > UNUSED_FOR))
        };
        for dir in self.dir.parent().map(entries).unwrap_or_default().into_iter().filter(is_old) {
            if let Some(_listing) = hold_if_free(&dir)
                && entries(&dir).iter().all(|layer| hold_if_free(layer).is_some())
            {
                let _ = tree::remove(&dir);
            }
        }
    }
}

/// By what it mounts and saves, and not by the locks that it holds.
impl std::hash::Hash for Kept {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (&self.dir, &self.lowers, &self.sources, self.is_online).hash(state);
    }
}
