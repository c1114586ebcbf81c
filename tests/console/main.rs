//! The console in headless Chromium, and `audit export` against the OTLP definitions. `tests/console/run` runs it.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;
mod export;
mod page;

/// A file of this directory.
fn own(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/console").join(name)
}
