//! What a command in the jail must not achieve. Each probe also runs on the host, where it must succeed.
//!
//! Probes aim only at files, processes and sockets that the test itself set up.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;
#[macro_use]
mod case;

mod files;
mod git;
mod kernel;
mod lifetime;
mod neighbours;
mod protected;
mod races;
mod secrets;
