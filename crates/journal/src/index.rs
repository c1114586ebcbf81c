//! Lists of sealed runs, by workspace, by ID and by the start of an ID, so that finding a run opens no other.
//!
//! A run is marked as unfinished until it is on all of its lists. A reader looks at the marks first, and so misses no
//! run, whenever a writer ends or dies. An entry may be there twice, or outlast its run. Writers hold retention's lock.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, OFlags};
use serde::{Deserialize, Serialize};

use crate::Run;
use crate::node::Time;
use crate::run::{RunInfo, RunKey, fingerprint, workspace_number};
use crate::store::{Store, if_present};

/// The number is the version of its format.
const DIRECTORY: &str = "index-2";
/// Entries are padded to one size, so that a list can be read from its end.
const ENTRY: usize = 80;
const ENTRIES_AT_ONCE: u64 = 256;
const CALL_START: usize = 24;
/// The entries that fill a branch, and one block of a disk.
const BRANCH: u64 = 50;
/// In bytes of an ID. Twice as many digits must fit in a file's name.
const DEEPEST_BRANCH: usize = 100;

/// Enough of a run to pass over it unopened.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Entry {
    pub key: RunKey,
    /// When it ended, or began if the clock was set back meanwhile.
    pub until: Time,
    /// No run up to this one in its list lasted past this.
    pub horizon: Time,
    /// It changed files, and is no undo.
    pub is_work: bool,
    session: [u8; 8],
    call: [u8; CALL_START],
}

impl Entry {
    fn of(run: &Run) -> Self {
        let mut call = [0; CALL_START];
        call.iter_mut().zip(run.info().call.bytes()).for_each(|(to, from)| *to = from);
        let (until, session) = (run.until(), fingerprint(run.info().session.as_bytes()).to_le_bytes());
        Self { key: run.key, until, horizon: until, is_work: run.changed_files() && !run.is_undo(), session, call }
    }

    pub fn is_of(&self, session: &str) -> bool {
        self.session == fingerprint(session.as_bytes()).to_le_bytes()
    }

    fn call_may_start_with(&self, start: &str) -> bool {
        self.call.iter().zip(start.as_bytes()).all(|(a, b)| a == b)
    }

    fn encode(&self) -> io::Result<[u8; ENTRY]> {
        let mut bytes = [0; ENTRY];
        postcard::to_slice(self, &mut bytes).map_err(io::Error::other)?;
        Ok(bytes)
    }
}

/// Runs in the order in which they were sealed. Two lists may share a name, which only makes a reader open more.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct List(String);

impl List {
    pub fn of_workspace(workspace: &Path) -> Self {
        Self(format!("{DIRECTORY}/{:08x}", workspace_number(workspace)))
    }

    /// Of a call, a turn or a session, in any workspace.
    pub fn of_id(id: &str) -> Self {
        Self(format!("{DIRECTORY}/{:016x}", fingerprint(id.as_bytes())))
    }

    fn naming(info: &RunInfo) -> BTreeSet<Self> {
        let ids = [&info.call, &info.turn, &info.session].map(|id| Self::of_id(id));
        ids.into_iter().chain([Self::of_workspace(&info.workspace)]).collect()
    }

    /// Every list that a run may be on.
    pub fn holding(store: &Store, info: &RunInfo) -> BTreeSet<Self> {
        let branches = Self::way_of(info).into_iter().take_while(|branch| branch.exists(store));
        branches.chain(Self::naming(info)).collect()
    }

    /// A workspace's calls are also in a tree, with a branch for each start of an ID in hex. A run goes on the first
    /// branch along its ID that has room. These are the branches from the root to `start`.
    fn way_to(workspace: &Path, start: &[u8]) -> Vec<Self> {
        let root = Self(format!("{}-", Self::of_workspace(workspace).0));
        let mut digits = start.iter().take(DEEPEST_BRANCH).flat_map(|byte| [byte >> 4, byte & 15]);
        std::iter::successors(Some(root), |branch| Some(branch.child(digits.next()?))).collect()
    }

    /// It ends in a zero, so that the runs which share an ID pile up off the way to any longer one.
    fn way_of(info: &RunInfo) -> Vec<Self> {
        Self::way_to(&info.workspace, &[info.call.as_bytes(), &[0]].concat())
    }

    fn child(&self, digit: u8) -> Self {
        Self(format!("{}{digit:x}", self.0))
    }

