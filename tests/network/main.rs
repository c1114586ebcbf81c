//! The jail's network, against servers that each test starts in a network namespace of its own.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;

mod clients;
mod host;
mod lab;
mod opened;
mod origins;
