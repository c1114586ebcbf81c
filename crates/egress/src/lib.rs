//! Turns a grant into a filtered network.
//!
//! The jail hands over one listener for each destination that the command dials. The [`Proxy`] accepts on them, works
//! out which origin each connection is for, asks the [`Warden`], and only then looks the name up and connects.

mod access;
mod address;
mod connection;
mod context;
mod http;
mod meter;
mod proxy;
pub mod trust;
mod tunnel;
mod upstream;

pub use access::{Access, Denial, Event, Pass, Secret, Stage, Terms, Warden};
pub use address::parse_host;
pub use http::Poster;
pub use proxy::{Destination, Line, Proxy, Setup};
pub use upstream::loopback_proxy_ports;

/// The caller's environment.
pub type Variables = std::collections::BTreeMap<std::ffi::OsString, std::ffi::OsString>;
