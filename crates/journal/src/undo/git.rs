//! What a path inside a git directory is for.

use std::ffi::OsStr;
use std::io::Read;
use std::path::Path;

use crate::store::Content;

/// The largest index whose content is compared.
pub const INDEX_LIMIT: u64 = 32 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Someone else's commit may come to depend on it at any time.
    Object,
    Ref,
    Index,
    /// Git overwrites it freely, so a later change is nobody's work.
    Scratch,
    Other,
}

/// The git directory that is `path` or holds it, and the part that `path` plays there.
pub fn classify(path: &Path) -> Option<(&Path, Role)> {
    let dir = path.ancestors().find(|dir| is_git_dir(dir, path))?;
    let inside = beneath_own_dir(dir, path)?;
    let area = inside.iter().filter_map(OsStr::to_str).find(|name| AREAS.contains(name));
    let role = match (area, inside.file_name().and_then(OsStr::to_str)) {
        (Some("objects"), _) => Role::Object,
        (Some("refs" | "reftable"), _) | (None, Some("HEAD" | "packed-refs")) => Role::Ref,
        (None, Some("index")) => Role::Index,
        (None, Some("FETCH_HEAD" | "ORIG_HEAD" | "COMMIT_EDITMSG")) => Role::Scratch,
        _ => Role::Other,
    };
    Some((dir, role))
}

/// Submodules and linked worktrees repeat the layout further down, under names that may be those of its parts.
fn beneath_own_dir<'a>(dir: &Path, path: &'a Path) -> Option<&'a Path> {
    let mut names = path.strip_prefix(dir).ok()?.iter();
    let (Some(group), Some(name)) = (names.next(), names.next()) else { return path.strip_prefix(dir).ok() };
    if group != "worktrees" && group != "modules" {
        return path.strip_prefix(dir).ok();
    }
    let first = dir.join(group).join(name);
    // A submodule's name may have slashes, so only its configuration shows where the name ends.
    let above = path.ancestors().skip(1).take_while(|above| group == "modules" && above.starts_with(&first));
    let own = above.filter(|above| above.join("config").is_file()).last();
    beneath_own_dir(own.unwrap_or(&first), path)
}

const AREAS: [&str; 5] = ["objects", "refs", "reftable", "logs", "info"];

/// `.git`, or a bare repository: a name that ends so, with git's layout directly beneath it.
fn is_git_dir(dir: &Path, path: &Path) -> bool {
    let next = || path.strip_prefix(dir).ok()?.iter().next().map(|name| name.to_str().unwrap_or_default());
    dir.file_name().is_some_and(|name| name == ".git")
        || dir.extension().is_some_and(|extension| extension == "git")
            && next().is_none_or(|name| AREAS.contains(&name) || name == "HEAD" || name == "packed-refs")
}

/// Whether two indexes differ only as they do when `git status` has refreshed one.
pub fn same_staging(a: Content, b: Content) -> bool {
    read_index(a).zip(read_index(b)).is_some_and(|(a, b)| toprope_git::same_staging(&a, &b))
}

pub fn read_index(content: Content) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let length = content.bytes.take(INDEX_LIMIT + 1).read_to_end(&mut bytes).ok()?;
    (length as u64 <= INDEX_LIMIT).then_some(bytes)
}
