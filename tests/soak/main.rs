//! Many runs at once, killed at random, leave nothing behind. `TOPROPE_TEST_ROUNDS` is the number of runs.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use common::{Place, Run, World, eventually};
use rustix::process::Signal;

const AT_ONCE: u64 = 32;

/// The processes that a world's commands started, known by their working directory or their program.
fn processes(world: &World) -> Vec<PathBuf> {
    let is_ours = |dir: &PathBuf| {
        ["cwd", "exe"].iter().any(|link| dir.join(link).read_link().is_ok_and(|path| path.starts_with(&world.root)))
    };
    fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path()).filter(is_ours).collect()
}

/// Starts one run and perhaps kills it. Says whether it came to its own end.
fn run_once(world: &World, worker: u64, random: &mut fastrand::Rng) -> bool {
    let line = match random.u8(..4) {
        0 => "true".to_owned(),
        1 => format!("echo $$ >>file-{worker}; echo x >/tmp/scratch"),
        2 => format!("mkdir -p dir-{worker}/a && touch dir-{worker}/a/b && rm -r dir-{worker}"),
        _ => "setsid sleep 600 >/dev/null 2>&1 & cat .env".to_owned(),
    };
    let running = world.toprope(&["run", "-c", &line]).env("TMPDIR", world.root.join("tmp")).start().patient();
    let signal = random.choice([None, None, Some(Signal::KILL), Some(Signal::TERM)]).unwrap();
    let Some(signal) = signal else { return running.finish().ok().quiet().success() };
    let longest = 1 << random.u32(10..19);
    std::thread::sleep(Duration::from_micros(random.u64(..longest)));
    running.signal(signal);
    running.finish().success()
}

#[test]
fn runs_killed_at_random_leave_nothing_but_a_log_that_verifies() {
    let runs = std::env::var("TOPROPE_TEST_ROUNDS").map_or(320, |rounds| rounds.parse().unwrap());
    let world = World::with_repository(Place::Home);
    world.write(".env", "API_KEY=FAKE-TOKEN-1\n");
    world.mkdir(world.root.join("tmp"));
    let mut control = world.jailed(&[], "echo started; exec sleep 600").start();
    control.expect("started");
    assert!(!processes(&world).is_empty());
    control.signal(Signal::KILL);
    control.finish();

    let (started, ended) = (AtomicUsize::new(0), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        for worker in 0..AT_ONCE {
            let (world, started, ended) = (&world, &started, &ended);
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(worker);
                while started.fetch_add(1, Ordering::Relaxed) < runs {
                    ended.fetch_add(run_once(world, worker, &mut random).into(), Ordering::Relaxed);
                }
            });
        }
    });
    let ended = ended.into_inner();
    assert!(runs / 3 < ended && ended < runs, "{ended} of {runs} runs came to their own end");

    eventually("every process has ended", || processes(&world).is_empty());
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    assert!(!mounts.contains(world.root.to_str().unwrap()), "{mounts}");
    world.toprope(&["run", "-c", "echo last >last"]).finish().ok().quiet();
    world.toprope(&["undo"]).finish().ok();
    assert!(!world.exists("last"));
    let search = "find ../../tmp -mindepth 1; find \"$HOME\" -name '.tmp*' -o -name '*.tmp' -o -name '*.new'";
    let search = search.replace("../../tmp", world.root.join("tmp").to_str().unwrap());
    assert_eq!(world.host(&search).stdout, "");
    world.toprope(&["audit", "verify"]).finish().ok();
    let successes = world.audit().into_iter().filter(|record| record["status"] == "success");
    assert!(successes.count() >= ended);
}
