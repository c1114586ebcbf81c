//! Any sequence of file operations, followed by undo, restores the tree exactly.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;

use fastrand::Rng;
use toprope_journal::{OnConflict, Selector};

use crate::scene::{Broker, Scene, session};

/// `TOPROPE_TEST_SEEDS` asks for a longer search.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("TOPROPE_TEST_SEEDS").map_or(100, |count| count.parse().unwrap())
}

/// Few names, so that operations collide. Links lead nowhere, so none is ever among a path's directories.
fn path(rng: &mut Rng) -> String {
    let depth = [1, 1, 1, 2, 2, 3][rng.usize(..6)];
    (0..depth).map(|_| ["a", "b", "c", "d"][rng.usize(..4)]).collect::<Vec<_>>().join("/")
}

/// Equal lengths are common, as they are the hardest to tell apart. Some files are too large for the pack.
fn content(rng: &mut Rng) -> Vec<u8> {
    vec![rng.u8(b'a'..b'e'); [0, 3, 3, 3, 8, 66_000][rng.usize(..6)]]
}

fn operate(broker: &mut Broker, rng: &mut Rng, count: usize) {
    for _ in 0..count {
        let (a, b) = (path(rng), path(rng));
        match rng.u8(..22) {
            0..5 => broker.write(&a, content(rng)),
            5 => broker.append(&a, content(rng)),
            6..10 => broker.mkdir(&a),
            10 => broker.symlink(["nowhere", "nothing"][rng.usize(..2)], &a),
            11 => broker.chmod(&a, [0o700, 0o755, 0o1777][rng.usize(..3)]),
            12 => broker.remove(&a),
            13 => broker.remove_all(&a),
            14..16 => broker.link(&a, &b),
            16..19 => broker.rename(&a, &b),
            19 => broker.exchange(&a, &b),
            20 => broker.backdate(&a),
            _ => broker.mkfifo(&a),
        }
    }
}

/// On odd seeds the journal is on another file system, where nothing can be moved into it.
fn scene(seed: u64) -> (Scene, Rng) {
    let scene = if seed.is_multiple_of(2) { Scene::new() } else { Scene::with_state_in(Path::new("/dev/shm")) };
    let mut rng = Rng::with_seed(seed);
    scene.run("set-up", |broker| operate(broker, &mut rng, 50));
    std::fs::remove_dir_all(&scene.state).unwrap();
    (scene, rng)
}

#[test]
fn undo_restores_the_tree_and_can_itself_be_undone() {
    let mut changed = 0;
    for seed in seeds() {
        let (scene, mut rng) = scene(seed);
        let before = scene.snapshot();
        let summary = scene.run("run", |broker| operate(broker, &mut rng, 1 + seed as usize % 40));
        let after = scene.snapshot();
        if before == after {
            continue;
        }
        changed += 1;
        assert!(summary.changed() > 0, "seed {seed}");
        for (step, expected) in [&before, &after, &before].into_iter().enumerate() {
            scene.undo().unwrap_or_else(|error| panic!("seed {seed}, step {step}: {error:?}"));
            assert_eq!(&scene.snapshot(), expected, "seed {seed}, step {step}");
        }
    }
    assert!(changed > seeds().end / 2);
}

#[test]
fn runs_are_undone_one_by_one_or_as_a_session() {
    for seed in seeds() {
        let (scene, mut rng) = scene(seed);
        let mut states = Vec::new();
        for call in ["first", "second", "third", "fourth"] {
            let before = scene.snapshot();
            if scene.run(call, |broker| operate(broker, &mut rng, 12)).changed() > 0 {
                states.push((call, before));
            }
        }
        let Some((_, original)) = states.first() else { continue };
        for (call, before) in states.iter().rev().take(rng.usize(..5)) {
            let undone = scene.undo_as(&Selector::call(*call), OnConflict::Stop);
            undone.unwrap_or_else(|error| panic!("seed {seed}, {call}: {error:?}"));
            assert_eq!(&scene.snapshot(), before, "seed {seed}, {call}");
        }
        scene.undo_as(&session("session"), OnConflict::Stop).unwrap_or_else(|error| panic!("seed {seed}: {error:?}"));
        assert_eq!(&scene.snapshot(), original, "seed {seed}");
    }
}

/// The run dies after each number of operations in turn, between telling the recorder and making the next call,
/// and in the middle of writing a further record.
#[test]
fn a_run_that_is_killed_at_any_step_is_undone() {
    for seed in seeds() {
        let (scene, mut rng) = scene(seed / 20);
        let before = scene.snapshot();
        let mut broker = scene.start("run");
        operate(&mut broker, &mut rng, seed as usize % 20);
        broker.write("marker", "x");
        broker.recorder.remove(&scene.ws.join(path(&mut rng))).unwrap();
        broker.recorder.create(&scene.ws.join("torn")).unwrap();
        drop(broker);
        let mut logs = std::fs::read_dir(&scene.state).unwrap().map(|run| run.unwrap().path().join("log"));
        let log = logs.find_map(|log| std::fs::File::options().write(true).open(log).ok()).unwrap();
        log.set_len(log.metadata().unwrap().len() - seed % 23).unwrap();

        scene.undo().unwrap_or_else(|error| panic!("seed {seed}: {error:?}"));
        assert_eq!(scene.snapshot(), before, "seed {seed}");
    }
}

/// Unwinding stands in for the kill: an undo cleans up after errors only.
#[test]
fn an_undo_that_is_killed_at_any_step_is_finished_by_the_next() {
    let mut kills = 0;
    for seed in 0..seeds().end / 8 {
        for survived in 0.. {
            let (scene, mut rng) = scene(seed);
            let before = scene.snapshot();
            scene.run("run", |broker| {
                operate(broker, &mut rng, 25);
                broker.write("marker", "x");
            });
            let killed_after = |mut steps: usize| {
                let journal = scene.journal();
                let history = journal.history(&scene.ws, &Selector::default()).unwrap();
                let mut progress =
                    |_: &Path| steps = steps.checked_sub(1).unwrap_or_else(|| resume_unwind(Box::new(())));
                let undo = || history.undo_with_progress(scene.info("undo", ""), OnConflict::Stop, &mut progress);
                let result = catch_unwind(AssertUnwindSafe(undo));
                result
                    .map(|undone| undone.unwrap_or_else(|error| panic!("seed {seed}, {survived}: {error:?}")))
                    .is_err()
            };
            if !killed_after(survived) {
                break;
            }
            kills += 1;
            if killed_after(rng.usize(..=survived)) {
                assert!(!killed_after(usize::MAX));
            }
            assert_eq!(scene.snapshot(), before, "seed {seed}, after {survived} steps");
        }
    }
    assert!(kills > seeds().end / 2);
}
