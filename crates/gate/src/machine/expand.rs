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
const OPTIONS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: false, require_literal_leading_dot: true };

/// If the search is cut short, the workspace's `.git` counts as a match wherever the last name fits it. The sandbox
/// holds all else that a match could be asked about, but leaves git's files to whoever may change the workspace.
pub fn expand(base: &Path, pattern: &str, workspace: &Path, budget: &mut usize) -> Vec<PathBuf> {
    let share = if pattern.len() > LONGEST_PATTERN { 0 } else { MOST_SPENT.min(*budget) };
    let (mut left, mut found) = (share, Vec::new());
    let parts: Vec<_> = pattern.split('/').filter(|part| !part.is_empty()).collect();
    let mut pending = vec![(base.to_owned(), &parts[..])];
    let mut is_cut_short = false;
    while let Some((path, parts)) = pending.pop_if(|_| left > 0 && found.len() < MOST_MATCHES) {
        left = left.saturating_sub(STEP);
        match parts {
            [part, rest @ ..] => {
                let matches = entries(&path, part, &mut left, &mut is_cut_short);
                pending.extend(matches.into_iter().rev().map(|path| (path, rest)));
            }
            [] => found.push(path),
        }
    }
    *budget -= share - left;
    let fits = |last: &&str| compile(last).map_or(*last == ".git", |pattern| pattern.matches_with(".git", OPTIONS));
    if (is_cut_short || !pending.is_empty()) && parts.last().is_some_and(fits) {
        found.extend(Some(workspace.join(".git")).filter(|history| history.symlink_metadata().is_ok()));
    }
    found
}

/// `None` if this name of a pattern stands for itself.
fn compile(part: &str) -> Option<Pattern> {
    // To bash, `**` is a plain `*` unless an option says otherwise, and a bracket that never closes is itself.
    let mut letters: Vec<_> = part.chars().collect();
    letters.dedup_by(|next, last| (*last, *next) == ('*', '*'));
    let text = String::from_iter(letters).replace("[^", "[!");
    part.contains(['*', '?', '[']).then(|| Pattern::new(&text).ok()).flatten()
}

/// What one name of a pattern matches in `dir`, in order.
fn entries(dir: &Path, part: &str, left: &mut usize, is_cut_short: &mut bool) -> Vec<PathBuf> {
    let Some(pattern) = compile(part) else {
        return Some(dir.join(part)).filter(|path| path.symlink_metadata().is_ok()).into_iter().collect();
    };
    let Ok(mut listing) = fs::read_dir(dir) else { return Vec::new() };
    // Half is kept for following what matches.
    let listed = listing.by_ref().take(*left / 2).inspect(|_| *left -= 1).flatten().map(|entry| entry.file_name());
    let names = [".".into(), "..".into()].into_iter().chain(listed);
    let mut names: Vec<_> = names.filter(|name| pattern.matches_with(&name.to_string_lossy(), OPTIONS)).collect();
    *is_cut_short |= listing.next().is_some();
    names.sort();
    names.into_iter().map(|name| dir.join(name)).collect()
}