    fn children(&self, store: &Store) -> impl Iterator<Item = Self> {
        (0..16)
            .filter(|_| self.0[DIRECTORY.len()..].contains('-'))
            .map(|digit| self.child(digit))
            .filter(|child| child.exists(store))
    }

    fn entries(&self, store: &Store) -> Option<u64> {
        fs::statat(store, &self.0, AtFlags::empty()).ok().map(|stat| stat.st_size as u64 / ENTRY as u64)
    }

    fn exists(&self, store: &Store) -> bool {
        self.entries(store).is_some()
    }

    pub fn all(store: &Store) -> io::Result<BTreeSet<Self>> {
        let names = if_present(store.names(DIRECTORY))?.unwrap_or_default();
        Ok(names.into_iter().map(|name| Self(format!("{DIRECTORY}/{name}"))).collect())
    }

    pub fn newest_first(&self, store: &Store) -> io::Result<Entries> {
        Entries::of(if_present(store.file(&self.0, OFlags::RDONLY))?, ENTRIES_AT_ONCE)
    }

    pub fn read(&self, store: &Store) -> io::Result<Vec<Entry>> {
        self.newest_first(store)?.collect()
    }

    fn push(&self, store: &Store, entry: Entry) -> io::Result<()> {
        let file = store.create_in(DIRECTORY, &self.0)?;
        let mut entries = Entries::of(Some(file.try_clone()?), 1)?;
        let end = entries.unread * ENTRY as u64;
        let horizon = entries.next().transpose()?.map_or(entry.until, |last| last.horizon.max(entry.until));
        file.write_all_at(&Entry { horizon, ..entry }.encode()?, end)
    }

    /// Forgets every run but those in `kept`. A branch stays while it leads to another, so do those first.
    pub fn retain(&self, store: &Store, kept: &BTreeSet<RunKey>) -> io::Result<()> {
        let all = self.read(store)?;
        let rest = all.iter().rev().filter(|entry| kept.contains(&entry.key));
        match rest.map(Entry::encode).collect::<io::Result<Vec<_>>>()? {
            rest if rest.is_empty() && self.children(store).next().is_none() => store.remove(&self.0),
            rest if rest.len() == all.len() => Ok(()),
            rest => store.publish(&self.0, |file| file.write_all(rest.as_flattened())),
        }
    }
}

/// Puts a sealed run on its lists.
pub fn add(store: &Store, run: &Run) -> io::Result<()> {
    let way = List::way_of(run.info());
    let branch = way.iter().find(|branch| branch.entries(store).unwrap_or(0) < BRANCH).or(way.last());
    List::naming(run.info()).iter().chain(branch).try_for_each(|list| list.push(store, Entry::of(run)))
}

/// The runs in `workspace` whose call's ID may begin with `start`.
pub fn starting_with(store: &Store, workspace: &Path, start: &str) -> io::Result<Vec<RunKey>> {
    let mut branches = List::way_to(workspace, start.as_bytes());
    let mut next = branches.len() - 1;
    while let Some(branch) = branches.get(next) {
        let children: Vec<_> = branch.children(store).collect();
        branches.extend(children);
        next += 1;
    }
    let mut keys = Vec::new();
    for branch in branches {
        keys.extend(branch.read(store)?.iter().filter(|entry| entry.call_may_start_with(start)).map(|entry| entry.key));
    }
    Ok(keys)
}

/// A list, read from its end. An entry that was cut short there does not count, nor one that a power cut left blank.
pub struct Entries {
    file: Option<File>,
    unread: u64,
    at_once: u64,
    buffer: Vec<[u8; ENTRY]>,
}

impl Entries {
    fn of(file: Option<File>, at_once: u64) -> io::Result<Self> {
        let length = file.as_ref().map(File::metadata).transpose()?.map_or(0, |metadata| metadata.len());
        Ok(Self { file, unread: length / ENTRY as u64, at_once, buffer: Vec::new() })
    }
}

impl Iterator for Entries {
    type Item = io::Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if self.buffer.is_empty() && self.unread > 0 {
                let count = self.unread.min(self.at_once);
                self.unread -= count;
                self.buffer.resize(count as usize, [0; ENTRY]);
                let offset = self.unread * ENTRY as u64;
                if let Err(error) = self.file.as_ref()?.read_exact_at(self.buffer.as_flattened_mut(), offset) {
                    return Some(Err(error));
                }
            }
            let bytes = self.buffer.pop()?;
            if bytes != [0; ENTRY] {
                let entry = postcard::from_bytes(&bytes);
                return Some(entry.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error)));
            }
        }
    }
}
