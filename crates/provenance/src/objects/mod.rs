//! A repository's own objects, each checked against its name. Alternates, grafts and replacements are not read.

mod delta;
mod pack;

use std::sync::Arc;
use std::time::SystemTime;

use bstr::ByteSlice;
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;

use crate::dir::Dir;
use crate::id::Id;
use pack::Packs;

/// No commit, tag or tree that is read is larger than this.
const SIZE_LIMIT: usize = 16 << 20;

/// Opening a file or starting to inflate takes about as long as handling this many bytes.
const STEP: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Commit,
    Tree,
    Blob,
    Tag,
}

impl Type {
    /// In the order of their numbers in a pack, which start at 1.
    const ALL: [Self; 4] = [Self::Commit, Self::Tree, Self::Blob, Self::Tag];

    fn name(self) -> &'static str {
        match self {
            Self::Commit => "commit",
            Self::Tree => "tree",
            Self::Blob => "blob",
            Self::Tag => "tag",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Object {
    pub kind: Type,
    pub content: Arc<[u8]>,
}

/// The work that is left, in bytes handled. Unlike a clock, it gives the same answer on a busy machine.
#[derive(Debug)]
pub struct Budget(usize);

impl Budget {
    pub fn spend(&mut self, bytes: usize) -> Option<()> {
        self.0 = self.0.saturating_sub(bytes);
        (!self.is_spent()).then_some(())
    }

    pub fn is_spent(&self) -> bool {
        self.0 == 0
    }
}

pub struct Objects<'a> {
    common_dir: &'a Dir,
    /// Listed when the first object turns out not to be loose.
    packs: Option<Packs>,
    pub budget: Budget,
}

impl<'a> Objects<'a> {
    pub fn new(common_dir: &'a Dir, budget: usize) -> Self {
        Self { common_dir, packs: None, budget: Budget(budget) }
    }

    pub fn read(&mut self, id: Id) -> Option<Object> {
        let genuine = |object: &Object| id.names(object.kind.name(), &object.content);
        self.loose(id).filter(genuine).or_else(|| {
            self.packs.get_or_insert_with(|| Packs::list(self.common_dir)).read(id, &mut self.budget).filter(genuine)
        })
    }

    /// Whether something is stored under this name. It is not checked.
    pub fn lists(&mut self, id: Id) -> bool {
        self.common_dir.has(loose_path(id))
            || self.packs.get_or_insert_with(|| Packs::list(self.common_dir)).find(id, &mut self.budget).is_some()
    }

    /// When a loose object was written.
    pub fn written(&self, id: Id) -> Option<SystemTime> {
        self.common_dir.file(loose_path(id)).ok()?.1.modified().ok()
    }

    fn loose(&mut self, id: Id) -> Option<Object> {
        self.budget.spend(STEP)?;
        let stored = self.common_dir.read(loose_path(id), SIZE_LIMIT as u64).ok()?;
        let inflated = decompress_to_vec_zlib_with_limit(&stored, SIZE_LIMIT);
        self.budget.spend(stored.len() + inflated.as_ref().map_or_else(|error| error.output.len(), Vec::len))?;
        let inflated = inflated.ok()?;
        let (header, content) = inflated.split_once_str("\0")?;
        let kind = Type::ALL.into_iter().find(|kind| header.starts_with(kind.name().as_bytes()))?;
        Some(Object { kind, content: content.into() })
    }
}

fn loose_path(id: Id) -> String {
    let hex = hex::encode(id.bytes());
    format!("objects/{}/{}", &hex[..2], &hex[2..])
}
