//! Turns a grant into a filtered network.

mod access;

pub use access::{Access, Denial, Event, Header, Pass, Request, Secret, Stage, Terms, Warden};
