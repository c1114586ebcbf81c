//! The index behind `log --session`, `--turn` and `--call`.

use std::fs;
use std::ops::Range;

use toprope_audit::{Log, Timestamp};

use crate::common::{Run, World};
use crate::reading::{begun, ended, plant};
use crate::{calls, records, run, toprope, world};

/// Each call takes up more than 3 kB.
fn grow(world: &World, name: &str, numbers: Range<usize>) {
    let ids = numbers.map(|number| format!("{name}{number}"));
    plant(world, ids.flat_map(|id| [begun(&id, Timestamp::now()), ended(&id)]));
}

#[test]
fn look_ups_read_little_and_stay_right_whatever_becomes_of_the_index() {
    let world = world();
    let index = world.state.join("audit/index-1.sqlite");
    plant(&world, [begun("a\"\\é", Timestamp::now())]);
    grow(&world, "c", 0..400);
    plant(&world, [ended("a\"\\é")]);
    run(&world, "real", "true").ok();
    assert!(!index.exists(), "a writer made the index");
    let check = || {
        for id in ["a\"\\é", "c0", "c19", "c20", "c399", "real"] {
            assert_eq!(records(&world, &format!("--call {id}")).len(), 2, "{id}");
        }
        assert_eq!(calls(&world, "--call c"), "");
        assert_eq!(calls(&world, "--session s -n 2"), "c398 c399");
        assert_eq!(records(&world, "--turn t").len(), 802);
    };
    check();

    // `diff` asks the log whether an ID that the journal lacks is of a run that changed nothing.
    for (args, answer) in [("log --call c200", "c200"), ("diff c200", "for that"), ("diff typo", "no changes by")] {
        let trace = ["-y", "-e", "trace=read", "-o", "../trace", "toprope"];
        let outcome = world.command("strace").args(trace).args(args.split(' ')).finish();
        assert!(format!("{}{}", outcome.stdout, outcome.stderr).contains(answer), "{outcome}");
        let trace = world.read("../trace");
        let sizes = trace.lines().filter(|line| line.contains(".jsonl>")).filter_map(|line| line.rsplit_once("= "));
        let read: usize = sizes.map(|(_, size)| size.parse::<usize>().unwrap()).sum();
        assert!((1..400_000).contains(&read), "{args} read {read} bytes");
    }

    world.write(&index, "junk".repeat(2000));
    check();
    assert!(world.read(&index).starts_with("SQLite"));
    toprope(&world, "audit index").ok();
    check();

    for (numbers, id) in [(400..401, "c400"), (401..800, "c700")] {
        grow(&world, "c", numbers);
        assert_eq!(calls(&world, &format!("--call {id}")), id);
    }
    toprope(&world, "audit prune --max-size 2MB").ok();
    assert_eq!([calls(&world, "--call c0"), calls(&world, "--call c700")], ["", "c700"]);

    let stale = fs::read(&index).unwrap();
    fs::remove_dir_all(world.state.join("audit")).unwrap();
    grow(&world, "d", 0..900);
    world.write(&index, stale);
    assert_eq!([calls(&world, "--call d5"), calls(&world, "--call c700")], ["d5", ""]);
}

#[test]
fn a_look_up_touches_each_other_file_once() {
    let world = world();
    run(&world, "real", "true").ok();
    let log = Log::open(&world.state).unwrap().with_segment_bytes(1);
    for number in 0..20 {
        log.append(&ended(&format!("old{number}"))).unwrap();
    }
    grow(&world, "c", 0..400);
    world.state.join("audit").read_dir().unwrap().for_each(|entry| crate::common::give(&entry.unwrap().path()));
    assert_eq!(calls(&world, "--call c200"), "c200");
    world.command("strace").args(["-o", "../trace", "toprope", "log", "--call", "c200"]).finish().ok();
    let trace = world.read("../trace");
    assert_eq!([trace.matches("00007.jsonl").count(), trace.matches("/* 0 entries */").count()], [1, 1]);
}

#[test]
fn a_remembered_listing_follows_rotation_and_pruning() {
    let world = world();
    run(&world, "real", "true").ok();
    let log = Log::open(&world.state).unwrap().with_segment_bytes(1);
    let remembering = log.clone().remembering_sizes();
    let seen =
        |log: &Log| (log.size().unwrap(), log.records().unwrap().map(|stored| stored.unwrap().seq).collect::<Vec<_>>());
    for number in 0..5 {
        log.append(&ended(&format!("old{number}"))).unwrap();
        assert_eq!(seen(&remembering), seen(&log));
    }
    world.state.join("audit").read_dir().unwrap().for_each(|entry| crate::common::give(&entry.unwrap().path()));
    toprope(&world, "audit prune --max-size 1kB").ok();
    assert!(seen(&log).1[0] > 1);
    assert_eq!(seen(&remembering), seen(&log));
}
