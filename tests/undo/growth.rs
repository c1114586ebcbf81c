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
            "diff --list --session long-N --turn 2",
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

#[test]
fn a_listing_or_an_unknown_id_reads_no_more_of_a_longer_journal() {
    let [short, long] = [51, 90].map(|earlier| {
        let world = repository();
        world.host(&format!(
            "for n in $(seq {earlier}); do toprope run --call call-$n -c 'echo >>file'; done
             toprope run --session s --call zebra -- touch z; cd ../outside; toprope run --call far -- touch y"
        ));
        let shown = [
            ("diff unknown", "no changes by"),
            ("diff --list --session s", "zebra"),
            ("diff --list --workspace ../outside", "far"),
        ];
        let costs = shown.map(|(args, shown)| {
            let trace = ["-y", "-e", "trace=pread64,read,getdents64", "-o", "../trace", "toprope"];
            let outcome = world.command("strace").args(trace).args(args.split(' ')).finish();
            assert!(format!("{}{}", outcome.stdout, outcome.stderr).contains(shown), "{outcome}");
            let trace = world.read("../trace");
            // A run's own files vary in size by a few bytes.
            let calls = || trace.lines().filter(|line| line.contains("/toprope/journal"));
            let sizes = calls().filter(|line| !line.starts_with("read")).filter_map(|line| line.rsplit_once("= "));
            (calls().count(), sizes.map(|(_, size)| size.parse::<usize>().unwrap()).sum::<usize>())
        });
        assert!(costs.iter().all(|(_, bytes)| *bytes > 0), "{costs:?}");
        costs
    });
    assert_eq!(short, long);
}
