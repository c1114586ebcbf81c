//! Which commits appeared while sandboxes could change a repository's refs.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::time::SystemTime;

use crate::history::{Ancestry, History};
use crate::id::{Id, Mark};

#[derive(Debug, Default)]
pub struct Appeared {
    pub commits: Vec<Mark>,
    pub unreadable: Vec<Mark>,
}

/// What the tips `now`, or the commits `visited`, reach and the tips `before` did not. `None` if that is too much work.
///
/// A loose commit written after `since` is taken to be new, so an ordinary commit costs no walk from every tag.
pub fn appeared(
    before: &[Id],
    now: &[Id],
    visited: &[Id],
    since: SystemTime,
    history: &mut History,
) -> Option<Appeared> {
    let (old, new) = differing(before, now);
    let kept: HashSet<_> = new.iter().collect();
    let moved: Vec<_> = old.iter().filter(|id| !kept.contains(id)).copied().collect();
    let mut seen: HashSet<_> = old.iter().copied().collect();
    let mut pending: Vec<_> = new.iter().chain(visited).copied().filter(|&id| seen.insert(id)).collect();

    // Most old commits that turn up are just below a ref that moved.
    let mut near = Ancestry::of(&moved);
    let mut all = LazyCell::new(|| Ancestry::of(before));
    let (mut commits, mut unreadable, mut scans) = (Vec::new(), Vec::new(), 0);
    while let Some(id) = pending.pop() {
        // A few scans of the tips cost less than a table of them.
        scans += 1;
        if if scans < 16 { before.contains(&id) } else { all.has_seen(id) } {
            continue;
        }
        let Some(node) = history.node(id) else {
            history.objects.budget.spend(0)?;
            unreadable.push(id);
            continue;
        };
        let fresh = history.objects.written(id).is_some_and(|written| written >= since);
        if fresh || !(near.reaches(id, &node, history) || all.reaches(id, &node, history)) {
            commits.push(id);
            pending.extend(node.parents.iter().filter(|&&parent| seen.insert(parent)));
        }
    }
    // The walks may since have come upon a commit that they passed over for its date.
    let is_new = |id: &Id| !near.has_seen(*id) && LazyCell::get(&all).is_none_or(|all| !all.has_seen(*id));
    let marks = |ids: Vec<Id>| ids.into_iter().filter(is_new).map(|id| id.mark()).collect();
    history.objects.budget.spend(0).map(|()| Appeared { commits: marks(commits), unreadable: marks(unreadable) })
}

/// Two lists without the start and the end that they share.
fn differing<'a>(a: &'a [Id], b: &'a [Id]) -> (&'a [Id], &'a [Id]) {
    let start = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let (a, b) = (&a[start..], &b[start..]);
    let end = a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a == b).count();
    (&a[..a.len() - end], &b[..b.len() - end])
}
