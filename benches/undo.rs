//! A one-file edit and its undo, in a small workspace and a very large one. They should cost the same, within 10%,
//! and so should `diff` and `undo` in a short journal and a long one. Then the undo of runs that changed many files.
//!
//! `cargo bench --bench undo`

#![allow(clippy::unwrap_used, reason = "a failure here should end the benchmark")]

#[path = "../tests/common/mod.rs"]
mod common;
mod measure;

use std::time::Duration;

use common::{Place, World};

const SIZES: [usize; 2] = [100, 100_000];
const ROUNDS: usize = 100;
const RUNS: [usize; 2] = [200, 4000];
/// Few enough that the short journal stays under a tenth of the long one.
const JOURNAL_ROUNDS: usize = 41;

/// `files` tracked files, a hundred to a directory.
fn workspace(files: usize) -> World {
    let world = World::with_repository(Place::Home);
    for file in 0..files {
        world.write(format!("src/{}/{}/{file}.txt", file / 3200, file / 100), "a line of source code\n");
    }
    world.host("git add src; git commit -qm files; sync");
    world
}

fn main() {
    let worlds = SIZES.map(workspace);
    // As in a real checkout, the directories are not seconds old.
    std::thread::sleep(Duration::from_secs(3));
    let edit = |world: &World| {
        measure::time(world.bare_command(&world.binary).args(["run", "-c", "echo more >>src/0/0/0.txt"]))
    };
    let undo = |world: &World| measure::time(world.bare_command(&world.binary).arg("undo"));
    let rows = [
        ("edit", measure::medians(&worlds, ROUNDS, |world| (edit(world), undo(world)).0)),
        ("undo", measure::medians(&worlds, ROUNDS, |world| (edit(world), undo(world)).1)),
        ("both", measure::medians(&worlds, ROUNDS, |world| edit(world) + undo(world))),
    ];
    assert!(worlds.iter().all(|world| world.read("src/0/0/0.txt") == "a line of source code\n"));

    println!("Medians in milliseconds, on {}\n", measure::machine());
    println!("| Step | 100 files | 100,000 files | Ratio |\n|---|--:|--:|--:|");
    for (step, times) in rows {
        let [small, large] = [0, 1].map(|at| measure::milliseconds(times[at]));
        println!("| {step} | {small} | {large} | {:.2}x |", times[1].div_duration_f64(times[0]));
    }

    let journals = RUNS.map(|runs| {
        let world = workspace(SIZES[0]);
        for _ in 0..runs / 100 {
            world.host("for run in $(seq 100); do toprope run -c \"echo $run >>src/0/0/1.txt\"; done");
        }
        world.host("toprope run --session listed --call listed-run -- touch a; toprope run --call idle-run -- true");
        world
    });
    println!("\n| Step | After {} runs | After {} | Ratio |\n|---|--:|--:|--:|", RUNS[0], RUNS[1]);
    // The rows that add no run come first.
    let asked = ["diff", "diff --turn", "diff listed-r", "diff --list --session listed", "diff idle-run"];
    for step in asked.into_iter().chain(["undo", "undo --turn"]) {
        let times = measure::medians(&journals, JOURNAL_ROUNDS, |world| {
            if step.starts_with("undo") {
                edit(world);
            }
            measure::time(world.bare_command(&world.binary).args(step.split(' ')))
        });
        let [short, long] = [0, 1].map(|at| measure::milliseconds(times[at]));
        println!("| `{step}` | {short} | {long} | {:.2}x |", times[1].div_duration_f64(times[0]));
    }

    println!("\n| Files changed | Undo |\n|--:|--:|");
    for (files, dirs) in [(100, "src/0/0"), (1000, "src/0/[0-9]")] {
        let times = measure::medians(&[&worlds[1]], 15, |world| {
            world.host(&format!("toprope run -c 'for file in {dirs}/*; do echo more >>$file; done'"));
            undo(world)
        });
        println!("| {files} | {} |", measure::milliseconds(times[0]));
    }
}
