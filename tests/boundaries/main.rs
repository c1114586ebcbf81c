//! The container and the microVM, each held to what the jail promises. `tests/boundaries/run` prepares both and runs
//! this. An emulated guest takes seconds to start, so each run shows several things.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, reason = "the network suite uses the rest")]
#[path = "../network/lab.rs"]
mod lab;

mod alike;
mod container;
mod microvm;

use common::{Place, World};

/// A policy that asks for `boundary`, after the tables in `rest`.
fn policy(boundary: &str, rest: &str) -> String {
    let keys = std::env::var("TOPROPE_TEST_BOUNDARY_KEYS").expect("run this through tests/boundaries/run");
    format!("{rest}\n[boundary]\nminimum = '{boundary}'\n{keys}\n")
}

fn world(boundary: &str) -> World {
    let world = World::with_repository(Place::Home);
    world.write(world.config.join("policy.toml"), policy(boundary, ""));
    world
}

/// The value of one of the prepared keys.
fn prepared(key: &str) -> String {
    let policy = policy("jail", "");
    policy.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(" = ")).unwrap().trim_matches('"').into()
}
