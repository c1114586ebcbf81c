//! What the jail's processes use, from its own /proc.

use std::path::{Path, PathBuf};

use crate::paths;

/// Every process but init.
fn processes() -> impl Iterator<Item = PathBuf> {
    let is_command = |name: &str| name != "1" && name.bytes().all(|byte| byte.is_ascii_digit());
    let entries = paths::walk(Path::new("/proc"), Some(1));
    entries.filter(move |entry| entry.file_name().to_str().is_some_and(is_command)).map(walkdir::DirEntry::into_path)
}

/// The total of the named fields of a file in each process's directory.
fn total(file: &str, fields: &[&str]) -> u64 {
    let number = |line: &str| {
        let (_, value) = line.split_once(':').filter(|(name, _)| fields.contains(name))?;
        value.split_whitespace().next()?.parse::<u64>().ok()
    };
    let texts = processes().filter_map(|process| std::fs::read(process.join(file)).ok());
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
    let files = used("/") + if is_sessions { used("/tmp") } else { 0 };
    let over = |kibibytes: u64| files + kibibytes * 1024 > limit;
    // The quick figure counts shared pages once for each process, so the slow one has the last word.
    over(total("status", &["RssAnon", "RssShmem", "VmSwap"]))
        && over(total("smaps_rollup", &["Pss_Anon", "Pss_Shmem", "SwapPss"]))
}
