//! Whether a new version of a configuration file may replace the old one.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::BString;

use super::harmless::{Harmless, boolean};
use super::{Entry, ParseError, parse};

const BARE: &str = "core.bare";
const WORKTREE: &str = "core.worktree";

/// Why a change is refused. Keys are shown escaped, and values never, because they may hold a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Harm {
    #[error("{0}")]
    Unreadable(#[from] ParseError),
    #[error("it sets {0:?}, which is not known to be harmless")]
    UnknownKey(BString),
    #[error("it gives {0:?} a value that is not known to be harmless")]
    UnknownValue(BString),
    #[error("it removes or reorders {0:?}, which is not known to be harmless")]
    Removed(BString),
    #[error("it changes {0:?}, which redirects the repository")]
    Redirects(BString),
}

impl Harm {
    /// The key at fault, if the file could be read.
    pub fn key(&self) -> Option<&BString> {
        match self {
            Self::Unreadable(_) => None,
            Self::UnknownKey(key) | Self::UnknownValue(key) | Self::Removed(key) | Self::Redirects(key) => Some(key),
        }
    }
}

/// Accepts `new` if it differs from `old` in harmless settings only. For a new file, `old` is empty.
///
/// `accepts_work_tree` judges a new `core.worktree`, which is absolute or relative to the git directory.
pub fn check_change(old: &[u8], new: &[u8], accepts_work_tree: impl Fn(&Path) -> bool) -> Result<(), Harm> {
    // Git stops at a file that it cannot read, so such a file has nothing in force to keep.
    let old = parse(old).unwrap_or_default();
    let new = parse(new)?;
    check_location(&old, &new, accepts_work_tree)?;

    let harmless = Harmless::load();
    let is_fixed = |entry: &&Entry| entry.key != BARE && entry.key != WORKTREE && !harmless.allows(entry);
    let headers: HashSet<_> = new.iter().map(Entry::header).collect();
    let is_dropped = |entry: &Entry| harmless.is_in_named_section(entry) && !headers.contains(entry.header());
    let mut before = old.iter().filter(is_fixed).filter(|entry| !is_dropped(entry));
    let mut after = new.iter().filter(is_fixed);
    loop {
        match (before.next(), after.next()) {
            (None, None) => return Ok(()),
            (was, is) if was == is => {}
            (Some(was), is) if is.is_none_or(|is| old.contains(is)) => return Err(Harm::Removed(was.key.clone())),
            (_, Some(is)) if harmless.lists_key(is) => return Err(Harm::UnknownValue(is.key.clone())),
            (_, Some(is)) | (Some(is), None) => return Err(Harm::UnknownKey(is.key.clone())),
        }
    }
}

/// The two settings that say where the work tree is. Git itself drops `core.worktree`, and a true `core.bare`.
fn check_location(old: &[Entry], new: &[Entry], accepts_work_tree: impl Fn(&Path) -> bool) -> Result<(), Harm> {
    let bare = |entries| last(entries, BARE).map(|entry| entry.value.as_ref().map_or(Some(true), |v| boolean(v)));
    match (bare(old), bare(new)) {
        (was, is) if was == is => {}
        (Some(Some(false)), _) | (_, Some(None)) => return Err(Harm::Redirects(BARE.into())),
        _ => {}
    }
    let kept = last(old, WORKTREE);
    let is_accepted = |value: &BString| accepts_work_tree(Path::new(OsStr::from_bytes(value)));
    let mut added = new.iter().filter(|entry| entry.key == WORKTREE && Some(*entry) != kept);
    if added.all(|entry| entry.value.as_ref().is_some_and(is_accepted)) {
        Ok(())
    } else {
        Err(Harm::Redirects(WORKTREE.into()))
    }
}

fn last<'a>(entries: &'a [Entry], key: &str) -> Option<&'a Entry> {
    entries.iter().rfind(|entry| entry.key == key)
}
