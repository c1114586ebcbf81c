//! Reads git's files without running git, because a repository's configuration can name programs.
//!
//! Every path and every byte here is untrusted: reads never block, and sizes are bounded.

pub mod config;
pub mod file;
mod index;
pub mod push;
mod repository;
pub mod signable;

pub use index::{Index, Reverted, revert_staging, same_staging};
pub use repository::{Repository, turns_off};
