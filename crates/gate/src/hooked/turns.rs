//! What the hooks of one session remember between them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toprope_policy::Mode;

use super::{files, tickets};
use crate::Error;
use crate::ids::fresh_id;

const IDLE: Duration = Duration::from_secs(7 * 24 * 3600);
pub(super) const TURN: &str = "turn";

/// The files of one session of an agent.
pub struct Conversation {
    pub(super) dir: PathBuf,
    state: PathBuf,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turn {
    pub id: String,
    /// The loosest mode that the agent's own mode leaves.
    pub mode: Option<Mode>,
    /// How often a contract has sent the agent back to work.
    pub retries: u32,
    /// It has just been sent back, so the next prompt is toprope's and starts no turn.
    pub sent_back: bool,
}

impl Turn {
    /// A turn with the agent's id, or else one of its own.
    pub fn new(id: Option<String>) -> Self {
        Self { id: id.unwrap_or_else(fresh_id), ..Self::default() }
    }
}

impl Conversation {
    pub fn of(state: &Path, session: &str) -> Self {
        Self { dir: state.join("conversations").join(files::name(session)), state: state.to_owned() }
    }

    pub fn turn(&self) -> Result<Option<Turn>, Error> {
        files::read(&self.dir.join(TURN))
    }

    pub fn set_turn(&self, turn: &Turn) -> Result<(), Error> {
        let (draft, path) = (self.dir.join(format!("{TURN}.{}", fresh_id())), self.dir.join(TURN));
        files::leave(&draft, turn)?;
        std::fs::rename(draft, &path).map_err(Error::io("write", &path))
    }

    /// Clears away the tickets and sessions that nobody came back for.
    pub fn prune(&self) {
        files::prune(&tickets::dir(&self.state), tickets::LIFE);
        files::prune(&self.state.join("conversations"), IDLE);
    }
}
