//! Turns a panic or a stall into a refusal. Left to themselves, the agents take both for consent.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

/// What a hook gets unless it waits for a person or a check.
const PATIENCE: Duration = Duration::from_secs(15);
const REFUSED: i32 = 2;

/// Seconds from the start.
static DEADLINE: AtomicU64 = AtomicU64::new(PATIENCE.as_secs());

pub struct Watchdog(());

fn refuse(why: impl std::fmt::Display) -> ! {
    // Not through the lock of `stderr`, which the stalled thread may hold.
    let line = format!("toprope: {}, so the call is refused\n", toprope_gate::escaped(&why.to_string()));
    let _ = rustix::io::write(rustix::stdio::stderr(), line.as_bytes());
    std::process::exit(REFUSED)
}

impl Watchdog {
    pub fn start() -> io::Result<Self> {
        std::panic::set_hook(Box::new(|panic| match panic.location() {
            Some(place) => refuse(format_args!("the hook broke down at {place}")),
            None => refuse("the hook broke down"),
        }));
        let start = Instant::now();
        thread::Builder::new().stack_size(64 << 10).spawn(move || {
            while let Some(left) = Duration::from_secs(DEADLINE.load(Ordering::Relaxed)).checked_sub(start.elapsed()) {
                thread::sleep(left);
            }
            refuse("the hook did not finish in time")
        })?;
        Ok(Self(()))
    }

    /// Moves the deadline to shortly before the agent's own, which is in seconds.
    pub fn wait_within(&self, timeout: u64) {
        DEADLINE.store(timeout - PATIENCE.as_secs(), Ordering::Relaxed);
    }
}
