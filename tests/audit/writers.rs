//! Many writers, killed at random.

use std::collections::HashMap;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use toprope_audit::{Call, Fields, Log, Permission, Record, Timestamp};

use crate::common::Run;

/// Makes a copy of this test a writer to the log in that directory.
const WRITE_TO: &str = "TOPROPE_TEST_WRITE_TO";
const NAME: &str = "writers::sixteen_writers_killed_at_random_lose_no_acknowledged_record";

/// Appends until it is killed, and prints each record that the log has acknowledged.
fn write(log: &Log) {
    for count in 0..=usize::MAX {
        let id = format!("{}-{count}", std::process::id());
        let record = Record::Permission(Permission {
            call: Call { tool_call_id: id.clone(), ..Call::default() },
            mode: "auto".into(),
            decision: "allow".into(),
            // Some span pages, so that a kill can tear them.
            reason: "x".repeat(count % 4 * 2000),
            created_at: Timestamp::now(),
            extra: Fields::new(),
        });
        println!("\nwritten {} {id} .", log.append(&record).unwrap());
    }
}

#[test]
fn sixteen_writers_killed_at_random_lose_no_acknowledged_record() {
    if let Some(dir) = std::env::var_os(WRITE_TO) {
        return write(&Log::open(dir.as_ref()).unwrap().with_segment_bytes(1 << 19));
    }
    let (dir, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(6));
    let start = || {
        Command::new(std::env::current_exe().unwrap())
            .args([NAME, "--exact", "--nocapture"])
            .env(WRITE_TO, dir.path())
            .start()
    };
    let mut writers: Vec<_> = (0..16).map(|_| start()).collect();
    let mut printed = String::new();
    for round in 0..64 {
        let mut victim = writers.swap_remove(random.usize(..writers.len()));
        victim.expect("written");
        std::thread::sleep(Duration::from_micros(random.u64(..3000)));
        victim.signal(Signal::KILL);
        printed += &victim.finish().exits(137).stdout;
        writers.extend((round < 48).then(start));
    }

    let log = Log::open(dir.path()).unwrap();
    assert_eq!(log.verify().unwrap().fault, None);
    let ids = log.records().unwrap().map(Result::unwrap).filter_map(|stored| match stored.record {
        Record::Permission(permission) => Some((stored.seq.to_string(), permission.call.tool_call_id)),
        _ => None,
    });
    let ids: HashMap<_, _> = ids.collect();
    let acknowledged =
        printed.lines().filter_map(|line| line.strip_prefix("written ")?.strip_suffix(" .")?.split_once(' '));
    assert!(acknowledged.inspect(|(seq, id)| assert_eq!(ids[*seq], *id)).count() >= 64);
}
