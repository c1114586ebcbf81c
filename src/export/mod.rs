//! `toprope audit export --otlp`: sends the log to an OpenTelemetry collector.
//!
//! The log is the queue. The cursor moves only after the collector has taken a batch, so nothing is lost, and after a
//! crash one batch may arrive twice.

mod collector;
mod otlp;

use std::process::ExitCode;
use std::time::Duration;

use toprope_audit::{Cursor, Log};

use crate::output::{Failure, Outcome, print, say};
pub use collector::Collector;
use collector::Unsent;

/// Of the log's lines. The request is about three times as large, and common proxies take 1 MiB.
const BATCH_BYTES: usize = 200_000;
const POLL: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Progress {
    sent: u64,
    rejected: u64,
}

pub fn main(log: &Log, collector: &Collector, follow: bool) -> Outcome {
    let mut cursor = log.cursor(&collector.address())?;
    let (mut progress, mut pause) = (Progress::default(), POLL);
    loop {
        match catch_up(log, collector, &mut cursor, &mut progress)? {
            Ok(()) if follow => pause = POLL,
            Ok(()) => break,
            Err(Unsent { why, retry_after: Some(least) }) if follow => {
                if pause == POLL {
                    say(format_args!("{collector} {why}; the records are kept, and it will be tried again"));
                }
                pause = (pause * 2).min(LONGEST_PAUSE).max(least);
            }
            Err(Unsent { why, .. }) => {
                let sent = progress.sent;
                say(format_args!(
                    "{collector} {why}; {sent} records were sent, and the next export goes on from there"
                ));
                return Ok(ExitCode::FAILURE);
            }
        }
        std::thread::sleep(pause);
    }
    let Progress { sent, rejected } = progress;
    print(format_args!("Sent {sent} record{} to {collector}.", if sent == 1 { "" } else { "s" }))?;
    Ok(ExitCode::from(u8::from(rejected > 0)))
}

/// Sends what the log holds beyond the cursor.
fn catch_up(
    log: &Log,
    collector: &Collector,
    cursor: &mut Cursor,
    progress: &mut Progress,
) -> Result<Result<(), Unsent>, Failure> {
    let from = cursor.sent.as_ref().map_or(Ok(Some(0)), |mark| log.after(mark))?;
    if from.is_none() {
        say("the log no longer has the last record that was sent, so all of it is sent again");
        cursor.advance(None)?;
    }
    let mut scan = log.scan(from.unwrap_or(0), "")?;
    loop {
        let (mut records, mut bytes, mut last) = (Vec::new(), 0, None);
        while bytes < BATCH_BYTES
            && let Some(line) = scan.line()?
        {
            records.push(otlp::log_record(line));
            (bytes, last) = (bytes + line.bytes.len(), Some(line.mark()));
        }
        let count = records.len() as u64;
        if count == 0 {
            return Ok(Ok(()));
        }
        match collector.send(&otlp::request(records)) {
            Ok(None) => {}
            // The protocol forbids sending these again.
            Ok(Some((rejected, why))) => {
                say(format_args!("{collector} rejected {rejected} of {count} records, which stay in the log: {why}"));
                progress.rejected += rejected;
            }
            Err(unsent) => return Ok(Err(unsent)),
        }
        cursor.advance(last)?;
        progress.sent += count;
    }
}
