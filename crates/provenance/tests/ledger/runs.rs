//! Crashes, runs at once, and what the ledger keeps.

use std::fs;
use std::path::Path;

use toprope_provenance::{Kind, names_commits};

use crate::scratch::{FILE, Scratch};

#[test]
fn the_next_run_closes_what_a_crash_left_open() {
    let s = Scratch::new();
    drop(s.start("put evil"));
    assert!(!s.vouches("evil") && s.vouches("one"));
    s.host("put mine");
    assert!(s.vouches("mine") && !s.vouches("evil"));
}

#[test]
fn the_last_of_overlapping_runs_closes_the_window() {
    let s = Scratch::new();
    let mut first = s.start("put a");
    let mut second = s.start("put b");
    assert!(!s.vouches("a") && !s.vouches("b"));
    first.finish().unwrap();
    s.host("put c");
    assert!(!s.vouches("c"));
    second.finish().unwrap();
    s.host("put mine");
    assert!(["a", "b", "c"].iter().all(|content| !s.vouches(content)));
    assert!(s.vouches("mine") && s.vouches("one"));
}

#[test]
fn taints_follow_a_repository_that_is_moved_or_restored() {
    let s = Scratch::new();
    s.run("put evil; mv .git ../aside");
    s.host("mkdir ../moved; mv ../aside ../moved/.git");
    assert!(!s.vouches_in("moved", "evil") && s.vouches_in("moved", "one"));
    s.host("cd ../moved; cp -a .git ../copy; rm -rf .git; mv ../copy .git");
    assert!(!s.vouches_in("moved", "evil") && s.vouches_in("moved", "one"));
}

#[test]
fn the_ledger_works_without_the_path_of_its_directory() {
    let s = Scratch::new();
    let mut run = s.ledger();
    s.host("mv ../state ../hidden");
    run.before_ref_change(&s.repository("ws").git_dir).unwrap();
    s.host("put evil");
    run.finish().unwrap();
    s.host("test ! -e ../state; mv ../hidden ../state");
    assert!(!s.vouches("evil") && s.vouches("one"));
}

#[test]
fn passing_repositories_leave_nothing_behind() {
    let s = Scratch::new();
    let mut run = s.ledger();
    let stored = || fs::read_dir(s.root.join("state/provenance/v1")).unwrap().count();
    for number in 0..100 {
        let git_dir = s.root.join(format!("{number}.git"));
        fs::create_dir(&git_dir).unwrap();
        run.born(&git_dir).unwrap();
        fs::remove_dir(&git_dir).unwrap();
        assert!((1..=32).contains(&stored()));
    }
    run.finish().unwrap();
    assert_eq!(stored(), 0);
}

#[test]
fn only_the_oldest_versions_are_forgotten() {
    let s = Scratch::new();
    let remember = |content: &str| {
        s.ledger().remember(&s.repository("ws"), Path::new(FILE), Kind::File, content.as_bytes()).unwrap()
    };
    remember("oldest");
    s.host("head -c $((16382 * 32)) /dev/zero >> $(echo ../state/provenance/v1/*/known)");
    remember("recent");
    assert!(s.vouches("oldest"));
    remember("newest");
    assert!(!s.vouches("oldest") && s.vouches("recent") && s.vouches("newest"));
}

#[test]
fn a_full_record_trusts_only_what_it_did_before() {
    let s = Scratch::new();
    s.run("other a");
    s.host("put two; truncate -s 8M ../state/provenance/v1/*/tainted");
    s.run("put evil");
    s.host("put three");
    assert!(s.vouches("two") && !s.vouches("evil") && !s.vouches("three"));
}

#[test]
fn paths_that_name_commits() {
    let naming =
        ["", "HEAD", "refs/heads/a", "packed-refs", "logs/refs/stash", "worktrees", "worktrees/a", "worktrees/a/HEAD"];
    assert!(naming.iter().all(|path| names_commits(Path::new(path))));
    let others = ["index", "objects/ab/cd", "config", "worktrees/a/index", "worktrees/refs/index"];
    assert!(!others.iter().any(|path| names_commits(Path::new(path))));
}
