//! The one path from a request to a recorded outcome.
//!
//! ```no_run
//! use toprope_gate::{Gate, Options, Request, Verdict};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut gate = Gate::open(Options::default())?;
//! let request = Request::shell("cargo test");
//! assert_eq!(gate.decide(&request).verdict, Verdict::Allow);
//!
//! let ticket = gate.authorize(request, None)?;
//! let authorized = gate.redeem(ticket)?;
//! # Ok(()) }
//! ```

pub mod approval;
mod authorize;
mod error;
mod files;
mod gate;
mod machine;
mod setup;
mod store;
mod text;
mod ticket;
pub mod trust;
pub mod verify;

pub use authorize::Refusal;
pub use error::Error;
pub use gate::Gate;
pub use setup::{Options, user_dirs};
pub use text::escaped;
pub use ticket::{Authorized, Launch, Ticket};
pub use toprope_journal as journal;
pub use toprope_policy as policy;
pub use toprope_policy::{Action, Decision, Mode, Request, Verdict};
