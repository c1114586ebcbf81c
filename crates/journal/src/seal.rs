//! Turns a run's log into its changes, when it ends or when it is found dead.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::Settings;
use crate::format::{self, Reader};
use crate::node::{Inode, Node, Time};
use crate::rebuilt::Rebuilt;
use crate::run::{Change, Header, LOG, Outcome, Record, RunKey, SEAL, Summary};
use crate::store::{Content, Saver, Store, same_bytes};
use crate::tree::Tree;
use crate::undo::git::{self, Role};

/// Changed paths, past which a summary only counts them.
const MOST_NAMED: usize = 200;

/// Bounds on the new content that is kept, so that a diff can still show it after someone edits the file again.
const KEPT_FILES: usize = 100;
const KEPT_FILE_SIZE: u64 = 256 << 10;
/// Bounds on the copies of files that were only moved, which outlive a later deletion by someone else.
const MOVED_FILES: usize = 10_000;
const MOVED_BYTES: u64 = 64 << 20;

pub enum Ending {
    Finished { external: Vec<String> },
    Interrupted,
}

pub struct Sealer<'a> {
    pub store: &'a Store,
    pub tree: &'a Tree,
    pub key: RunKey,
    pub settings: &'a Settings,
}

/// A run's log, read back.
#[derive(Default)]
pub struct Log {
    pub workspace: PathBuf,
    /// With no `after` yet.
    pub changes: Vec<Change>,
    append_only: Vec<(PathBuf, Node)>,
    unsaved: Vec<PathBuf>,
}

impl Log {
    pub fn read(store: &Store, key: RunKey) -> io::Result<Self> {
        let mut reader = Reader::new(store.file(&key.file(LOG), OFlags::RDONLY)?)?;
        let Some(header) = reader.read::<Header>()? else { return Ok(Self::default()) };
        let mut log = Self { workspace: header.info.workspace, ..Self::default() };
        // The changes that wait for each file's bytes, and the last to get them.
        let mut waiting = HashMap::<Inode, Vec<usize>>::new();
        let mut served = HashMap::<Inode, Node>::new();
        while let Some(record) = reader.read()? {
            match record {
                Record::Before { path, mut node, at } => {
                    if let Some(node) = node.as_mut().filter(|node| node.is_file()) {
                        match served.get(&node.inode()).filter(|first| first.changed == node.changed) {
                            Some(first) if node.is_shared() => node.blob = first.blob.clone(),
                            _ => waiting.entry(node.inode()).or_default().push(log.changes.len()),
                        }
                    }
                    log.changes.push(Change { path, before: node, after: None, at, bystander: false });
                }
                Record::Saved { inode, blob } => {
                    for index in waiting.remove(&inode).unwrap_or_default() {
                        if let Some(node) = &mut log.changes[index].before {
                            node.blob = Some(blob.clone());
                            served.insert(inode, node.clone());
                        }
                    }
                }
                Record::AppendOnly { path, node } => log.append_only.push((path, node)),
                Record::Unsaved(dir) => log.unsaved.push(dir),
            }
        }
        Ok(log)
    }
}

