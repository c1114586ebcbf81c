//! Keeps a write from reaching a file's other names.
//!
//! pnpm and uv link a project's files to the host's store, and a protected file may have a second name.
//! So a file is changed in place only if each of its names may be. Otherwise this name gets a copy.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::fs::{File, FileTimes};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Stat};
use rustix::io::Result;
use toprope_policy::grant::Rights;
use walkdir::DirEntry;
use walkdir::os::unix::DirEntryExt;

use super::judge::Leave;
use super::resolve::{self, Entry, Object};
use super::{Broker, staging};
use crate::error::errno;
use crate::paths::{self, Inode};
use crate::view::Node;

#[derive(Default)]
pub struct Known {
    /// Files all of whose names may be changed.
    free: HashSet<Inode>,
    /// The names of each file that has several in the granted trees. Few runs need the search.
    names: OnceCell<HashMap<u64, Vec<PathBuf>>>,
}

impl Known {
    /// Both names of a link have been judged.
    pub fn before_link(&mut self, stat: &Stat) {
        if stat.st_nlink <= 1 {
            self.free.insert(Inode::of(stat));
        }
    }
}

impl Broker<'_, '_> {
    /// Returns the file to change at `path`: `object` itself, or a copy that has taken its place.
    pub(super) fn detach_from_unseen_names(&mut self, object: Object, path: &Path) -> Result<Object> {
        let inode = Inode::of(&object.stat);
        if paths::kind(&object.stat) != FileType::RegularFile
            || object.stat.st_nlink <= 1
            || self.hard_links.free.contains(&inode)
        {
            return Ok(object);
        }
        let known = self.hard_links.names.get_or_init(|| self.search_names()).get(&object.stat.st_ino);
        let is_free = |name: &&PathBuf| {
            paths::lstat(name).is_ok_and(|stat| Inode::of(&stat) == inode)
                && paths::open_exact(rustix::fs::CWD, name).is_ok()
                && matches!(self.consider(Rights::WRITE, name), Ok(Leave::Granted))
        };
        let free: Vec<PathBuf> = known.into_iter().flatten().filter(is_free).cloned().collect();
        if object.stat.st_nlink.try_into() == Ok(free.len()) {
            free.iter().try_for_each(|name| self.note_git_state(name))?;
            self.hard_links.free.insert(inode);
            return Ok(object);
        }
        let entry = Entry::at(path)?;
        self.replace(&entry, |dir, name| copy(&object, staging::create(dir, name)?).map_err(errno))?;
        entry.object()
    }

    /// Gives an open file whose name was deleted another of its names, so that it can be judged.
    pub(super) fn find_other_name(&self, object: &mut Object) {
        let is_deleted = || self.names.of(&object.file).is_ok_and(|name| resolve::is_deleted(&name));
        if object.path.is_none() && !self.is_loose(object) && is_deleted() {
            let is_same =
                |path: &PathBuf| paths::lstat(path).is_ok_and(|stat| Inode::of(&stat) == Inode::of(&object.stat));
            let candidates = self.granted_files().filter(|entry| entry.ino() == object.stat.st_ino);
            object.path = candidates.map(DirEntry::into_path).find(is_same);
        }
    }

    fn granted_files(&self) -> impl Iterator<Item = DirEntry> {
        let roots = self.view.nodes().filter(|(_, node)| **node == Node::Granted { writable: true });
        roots.flat_map(|(root, _)| paths::walk(root, None)).filter(|entry| !entry.file_type().is_dir())
    }

    fn search_names(&self) -> HashMap<u64, Vec<PathBuf>> {
        let mut names = HashMap::<_, Vec<_>>::new();
        for entry in self.granted_files() {
            names.entry(entry.ino()).or_default().push(entry.into_path());
        }
        names.retain(|_, names| names.len() > 1);
        names
    }
}

fn copy(object: &Object, mut to: File) -> std::io::Result<()> {
    let mut from = File::open(paths::by_descriptor(&object.file))?;
    std::io::copy(&mut from, &mut to)?;
    let original = from.metadata()?;
    to.set_permissions(original.permissions())?;
    to.set_times(FileTimes::new().set_accessed(original.accessed()?).set_modified(original.modified()?))
}
