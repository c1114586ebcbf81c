//! A one-file edit and its undo, in a small workspace and a very large one. They should cost the same, within 10%.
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
}
