//! Timing for the benchmarks. Use it with `mod measure;`.

#![allow(dead_code, reason = "each benchmark uses its own part")]

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Whether the command line asks for the benchmark of this name, as in `cargo bench --bench run -- grep`.
pub fn is_wanted(name: &str) -> bool {
    let filters: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    filters.is_empty() || filters.iter().any(|filter| name.contains(filter))
}

/// How long a command takes, from starting it until it has ended. It must succeed.
pub fn time(command: &mut Command) -> Duration {
    time_each(command, 1)
}

/// The mean of `count` runs, with no pause between them.
pub fn time_each(command: &mut Command, count: u32) -> Duration {
    // A sandbox is torn down after it has ended, and a session builds its next. That must not slow the next contender.
    std::thread::sleep(Duration::from_millis(20));
    let start = Instant::now();
    for _ in 0..count {
        let status = command.stdout(Stdio::null()).status();
        assert!(status.as_ref().is_ok_and(|status| status.success()), "{command:?} failed: {status:?}");
    }
    start.elapsed() / count
}

/// The median time of each contender. They take turns, in an order that rotates, so that drift hits all alike.
/// One further round at the start warms the caches, and does not count.
pub fn medians<T>(contenders: &[T], rounds: usize, mut sample: impl FnMut(&T) -> Duration) -> Vec<Duration> {
    let mut samples = vec![Vec::new(); contenders.len()];
    for round in 0..=rounds {
        for turn in 0..contenders.len() {
            let index = (round + turn) % contenders.len();
            let elapsed = sample(&contenders[index]);
            samples[index].extend((round > 0).then_some(elapsed));
        }
    }
    samples.iter_mut().map(|times| *times.select_nth_unstable(rounds / 2).1).collect()
}

pub fn milliseconds(time: Duration) -> String {
    let ms = time.as_secs_f64() * 1000.0;
    format!("{ms:.*}", if ms < 10.0 { 2 } else { usize::from(ms < 100.0) })
}

/// The hardware and kernel, to print beside the figures.
pub fn machine() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let kernel = rustix::system::uname();
    format!("{}, {cores} cores, Linux {}", model.map_or("", |(_, name)| name), kernel.release().to_string_lossy())
}

/// Stands in a table for a peer that is not installed.
pub const ABSENT: &str = "not installed";
