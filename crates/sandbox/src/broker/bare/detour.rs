//! Leads a change to where a mount would have had it land.

use std::path::Path;

use rustix::io::Result;

use super::Unmounted;
use crate::bare::Mirror;
use crate::broker::resolve::Entry;
use crate::error::errno;
use crate::paths;
use crate::view::{Node, View};

#[derive(Clone, Copy)]
pub struct Detour<'a> {
    mirror: &'a Mirror,
    view: &'a View,
}

impl<'a> Detour<'a> {
    pub fn new(unmounted: &Unmounted<'a>, view: &'a View) -> Self {
        Self { mirror: &unmounted.bare.mirror, view }
    }

    pub fn apply(self, entry: Entry) -> Result<Entry> {
        let path = entry.path.as_path();
        let target = if entry.is_dots() {
            return Ok(entry);
        } else if let Some(original) = self.mirror.original(path) {
            // The mirror's link to a granted path stands for the path itself.
            self.view.is_removable(&original).then_some(original)
        } else if let Some((cache, name)) = Mirror::cached(self.view, path) {
            Some(self.mirror.copy_up(self.view, cache, name).map_err(errno)?)
        } else {
            self.is_passing_name(path).then(|| self.mirror.private(path))
        };
        match target {
            Some(target) => Ok(Entry { slash: entry.slash, ..Entry::at(&target)? }),
            None => Ok(entry),
        }
    }

    /// Whether `path` could be the name under which a program saves a file that was granted alone.
    fn is_passing_name(self, path: &Path) -> bool {
        matches!(self.view.enclosing(path), None | Some((_, Node::Scratch)))
            && self.view.has_granted_file_beside(path)
            && paths::lstat(path).is_err()
    }
}
