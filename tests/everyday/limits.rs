//! Each limit stops what exceeds it, is named, and lets smaller work through.

use crate::common::{Outcome, Place, Run, World};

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
