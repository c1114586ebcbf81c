//! Warm caches without an overlay. A private cache starts as links to the entries of the host's, and of what earlier
//! runs kept. Before something behind a link is changed, the link gives way to a copy.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType};
use toprope_policy::grant::beneath;
use walkdir::os::unix::FileTypeExt;

use super::Mirror;
use crate::paths;
use crate::view::{Node, View};

impl Mirror {
    pub(super) fn fill_cache(&self, view: &View, cache: &Path) -> io::Result<()> {
        let layers: Vec<_> = view.kept.lowers(cache).iter().cloned().chain([cache.to_owned()]).collect();
        link_entries(&self.private(cache), &layers)
    }

    /// The cache that `path` is a shared part of, and its name in there.
    pub fn cached<'a, 'p>(view: &'a View, path: &'p Path) -> Option<(&'a Path, &'p Path)> {
        match view.enclosing(path) {
            Some((cache, Node::Cache)) => Some((cache, beneath(path, cache)?)),
            _ => caches(view).find_map(|cache| {
                view.kept.lowers(cache).iter().find_map(|lower| Some((cache, beneath(path, lower)?)))
            }),
        }
    }

    /// Makes `name` in `cache` private, with the directories above it, and returns its private path.
    pub fn copy_up(&self, view: &View, cache: &Path, name: &Path) -> io::Result<PathBuf> {
        let mut private = self.private(cache);
        for part in name {
            // The command can put links of its own on the way.
            paths::open_exact(CWD, &private)?;
            private.push(part);
            let Some(source) = self.linked(view, &private) else { continue };
            let Ok(shared) = paths::open_exact(CWD, &source) else { continue };
            let stat = rustix::fs::fstat(&shared)?;
            match paths::kind(&stat) {
                FileType::Directory => fs::remove_file(&private).and_then(|()| link_entries(&private, &[source]))?,
                FileType::RegularFile => {
                    let mut from = File::open(paths::by_descriptor(&shared))?;
                    fs::remove_file(&private)?;
                    let (mut copy, original) = (File::create_new(&private)?, from.metadata()?);
                    io::copy(&mut from, &mut copy)?;
                    copy.set_modified(original.modified()?).and(copy.set_permissions(original.permissions()))?;
                }
                _ => {}
            }
        }
        Ok(private)
    }

    /// Leaves in each cache only what the run put there.
    pub fn drop_cache_links(&self, view: &View) {
        for dir in caches(view).map(|cache| self.private(cache)).filter(|dir| paths::open_exact(CWD, dir).is_ok()) {
            for link in paths::walk(&dir, None).filter(|entry| entry.path_is_symlink()) {
                // One that stays still leads to the right file.
                let _ = self.linked(view, link.path()).map(|_| fs::remove_file(link.path()));
            }
        }
    }

    /// The shared file that `private` is the stand-in of.
    fn linked(&self, view: &View, private: &Path) -> Option<PathBuf> {
        let source = private.read_link().ok()?;
        let (cache, name) = Self::cached(view, &source)?;
        (self.private(cache).join(name) == private).then_some(source)
    }
}

fn caches(view: &View) -> impl Iterator<Item = &Path> {
    view.nodes().filter(|(_, node)| **node == Node::Cache).map(|(path, _)| path)
}

/// Makes `dir` show what `layers` hold, the topmost first.
fn link_entries(dir: &Path, layers: &[PathBuf]) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for entry in layers.iter().flat_map(|layer| paths::walk(layer, Some(1))) {
        found.entry(entry.file_name().to_owned()).or_default().push(entry);
    }
    for (name, entries) in found {
        let merged = entries.iter().take_while(|entry| entry.file_type().is_dir());
        let merged: Vec<_> = merged.map(|entry| entry.path().to_owned()).collect();
        if merged.len() > 1 {
            link_entries(&dir.join(name), &merged)?;
        // An overlay marks a removed name with a device.
        } else if !entries[0].file_type().is_char_device() {
            symlink(entries[0].path(), dir.join(name))?;
        }
    }
    Ok(())
}
