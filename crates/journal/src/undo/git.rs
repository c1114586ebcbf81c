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
    let inside = path.strip_prefix(dir).ok()?;
    // Submodules and linked worktrees repeat the layout further down.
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
