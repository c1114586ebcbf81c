//! Enforces a grant's limits, and names the one that ended a run.

mod cgroup;
mod usage;

use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, Signal};
use rustix::thread::CpuSet;
use serde::{Deserialize, Serialize};
use toprope_policy::grant::Limits;

pub use cgroup::Cgroups;

use crate::Ending;

/// Stops a fork bomb when no limit is given.
const DEFAULT_PROCESSES: u64 = 8192;
/// Init's threads count against the resource limit too. The slack also lets the watch see a limit passed.
const SPARE_PROCESSES: u64 = 8;
/// Runtimes reserve far more than they touch, so the resource limit is only a backstop for the watch.
const SPARE_MEMORY: u64 = 4 << 30;
const WATCH_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Timeout,
    Memory,
    Processes,
    CpuTime,
    FileSize,
    Output,
}

/// The resource limits to start a command with. None is above the caller's hard limit.
pub fn rlimits(limits: &Limits, cgroups: &Cgroups) -> Vec<(Resource, Rlimit)> {
    let processes = limits.processes.map_or(DEFAULT_PROCESSES, |count| count.get().into())
        + SPARE_PROCESSES
        + usage::foreign_tasks();
    let memory = limits.memory.filter(|_| !cgroups.holds(Limit::Memory));
    // The hard limit kills, so it comes a second after the signal that names the cause.
    let seconds = limits.cpu_time.map(|time| time.as_secs_f64().ceil() as u64);
    let wanted = [
        (Resource::Nproc, Some(processes), 0),
        (Resource::Data, memory.map(|bytes| bytes.saturating_add(SPARE_MEMORY)), 0),
        (Resource::Cpu, seconds, 1),
        (Resource::Fsize, limits.file_size, 0),
        // A core dump can be piped to a program on the host. The kernel takes 1 to mean "not even that".
        (Resource::Core, Some(1), 0),
    ];
    let lowered = |(resource, value, grace): (Resource, Option<u64>, u64)| {
        let (value, ceiling) = (value?, rustix::process::getrlimit(resource).maximum.unwrap_or(u64::MAX));
        let [current, maximum] = [value, value.saturating_add(grace)].map(|value| Some(value.min(ceiling)));
        Some((resource, Rlimit { current, maximum }))
    };
    wanted.into_iter().filter_map(lowered).collect()
}

/// The processors that a command may use, starting from the current one so that runs spread out.
pub fn processors(limits: &Limits) -> rustix::io::Result<Option<CpuSet>> {
    let Some(count) = limits.cpus else { return Ok(None) };
    let (allowed, first) = (rustix::thread::sched_getaffinity(None)?, rustix::thread::sched_getcpu());
    let in_turn = (0..CpuSet::MAX_CPU).map(|step| (first + step) % CpuSet::MAX_CPU);
    let mut chosen = CpuSet::new();
    in_turn.filter(|&cpu| allowed.is_set(cpu)).take(count.get() as usize).for_each(|cpu| chosen.set(cpu));
    Ok(Some(chosen))
}

/// Watches a running command from inside the jail.
pub struct Watch<'a> {
    limits: &'a Limits,
    cgroups: &'a Cgroups,
    deadline: Option<Instant>,
}

impl<'a> Watch<'a> {
    pub fn start(limits: &'a Limits, cgroups: &'a Cgroups) -> Self {
        Self { limits, cgroups, deadline: limits.timeout.and_then(|timeout| Instant::now().checked_add(timeout)) }
    }

    /// How long until the next look is due.
    pub fn interval(&self) -> Duration {
        let left = self.deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        if self.limits.memory.is_some() || self.limits.processes.is_some() { left.min(WATCH_INTERVAL) } else { left }
    }

    pub fn passed(&self) -> Option<Limit> {
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Some(Limit::Timeout);
        }
        self.overused()
    }

    fn overused(&self) -> Option<Limit> {
        let own = |limit| !self.cgroups.holds(limit);
        if self.limits.processes.is_some_and(|most| own(Limit::Processes) && usage::tasks() > most.get().into()) {
            return Some(Limit::Processes);
        }
        if self.limits.memory.is_some_and(|most| own(Limit::Memory) && usage::holds_more_than(most)) {
            return Some(Limit::Memory);
        }
        self.cgroups.reached()
    }

    /// How the command ended, given what the kernel said. Call it before the survivors are killed.
    pub fn explain(&self, ending: Ending) -> Ending {
        // A shell reports its child's signal as a status.
        let by = |signal: Signal| {
            ending == Ending::Signalled(signal.as_raw()) || ending == Ending::Exited(128 + signal.as_raw() as u8)
        };
        let limit = match ending {
            Ending::Exited(0) => None,
            _ if self.limits.cpu_time.is_some() && by(Signal::XCPU) => Some(Limit::CpuTime),
            _ if self.limits.file_size.is_some() && by(Signal::XFSZ) => Some(Limit::FileSize),
            _ => self.overused(),
        };
        limit.map_or(ending, Ending::Limited)
    }
}
