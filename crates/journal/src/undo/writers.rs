//! Finds processes that have files open for writing.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::node::Inode;

/// Each file that a visible process has open for writing, with that process's ID.
pub fn open_for_writing() -> HashMap<Inode, u32> {
    let mut found = HashMap::new();
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = process.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
        for descriptor in fs::read_dir(process.path().join("fd")).into_iter().flatten().flatten() {
            // The link's own mode shows how the file was opened.
            if descriptor.metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
                && let Ok(file) = fs::metadata(descriptor.path())
                && file.is_file()
            {
                found.insert(Inode { device: file.dev(), number: file.ino() }, pid);
            }
        }
    }
    found
}
