//! A scratch workspace with its journal, and a stand-in for the broker.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, OpenOptions, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, RenameFlags};
use tempfile::TempDir;
use toprope_journal::{Journal, OnConflict, Recorder, Result, RunInfo, Selector, Settings, Summary, Undone};

pub struct Scene {
    pub ws: PathBuf,
    pub state: PathBuf,
    pub settings: Settings,
    _roots: [TempDir; 2],
}

/// Each path's type, mode and content, and the first name of the same file.
pub type Snapshot = BTreeMap<PathBuf, (u32, String, PathBuf)>;

impl Scene {
    pub fn new() -> Self {
        Self::with_state_in(&std::env::temp_dir())
    }

    pub fn with_state_in(parent: &Path) -> Self {
        let roots = [TempDir::new().unwrap(), TempDir::new_in(parent).unwrap()];
        let ws = roots[0].path().canonicalize().unwrap().join("ws");
        fs::create_dir(&ws).unwrap();
        Self { ws, state: roots[1].path().join("journal"), settings: Settings::default(), _roots: roots }
    }

    /// Writes a file as the user would, unrecorded.
    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.ws.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn get(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.ws.join(path)).ok()
    }

    pub fn info(&self, call: &str, session: &str) -> RunInfo {
        let (call, session, workspace) = (call.to_owned(), session.to_owned(), self.ws.clone());
        RunInfo { call, turn: "turn".into(), session, workspace, command: "test".into() }
    }

    pub fn start_in(&self, session: &str, call: &str) -> Broker {
        let recorder = Recorder::open(&self.state, self.info(call, session), self.settings.clone()).unwrap();
        Broker { recorder, ws: self.ws.clone() }
    }

    pub fn start(&self, call: &str) -> Broker {
        self.start_in("session", call)
    }

    pub fn run(&self, call: &str, work: impl FnOnce(&mut Broker)) -> Summary {
        let mut broker = self.start(call);
        work(&mut broker);
        broker.seal()
    }

    pub fn journal(&self) -> Journal {
        Journal::open(&self.state, self.settings.clone()).unwrap()
    }

    pub fn undo_as(&self, selector: &Selector, on_conflict: OnConflict) -> Result<Undone> {
        let id = format!("undo-{}", fastrand::u64(..));
        self.journal().history(&self.ws, selector)?.undo(self.info(&id, ""), on_conflict)
    }

    pub fn undo(&self) -> Result<Undone> {
        self.undo_as(&Selector::default(), OnConflict::Stop)
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut paths = vec![self.ws.clone()];
        let mut next = 0;
        while let Some(path) = paths.get(next).cloned() {
            next += 1;
            if path.symlink_metadata().unwrap().is_dir() {
                paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            }
        }
        paths.sort();
        let mut first_names = HashMap::new();
        let describe = |path: PathBuf| {
            let (metadata, name) = (path.symlink_metadata().unwrap(), path.strip_prefix(&self.ws).unwrap().to_owned());
            let (content, first) = if metadata.is_file() {
                let bytes = fs::read(&path).unwrap();
                let sum = bytes.iter().fold(0_u64, |sum, &byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
                let first = first_names.entry(metadata.ino()).or_insert(name.clone()).clone();
                (format!("{} bytes {sum:x}", bytes.len()), first)
            } else {
                (format!("{:?}", path.read_link().ok()), PathBuf::new())
            };
            (name, (metadata.mode(), content, first))
        };
        paths.into_iter().map(describe).collect()
    }
}

pub fn session(id: &str) -> Selector {
    Selector { session: Some(id.to_owned()), ..Selector::default() }
}

/// Tells the recorder, then makes the call. Like the real broker's, the call may fail.
pub struct Broker {
    pub recorder: Recorder,
    pub ws: PathBuf,
}

impl Broker {
    pub fn seal(mut self) -> Summary {
        self.recorder.seal(Vec::new()).unwrap()
    }

    fn open(&mut self, path: &str, content: &[u8], options: &mut OpenOptions) {
        let path = self.ws.join(path);
        match path.symlink_metadata() {
            Ok(metadata) if metadata.is_file() => self.recorder.write(&path).unwrap(),
            Ok(_) => return,
            Err(_) => self.recorder.create(&path).unwrap(),
        }
        let _ = options.create(true).open(path).and_then(|mut file| file.write_all(content));
    }

    pub fn write(&mut self, path: &str, content: impl AsRef<[u8]>) {
        self.open(path, content.as_ref(), OpenOptions::new().write(true).truncate(true));
    }

    pub fn append(&mut self, path: &str, content: impl AsRef<[u8]>) {
        self.open(path, content.as_ref(), OpenOptions::new().append(true));
    }

    fn create(&mut self, path: &str) -> PathBuf {
        let path = self.ws.join(path);
        self.recorder.create(&path).unwrap();
        path
    }

    pub fn mkdir(&mut self, path: &str) {
        let _ = fs::create_dir(self.create(path));
    }

    pub fn symlink(&mut self, target: impl AsRef<Path>, path: &str) {
        let _ = std::os::unix::fs::symlink(target, self.create(path));
    }

    pub fn mkfifo(&mut self, path: &str) {
        let _ = rustix::fs::mkfifoat(CWD, self.create(path), Mode::RWXU);
    }

    pub fn chmod(&mut self, path: &str, mode: u32) {
        let path = self.ws.join(path);
        if !path.is_symlink() {
            self.recorder.set_mode(&path).unwrap();
            let _ = fs::set_permissions(path, Permissions::from_mode(mode));
        }
    }

    pub fn backdate(&mut self, path: &str) {
        let path = self.ws.join(path);
        if path.symlink_metadata().is_ok_and(|metadata| metadata.is_file()) {
            self.recorder.set_times(&path).unwrap();
            fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        }
    }

    pub fn remove(&mut self, path: &str) {
        let path = self.ws.join(path);
        self.recorder.remove(&path).unwrap();
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir(&path));
    }

    pub fn remove_all(&mut self, path: &str) {
        if !self.ws.join(path).is_symlink() {
            for entry in fs::read_dir(self.ws.join(path)).into_iter().flatten() {
                self.remove_all(&format!("{path}/{}", entry.unwrap().file_name().display()));
            }
        }
        self.remove(path);
    }

    pub fn link(&mut self, from: &str, to: &str) {
        let (from, to) = (self.ws.join(from), self.ws.join(to));
        self.recorder.link(&from, &to).unwrap();
        let _ = fs::hard_link(from, to);
    }

    pub fn rename(&mut self, from: &str, to: &str) {
        let (from, to) = (self.ws.join(from), self.ws.join(to));
        self.recorder.rename(&from, &to).unwrap();
        let _ = fs::rename(from, to);
    }

    pub fn exchange(&mut self, a: &str, b: &str) {
        let (a, b) = (self.ws.join(a), self.ws.join(b));
        self.recorder.exchange(&a, &b).unwrap();
        let _ = rustix::fs::renameat_with(CWD, a, CWD, b, RenameFlags::EXCHANGE);
    }
}
