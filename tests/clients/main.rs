//! The real agents, headless, against a scripted model. Run `tests/clients/run`, which installs them.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;

mod agent;
mod control;
mod hooks;
mod settings;
mod stage;
