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
//! let report = gate.execute(ticket, Default::default(), &mut |refusal| eprintln!("{refusal}"))?;
//! assert_eq!(report.exit_status, 0);
//! # Ok(()) }
//! ```

pub mod approval;
mod authorize;
pub mod doctor;
mod error;
mod execute;
mod files;
mod gate;
pub mod held;
pub mod hooked;
mod host;
mod idempotency;
mod ids;
pub mod log_index;
mod machine;
pub mod mcp;
pub mod nested;
mod network;
mod records;
mod refusal;
pub mod secrets;
mod setup;
pub mod skills;
mod store;
mod text;
mod ticket;
pub mod tools;
mod trail;
pub mod trust;
pub mod verify;

pub use error::Error;
pub use execute::{Agent, Ending, Execution, Hooks, IN_BACKGROUND, Joining, Report, end_session, stop_background};
pub use files::{read_stream, read_text};
pub use gate::Gate;
pub use ids::random_hex;
pub use records::record_by_person_with;
pub use refusal::Refusal;
pub use setup::{Options, user_dirs};
pub use text::escaped;
pub use ticket::{Authorized, Launch, Ticket};
pub use toprope_journal as journal;
pub use toprope_policy as policy;
pub use toprope_policy::{Action, Decision, Mode, Request, Verdict};
pub use toprope_sandbox as sandbox;
