//! What recording costs as the log grows, and how long it takes to search and to verify.
//!
//! `cargo bench --bench audit [-- append | look-up | verify]`.

#![allow(clippy::unwrap_used, reason = "a failure here should stop the benchmark")]

#[path = "../tests/common/mod.rs"]
mod common;
mod measure;

use std::time::{Duration, Instant};

use common::{Place, Run, World, give};
use measure::{is_wanted, machine, medians, milliseconds, time};
use toprope_audit::{Call, Log, Permission, Record, Tool};

/// Grows the log with copies of a real run's two records, in sessions of 100 calls. Gives each call's time.
fn fill(world: &World, calls: usize) -> Vec<Duration> {
    world.run(&[], &["touch", "a"]).finish().ok();
    let real = Log::open(&world.state).unwrap().records().unwrap();
    let mut records: Vec<_> = real.map(|stored| stored.unwrap().record).collect();
    let record_call = |number: usize| {
        for record in &mut records {
            if let Record::Permission(Permission { call, .. }) | Record::Tool(Tool { call, .. }) = record {
                let (session_id, turn_id) = (format!("session-{}", number / 100), format!("turn-{}", number / 10));
                *call = Call { session_id, turn_id, tool_call_id: format!("call-{number}"), ..call.clone() };
            }
        }
        let start = Instant::now();
        let log = Log::open(&world.state).unwrap();
        for record in &records {
            log.append(record).unwrap();
        }
        start.elapsed()
    };
    let times = (0..calls).map(record_call).collect();
    world.state.join("audit").read_dir().unwrap().for_each(|entry| give(&entry.unwrap().path()));
    times
}

fn main() {
    if ["append", "look-up", "verify"].into_iter().any(is_wanted) {
        let logs = [100_000, 1_000_000].map(report);
        if is_wanted("look-up") {
            look_up(&logs);
        }
    }
}

/// The two logs take turns, so that the machine's own changes of pace fall on both.
fn look_up(logs: &[(World, usize)]) {
    let steps = [("log --call call-", 3), ("log --turn turn-", 30), ("log --session session-", 300), ("log -n 50", 0)];
    for (args, share) in steps {
        let times = medians(logs, 51, |(world, calls)| {
            let id = calls.checked_div(share).map(|id| id.to_string()).unwrap_or_default();
            time(world.bare_command(&world.binary).args(format!("{args}{id}").split(' ')))
        });
        let ratio = times[1].div_duration_f64(times[0]);
        println!("{args}: {} and {} ms, {ratio:.2}x", milliseconds(times[0]), milliseconds(times[1]));
    }
}

/// Gives the log and its number of calls.
fn report(records: usize) -> (World, usize) {
    let (world, calls) = (World::new(Place::Home), records / 2);
    let mut times = fill(&world, calls);
    println!("{}; {records} records, {} MB", machine(), Log::open(&world.state).unwrap().size().unwrap() / 1_000_000);
    let toprope = |args: &str| time(world.bare_command(&world.binary).args(args.split(' ')));
    let median = |args: &str, rounds| milliseconds(medians(&[args], rounds, |args| toprope(args))[0]);

    if is_wanted("append") {
        for (quarter, times) in times.chunks_mut(calls.div_ceil(4)).enumerate() {
            times.sort();
            let [median, rare] = [50, 99].map(|share| times[times.len() * share / 100]);
            println!("recording a call, quarter {}: median {median:.1?}, 99th percentile {rare:.1?}", quarter + 1);
        }
    }
    if is_wanted("look-up") {
        let call = format!("log --call call-{}", calls / 3);
        println!("the first look-up, which builds the index: {} ms", milliseconds(toprope(&call)));
        assert!(world.toprope(&call.split(' ').collect::<Vec<_>>()).finish().ok().stdout.contains("success"));
    }
    if is_wanted("verify") {
        println!("audit verify: {} ms", median("audit verify", 3));
    }
    world.host("sync");
    (world, calls)
}
