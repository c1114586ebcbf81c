//! Inspecting, installing, verifying and running skills, through the binary.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;
mod shop;

mod enforcement;
mod installing;
mod refusals;
mod reviews;
mod signatures;
