//! When a tracked file may stay deleted.

use std::path::Path;

use toprope_provenance::Kind;

use crate::scratch::{FILE, Scratch};

#[test]
fn a_file_may_be_gone_only_by_the_hosts_doing() {
    let cases = [
        ("git switch -q before", true),
        ("git switch -q removed", true),
        ("git switch -q --detach removed", true),
        ("git switch -q removed; other a; git pack-refs --all", true),
        ("other a; other b; git rebase -q removed", true),
        ("other a; git merge -q --no-edit removed", true),
        ("git rm -q .mcp.json", false),
        ("git rm -q .mcp.json; git commit -qm gone; other a", false),
        ("git switch -q --orphan empty; other a", false),
        ("git switch -q --orphan unborn", false),
        ("git switch -q removed; put back; git rm -q .mcp.json; git commit -qm again", false),
    ];
    for (script, expected) in cases {
        let s = Scratch::new();
        s.host("git branch before HEAD~; git switch -qc removed; git rm -q .mcp.json; git commit -qm rm; git switch -q main");
        let mut run = s.start(script);
        assert_eq!(run.vouches_absence(&s.repository("ws"), Path::new(FILE)), expected, "during {script}");
        run.finish().unwrap();
        assert_eq!(s.vouches_absence(), expected, "after {script}");
    }
}

#[test]
fn a_host_commit_on_top_of_a_sandboxs_removal_does_not_answer_for_it() {
    let s = Scratch::new();
    s.run("git rm -q .mcp.json; git commit -qm gone");
    s.host("other a");
    assert!(!s.vouches_absence());
    s.host("put two; git rm -q .mcp.json; git commit -qm 'gone again'; other b");
    assert!(s.vouches_absence());
}

#[test]
fn a_sandbox_may_repeat_the_hosts_deletion_of_the_same_bytes() {
    let s = Scratch::new();
    let vouches = |bytes| s.ledger().vouches_removal(&s.repository("ws"), Path::new(FILE), Kind::File, bytes);
    s.host("git switch -qc removed; git rm -q .mcp.json; git commit -qm rm; git switch -q main; other a");
    assert!(!vouches(b"one"), "HEAD still has it");
    s.run("git cherry-pick removed");
    assert!(vouches(b"one") && !s.vouches_absence());
    s.host("git branch -qD removed");
    assert!(vouches(b"one"), "a rebase leaves only the copy");
    s.host("put two");
    s.run("git rm -q .mcp.json; git commit -qm gone");
    assert!(!vouches(b"two"));
}
