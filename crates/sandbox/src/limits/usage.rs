//! What the jail's processes use, from /proc.

use rustix::process::getpid;

use crate::processes;

/// The total of the named fields of a file in each process's directory.
fn total(file: &str, fields: &[&str]) -> u64 {
    let number = |line: &str| {
        let (_, value) = line.split_once(':').filter(|(name, _)| fields.contains(name))?;
        value.split_whitespace().next()?.parse::<u64>().ok()
    };
    let texts =
        processes::all().into_iter().filter_map(|process| std::fs::read(format!("/proc/{process}/{file}")).ok());
    texts.map(|text| String::from_utf8_lossy(&text).lines().filter_map(number).sum::<u64>()).sum()
}

/// Processes and threads.
pub fn tasks() -> u64 {
    total("status", &["Threads"])
}

/// Whether the processes and the private files hold more than `limit` bytes.
pub fn holds_more_than(limit: u64) -> bool {
    let used = |place| rustix::fs::statvfs(place).map_or(0, |fs| (fs.f_blocks - fs.f_bfree) * fs.f_frsize);
    let device = |place| rustix::fs::stat(place).map(|stat| stat.st_dev);
    let is_sessions = device("/tmp") != device("/")
        && rustix::fs::statfs("/tmp").is_ok_and(|fs| fs.f_type as u64 == libc::TMPFS_MAGIC as u64);
    // Without namespaces the private files are on the host's disks.
    let files = if getpid().is_init() { used("/") + if is_sessions { used("/tmp") } else { 0 } } else { 0 };
    let over = |kibibytes: u64| files + kibibytes * 1024 > limit;
    // The quick figure counts shared pages once for each process, so the slow one has the last word.
    over(total("status", &["RssAnon", "RssShmem", "VmSwap"]))
        && over(total("smaps_rollup", &["Pss_Anon", "Pss_Shmem", "SwapPss"]))
}

/// At least as many tasks as count against the jail's resource limit, though they are not its own.
pub fn foreign_tasks() -> u64 {
    let on_machine = || std::fs::read_to_string("/proc/loadavg").ok()?.split(['/', ' ']).nth(4)?.parse().ok();
    if getpid().is_init() { 0 } else { on_machine().unwrap_or(0) }
}
