//! The record of what toprope decided and ran: JSON Lines, each bound by a hash to the one before.
//!
//! The log's directory holds `current.jsonl`, which is appended to; full segments, each named after its last
//! record; and `head`, which is the lock and remembers the newest record, so that a cut-off tail shows. Once
//! segments have been pruned, `start` names the last record that they held.
//!
//! The chain has no key. It shows accidents and careless edits, not a rewrite by someone who can write every file.
//! A signed [`Checkpoint`] shows that too, if it or its key is kept out of their reach.

mod bundle;
mod chain;
mod checkpoint;
mod cursor;
mod error;
mod file;
mod head;
mod log;
mod read;
mod record;
mod retention;
mod verify;

pub use bundle::Manifest;
pub use checkpoint::{Checkpoint, Key, is_another_key};
pub use cursor::{Cursor, Mark};
pub use error::Error;
pub use log::Log;
pub use read::{Place, RawLine, Scan, Stored};
pub use record::{Call, Connection, Fields, Launch, Permission, Record, Recovery, Status, Timestamp, Tool};
pub use retention::{Pruned, Retention};
pub use verify::{Fault, FaultKind, Gap, Verification};
