//! Hears of each change just before it is made.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use rustix::fs::OFlags;

use crate::error::{Context, Error, Result};
use crate::node::{Inode, Node, Time};
use crate::rebuilt::Rebuilt;
use crate::run::{Header, Identity, LOG, Record, RunInfo, RunKey, Scope, Summary};
use crate::seal::{Ending, Sealer};
use crate::store::{Blob, Saver, Store};
use crate::tree::Tree;
use crate::{Parked, Settings, format, retention};

/// Records one run. Open it before the run, hand it to the broker through `fork`, and seal it afterwards.
///
/// Call the matching method just before each change, with an absolute path that has no link in its directories.
/// An error means that the change must be refused. The change may still fail, or never be tried.
#[derive(Debug)]
pub struct Recorder {
    key: RunKey,
    pub(crate) header: Header,
    settings: Settings,
    /// Whether the limits on size apply. They never stop an undo.
    pub(crate) limited: bool,
    store: Store,
    tree: Tree,
    rebuilt: Rebuilt,
    saver: Saver,
    /// The log and its length, from the first record on.
    log: Option<(File, u64)>,
    noted: HashSet<OsString>,
    unsaved: HashSet<PathBuf>,
    /// Files that a record describes and whose bytes are not saved yet.
    at_risk: HashSet<Inode>,
    /// Files with several names: how each was first seen, and how many of its names are not noted yet.
    shared: HashMap<Inode, (Node, u64)>,
    append_only: HashSet<Inode>,
    /// Blobs that are links to a file whose removal may have failed.
    adopted: Vec<Blob>,
    saved_bytes: u64,
}

impl Recorder {
    /// How often to call [`Self::heartbeat`].
    pub const HEARTBEAT: Duration = Duration::from_millis(50);

    /// Opens two directories, and writes nothing until the first change.
    pub fn open(journal: &Path, info: RunInfo, settings: Settings) -> Result<Self> {
        let key = RunKey::new(&info.workspace);
        Ok(Self {
            key,
            store: Store::open(journal).doing("open the journal", journal)?,
            tree: Tree::new().doing("open", "/")?,
            rebuilt: Rebuilt::new(info.workspace.clone(), settings.unsaved.clone()),
            saver: Saver::new(key),
            header: Header { info, undoes: Vec::new(), scope: Scope::All },
            settings,
            limited: true,
            log: None,
            noted: HashSet::new(),
            unsaved: HashSet::new(),
            at_risk: HashSet::new(),
            shared: HashMap::new(),
            append_only: HashSet::new(),
            adopted: Vec::new(),
            saved_bytes: 0,
        })
    }

    /// Which run it records.
    pub fn identity(&self) -> Identity {
        Identity { key: self.key, info: self.header.info.clone() }
    }

    /// Makes it stand in for another recorder with the same workspace and settings. It must not have begun.
    pub fn assume(&mut self, Identity { key, info }: Identity) {
        (self.key, self.saver, self.header.info) = (key, Saver::new(key), info);
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The journal's directory, in which the recorder makes, links, renames and removes files and directories.
    pub fn directory(&self) -> BorrowedFd<'_> {
        self.store.as_fd()
    }

