//! What is opened and listed in the journal does not depend on how many earlier runs it has.

use crate::common::{Run, World};
use crate::{policy, repository};

/// How many of the journal's files a command opens, and how many names it lists there.
fn work(world: &World, args: &str) -> [usize; 2] {
    let trace = ["-y", "-e", "trace=openat,getdents64", "-o", "../trace", "toprope"];
    world.command("strace").args(trace).args(args.split(' ')).finish().ok();
    let trace = world.read("../trace");
    let calls = || trace.lines().filter(|line| line.contains("/toprope/journal"));
    let listed = calls().filter_map(|line| line.split_once("/* ")?.1.split_once(" entries")?.0.parse::<usize>().ok());
    [calls().filter(|line| line.starts_with("openat")).count(), listed.sum()]
}

#[test]
fn earlier_runs_cost_nothing() {
    let world = repository();
    policy(&world, "[verify.tests]\nrun = ['true']");
    let mut rounds = ["a", "b"].into_iter().zip([2, 30]).map(|(name, earlier)| {
        world.host(&format!(
            "for n in $(seq {earlier}); do toprope run -c 'echo >>lone'; done
             for n in $(seq {earlier}); do toprope run --session long-{name} --turn 1 -c 'echo >>long'; done"
        ));
        [
            "run --session long-N --turn 2 --call N-first -- touch N1",
            "diff",
            "diff --turn",
            "run --session long-N --turn 3 --verify tests -- touch N2",
            "verify tests --session long-N --turn 3",
            "diff N-first",
            "diff N-f",
            "undo --turn",
            "verify tests",
            "run --session N -- touch N3",
            "diff --session N",
            "undo",
        ]
        .map(|args| (args, work(&world, &args.replace('N', name))))
    });
    let few = rounds.next().unwrap();
    assert!(few.iter().all(|(_, [opened, listed])| *opened > 0 && *listed > 0), "{few:?}");
    assert_eq!(few, rounds.next().unwrap());
}
