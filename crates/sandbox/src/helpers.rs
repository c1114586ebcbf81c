//! The host's programs that the stronger boundaries rely on.

use std::path::{Path, PathBuf};

use toprope_policy::grant::{Grant, Rights, beneath};

use crate::error::{Failure, Step};

/// The caller's own search path may hold places that a sandbox can write.
pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/run/current-system/sw/bin";

/// A program of the system's by its name, or any by its absolute path.
pub fn installed(name: &str) -> Option<PathBuf> {
    std::env::split_paths(SYSTEM_PATH).map(|dir| dir.join(name)).find(|path| path.is_file())
}

/// Fails if a command could change what its boundary is made of.
pub fn out_of_reach(grant: &Grant, path: &Path) -> Result<(), Failure> {
    let real = path.canonicalize().step(format_args!("find {}", path.display()))?;
    let changeable = grant.paths.iter().filter(|granted| granted.rights.intersects(Rights::CHANGE));
    let mut places = changeable.map(|granted| &granted.path).chain([&grant.workspace]);
    match places.find(|place| beneath(&real, place).or(beneath(path, place)).or(beneath(place, &real)).is_some()) {
        Some(place) => Err(format!("a sandbox can change it through {}; move it elsewhere", place.display()))
            .step(format_args!("rely on {}", path.display())),
        None => Ok(()),
    }
}

/// toprope's binary, which is another program than the running one for a user of the library.
pub fn own_binary() -> Result<PathBuf, Failure> {
    let running = std::env::current_exe().ok().filter(|path| path.file_name().is_some_and(is_toprope));
    running.or_else(|| installed("toprope")).ok_or("it is not installed system-wide").step("find toprope's binary")
}

fn is_toprope(name: &std::ffi::OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b"toprope")
}

/// The end of what a program said before it failed, on one line.
pub fn last_words(said: &[u8]) -> String {
    let text = String::from_utf8_lossy(said);
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    if lines.is_empty() { "it said nothing".into() } else { lines[lines.len().saturating_sub(3)..].join("; ") }
}
