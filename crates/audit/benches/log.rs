//! What recording costs as the log grows, and how long a million records take to verify and to search.
//!
//! `cargo bench -p toprope-audit`

use std::time::Instant;

use toprope_audit::{Call, Fields, Log, Permission, Record, Timestamp};

const BATCH: usize = 250_000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let record = Record::Permission(Permission {
        call: Call::default(),
        mode: "auto".into(),
        decision: "allow".into(),
        reason: "a reason, and fields that bring the line to a usual length. ".repeat(6),
        created_at: Timestamp::now(),
        extra: Fields::new(),
    });
    for batch in 1..=4 {
        let mut times = Vec::with_capacity(BATCH);
        for _ in 0..BATCH {
            let start = Instant::now();
            Log::open(dir.path())?.append(&record)?;
            times.push(start.elapsed());
        }
        times.sort();
        let (median, worst) = (times[BATCH / 2], times[BATCH - 1]);
        println!("open and append, up to {} records: median {median:.1?}, worst {worst:.1?}", batch * BATCH);
    }
    let start = Instant::now();
    let verification = Log::open(dir.path())?.verify()?;
    assert_eq!(verification.fault, None);
    println!("verify {} records: {:.2?}", verification.records, start.elapsed());
    let start = Instant::now();
    assert_eq!(Log::open(dir.path())?.scan(0, r#""toolCallId":"absent""#)?.read()?, None);
    println!("search them for an id: {:.2?}", start.elapsed());
    Ok(())
}