impl Sealer<'_> {
    pub fn seal(&self, ending: Ending) -> io::Result<Summary> {
        let Log { workspace, mut changes, append_only, unsaved } = Log::read(self.store, self.key)?;
        for blob in changes.iter().filter_map(|change| change.before.as_ref()?.blob.as_ref()) {
            self.store.detach(blob)?;
        }
        let (ended, interrupted, external) = match ending {
            Ending::Finished { external } => (Time::now(), false, external),
            Ending::Interrupted => {
                let log = self.store.file(&self.key.file(LOG), OFlags::RDONLY)?.metadata()?;
                // A file's clock is coarse, and can lag behind the one that timed the records.
                let latest = changes.last().map_or(self.key.started, |change| change.at);
                (Time::new(log.mtime(), log.mtime_nsec()).max(latest), true, Vec::new())
            }
        };
        let mut summary = Summary { unsaved, ..Summary::default() };
        // After a crash, a rewrite may be its owner's.
        for (path, node) in append_only.into_iter().filter(|_| !interrupted) {
            if self.restore_if_rewritten(&path, &node)? {
                summary.rolled_back.push(path);
            }
        }

        self.add_other_names(&workspace, &mut changes);
        let afters: Vec<_> = self.tree.look_all(changes.iter().map(|change| &*change.path)).collect();
        for (change, after) in changes.iter_mut().zip(afters) {
            change.after = after?;
            change.bystander = self.is_unchanged(change);
        }
        let unsaved: HashSet<_> = summary.unsaved.iter().collect();
        changes.retain(|change| {
            !unsaved.contains(&change.path) || change.before.iter().chain(&change.after).any(|node| !node.is_dir())
        });
        let lost = changes.iter().filter(|change| !change.bystander).filter_map(|change| change.before.as_ref());
        let needed: HashSet<_> = lost.filter(|node| node.is_file()).map(Node::inode).collect();
        changes.retain(|change| {
            !change.bystander
                || change.before.iter().chain(&change.after).any(|node| needed.contains(&node.inode()))
                || is_restamped(change)
        });
        for change in changes.iter().filter(|change| !change.bystander) {
            match (&change.before, &change.after) {
                (None, _) => summary.created += 1,
                (_, None) => summary.deleted += 1,
                _ => summary.modified += 1,
            }
            summary.first_paths.extend((summary.changed() <= MOST_NAMED).then(|| change.path.clone()));
        }
        if changes.is_empty() && summary.unsaved.is_empty() && external.is_empty() {
            self.store.remove_run(self.key)?;
            return Ok(summary);
        }

        let mut saver = Saver::resume(self.store, self.key)?;
        self.keep_moved(&mut saver, &mut changes);
        self.keep_new_content(&mut saver, &mut changes);
        let outcome = Outcome { ended, interrupted, summary, external };
        let mut bytes = format::VERSION.to_vec();
        format::encode(&outcome, &mut bytes)?;
        changes.iter().try_for_each(|change| format::encode(change, &mut bytes))?;
        self.store.publish(&self.key.file(SEAL), |file| file.write_all(&bytes))?;
        Ok(outcome.summary)
    }

    fn is_unchanged(&self, change: &Change) -> bool {
        let (Some(before), Some(after)) = (&change.before, &change.after) else {
            return change.before.is_none() && change.after.is_none();
        };
        let alike = before.looks_like(after) && !before.relinks(after);
        let Some(blob) = &before.blob else {
            // A file that needed no saving was never opened for writing.
            return alike && (!before.is_file() || before.inode() == after.inode());
        };
        let contents = || Ok::<_, io::Error>((self.store.content(blob)?, Content::of(self.tree.read(&change.path)?)?));
        let is_index = || before.mode == after.mode && matches!(git::classify(&change.path), Some((_, Role::Index)));
        alike && contents().and_then(|(a, b)| a.equals(b)).unwrap_or(false)
            || is_index() && contents().is_ok_and(|(a, b)| git::same_staging(a, b))
    }

    fn restore_if_rewritten(&self, path: &Path, node: &Node) -> io::Result<bool> {
        let still_there = self.tree.look(path)?.is_some_and(|now| now.is_file() && now.inode() == node.inode());
        let Some(blob) = node.blob.as_ref().filter(|_| still_there) else { return Ok(false) };
        if same_bytes(self.store.content(blob)?.bytes, self.tree.read(path)?.take(node.stamp.size))? {
            return Ok(false);
        }
        self.store.content(blob)?.write_to(&mut self.tree.write(path)?)?;
        Ok(true)
    }

    /// Finds the names that the run did not use of files that it changed. Only a walk can, so this is the one step
    /// whose cost follows the size of the workspace, and only files with several names bring it about.
    fn add_other_names(&self, workspace: &Path, changes: &mut Vec<Change>) {
        let mut sought = HashMap::<u64, (Change, u64)>::new();
        for change in changes.iter() {
            if let Some(node) = change.before.as_ref().filter(|node| !node.is_dir() && node.links > 1)
                && git::classify(&change.path).is_none()
            {
                let (_, missing) = sought.entry(node.inode().number).or_insert_with(|| (change.clone(), node.links));
                *missing = missing.saturating_sub(1);
            }
        }
        sought.retain(|_, (_, missing)| *missing > 0);
        if sought.is_empty() {
            return;
        }
        let known: HashSet<_> = changes.iter().map(|change| change.path.clone()).collect();
        let mut rebuilt = Rebuilt::new(workspace.to_owned(), Vec::new());
        let mut pending = vec![workspace.to_owned()];
        while let Some(dir) = pending.pop() {
            for entry in self.tree.list(&dir).unwrap_or_default() {
                let path = dir.join(&entry.name);
                if entry.is_dir && entry.name != ".git" && rebuilt.holding(&path).is_none() {
                    pending.push(path);
                } else if let Some((other, _)) = sought.get(&entry.number).filter(|_| !known.contains(&path))
                    && self.tree.look(&path).ok().flatten().map(|node| node.inode())
                        == other.before.as_ref().map(Node::inode)
                {
                    changes.push(Change { path, ..other.clone() });
                }
            }
        }
    }

    /// A file may have been moved to where its owner then cleans up. The smallest come first, which saves the most
    /// files. The file itself still serves an undo, so a failure is no error.
    fn keep_moved(&self, saver: &mut Saver, changes: &mut [Change]) {
        let stamp = |node: &Option<Node>| {
            node.as_ref().filter(|node| node.is_file() && node.blob.is_none()).map(|node| node.stamp)
        };
        let is_move = |change: &Change| stamp(&change.before) != stamp(&change.after);
        let mut left: HashSet<_> =
            changes.iter().filter(|change| is_move(change)).filter_map(|change| stamp(&change.before)).collect();
        let arrived = changes
            .iter_mut()
            .filter(|change| is_move(change) && stamp(&change.after).is_some_and(|stamp| left.remove(&stamp)));
        let mut arrived: Vec<_> = arrived.filter_map(|change| Some((&change.path, change.after.as_mut()?))).collect();
        arrived.sort_by_key(|(_, node)| node.stamp.size);
        let mut room = MOVED_BYTES.min(self.settings.max_size / 10);
        for (path, node) in arrived.into_iter().take(MOVED_FILES) {
            let Some(rest) = room.checked_sub(node.stamp.size) else { break };
            room = rest;
            node.blob = self.tree.read(path).and_then(|file| saver.copy(self.store, file, node.stamp.size)).ok();
        }
    }

    /// Undo does not depend on this, so a failure is no error.
    fn keep_new_content(&self, saver: &mut Saver, changes: &mut [Change]) {
        let is_index = |path: &Path| path.as_os_str().as_encoded_bytes().ends_with(b"/index");
        let (edited, created): (Vec<_>, Vec<_>) = changes
            .iter_mut()
            .filter(|change| !change.bystander)
            .partition(|change| change.before.is_some() || is_index(&change.path));
        let (indexes, edited): (Vec<_>, Vec<_>) = edited.into_iter().partition(|change| is_index(&change.path));
        let worth_keeping = [indexes, edited, created].into_iter().flatten().filter_map(|change| {
            let node = change.after.as_mut().filter(|node| node.is_file() && node.blob.is_none())?;
            let limit = match git::classify(&change.path) {
                Some((_, Role::Object)) => return None,
                // Only its content can tell a later `git status` from a later `git add`.
                Some((_, Role::Index)) => git::INDEX_LIMIT,
                _ => KEPT_FILE_SIZE,
            };
            (node.stamp.size <= limit).then_some((&change.path, node))
        });
        for (path, node) in worth_keeping.take(KEPT_FILES) {
            node.blob = self.tree.read(path).and_then(|file| saver.pack(self.store, file, node.stamp.size)).ok();
        }
    }
}

/// Whether a file was written again with the same bytes. An earlier run that only moved it knows it by its old stamp,
/// so this run's copy may be the only one that its undo can find.
fn is_restamped(change: &Change) -> bool {
    let Some((before, after)) = change.before.as_ref().zip(change.after.as_ref()) else { return false };
    before.blob.is_some() && before.stamp != after.stamp && git::classify(&change.path).is_none()
}
