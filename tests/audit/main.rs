//! `log`, `audit` and the consoles, through the real binary.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

mod bundles;
#[path = "../common/mod.rs"]
mod common;
mod hooked;
mod indexing;
mod pruning;
mod reading;
mod records;
mod serving;
mod suggestions;
mod verifying;
mod watching;
mod writers;

use common::{Outcome, Place, Run, World};
use serde_json::Value;

fn world() -> World {
    World::new(Place::Home)
}

/// `args` are split at spaces.
fn toprope(world: &World, args: &str) -> Outcome {
    world.toprope(&args.split(' ').collect::<Vec<_>>()).finish()
}

fn run(world: &World, call: &str, line: &str) -> Outcome {
    world.toprope(&["run", "--call", call, "-c", line]).finish()
}

fn records(world: &World, options: &str) -> Vec<Value> {
    let printed = toprope(world, format!("log --json {options}").trim()).ok().stdout;
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The ids of the calls that `log` picks.
fn calls(world: &World, options: &str) -> String {
    let mut ids: Vec<_> =
        records(world, options).iter().map(|record| record["toolCallId"].as_str().unwrap().to_owned()).collect();
    ids.dedup();
    ids.join(" ")
}

/// Runs a line that needs an approval, approves it, and runs it again.
fn approved(world: &World, call: &str, line: &str) -> Outcome {
    run(world, call, line).exits(126);
    let id = world.audit().last().unwrap()["approvalId"].as_str().unwrap().to_owned();
    toprope(world, &format!("approve {id}")).ok();
    run(world, call, line)
}
