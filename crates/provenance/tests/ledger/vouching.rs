//! Which bytes are vouched for.

use std::path::Path;

use toprope_provenance::Kind;

use crate::scratch::{FILE, Scratch};

#[test]
fn host_history_is_vouched_for_however_it_is_stored() {
    let storage = [
        ":",
        "git gc -q --aggressive",
        "git -c repack.useDeltaBaseOffset=false repack -qadf",
        "git repack -qd; put five; git repack -qd --write-midx",
        // Every offset goes in the table for large ones.
        "git gc -q; rm .git/objects/pack/*.idx .git/objects/pack/*.rev; git index-pack --index-version=2,12 .git/objects/pack/*.pack",
    ];
    for format in ["sha1", "sha256"] {
        for store in storage {
            let s = Scratch::with(&format!("--object-format={format}"));
            s.host("for n in $(seq 60); do echo $n > file$n; done; git add .; put two; put three");
            s.host("git switch -qc side; put tagged; git tag -am v1 v1; git switch -q main; git branch -qD side");
            s.run("put evil");
            s.host("put four");
            s.host(store);
            for content in ["one", "two", "three", "tagged", "four"] {
                assert!(s.vouches(content), "{content} in {format} after {store}");
            }
            assert!(!s.vouches("evil") && !s.vouches("never"), "{format} after {store}");
        }
    }
}

#[test]
fn the_path_and_the_kind_must_match() {
    let s = Scratch::new();
    s.host("mkdir -p .claude/skills; cd .claude/skills; printf x > run; chmod +x run; ln -s run link; git add .; git commit -qm s");
    let vouches =
        |path, kind, bytes: &str| s.ledger().vouches(&s.repository("ws"), Path::new(path), kind, bytes.as_bytes());
    assert!(vouches(".claude/skills/run", Kind::Executable, "x"));
    assert!(vouches(".claude/skills/link", Kind::Symlink, "run"));
    assert!(!vouches(".claude/skills/run", Kind::File, "x"));
    assert!(!vouches(".claude/skills/link", Kind::File, "run"));
    assert!(!vouches(".claude/skills/other", Kind::Executable, "x"));
    assert!(!vouches(".envrc", Kind::File, "one"));
}

#[test]
fn line_endings_may_be_converted_only_as_git_does() {
    let s = Scratch::new();
    s.host("put 'a\nb\n'");
    assert!(s.vouches("a\r\nb\r\n"));
    assert!(!s.vouches("a\r\nb\n"));
}

#[test]
fn no_way_of_naming_a_commit_makes_it_trusted() {
    let ways = [
        "put evil",
        "git switch -q --detach; put evil",
        "git update-ref refs/remotes/origin/main $(forge evil -p HEAD)",
        "git tag -am t t $(forge evil)",
        "git update-ref refs/heads/x $(GIT_COMMITTER_DATE='2001-01-01 00:00 +0000' forge evil -p HEAD~)",
        "git update-ref refs/heads/x $(GIT_COMMITTER_DATE='2090-01-01 00:00 +0000' forge evil); git gc -q",
        "echo \"$(forge evil) refs/heads/x\" >> .git/packed-refs",
        "echo \"$(forge evil | tr a-f A-F) and more\" > .git/refs/heads/x",
        "git replace HEAD $(forge evil)",
        "git worktree add -q --detach ../linked $(forge evil)",
        "printf evil > .mcp.json; git stash -q; echo x > first; git stash -q",
        "put evil; put good; git commit -q --amend -m again",
    ];
    for way in ways {
        let (sandboxed, control) = (Scratch::new(), Scratch::new());
        let mut run = sandboxed.start(way);
        assert!(!run.vouches(&sandboxed.repository("ws"), Path::new(FILE), Kind::File, b"evil"), "during {way}");
        run.finish().unwrap();
        assert!(!sandboxed.vouches("evil"), "after {way}");
        assert!(sandboxed.vouches("one"), "after {way}");
        control.host(way);
        assert!(control.vouches("evil"), "on the host: {way}");
    }
}

