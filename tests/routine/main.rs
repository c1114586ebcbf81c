//! The parts of a working day and of a team's rollout that need no tool but git. `tests/day` has the others.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;
#[path = "../decisions/support.rs"]
#[allow(dead_code, reason = "each suite uses its own part of it")]
mod support;

mod caches;
mod credentials;
mod hooks;
mod host_commands;
mod rollout;

use common::Outcome;
use support::Desk;

/// Approves what the run left waiting, and returns what the person was shown.
#[track_caller]
fn approve(desk: &Desk, run: &Outcome) -> String {
    let (_, rest) = run.stderr.split_once("`toprope approve ").unwrap_or_else(|| panic!("nothing waits: {run}"));
    desk.cli(&["approve", &rest[..rest.find('`').unwrap()]]).ok().stdout
}
