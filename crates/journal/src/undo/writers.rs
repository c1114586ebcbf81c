//! Finds processes that have files open for writing.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Reason;
use crate::node::{Inode, Node};
use crate::tree::Tree;

#[derive(Default)]
pub struct Writers(OnceCell<HashMap<Inode, u32>>);

impl Writers {
    /// The conflict, if the file has a writer. The kernel answers exactly for the user's own files, so the processes
    /// are searched only to name the writer, or where the kernel will not say.
    pub fn of(&self, tree: &Tree, path: &Path, file: &Node) -> Option<Reason> {
        let has_writers = tree.read(path).ok().and_then(|file| toprope_sys::file::has_writers(file).ok());
        if has_writers == Some(false) {
            return None;
        }
        let pid = self.0.get_or_init(open_for_writing).get(&file.inode()).copied();
        (has_writers.is_some() || pid.is_some()).then_some(Reason::Writer { pid })
    }
}

/// Each file that a visible process has open for writing, with that process's ID.
fn open_for_writing() -> HashMap<Inode, u32> {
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
