//! Runs that share a session, and runs inside runs.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

mod background;
#[path = "../common/mod.rs"]
mod common;
mod nested;
mod sharing;
mod standby;
mod support;
