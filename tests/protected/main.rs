//! Protected files without broken git, through the real binary.

#[path = "../common/mod.rs"]
mod common;

mod approval;
mod held;
mod project;
mod shipped;
mod trusted;