#[test]
fn a_host_commit_does_not_answer_for_what_it_carries_along() {
    let s = Scratch::new();
    s.run("git switch -qc agent; put evil");
    s.host(
        "other a; other b; git switch -q main; other c; git merge -q --no-edit agent; git branch -qD agent; git gc -q",
    );
    assert!(!s.vouches("evil"));
    s.host("put mine; other d");
    s.run("other e");
    assert!(s.vouches("mine") && s.vouches("one") && !s.vouches("evil"));
}

#[test]
fn a_commit_left_in_the_reflog_stays_tainted_when_the_host_recovers_it() {
    let s = Scratch::new();
    s.host("put lost; git rev-parse HEAD > ../lost; git reset -q --hard HEAD~");
    assert!(!s.vouches("lost"), "a reflog is no tip");
    s.host("git branch found $(cat ../lost)");
    s.run("put evil; git reset -q --hard HEAD~");
    s.host("git branch rescue HEAD@{1}");
    assert!(s.vouches("lost") && !s.vouches("evil"));
}

#[test]
fn moving_about_in_host_history_taints_nothing() {
    let s = Scratch::new();
    s.run("other earlier");
    s.host("put two; put three; git switch -qc side; put four; put five; git switch -q main; git gc -q");
    s.run("git commit -q --amend -m again; git branch old side~; git switch -q --detach HEAD~; other a; git gc -q");
    for content in ["two", "three", "four", "five"] {
        assert!(s.vouches(content), "{content}");
    }
}

#[test]
fn what_a_rebase_checked_out_stays_vouched_for() {
    let s = Scratch::new();
    s.host("git switch -qc topic; put two; put three; git switch -q main; other a; git switch -q topic");
    let mut run = s.start("git rebase -q main");
    assert!(run.vouches(&s.repository("ws"), Path::new(FILE), Kind::File, b"two"));
    run.finish().unwrap();
    assert!(s.vouches("two"));
    assert!(!s.vouches("three"), "only the tainted copy is left, and nobody asked in time");
}

#[test]
fn bytes_from_the_disk_come_back_from_a_stash() {
    let s = Scratch::new();
    s.run("printf edited > .mcp.json; git stash -q");
    assert!(!s.vouches("edited"));
    s.ledger().remember(&s.repository("ws"), Path::new(FILE), Kind::File, b"edited").unwrap();
    assert!(s.vouches("edited"));
    let committed = |bytes| s.ledger().vouches_committed(&s.repository("ws"), Path::new(FILE), Kind::File, bytes);
    assert!(committed(b"one") && !committed(b"edited"));
    assert!(!s.ledger().vouches(&s.repository("ws"), Path::new(".envrc"), Kind::File, b"edited"));
    assert!(!Scratch::new().vouches("edited"));
}

#[test]
fn linked_worktrees_share_one_record() {
    let s = Scratch::new();
    s.host("git worktree add -q --detach ../linked; cd ../linked; put detached");
    let mut run = s.ledger();
    run.born(&s.repository("linked").git_dir).unwrap();
    s.host("cd ../linked; put evil");
    run.finish().unwrap();
    for name in ["ws", "linked"] {
        assert!(!s.vouches_in(name, "evil") && s.vouches_in(name, "detached"), "{name}");
    }
}

#[test]
fn a_repository_that_a_sandbox_made_vouches_only_for_later_host_commits() {
    let s = Scratch::new();
    s.host("git clone -q . ../clone; git clone -q . ../control");
    let mut run = s.ledger();
    run.born(&s.repository("clone").git_dir).unwrap();
    assert!(!s.vouches_in("clone", "one"));
    run.finish().unwrap();
    s.host("cd ../clone; other a; put mine");
    assert!(!s.vouches_in("clone", "one") && s.vouches_in("clone", "mine"));
    assert!(s.vouches("one") && s.vouches_in("control", "one"));
}

#[test]
fn a_shallow_clone_vouches_for_what_it_has() {
    let s = Scratch::new();
    s.host("put two; other a; cd ..; mv ws origin; git clone -q --depth 1 file://$PWD/origin ws");
    s.run("put evil");
    assert!(s.vouches("two") && !s.vouches("evil"));
}
