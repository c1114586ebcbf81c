//! Saves what a run is about to lose, and takes the run back.
//!
//! The journal holds states, not operations. Before a path first changes, the [`Recorder`] logs what is there,
//! and before a file's bytes are lost, it saves them. Both stay true whether or not the change then happens, so a
//! failed call or a killed process needs no special care. Sealing looks at the same paths again, and keeps the
//! pairs that differ.

mod diff;
mod error;
mod format;
mod history;
mod index;
mod journal;
mod node;
mod parked;
mod rebuilt;
mod recorder;
mod retention;
mod run;
mod seal;
mod settings;
mod store;
mod survey;
mod tree;
mod undo;

pub use diff::{Diff, Difference, Status, hunks};
pub use error::{Error, Result};
pub use history::History;
pub use journal::{Journal, Run, Selector};
pub use node::know_root_as;
pub use parked::Parked;
pub use recorder::Recorder;
pub use run::{Identity, RunInfo, Summary};
pub use settings::Settings;
pub use undo::{Conflict, OnConflict, Reason, Undone};
