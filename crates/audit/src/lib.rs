//! The record of what toprope decided and ran: JSON Lines, each bound by a hash to the one before.
//!
//! The log's directory holds `current.jsonl`, which is appended to; full segments, each named after its last
//! record; and `head`, which is the lock and remembers the newest record, so that a cut-off tail shows.
//!
//! The chain has no key. It shows accidents and careless edits, not a rewrite by someone who can write every file.
//! A signed [`Checkpoint`] shows that too, if it or its key is kept out of their reach.

mod chain;
mod checkpoint;
mod error;
mod head;
mod log;
mod read;
mod record;
mod verify;

pub use checkpoint::{Checkpoint, Key};
pub use error::Error;
pub use log::Log;
pub use read::{Place, Scan, Stored};
pub use record::{Call, Connection, Fields, Permission, Record, Recovery, Status, Timestamp, Tool};
pub use verify::{Fault, FaultKind, Verification};
