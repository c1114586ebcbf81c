//! Tells a run that is still going from one that died.

use std::fs;
use std::time::{Duration, SystemTime};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

/// Allows for the clocks' coarseness and drift.
const SLACK: Duration = Duration::from_secs(5);

/// Whether the process that had this id at `then` still runs.
pub fn is_alive(pid: i64, then: SystemTime) -> bool {
    let exists = i32::try_from(pid).ok().filter(|&pid| pid > 0).and_then(Pid::from_raw).map(test_kill_process);
    exists.is_some_and(|found| found != Err(Errno::SRCH)) && is_same(pid, then).unwrap_or(true)
}

/// Ids are used again, so the process must be old enough, and no zombie. `None` where there is no `/proc` to say.
fn is_same(pid: i64, then: SystemTime) -> Option<bool> {
    let needed = then.elapsed().unwrap_or_default().saturating_sub(SLACK);
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    let (state, ticks) = (fields.next()?, fields.nth(18)?.parse::<f64>().ok()?);
    let uptime: f64 = fs::read_to_string("/proc/uptime").ok()?.split_whitespace().next()?.parse().ok()?;
    let age = uptime - ticks / rustix::param::clock_ticks_per_second() as f64;
    Some(state != "Z" && age + 1.0 >= needed.as_secs_f64())
}
