//! What an agent needs in its jail besides a grant: its own state, and settings that it cannot change.

use std::path::{Path, PathBuf};

use super::{Node, View};
use crate::paths;

const COPIES: &str = "/.copies";

/// Paths are absolute. One that the host lacks is left out, unless the fixture brings its own content.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fixture {
    /// The host's file or directory, read-only.
    Shown(PathBuf),
    /// The host's directory, with any login in it. It is writable and not journalled, apart from the protected names,
    /// which are those that a directory called `name` would have.
    State { dir: PathBuf, name: &'static str },
    /// The host's directory, under a layer that is thrown away.
    Borrowed(PathBuf),
    /// A private file, which may be replaced. Within a `State`, the host must have a file there.
    Copy(PathBuf, Vec<u8>),
    /// A file that cannot be changed. Within a grant or a `State`, the host must have a file there.
    Pinned(PathBuf, Vec<u8>),
}

impl View {
    /// A directory must come before what is in it.
    pub fn furnish(&mut self, fixtures: &[Fixture]) {
        for fixture in fixtures {
            match fixture {
                Fixture::Shown(path) => {
                    let real = self.follow(path).filter(|real| real.exists() && !self.shows(real) && !self.has(real));
                    real.into_iter().for_each(|real| self.set(&real, Node::Shown));
                }
                Fixture::State { dir, name } => self.set_directory(dir, Node::State(name)),
                Fixture::Borrowed(dir) => self.set_directory(dir, Node::Borrowed),
                Fixture::Copy(path, content) => self.copy(path, content),
                Fixture::Pinned(path, content) => self.pin(path, content),
            }
        }
    }

    fn has(&self, path: &Path) -> bool {
        self.nodes.contains_key(path.as_os_str())
    }

    /// Where `path` leads, with the links on the way made part of the view.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let trace = paths::trace(path)?;
        for (link, text) in trace.links {
            if !self.shows(&link) {
                self.set(&link, Node::Link(text));
            }
        }
        Some(trace.end)
    }

    fn set_directory(&mut self, dir: &Path, node: Node) {
        let Some(real) = self.follow(dir).filter(|real| real.is_dir()) else { return };
        let is_ours = |node: &Node| matches!(node, Node::Cover(_) | Node::Scratch);
        let stale: Vec<_> =
            self.beneath(&real).filter(|(_, node)| is_ours(node)).map(|(path, _)| path.to_owned()).collect();
        stale.iter().for_each(|path| drop(self.nodes.remove(path.as_os_str())));
        self.set(&real, node);
    }

    fn copy(&mut self, path: &Path, content: &[u8]) {
        let mut place = self.follow(path).unwrap_or_else(|| path.to_owned());
        // Nothing can be renamed onto a mount, but programs that save a file follow a link to it.
        if place.parent().is_some_and(|dir| self.shows(dir)) {
            let detour = Path::new(COPIES).join(paths::from_root(&place));
            self.set(Path::new(COPIES), Node::Scratch);
            self.set(&std::mem::replace(&mut place, detour.clone()), Node::Detour(detour));
        }
        self.set(&place, Node::File(content.to_vec()));
    }

    fn pin(&mut self, path: &Path, content: &[u8]) {
        let real = self.follow(path).unwrap_or_else(|| path.to_owned());
        // Nothing can be added to a read-only directory, so it is replaced by one that shows each of its entries.
        while !real.exists()
            && let Some((dir, Node::Shown)) = self.enclosing(&real)
        {
            let dir = dir.to_owned();
            self.nodes.remove(dir.as_os_str());
            for entry in paths::walk(&dir, Some(1)) {
                let node = entry.path().read_link().map_or(Node::Shown, Node::Link);
                self.nodes.entry(entry.into_path().into()).or_insert(node);
            }
            // These were placed over the host's file, which is no longer there.
            let covers =
                self.beneath(&dir).filter(|(path, node)| path.parent() == Some(&dir) && matches!(node, Node::Cover(_)));
            let covers: Vec<_> = covers.map(|(path, node)| (path.to_owned(), node.clone())).collect();
            for (path, node) in covers {
                match node {
                    Node::Cover(super::Cover::Replaced(content) | super::Cover::Masked { content, .. }) => {
                        self.set(&path, Node::Pinned(content));
                    }
                    _ => drop(self.nodes.remove(path.as_os_str())),
                }
            }
        }
        // A cover is renewed when the host's file is replaced.
        let is_granted = matches!(
            real.parent().and_then(|dir| self.enclosing(dir)),
            Some((_, Node::Granted { .. } | Node::State(_)))
        );
        let content = content.to_vec();
        self.set(&real, if is_granted { Node::Cover(super::Cover::Replaced(content)) } else { Node::Pinned(content) });
    }
}
