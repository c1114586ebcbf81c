//! The objects that a repository's refs name.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use bstr::ByteSlice;
use rustix::fs::FileType;

use crate::dir::{Dir, invalid, optional};
use crate::id::Id;

const LOOSE_SIZE_LIMIT: u64 = 4096;
const LOOSE_COUNT_LIMIT: usize = 200_000;
const DEPTH_LIMIT: usize = 32;
const LIST_SIZE_LIMIT: u64 = 64 << 20;
/// How much of the end of a reflog is read: some thousands of entries.
const LOG_TAIL: u64 = 1 << 20;

/// Whether changing `inside`, a path within a git directory, can change which commits the repository names.
pub fn names_commits(inside: &Path) -> bool {
    let mut parts = inside.iter();
    let mut first = parts.next();
    if first.is_some_and(|name| name.eq_ignore_ascii_case("worktrees")) {
        first = parts.nth(1);
    }
    let names = ["HEAD", "refs", "packed-refs", "logs", "reftable"];
    first.is_none_or(|first| names.iter().any(|name| first.eq_ignore_ascii_case(name)))
}

/// Every ref, each work tree's `HEAD` and each stash.
pub struct Tips {
    /// The likeliest to matter come first. An id may repeat.
    pub ids: Vec<Id>,
    /// False if git may see a ref that is missing here.
    pub complete: bool,
    files_left: usize,
}

impl Tips {
    pub fn read(common_dir: &Dir) -> Self {
        let mut tips = Self { ids: Vec::new(), complete: !common_dir.has("reftable"), files_left: LOOSE_COUNT_LIMIT };
        let listed = each_git_dir(common_dir, |git_dir| {
            let head = tips.loose(git_dir, "HEAD".as_ref());
            tips.note(head);
            let refs = tips.tree(git_dir, "refs".as_ref(), 0);
            tips.note(refs);
        });
        tips.note(listed);
        if let Some(log) = tips.note(common_dir.read("logs/refs/stash", LIST_SIZE_LIMIT)) {
            tips.ids.extend(log.lines().filter_map(logged));
        }
        // Last, because packing writes this file before it removes the loose refs.
        if let Some(packed) = tips.note(common_dir.read("packed-refs", LIST_SIZE_LIMIT)) {
            tips.ids.extend(packed.lines().filter_map(|line| Id::parse(line.strip_prefix(b"^").unwrap_or(line))));
        }
        tips
    }

    fn note<T>(&mut self, result: io::Result<T>) -> Option<T> {
        let result = optional(result);
        self.complete &= result.is_ok();
        result.ok()?
    }

    fn tree(&mut self, parent: &Dir, name: &OsStr, depth: usize) -> io::Result<()> {
        let dir = parent.dir(name)?;
        for (name, kind) in dir.names()? {
            if self.files_left == 0 || depth == DEPTH_LIMIT {
                return Err(invalid("too many refs"));
            }
            self.files_left -= 1;
            if kind == FileType::Directory || (kind == FileType::Unknown && dir.dir(&name).is_ok()) {
                let result = self.tree(&dir, &name, depth + 1);
                self.note(result);
            } else if !name.as_bytes().ends_with(b".lock") {
                let result = self.loose(&dir, &name);
                self.note(result);
            }
        }
        Ok(())
    }

    fn loose(&mut self, dir: &Dir, name: &OsStr) -> io::Result<()> {
        let content = dir.read(name, LOOSE_SIZE_LIMIT)?;
        match content.strip_prefix(b"ref:") {
            Some(target) => target_name(target).map(drop).ok_or_else(|| invalid("a ref points outside refs/"))?,
            // What does not parse is no ref to git either.
            None => self.ids.extend(Id::parse(&content)),
        }
        Ok(())
    }
}

fn target_name(target: &[u8]) -> Option<&[u8]> {
    Some(target.trim_ascii()).filter(|name| (name.starts_with(b"refs/") || name == b"HEAD") && !name.contains_str(".."))
}

fn each_git_dir(common_dir: &Dir, mut visit: impl FnMut(&Dir)) -> io::Result<()> {
    visit(common_dir);
    let worktrees = common_dir.dir("worktrees")?;
    for (name, _) in worktrees.names()?.iter().filter(|(_, kind)| *kind != FileType::RegularFile) {
        optional(worktrees.dir(name))?.inspect(&mut visit);
    }
    Ok(())
}

/// The commit that a line of a reflog moved to.
fn logged(line: &[u8]) -> Option<Id> {
    Id::parse(line.split_once_str(" ")?.1)
}

/// The seconds in "Name <address> seconds zone".
pub fn signed_at(signature: &[u8]) -> Option<u64> {
    signature.rsplit_str(" ").nth(1)?.to_str().ok()?.parse().ok()
}

/// Where each `HEAD` has been since `since`. A commit that was made and then left behind can be recovered from there.
pub fn visited(common_dir: &Dir, since: SystemTime) -> Vec<Id> {
    let seconds = since.duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs());
    let recent = |line: &&[u8]| line.split_str("\t").next().and_then(signed_at).is_none_or(|time| time >= seconds);
    let tail = |git_dir: &Dir| {
        let (log, metadata) = git_dir.file("logs/HEAD").ok()?;
        let mut tail = vec![0; metadata.len().min(LOG_TAIL) as usize];
        log.read_exact_at(&mut tail, metadata.len().saturating_sub(LOG_TAIL)).ok().map(|()| tail)
    };
    let mut ids = Vec::new();
    // Reflogs only add to what is distrusted, and `Tips` reports a work tree that cannot be read.
    let _ = each_git_dir(common_dir, |git_dir| {
        let tail = tail(git_dir).filter(|_| ids.len() < LOOSE_COUNT_LIMIT).unwrap_or_default();
        ids.extend(tail.rsplit_str("\n").take_while(recent).filter_map(logged));
    });
    ids
}

/// What a work tree's `HEAD` resolves to.
pub fn head(git_dir: &Dir, common_dir: &Dir) -> Option<Id> {
    let mut content = git_dir.read("HEAD", LOOSE_SIZE_LIMIT).ok()?;
    // Git gives up at the same depth.
    for _ in 0..5 {
        let Some(target) = content.strip_prefix(b"ref:") else { return Id::parse(&content) };
        let name = target_name(target)?;
        match common_dir.read(OsStr::from_bytes(name), LOOSE_SIZE_LIMIT) {
            Ok(next) => content = next,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let packed = common_dir.read("packed-refs", LIST_SIZE_LIMIT).ok()?;
                let mut lines = packed.lines().filter_map(|line| line.split_once_str(" "));
                return Id::parse(lines.find(|(_, listed)| *listed == name)?.0);
            }
            Err(_) => return None,
        }
    }
    None
}
