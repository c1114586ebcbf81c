//! What is allowed, asked and denied. Commands here get a verdict, and only harmless ones are ever run.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;

mod approvals;
mod boundaries;
mod commands;
mod files;
mod import;
mod layers;
mod network;
mod policy_files;
mod properties;
mod rephrasing;
mod requests;
mod support;
mod tickets;
