//! Commits, what they hold, and what they descend from.

use std::collections::{BinaryHeap, HashMap, HashSet, VecDeque};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use bstr::ByteSlice;

use crate::Kind;
use crate::id::{Id, Mark};
use crate::objects::{Object, Objects, Type};
use crate::refs::signed_at;

/// How much older than its parent a commit may claim to be, in seconds, and still be found above it.
const CLOCK_SKEW: u64 = 24 * 60 * 60;
const CACHE_LIMIT: usize = 200_000;
/// The work of an answer from the cache.
const LOOK_UP: usize = 128;

/// A commit; or a tag, whose one parent is its target; or any other object that a ref names.
#[derive(Clone, Debug)]
pub struct Node {
    pub tree: Option<Id>,
    pub parents: Arc<[Id]>,
    /// Anyone can forge it, so it only orders the work.
    pub date: u64,
}

impl Node {
    fn parse(object: &Object) -> Option<Self> {
        let mut lines = object.content.split_str("\n").take_while(|line| !line.is_empty()).peekable();
        let mut field = |name: &str| {
            lines.next_if(|line| line.starts_with(name.as_bytes())).map(|line| Id::parse(&line[name.len()..]))
        };
        Some(match object.kind {
            Type::Commit => Self {
                tree: Some(field("tree ")??),
                parents: std::iter::from_fn(|| field("parent ")).collect::<Option<_>>()?,
                date: lines.find(|line| line.starts_with(b"committer ")).and_then(signed_at).unwrap_or(0),
            },
            Type::Tag => Self { tree: None, parents: [field("object ")??].into(), date: u64::MAX },
            Type::Tree | Type::Blob => Self { tree: None, parents: [].into(), date: u64::MAX },
        })
    }
}

/// What a commit has at a path: a file or a link, or neither.
pub type Held = Option<(Kind, Id)>;

/// A tree entry's mode and object.
type Entry = (u32, Id);

/// Facts that follow from an object's name alone, so they hold in any repository and at any time.
#[derive(Debug, Default)]
pub struct Cache {
    nodes: HashMap<Id, Node>,
    entries: HashMap<(Id, Box<[u8]>), Option<Entry>>,
}

pub struct History<'a> {
    pub objects: Objects<'a>,
    pub cache: &'a mut Cache,
    /// Objects that a sandbox named while they could not be read. It may have supplied them since, with any ancestors.
    pub opaque: HashSet<Mark>,
}

impl History<'_> {
    pub fn node(&mut self, id: Id) -> Option<Node> {
        self.objects.budget.spend(LOOK_UP)?;
        if self.opaque.contains(&id.mark()) {
            return None;
        }
        let node = match self.cache.nodes.get(&id) {
            Some(node) => node.clone(),
            None => {
                let node = Node::parse(&self.objects.read(id)?)?;
                // Real commits have a few parents; a forged one must not stay in memory.
                if node.parents.len() <= 8 && self.cache.nodes.len() < CACHE_LIMIT {
                    self.cache.nodes.insert(id, node.clone());
                }
                node
            }
        };
        self.objects.budget.spend(LOOK_UP * node.parents.len()).map(|()| node)
    }

    /// `None` if that cannot be told.
    pub fn held(&mut self, commit: &Node, path: &Path) -> Option<Held> {
        const TREE: u32 = 0o040000;
        let (mut mode, mut id) = (TREE, commit.tree?);
        for name in path {
            let entry = if mode == TREE { self.entry(id, name.as_bytes())? } else { None };
            let Some(entry) = entry else { return Some(None) };
            (mode, id) = entry;
        }
        Some(match mode & 0o170000 {
            0o100000 if mode & 0o100 == 0 => Some((Kind::File, id)),
            0o100000 => Some((Kind::Executable, id)),
            0o120000 => Some((Kind::Symlink, id)),
            _ => None,
        })
    }

    pub fn held_by(&mut self, commit: Id, path: &Path) -> Option<Held> {
        self.node(commit).and_then(|commit| self.held(&commit, path))
    }

    fn entry(&mut self, tree: Id, name: &[u8]) -> Option<Option<Entry>> {
        self.objects.budget.spend(LOOK_UP)?;
        let key = (tree, name.into());
        if let Some(&entry) = self.cache.entries.get(&key) {
            return Some(entry);
        }
        let object = self.objects.read(tree).filter(|object| object.kind == Type::Tree)?;
        let (mut rest, mut found) = (&object.content[..], None);
        while !rest.is_empty() {
            let end = rest.find_byte(0)?;
            let (label, id) = rest.split_off(..end + 1 + tree.bytes().len())?.split_at(end + 1);
            let (mode, listed) = label[..end].split_at(label.find_byte(b' ')?);
            if listed[1..] == *name {
                let entry = (u32::from_str_radix(mode.to_str().ok()?, 8).ok()?, Id::from_bytes(id)?);
                // Git might check out either of two entries of one name.
                if found.replace(entry).is_some() {
                    return None;
                }
            }
        }
        if self.cache.entries.len() < CACHE_LIMIT {
            self.cache.entries.insert(key, found);
        }
        Some(found)
    }
}

/// A walk over some tips and then their ancestors, newest first, that goes only as far as it is asked to.
#[derive(Default)]
pub struct Ancestry {
    seen: HashSet<Id>,
    unread: VecDeque<Id>,
    /// The date and the parents of each commit whose parents are yet to be seen.
    frontier: BinaryHeap<(u64, Arc<[Id]>)>,
}

impl Ancestry {
    pub fn of(tips: &[Id]) -> Self {
        let mut walk = Self::default();
        walk.add(tips);
        walk
    }

    pub fn next(&mut self, history: &mut History) -> Option<(Id, Node)> {
        self.next_since(0, history)
    }

    pub fn has_seen(&self, id: Id) -> bool {
        self.seen.contains(&id)
    }

    /// Whether the commit is a tip or an ancestor of one. Wrong dates can cause a wrong no, never a wrong yes.
    pub fn reaches(&mut self, id: Id, node: &Node, history: &mut History) -> bool {
        while !self.has_seen(id) && self.next_since(node.date.saturating_sub(CLOCK_SKEW), history).is_some() {}
        self.has_seen(id)
    }

    fn add(&mut self, ids: &[Id]) {
        self.unread.extend(ids.iter().filter(|&&id| self.seen.insert(id)));
    }

    fn next_since(&mut self, date: u64, history: &mut History) -> Option<(Id, Node)> {
        while !history.objects.budget.is_spent() {
            if let Some(id) = self.unread.pop_front() {
                let Some(node) = history.node(id) else { continue };
                self.frontier.push((node.date, node.parents.clone()));
                return Some((id, node));
            }
            self.frontier.peek().filter(|(newest, _)| *newest >= date)?;
            let (_, parents) = self.frontier.pop()?;
            self.add(&parents);
        }
        None
    }
}
