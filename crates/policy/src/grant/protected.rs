//! Matches paths against the lists in `data/`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use super::beneath;
use crate::list;

const PROJECT: &str = include_str!("../../data/protected.txt");
const HOME: &str = include_str!("../../data/home.txt");
/// The heading of the home directory's protected files.
pub const LOGIN: &str = "login start-up";

/// The heading of the entries that are a hard boundary, which no grant lifts.
pub const POLICY: &str = "toprope policy";

static ENTRIES: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| list::entries(PROJECT).collect());
/// Rules out most components at once, since every brokered call asks.
static FIRST_BYTES: LazyLock<[bool; 256]> = LazyLock::new(|| {
    let mut table = [false; 256];
    names().for_each(|(_, entry)| table[usize::from(entry.as_bytes()[0].to_ascii_lowercase())] = true);
    table
});
static STORES: LazyLock<Vec<&str>> = LazyLock::new(|| list::section(HOME, "credentials").collect());
static LOGIN_FILES: LazyLock<Vec<&str>> = LazyLock::new(|| list::section(HOME, LOGIN).collect());

/// A protected file or directory that holds a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Found<'a> {
    /// What kind of file it is, in words.
    pub what: &'static str,
    pub root: &'a Path,
    /// It belongs to a directory other than the workspace root or the home directory.
    pub nested: bool,
}

/// Credential stores, relative to the home directory unless absolute.
pub fn credential_stores() -> impl Iterator<Item = &'static str> {
    STORES.iter().copied()
}

/// Protected files of the home directory, relative to it.
pub fn login_files() -> impl Iterator<Item = &'static str> {
    LOGIN_FILES.iter().copied()
}

/// The protected names whose first component is `name`, each with what it is.
pub fn begins_with(name: &OsStr) -> impl Iterator<Item = (&'static str, &'static str)> {
    names().filter(move |(_, entry)| name.to_str().is_some_and(|name| starts(entry.as_bytes(), name)))
}

/// Each protected name, relative to any directory, with what it is.
pub fn names() -> impl Iterator<Item = (&'static str, &'static str)> {
    ENTRIES.iter().copied()
}

/// Whether a directory of this name holds protected names, as `.claude` does. Moving or
/// linking one into place would bring them along.
pub fn is_holder(name: &OsStr) -> bool {
    names().any(|(_, entry)| entry.rsplit('/').skip(1).any(|part| name.eq_ignore_ascii_case(part)))
}

/// The protected entry that `path` is, or lies beneath. What is above the workspace does not
/// count, because agents keep work trees in places such as `.claude/`.
pub fn find<'a>(path: &'a Path, workspace: &Path, home: &Path) -> Option<Found<'a>> {
    let bytes = path.as_os_str().as_bytes();
    let root = |end: usize| Path::new(OsStr::from_bytes(&bytes[..end]));
    let offset = |rest: &Path| bytes.len() - rest.as_os_str().len();

    let in_home = beneath(path, home).map(offset);
    if let Some(at) = in_home
        && let Some(entry) = LOGIN_FILES.iter().find(|entry| starts(&bytes[at..], entry))
    {
        return Some(Found { what: LOGIN, root: root(at + entry.len()), nested: false });
    }
    let top = beneath(path, workspace).map(offset);
    let from = top.unwrap_or(0);
    let may_match = |at: usize| FIRST_BYTES[usize::from(bytes[at].to_ascii_lowercase())];
    let mut components = (from..bytes.len()).filter(|&at| (at == from || bytes[at - 1] == b'/') && may_match(at));
    components.find_map(|at| {
        let (what, entry) = names().find(|(_, entry)| starts(&bytes[at..], entry))?;
        let nested = Some(at) != top && Some(at) != in_home;
        Some(Found { what, root: root(at + entry.len()), nested })
    })
}

fn starts(path: &[u8], entry: &str) -> bool {
    path.split_at_checked(entry.len()).is_some_and(|(head, rest)| {
        matches!(rest.first(), None | Some(b'/')) && head.eq_ignore_ascii_case(entry.as_bytes())
    })
}
