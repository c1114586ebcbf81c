//! The `[journal]` table of the policy.

use std::time::Duration;

/// Sizes are in bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    /// Without it nothing is recorded, but append-only files are still checked.
    pub enabled: bool,
    /// The largest file that a run may overwrite or delete.
    pub max_file_size: u64,
    /// The most that all runs together may keep.
    pub max_size: u64,
    pub max_age: Duration,
    /// Names of directories that go unsaved, besides the built-in ones.
    pub unsaved: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            enabled: true,
            max_file_size: 2 << 30,
            max_size: 5 << 30,
            max_age: Duration::from_secs(14 * 24 * 60 * 60),
            unsaved: Vec::new(),
        }
    }
}
