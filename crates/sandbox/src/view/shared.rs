//! Fits a view to a session.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use super::{Cover, Node, View};
use crate::init::resolver;

pub const TMP: &str = "/tmp";

impl View {
    /// The directories at the top of `/tmp` that lead to other nodes, or `None` if it cannot be shared.
    ///
    /// A run could move another's mounts by renaming what they stand on, and so change what the other's grant means.
    /// The kernel refuses that for a mount point of one's own, so runs share `/tmp` only if they mount on the same names.
    pub fn tmp_layout(&self) -> Option<Vec<OsString>> {
        let tmp = Path::new(TMP);
        (self.nodes.get(tmp.as_os_str()) == Some(&Node::Scratch)).then_some(())?;
        let mut tops = BTreeSet::new();
        for (path, node) in self.beneath(tmp) {
            let top = path.ancestors().find(|top| top.parent() == Some(tmp))?;
            let is_directory = match node {
                Node::Scratch | Node::Cache => true,
                Node::Shown | Node::Granted { .. } => path.is_dir() && !self.is_removable(path),
                _ => false,
            };
            (top != path || is_directory).then_some(())?;
            tops.insert(top.file_name()?.to_owned());
        }
        Some(tops.into_iter().collect())
    }

    pub fn set_resolver(&mut self, address: Ipv4Addr) {
        // A rule may have hidden it since.
        let is_free = |path: &PathBuf| !matches!(self.enclosing(path), Some((_, Node::Cover(Cover::Hidden))));
        if let Some(path) = self.resolver.clone().filter(is_free) {
            self.set(&path, Node::Cover(Cover::Replaced(resolver::settings(address))));
        }
    }

    /// Where a mount lies over a file of the host's. A host program that replaces the file drops it.
    pub fn covered(&self) -> impl Iterator<Item = &Path> {
        self.nodes().filter(|(_, node)| matches!(node, Node::Cover(_) | Node::Alias(_))).map(|(path, _)| path)
    }

    /// The host's files and directories that the mounts are made from.
    pub fn sources(&self) -> impl Iterator<Item = &Path> {
        self.nodes().flat_map(|(path, node)| {
            let (source, lowers) = match node {
                Node::Cache => (Some(path), self.kept.lowers(path)),
                Node::Alias(source) => (Some(source.as_path()), &[][..]),
                Node::Blind | Node::Socket => (Some(path), &[][..]),
                _ => (node.shows_host().then_some(path), &[][..]),
            };
            source.into_iter().chain(lowers.iter().map(PathBuf::as_path))
        })
    }
}
