//! What the runs of one session share, and what lets their processes outlive a command.
//!
//! A small process, the *holder*, keeps a session's network namespace and its `/tmp`. Each run still has its own view,
//! broker, processes and proxy, so it has exactly its own grant.

mod holder;
mod inquiry;
mod lease;
mod lookout;
pub(crate) mod loopback;
mod shelf;
pub(crate) mod standby;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use toprope_journal::Recorder;

pub(crate) use inquiry::Inquiry;
pub(crate) use lease::{Lease, SharedTmp};
pub use lease::{end, end_group, in_background, stop};

use crate::{Error, Outcome};

/// How long a session lasts after its last command, unless a limit says otherwise.
pub const IDLE: Duration = Duration::from_secs(30 * 60);

/// A run's part in a session. It always shares `/tmp`.
pub struct Session<'a> {
    pub id: &'a str,
    pub sharing: Sharing<'a>,
}

pub enum Sharing<'a> {
    /// It has a loopback of its own, and its processes end with the command.
    Apart,
    /// It is on the session's loopback, and its processes end with the command.
    Loopback,
    /// It is on the session's loopback, and its processes may outlive the command.
    Background(Box<Background<'a>>),
}

/// What is needed to look after processes that outlive their command. That takes a copy of the calling process, so
/// they survive only if it has one thread.
pub struct Background<'a> {
    /// Takes the changes from the command's end on.
    pub recorder: Recorder,
    /// The command line puts a job in the background. On a terminal it then gets no input, and the job may stay.
    pub starts_job: bool,
    pub steward: &'a dyn Steward,
}

/// The caller's part in the copy, which serves the run's network and outlives the caller.
pub trait Steward {
    /// What the network has been used for. `is_over` says that it will not be used again.
    fn news(&self, is_over: bool) -> News;

    /// The command has ended, and left processes behind. After an error they are ended.
    fn begin(&self) -> std::io::Result<()>;

    /// The last of them is gone.
    fn conclude(&self, recorder: Recorder, outcome: Result<Outcome, Error>);
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct News {
    pub connections: Vec<String>,
    pub problems: Vec<String>,
}

/// What became of the processes that a session's command left behind.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Survivors {
    #[default]
    None,
    Running,
    Ended,
    /// They were ended, because they could have read what is typed at the terminal.
    EndedForTerminal,
}

#[derive(Debug, Default)]
pub struct Aftermath {
    pub survivors: Survivors,
    /// What the steward said, if a copy served the network.
    pub news: News,
    /// `None` under a boundary that is no jail.
    pub footing: Option<crate::Footing>,
}
