//! Network policies, secrets and presets, through the binary.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;
#[path = "../network/lab.rs"]
#[allow(dead_code, reason = "each suite uses its own part of it")]
mod lab;
#[path = "../decisions/support.rs"]
#[allow(dead_code, reason = "each suite uses its own part of it")]
mod support;

mod asking;
mod caches;
mod grants;
mod presets;
mod sources;
mod ssh;
