//! Repositories whose files are missing, false or not files at all.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::scratch::Scratch;

#[test]
fn an_object_that_does_not_match_its_name_is_not_read() {
    for object in ["", "^{tree}"] {
        let s = Scratch::new();
        s.host(&format!("x=$(forge evil); echo $x > ../x; cp -f $(loose $x{object}) $(loose HEAD{object})"));
        assert!(!s.vouches("evil"));
        s.host("cp ../x .git/refs/heads/control");
        assert!(s.vouches("evil"));
    }
}

#[test]
fn history_supplied_after_its_run_is_not_trusted() {
    let s = Scratch::new();
    s.run("git branch x $(forge cover -p $(forge evil)); loose x > ../path; mv $(cat ../path) ../object");
    s.host("mv ../object $(cat ../path)");
    assert!(!s.vouches("cover") && !s.vouches("evil"));
    s.run("git branch y x~");
    assert!(!s.vouches("evil") && s.vouches("one"));
}

#[test]
fn deleting_or_grafting_away_a_parent_does_not_make_its_child_the_author() {
    let s = Scratch::new();
    s.run("git branch before; put evil");
    s.host("other a; other b");
    s.run("git rev-parse HEAD | tee .git/shallow > .git/info/grafts; rm -f $(loose 'HEAD@{1}')");
    assert!(!s.vouches("evil") && s.vouches("one"));
}

#[test]
fn alternates_are_not_read() {
    let s = Scratch::new();
    s.host("git clone -q --shared . ../shared");
    assert!(!s.vouches_in("shared", "one"));
    s.host("cd ../shared; git repack -qa");
    assert!(s.vouches_in("shared", "one"));
}

#[test]
fn a_ref_that_cannot_be_read_hides_no_commit() {
    let hidings = [
        "forge evil > .git/refs/heads/x.lock; ln -s x.lock .git/refs/heads/x",
        "forge evil > .git/ORIG_HEAD; echo 'ref: ORIG_HEAD' > .git/refs/heads/x",
        "(forge evil; head -c 9000 /dev/zero) > .git/refs/heads/x",
    ];
    for hiding in hidings {
        let s = Scratch::new();
        s.run(hiding);
        s.host("id=$(git rev-parse x); rm .git/refs/heads/x*; git branch x $id");
        assert!(!s.vouches("evil") && s.vouches("one"), "{hiding}");
        s.host("put mine");
        assert!(s.vouches("mine"), "{hiding}");
    }
}

#[test]
fn a_fifo_is_no_reason_to_wait() {
    let places = "refs/heads/x packed-refs logs/HEAD logs/refs/stash worktrees objects/pack/x.idx objects/pack/x.pack";
    let s = Scratch::new();
    s.run(&format!("put evil; cd .git; for place in {places}; do rm -f $place; mkfifo $place; done"));
    assert!(s.vouches("one") && !s.vouches("evil"));
    let s = Scratch::new();
    s.run("path=$(loose HEAD); rm -f $path; mkfifo $path");
    assert!(!s.vouches("one") && !s.vouches_absence());
}

#[test]
fn reftable_means_no() {
    let s = Scratch::with("--ref-format=reftable");
    s.run("put evil");
    assert!(!s.vouches("one"));
    s.host(
        "tip=$(git rev-parse HEAD); (cd .git; rm -r reftable refs config HEAD); git init -q; git update-ref HEAD $tip",
    );
    assert!(!s.vouches("evil"));
    s.host("put mine");
    assert!(s.vouches("mine"));
}

#[test]
fn a_damaged_pack_never_panics_or_vouches() {
    let s = Scratch::new();
    s.host("for n in $(seq 30); do echo $n > file$n; done; git add .; put two; put three");
    s.run("put evil; git gc -q --aggressive");
    let mut random = fastrand::Rng::with_seed(1);
    for entry in fs::read_dir(s.root.join("ws/.git/objects/pack")).unwrap() {
        let path = entry.unwrap().path();
        let whole = fs::read(&path).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        for _ in 0..400 {
            let mut damaged = whole.clone();
            for _ in 0..random.usize(1..8) {
                damaged[random.usize(..whole.len())] = random.u8(..);
            }
            damaged.truncate(random.usize(..whole.len() * 8));
            fs::write(&path, damaged).unwrap();
            assert!(!s.vouches("evil"));
        }
        fs::write(&path, whole).unwrap();
    }
    assert!(s.vouches("one"));
}
