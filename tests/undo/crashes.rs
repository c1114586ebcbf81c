//! `kill -9` and a full disk.

use std::time::Duration;

use rustix::process::Signal;

use crate::common::{Run, eventually};
use crate::{SNAPSHOT, jailed, repository, run, snapshot, toprope};

#[test]
fn a_killed_run_is_undone() {
    let world = repository();
    world.host("mkdir d; for i in $(seq 30); do echo $i >d/$i; done");
    let before = snapshot(&world);
    let script = "echo x >README.md; echo ready
        while :; do cp -r d e; for f in d/*; do echo x >$f; done; mv d old; mv e d; rm -r old; done";
    for milliseconds in [0, 1, 2, 3, 5, 8, 13, 21, 34] {
        let mut running = jailed(&world, &[], script).start();
        running.expect("ready");
        std::thread::sleep(Duration::from_millis(milliseconds));
        running.signal(Signal::KILL);
        running.finish();
        toprope(&world, "undo").ok();
        assert_eq!(snapshot(&world), before, "killed after {milliseconds} ms");
    }
}

#[test]
fn after_a_kill_the_runs_late_writes_are_told_from_the_users() {
    let world = repository();
    let script = "exec 3>slow; echo x >README.md; sleep 0.5; echo late >&3; echo ready; sleep 60";
    let mut running = jailed(&world, &[], script).start();
    running.expect("ready");
    running.signal(Signal::KILL);
    running.finish();
    std::thread::sleep(Duration::from_millis(300));
    world.write("README.md", "mine\n");
    toprope(&world, "undo --skip-conflicts").ok().says(&["README.md", "after the run was killed"]);
    assert_eq!((world.exists("slow"), &*world.read("README.md")), (false, "mine\n"));
}

#[test]
fn a_killed_undo_is_finished_by_the_next() {
    let world = repository();
    world.host("mkdir d; cd d; seq 3000 | split -l 1 -a 4");
    let before = snapshot(&world);
    run(&world, &[], "rm -r d");
    let undo = world.toprope(&["undo"]).start();
    let has_begun = || std::fs::read_dir(&world.ws).unwrap().count() > 2;
    eventually("the undo has begun", has_begun);
    undo.signal(Signal::KILL);
    if !undo.finish().success() {
        toprope(&world, "undo").ok();
    }
    assert_eq!(snapshot(&world), before);
}

/// The journal gets a small file system of its own, in a mount namespace that this test makes.
#[test]
fn on_a_full_disk_nothing_is_lost() {
    let world = repository();
    world.host("for f in a b; do head -c 700000 /dev/urandom >$f; done");
    let journal = world.state.join("journal");
    world.mkdir(&journal);
    let (before, journal) = (snapshot(&world), journal.display());
    let script = format!(
        "mount -t tmpfs -o size=1m none {journal}
         if toprope run -c 'rm a b 2>/dev/null'; then exit 1; fi
         test ! -e a; test -s b
         toprope undo >&2
         head -c 2000000 /dev/zero >{journal}/filler || true
         if toprope run -c 'exec 2>/dev/null; echo x >README.md'; then exit 1; fi
         toprope run -- cat README.md >&2
         {SNAPSHOT}"
    );
    let outcome = world.command("unshare").args(["-Urm", "sh", "-ec", &script]).finish().ok();
    assert_eq!(outcome.says(&["/b", "No space", "journal.enabled"]).says(&["README.md", "No space"]).stdout, before);
}
