//! Turns a grant into a confined process.
//!
//! Three parties take part. The *supervisor* is the caller, on the host. It starts *init*, the first
//! process of the new namespaces, which builds the jail and then acts as the write *broker*. The
//! *command* is init's child. `docs/architecture.md` says why.

mod around;
mod bare;
mod boundary;
mod broker;
mod channel;
pub mod container;
mod environment;
mod error;
pub mod frames;
mod helpers;
mod init;
mod kernel;
mod limits;
pub mod microvm;
mod network;
mod outcome;
mod paths;
mod process;
mod processes;
mod refusal;
pub mod session;
mod supervisor;
mod surroundings;
mod view;
pub mod visit;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

pub use boundary::{run, run_with};
use broker::DOOR;
pub use error::Error;
pub use kernel::{Footing, Kernel};
pub use limits::Limit;
pub use outcome::{Ending, Held, Masked, Outcome, Preview, Version, VersionKind};
pub use refusal::Refusal;
pub use surroundings::{Shown, Surroundings};
pub use view::Fixture;
pub use view::scan::finds;
pub use view::{is_masked, remember_authored};

/// A command to run in the jail.
#[derive(Debug, Clone, Copy)]
pub struct Job<'a> {
    pub program: &'a Path,
    pub argv: &'a [OsString],
    pub cwd: &'a Path,
    /// The caller's environment. The command gets only the allowed part.
    pub env: &'a BTreeMap<OsString, OsString>,
    /// Values that are redacted from its output, which is then a pipe.
    pub concealed: &'a [String],
    /// Without it, or in a preview, nothing leaves the jail.
    pub network: Option<&'a toprope_egress::Access>,
    /// Standard input, output and error.
    pub streams: [BorrowedFd<'a>; 3],
    /// Pass the caller's signals on, and stop when the command stops, as a shell expects of its job.
    pub foreground: bool,
    /// The command is killed once this can be read, as when its other end is closed.
    pub stop: Option<BorrowedFd<'a>>,
}

/// What ties a run to others.
#[derive(Default)]
pub struct Extras<'a> {
    pub session: Option<session::Session<'a>>,
    /// Is given a socket each time that a process in the jail pays a [`visit`]. It must not block, nor trust the peer.
    pub on_visitor: Option<&'a dyn Fn(UnixStream)>,
    pub visitor: Option<visit::Visitor<'a>>,
    pub fixtures: &'a [Fixture],
}

/// What becomes of a run's changes.
pub enum Changes<'a> {
    /// They are made, and recorded first.
    Journalled(&'a mut toprope_journal::Recorder),
    /// They are made in a view that is thrown away.
    Previewed,
}
