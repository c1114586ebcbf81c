//! The harness of the black-box tests. Use it with `#[path = "../common/mod.rs"] mod common;`.
//!
//! A [`World`] is a scratch home and workspace. Its commands run with a clean environment and no terminal, as an
//! ordinary user even when the tests run as root, and every wait has a time-out.

#![allow(dead_code, unused_imports, reason = "each suite uses its own part of the harness")]
#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

mod boundary;
mod process;
mod terminal;
mod tools;
mod world;

pub use boundary::{boundary, has_namespaces, places};
pub use process::{Outcome, Run, Running, eventually};
pub use terminal::Terminal;
pub use tools::{built, fetched, fetched_directory, find_program};
pub use world::{Place, SYSTEM_PATH, World, give};
