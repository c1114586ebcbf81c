//! The record of what toprope decided and ran: JSON Lines, each bound by a hash to the one before.
//!
//! The log's directory holds `current.jsonl`, which is appended to; full segments, each named after its last
//! record; and `head`, which is the lock and remembers the newest record, so that a cut-off tail shows.
//!
//! The chain has no key. It shows accidents and careless edits, not a rewrite by someone who can write every file.

mod chain;
mod error;
mod head;
mod log;
mod read;
mod record;
mod verify;

pub use error::Error;
pub use log::Log;
pub use read::{Place, Stored};
pub use record::{Call, Connection, Fields, Permission, Record, Recovery, Status, Timestamp, Tool};
pub use verify::{Fault, FaultKind, Verification};
