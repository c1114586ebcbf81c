//! `init`, `hook` and `launch`, with the events that the agents send. `tests/clients` has the agents themselves.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;

mod agent;
mod edits;
mod failing;
mod init;
mod judging;
mod launcher;
mod lodged;
