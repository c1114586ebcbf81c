//! Holds the broker and a caller on one processor while they pass a descriptor. The kernel wakes each
//! side on an idle one otherwise, and waking a processor costs more than the rest of the call.

use std::time::{Duration, Instant};

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Only in a burst, as when unpacking. A parallel build keeps the processors awake, and would only be crowded.
const BURST: u32 = 16;
const QUICK: Duration = Duration::from_millis(1);
/// After this many hand-overs in one place, the scheduler gets to choose again.
const LONGEST_STAY: u32 = 64;

/// The broker stays where it is for as long as one thread does all the calling.
#[derive(Default)]
pub struct Affinity {
    stay: Option<Stay>,
    /// The thread of the last hand-over, when that was, and how many came quickly before it.
    last: Option<(i32, Instant, u32)>,
}

struct Stay {
    thread: i32,
    left: u32,
    before: CpuSet,
}

impl Affinity {
    /// Call it for each trap.
    pub fn serve(&mut self, thread: i32) {
        if let Some(stay) = self.stay.take_if(|stay| stay.thread != thread || stay.left == 0) {
            let _ = sched_setaffinity(None, &stay.before);
        }
    }

    /// The caller has its own affinity back before it runs again, so it cannot tell.
    pub fn together<T>(&mut self, thread: i32, exchange: impl FnOnce() -> T) -> T {
        let now = Instant::now();
        let quick = self.last.filter(|&(last, then, _)| last == thread && now - then < QUICK);
        let streak = quick.map_or(0, |(.., streak)| streak.saturating_add(1));
        self.last = Some((thread, now, streak));
        if streak < BURST {
            return exchange();
        }
        let (cpu, mut here) = (sched_getcpu(), CpuSet::new());
        here.set(cpu);
        let hold = |who| {
            let before = sched_getaffinity(who).ok().filter(|before| before.is_set(cpu) && *before != here)?;
            sched_setaffinity(who, &here).ok().map(|()| before)
        };
        match &mut self.stay {
            Some(stay) => stay.left -= 1,
            None => self.stay = hold(None).map(|before| Stay { thread, left: LONGEST_STAY, before }),
        }
        let caller = Pid::from_raw(thread);
        let before = hold(caller);
        let result = exchange();
        if let Some(before) = before {
            let _ = sched_setaffinity(caller, &before);
        }
        result
    }
}
