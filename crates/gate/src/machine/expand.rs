//! The paths that a shell pattern matches, within a budget. A pattern can lead through a whole disk, or round a link.

use std::fs;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

/// More matches of one pattern than this are left to the sandbox.
const MOST_MATCHES: usize = 2000;
/// So is what lies beyond this share of the budget.
const MOST_SPENT: usize = 50_000;
/// And a longer pattern, since each name is held against it.
const LONGEST_PATTERN: usize = 1024;
/// What opening a directory or judging a match costs, where reading a name costs 1.
const STEP: usize = 16;

pub fn expand(base: &Path, pattern: &str, budget: &mut usize) -> Vec<PathBuf> {
    if pattern.len() > LONGEST_PATTERN {
        return Vec::new();
    }
    let share = MOST_SPENT.min(*budget);
    let (mut left, mut found) = (share, Vec::new());
    let parts: Vec<_> = pattern.split('/').filter(|part| !part.is_empty()).collect();
    let mut pending = vec![(base.to_owned(), &parts[..])];
    while let Some((path, parts)) = pending.pop().filter(|_| left > 0 && found.len() < MOST_MATCHES) {
        left = left.saturating_sub(STEP);
        match parts {
            [part, rest @ ..] => {
                pending.extend(entries(&path, part, &mut left).into_iter().rev().map(|path| (path, rest)))
            }
            [] => found.push(path),
        }
    }
    *budget -= share - left;
    found
}

/// What one name of a pattern matches in `dir`, in order.
fn entries(dir: &Path, part: &str, left: &mut usize) -> Vec<PathBuf> {
    // To bash, `**` is a plain `*` unless an option says otherwise, and a bracket that never closes is itself.
    let mut letters: Vec<_> = part.chars().collect();
    letters.dedup_by(|next, last| (*last, *next) == ('*', '*'));
    let text = String::from_iter(letters).replace("[^", "[!");
    let pattern = part.contains(['*', '?', '[']).then(|| Pattern::new(&text).ok()).flatten();
    let Some(pattern) = pattern else {
        return Some(dir.join(part)).filter(|path| path.symlink_metadata().is_ok()).into_iter().collect();
    };
    let Ok(listing) = fs::read_dir(dir) else { return Vec::new() };
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    // Half is kept for following what matches.
    let listed = listing.take(*left / 2).inspect(|_| *left -= 1).flatten().map(|entry| entry.file_name());
    let names = [".".into(), "..".into()].into_iter().chain(listed);
    let mut names: Vec<_> = names.filter(|name| pattern.matches_with(&name.to_string_lossy(), options)).collect();
    names.sort();
    names.into_iter().map(|name| dir.join(name)).collect()
}