    /// The descriptors that must stay open in the broker and that the command must never get.
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.store.as_fd(), self.tree.as_fd()]
    }

    /// Before making a file, directory, symbolic link, FIFO or socket.
    pub fn create(&mut self, path: &Path) -> Result<()> {
        if self.covers(path)? && !self.noted.contains(path.as_os_str()) {
            self.observe(path)?;
        }
        Ok(())
    }

    /// As [`Self::create`], when the caller has just seen that nothing is at `path`.
    pub fn create_in_vacancy(&mut self, path: &Path) -> Result<()> {
        if self.covers(path)? {
            self.observe_as(path, None)?;
        }
        Ok(())
    }

    /// Before opening a file to write or append, truncating it, or changing its extended attributes.
    pub fn write(&mut self, path: &Path) -> Result<()> {
        self.rebuilt.losing(path);
        self.visit(path)?.map_or(Ok(()), |node| self.keep(path, &node))
    }

    /// As [`Self::write`], when the grant lets the file only grow. Sealing puts it back if it did anything else.
    pub fn append_only(&mut self, path: &Path) -> Result<()> {
        self.write(path)?;
        let Some(mut node) = self.tree.look(path).saving(path)?.filter(Node::is_file) else { return Ok(()) };
        let inode = node.inode();
        if !self.append_only.contains(&inode) {
            node.blob = Some(self.save(path, &node, false)?);
            self.append(&Record::AppendOnly { path: path.to_owned(), node }).saving(path)?;
            self.append_only.insert(inode);
        }
        Ok(())
    }

    /// Before changing a mode or an owner.
    pub fn set_mode(&mut self, path: &Path) -> Result<()> {
        self.create(path)
    }

    /// Before changing times. Undo does not restore them, but they are how a file that was only moved is known.
    pub fn set_times(&mut self, path: &Path) -> Result<()> {
        if self.at_risk.is_empty() {
            return Ok(());
        }
        self.tree.look(path).saving(path)?.map_or(Ok(()), |node| self.keep(path, &node))
    }

    /// Before `unlink` or `rmdir`.
    pub fn remove(&mut self, path: &Path) -> Result<()> {
        self.rebuilt.losing(path);
        self.visit(path)?.map_or(Ok(()), |node| self.keep_removed(path, &node))
    }

    /// Before giving the file at `from` the further name `to`.
    pub fn link(&mut self, from: &Path, to: &Path) -> Result<()> {
        let source = self.visit(from)?;
        if self.covers(to)? { self.create(to) } else { source.map_or(Ok(()), |node| self.keep(from, &node)) }
    }

    /// Before a rename, which may replace `to`.
    pub fn rename(&mut self, from: &Path, to: &Path) -> Result<()> {
        self.moving(from, to)?;
        self.visit(to)?.map_or(Ok(()), |node| self.keep_removed(to, &node))
    }

    /// Before two paths trade places.
    pub fn exchange(&mut self, a: &Path, b: &Path) -> Result<()> {
        self.moving(a, b)?;
        self.moving(b, a)
    }

    /// Marks the run as alive. After a crash, a file that changed later than the last mark is taken to be
    /// someone else's work. It costs nothing until the run has changed something.
    pub fn heartbeat(&self) {
        if let Some((log, _)) = &self.log {
            // A missed mark only makes undo more careful.
            let _ = log.set_modified(SystemTime::now());
        }
    }

    /// Ends the record once the run's processes are gone. It reads only what is on disk, so the supervisor calls it
    /// on its own copy. `external` names what the run did that undo cannot reach, such as a push.
    pub fn seal(&mut self, external: Vec<String>) -> Result<Summary> {
        let workspace = self.header.info.workspace.clone();
        let logged = self.store.file(&self.key.file(LOG), OFlags::RDONLY);
        if logged.is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            if external.is_empty() || !self.settings.enabled {
                return Ok(Summary::default());
            }
            self.begin().saving(&workspace)?;
        }
        let sealer = Sealer { store: &self.store, tree: &self.tree, key: self.key, settings: &self.settings };
        let summary = sealer.seal(Ending::Finished { external }).doing("record the changes in", &workspace)?;
        // The run is safely recorded. If old ones cannot be cleared away now, a later run tries again.
        let _ = retention::account(&self.store, &self.settings, self.key);
        Ok(summary)
    }

    /// Sets the record aside, for changes that another program will make. `None` if it has nothing in it.
    pub fn park(self) -> Result<Option<Parked>> {
        let parked = self.log.as_ref().map(|_| Parked::new(&self.store, self.key));
        parked.transpose().saving(&self.header.info.workspace)
    }

    /// Whether changes to `path` are recorded.
    fn covers(&mut self, path: &Path) -> Result<bool> {
        while let Some(blob) = self.adopted.last() {
            self.store.detach(blob).saving(path)?;
            self.adopted.pop();
        }
        self.covers_entries(path.parent().unwrap_or(path))
    }

    fn covers_entries(&mut self, dir: &Path) -> Result<bool> {
        if !self.settings.enabled {
            return Ok(false);
        }
        let Some(unsaved) = self.rebuilt.holding(dir) else { return Ok(true) };
        if !self.unsaved.contains(unsaved) {
            self.append(&Record::Unsaved(unsaved.to_owned())).saving(dir)?;
            self.unsaved.insert(unsaved.to_owned());
        }
        Ok(false)
    }

    /// Notes `path` if it is covered. Returns what is there, if that may need saving.
    fn visit(&mut self, path: &Path) -> Result<Option<Node>> {
        if self.covers(path)? {
            self.observe(path)
        } else if self.at_risk.is_empty() {
            Ok(None)
        } else {
            self.tree.look(path).saving(path)
        }
    }

    /// Notes both names of everything that a rename moves. Bytes are saved only if they leave the journal's sight.
    fn moving(&mut self, from: &Path, to: &Path) -> Result<()> {
        self.rebuilt.losing(from);
        let (mut source, mut target) = (self.covers(from)?, self.covers(to)?);
        if !source && !target {
            return Ok(());
        }
        let mut pending = vec![(from.to_owned(), to.to_owned())];
        let mut is_top = true;
        while let Some((from, to)) = pending.pop() {
            let node = if source { self.observe(&from)? } else { self.tree.look(&from).saving(&from)? };
            let Some(node) = node else { continue };
            if !target {
                self.keep(&from, &node)?;
            } else if !self.noted.contains(to.as_os_str()) {
                self.observe(&to)?;
            }
            if !node.is_dir() {
                continue;
            }
            if std::mem::take(&mut is_top) {
                (source, target) = (self.covers_entries(&from)?, self.covers_entries(&to)?);
            }
            if source || target {
                let entries = self.tree.list(&from).saving(&from)?;
                pending.extend(entries.iter().map(|entry| (from.join(&entry.name), to.join(&entry.name))));
            }
        }
        Ok(())
    }

    /// What is at `path`, which is logged if this is the first look.
    pub(crate) fn observe(&mut self, path: &Path) -> Result<Option<Node>> {
        self.observe_as(path, self.tree.look(path).saving(path)?)
    }

    fn observe_as(&mut self, path: &Path, found: Option<Node>) -> Result<Option<Node>> {
        if self.noted.contains(path.as_os_str()) {
            return Ok(found);
        }
        // The file may have changed already, through another of its names.
        let earlier = found.as_ref().and_then(|node| self.shared.get(&node.inode())).cloned();
        let node = earlier.as_ref().map(|(first, _)| first.clone()).or(found.clone());
        self.append(&Record::Before { path: path.to_owned(), node, at: Time::now() }).saving(path)?;
        self.noted.insert(path.into());
        if let Some(node) = found.as_ref().filter(|node| !node.is_dir()) {
            if earlier.is_none() && node.is_file() {
                self.at_risk.insert(node.inode());
            }
            match earlier.unwrap_or_else(|| (node.clone(), node.links)) {
                (first, names @ 2..) => self.shared.insert(node.inode(), (first, names - 1)),
                _ => self.shared.remove(&node.inode()),
            };
        }
        Ok(found)
    }

    /// Saves the bytes of `node`, which is at `path`, if undo will need them.
    pub(crate) fn keep(&mut self, path: &Path, node: &Node) -> Result<()> {
        self.keep_as(path, node, false)
    }

    /// The same, for a file that is about to lose this name.
    pub(crate) fn keep_removed(&mut self, path: &Path, node: &Node) -> Result<()> {
        self.keep_as(path, node, true)
    }

    fn keep_as(&mut self, path: &Path, node: &Node, removed: bool) -> Result<()> {
        if node.is_file() && self.at_risk.contains(&node.inode()) {
            let blob = self.save(path, node, removed)?;
            self.append(&Record::Saved { inode: node.inode(), blob }).saving(path)?;
            self.at_risk.remove(&node.inode());
        }
        Ok(())
    }

    fn save(&mut self, path: &Path, node: &Node, removed: bool) -> Result<Blob> {
        let (size, Settings { max_file_size, max_size, .. }) = (node.stamp.size, &self.settings);
        if self.limited && size > *max_file_size {
            let (size, limit) = (ByteSize(size), ByteSize(*max_file_size));
            return Err(Error::FileTooLarge { path: path.to_owned(), size, limit });
        }
        if self.limited && self.saved_bytes.saturating_add(size) > *max_size {
            return Err(Error::JournalFull { path: path.to_owned(), limit: ByteSize(*max_size) });
        }
        self.begin().saving(path)?;
        let file = self.tree.read(path).saving(path)?;
        let adopted = removed.then(|| self.saver.adopt(&self.store, &self.tree, path, &file, node)).flatten();
        self.adopted.extend(adopted.clone());
        let blob = adopted.map_or_else(|| self.saver.copy(&self.store, file, size), Ok).saving(path)?;
        self.saved_bytes += size;
        Ok(blob)
    }

    fn begin(&mut self) -> io::Result<&mut (File, u64)> {
        match &mut self.log {
            Some(log) => Ok(log),
            none => {
                self.store.add_run(self.key)?;
                let log = self.store.file(&self.key.file(LOG), OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?;
                log.lock()?;
                let mut start = format::VERSION.to_vec();
                format::encode(&self.header, &mut start)?;
                log.write_all_at(&start, 0)?;
                Ok(none.insert((log, start.len() as u64)))
            }
        }
    }

    fn append(&mut self, record: &Record) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(256);
        format::encode(record, &mut bytes)?;
        let (log, length) = self.begin()?;
        if let Err(error) = log.write_all_at(&bytes, *length) {
            // The next record must not be followed by the end of this one.
            log.set_len(*length)?;
            return Err(error);
        }
        *length += bytes.len() as u64;
        Ok(())
    }
}
