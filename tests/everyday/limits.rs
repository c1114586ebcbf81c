//! Each limit stops what exceeds it, is named, and lets smaller work through.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use crate::common::{Outcome, Place, Run, World, eventually, give};

/// Runs `script` with `$n` set to `within`, which must succeed, and then to `beyond`.
#[track_caller]
fn exceed(options: &[&str], script: &str, within: u32, beyond: u32) -> (World, Outcome) {
    let world = World::new(Place::Home);
    world.jailed(options, &format!("n={within}; {script}")).finish().ok().quiet();
    let outcome = world.jailed(options, &format!("n={beyond}; {script}")).finish();
    (world, outcome)
}

#[test]
fn time() {
    let (_, outcome) = exceed(&["--timeout", "2s"], "trap '' TERM; sleep $n", 0, 90);
    outcome.exits(124).says(&["--timeout"]);
}

#[test]
fn memory() {
    let script = r#"python3 -c "import time; held = b'x' * ($n << 20); time.sleep($n / 100)""#;
    let (_, outcome) = exceed(&["--memory", "128MiB"], script, 8, 600);
    assert!(!outcome.success(), "{outcome}");
    outcome.says(&["--memory"]);
}

#[test]
fn processes() {
    let (_, outcome) = exceed(&["--processes", "16"], "for i in $(seq $n); do sleep 1 & done; wait", 4, 64);
    assert!(!outcome.success(), "{outcome}");
    outcome.says(&["--processes"]);
}

/// A version 1 `pids` group beneath the test's own, which belongs to the world's user.
struct Delegated(PathBuf);

impl Delegated {
    fn new(world: &World) -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let (_, own) = memberships.lines().find_map(|line| line.split_once(":pids:/"))?;
        let dir =
            PathBuf::from("/sys/fs/cgroup/pids").join(own).join(format!("test-{}", world.root.file_name()?.display()));
        fs::create_dir(&dir).ok()?;
        give(&dir);
        give(&dir.join("cgroup.procs"));
        Some(Self(dir))
    }

    fn children(&self) -> Vec<PathBuf> {
        self.0.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect()
    }
}

impl Drop for Delegated {
    fn drop(&mut self) {
        eventually("the group is empty", || {
            self.children().iter().chain([&self.0]).all(|dir| fs::remove_dir(dir).is_ok())
        });
    }
}

#[test]
fn processes_in_a_delegated_control_group() {
    let world = World::new(Place::Home);
    let Some(group) = Delegated::new(&world) else {
        // Not eprintln, whose output the test runner hides.
        return std::io::stderr()
            .write_all(b"note: control groups are untested: that needs root and version 1\n")
            .unwrap();
    };
    world.write_program("spawn", "#!/bin/sh\nfor i in $(seq $1); do sleep 1 & done; wait\n");
    let run = |count: u32| {
        let line =
            format!("echo $$ >{}/cgroup.procs; exec toprope run --processes 16 -- ./spawn {count}", group.0.display());
        world.command("sh").args(["-ec", &line]).start()
    };
    let within = run(4);
    let is_set = |dir: &PathBuf| fs::read_to_string(dir.join("pids.max")).is_ok_and(|max| max == "16\n");
    eventually("the run has a group of its own", || group.children().iter().any(is_set));
    within.finish().ok().quiet();
    run(64).finish().exits(124).says(&["--processes"]);
    assert_eq!(group.children(), [] as [PathBuf; 0]);
}

#[test]
fn processor_time() {
    let script = r#"exec python3 -c "import time
while time.process_time() < $n: pass""#;
    let (_, outcome) = exceed(&["--cpu-time", "1s"], script, 0, 20);
    outcome.exits(124).says(&["--cpu-time"]);
}

#[test]
fn processors() {
    let world = World::new(Place::Home);
    assert_eq!(world.jailed(&["--cpus", "1"], "nproc").finish().ok().quiet().stdout, "1\n");
}

#[test]
fn file_size() {
    let (world, outcome) = exceed(&["--file-size", "1MiB"], "exec head -c ${n}K /dev/zero >big", 512, 4096);
    outcome.exits(124).says(&["--file-size"]);
    assert_eq!(world.read("big").len(), 1 << 20);
}

#[test]
fn file_size_also_binds_calls_that_the_broker_makes() {
    let script = r#"python3 -c "import os; os.truncate('script.sh', $n << 10)""#;
    let (world, outcome) = exceed(&["--file-size", "1MiB"], &format!("exec {script}"), 512, 4096);
    assert!(!outcome.success() && world.read("script.sh").len() <= 1 << 20, "{outcome}");
}

#[test]
fn output() {
    let (_, outcome) = exceed(&["--output", "64KiB"], "yes | head -c ${n}K", 32, 100_000);
    assert_eq!(outcome.stdout.len(), 64 << 10);
    outcome.exits(124).says(&["--output"]);
}

#[test]
fn a_limit_that_makes_no_sense_is_invalid_input() {
    let world = World::new(Place::Home);
    for options in [["--timeout", "soon"], ["--memory", "lots"], ["--processes", "0"], ["--cpus", "0"]] {
        let outcome = world.jailed(&options, "touch ran").finish().exits(2);
        assert!(outcome.stderr.contains(options[0]) && !world.exists("ran"), "{outcome}");
    }
}
