//! A working day with the real tools: sshd, gpg, PostgreSQL, pnpm, npm, uv, cargo, husky, lint-staged and pre-commit.
//! The registries and the git server are on the loopback. Run `tests/day/run`, which fetches the packages.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;
#[path = "../network/lab.rs"]
#[allow(dead_code, reason = "each suite uses its own part of it")]
mod lab;
#[path = "../decisions/support.rs"]
#[allow(dead_code, reason = "each suite uses its own part of it")]
mod support;

mod agent;
mod office;
mod pushing;
mod signing;
mod trees;
mod whole;
