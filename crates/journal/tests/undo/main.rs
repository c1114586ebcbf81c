//! The journal through its public interface, with this process standing in for the broker.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

mod conflicts;
mod diff;
mod index;
mod limits;
mod property;
mod scene;
