//! Limits by control group, where the caller has been given a group to manage.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use toprope_policy::grant::Limits;

use super::Limit;

const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "toprope-";

/// A controller's files, in one version of the interface.
struct Interface {
    setting: &'static str,
    /// Keeps swap from standing in for memory. Not every kernel has it.
    no_swap: Option<&'static str>,
    events: &'static str,
    /// The line of `events` that counts how often the limit struck.
    counter: &'static str,
}

const PIDS: Interface = Interface { setting: "pids.max", no_swap: None, events: "pids.events", counter: "max" };
const MEMORY_V2: Interface =
    Interface { setting: "memory.max", no_swap: Some("memory.swap.max"), events: "memory.events", counter: "oom_kill" };
const MEMORY_V1: Interface = Interface {
    setting: "memory.limit_in_bytes",
    no_swap: Some("memory.swappiness"),
    events: "memory.oom_control",
    counter: "oom_kill",
};

/// The groups made for one run. A limit that has none is left to the watch.
#[derive(Default)]
pub struct Cgroups {
    directories: Vec<PathBuf>,
    /// The `cgroup.procs` of each.
    pub doors: Vec<OwnedFd>,
    counters: Vec<(Limit, File, &'static str)>,
}

impl Cgroups {
    pub fn create(limits: &Limits) -> Self {
        static RUNS: AtomicU32 = AtomicU32::new(0);
        let mut groups = Self::default();
        let wanted = [
            (Limit::Memory, "memory", limits.memory, [MEMORY_V1, MEMORY_V2]),
            (Limit::Processes, "pids", limits.processes.map(|count| count.get().into()), [PIDS, PIDS]),
        ];
        let name = format!("{PREFIX}{}-{}", std::process::id(), RUNS.fetch_add(1, Ordering::Relaxed));
        for (limit, controller, value, interfaces) in wanted {
            let Some(value) = value else { continue };
            let Some((parent, version)) = parent_for(controller) else { continue };
            sweep(&parent);
            // Where the group is not ours to manage, this fails and the watch takes over.
            let _ = groups.limit(&parent.join(&name), limit, value, &interfaces[version - 1]);
        }
        groups
    }

    fn limit(&mut self, dir: &Path, limit: Limit, value: u64, interface: &Interface) -> std::io::Result<()> {
        if !self.directories.iter().any(|made| made == dir) {
            fs::create_dir(dir)?;
            self.directories.push(dir.to_owned());
            self.doors.push(File::options().write(true).open(dir.join("cgroup.procs"))?.into());
        }
        fs::write(dir.join(interface.setting), value.to_string())?;
        let _ = interface.no_swap.map(|file| fs::write(dir.join(file), "0"));
        self.counters.push((limit, File::open(dir.join(interface.events))?, interface.counter));
        Ok(())
    }

    pub fn holds(&self, limit: Limit) -> bool {
        self.counters.iter().any(|(held, ..)| *held == limit)
    }

    /// A limit that has struck.
    pub fn reached(&self) -> Option<Limit> {
        self.counters.iter().find_map(|(limit, events, counter)| {
            let mut text = [0; 512];
            let length = events.read_at(&mut text, 0).ok()?;
            let mut lines = str::from_utf8(&text[..length]).ok()?.lines().filter_map(|line| line.split_once(' '));
            lines.any(|(name, count)| name == *counter && count != "0").then_some(*limit)
        })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.doors.iter().map(AsFd::as_fd).chain(self.counters.iter().map(|(_, events, _)| events.as_fd()))
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        self.directories.iter().for_each(|dir| drop(fs::remove_dir(dir)));
    }
}

/// Where a group with `controller` can be made, and the version of the interface there.
fn parent_for(controller: &str) -> Option<(PathBuf, usize)> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = |wanted: &str| {
        let mut fields = memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
        fields.find(|(controllers, _)| controllers.split(',').any(|name| name == wanted)).map(|(_, path)| path)
    };
    if let Some(own) = own(controller) {
        return Some((Path::new(ROOT).join(controller).join(own), 1));
    }
    // In version 2 a group with processes has no children with controllers, so ours goes beside it.
    let own = Path::new(ROOT).join(own("")?);
    let passes_on = |dir: &&Path| {
        let enabled = fs::read_to_string(dir.join("cgroup.subtree_control")).unwrap_or_default();
        let may_move = rustix::fs::access(dir.join("cgroup.procs"), rustix::fs::Access::WRITE_OK).is_ok();
        may_move && enabled.split_whitespace().any(|name| name == controller)
    };
    own.ancestors().take(2).find(passes_on).map(|dir| (dir.to_owned(), 2))
}

/// Removes the empty groups of runs that were killed.
fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.split_once('-'));
        if owner.is_some_and(|(pid, _)| !Path::new("/proc").join(pid).exists()) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}
