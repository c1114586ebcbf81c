//! Whether a copy of toprope may serve as a hook.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Gate;

/// Why it may not. A hook runs outside the jail, so nothing that it governs may be able to replace it.
pub fn unfit_as_hook(binary: &Path, gate: Option<&Gate>, managed: bool) -> io::Result<Option<&'static str>> {
    let real = binary.canonicalize()?;
    let is_writable = |root: &PathBuf| real.starts_with(root) || binary.starts_with(root);
    let is_roots = |path: &Path| path.metadata().is_ok_and(|file| file.uid() == 0 && file.mode() & 0o001 != 0);
    let is_open = |dir: &Path| dir.metadata().is_ok_and(|dir| dir.mode() & 0o001 != 0);
    Ok(if binary.to_str().is_none_or(|path| !path.contains("toprope") || path.contains(char::is_control)) {
        Some("its path must be plain text, with `toprope` in it")
    } else if managed && !(is_roots(&real) && real.ancestors().all(is_open)) {
        Some("it must belong to root, and every user must be able to run it; install it in /usr/local/bin")
    } else if !managed && gate.is_some_and(|gate| gate.policy().writable().iter().any(is_writable)) {
        Some("an agent could replace it; install it first, as with `cargo install --locked --path .`")
    } else {
        None
    })
}
