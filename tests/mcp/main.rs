//! The MCP gateway, typed tools and idempotency keys, against scripted servers. `tests/mcp-real/run` has real ones.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

mod asks;
#[path = "../common/mod.rs"]
mod common;
mod exposure;
mod hosts;
mod keys;
mod peer;
mod relay;
mod remote;
mod serve;
mod typed;
