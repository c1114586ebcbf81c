//! Takes earlier changes out of an index, entry by entry.

use std::collections::{BTreeMap, BTreeSet};

use sha1::{Digest, Sha1};
use sha2::Sha256;

use super::{HashKind, ObjectId, format};

/// By name: the id, mode and flags of each conflict stage.
type Staged = BTreeMap<Vec<u8>, Vec<(ObjectId, [u8; 4], [u16; 2])>>;

/// The mode of a sparse index's directory entry.
const DIRECTORY: [u8; 4] = 0o040000_u32.to_be_bytes();
const LONGEST_COUNTED_NAME: usize = 0xfff;

pub struct Reverted {
    /// An index file. It caches no file times, like one from `git read-tree`.
    pub content: Vec<u8>,
    /// Whether it lacks something that was staged later, for a path that the changes staged too.
    pub overwrites: bool,
}

/// The index `now` without `changes`: pairs of an index before and after, oldest first. No bytes stand for no index.
///
/// `None` if one is split, sparse or damaged, or if the result would have a name as both a file and a directory.
pub fn revert_staging(now: &[u8], changes: &[[Vec<u8>; 2]]) -> Option<Reverted> {
    [HashKind::Sha1, HashKind::Sha256].into_iter().find_map(|hash| {
        let (mut staged, mut overwrites) = (read(now, hash)?, false);
        for [before, after] in changes.iter().rev() {
            let (before, after) = (read(before, hash)?, read(after, hash)?);
            let changed = before.keys().chain(after.keys()).filter(|name| before.get(*name) != after.get(*name));
            for name in changed.collect::<BTreeSet<_>>() {
                let found = staged.remove(name);
                overwrites |= ![&before, &after].iter().any(|known| known.get(name) == found.as_ref());
                staged.extend(before.get(name).map(|stages| (name.clone(), stages.clone())));
            }
        }
        let is_beneath_a_file =
            |name: &Vec<u8>| memchr::memchr_iter(b'/', name).any(|slash| staged.contains_key(&name[..slash]));
        (!staged.keys().any(is_beneath_a_file)).then(|| Reverted { content: write(&staged, hash), overwrites })
    })
}

fn read(content: &[u8], hash: HashKind) -> Option<Staged> {
    let (mut staged, mut names) = (Staged::new(), Vec::new());
    if content.is_empty() {
        return Some(staged);
    }
    let (entries, None) = format::parse(content, hash, &mut names)? else { return None };
    for entry in entries {
        if entry.mode == DIRECTORY {
            return None;
        }
        staged.entry(names[entry.name].to_vec()).or_default().push((entry.id, entry.mode, entry.flags));
    }
    Some(staged)
}

fn write(staged: &Staged, hash: HashKind) -> Vec<u8> {
    let entries = || staged.iter().flat_map(|(name, stages)| stages.iter().map(move |stage| (name, stage)));
    let is_extended = |marks: u16| marks & format::EXTENDED_FLAG != 0;
    let version: u32 = if entries().any(|(_, (_, _, [marks, _]))| is_extended(*marks)) { 3 } else { 2 };
    let mut content = [*b"DIRC", version.to_be_bytes(), (entries().count() as u32).to_be_bytes()].concat();
    for (name, (id, mode, [marks, extended])) in entries() {
        let mut entry = vec![0; format::STAT_BYTES];
        entry[format::MODE_AT..][..mode.len()].copy_from_slice(mode);
        entry.extend(&id[..hash.len()]);
        entry.extend((marks | name.len().min(LONGEST_COUNTED_NAME) as u16).to_be_bytes());
        if is_extended(*marks) {
            entry.extend(extended.to_be_bytes());
        }
        entry.extend(name);
        entry.resize((entry.len() + 1).next_multiple_of(8), 0);
        content.extend(entry);
    }
    match hash {
        HashKind::Sha1 => content.extend(Sha1::digest(&content)),
        HashKind::Sha256 => content.extend(Sha256::digest(&content)),
    }
    content
}
