//! A run whose changes another program makes, while no process holds its log.
//!
//! The log waits under another name, so that nobody takes the run for one that was killed.

use std::io;

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::run::{LOG, RunKey, Summary};
use crate::seal::{Ending, Sealer};
use crate::store::Store;
use crate::{Journal, retention};

const PARKED: &str = "parked";

/// Names a run that [`Recorder::park`](crate::Recorder::park) has set aside.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Parked(RunKey);

impl Parked {
    pub(crate) fn new(store: &Store, key: RunKey) -> io::Result<Self> {
        rustix::fs::renameat(store, key.file(LOG), store, key.file(PARKED))?;
        Ok(Self(key))
    }
}

impl Journal {
    /// Ends the record. Unless the program is known to have just `finished`, later changes may be someone else's.
    pub fn seal_parked(&self, Parked(key): Parked, finished: bool) -> Result<Summary> {
        let seal = || {
            let log = self.store.file(&key.file(PARKED), OFlags::RDONLY)?;
            log.lock()?;
            rustix::fs::renameat(&self.store, key.file(PARKED), &self.store, key.file(LOG))?;
            let ending = if finished { Ending::Finished { external: Vec::new() } } else { Ending::Interrupted };
            Sealer { store: &self.store, tree: &self.tree, key, settings: &self.settings }.seal(ending)
        };
        let summary = seal().doing("record the changes in", self.path.join(key.to_string()))?;
        // If old runs cannot be cleared away now, a later run tries again.
        let _ = retention::account(&self.store, &self.settings, key);
        Ok(summary)
    }

    /// Forgets a run that never took place.
    pub fn drop_parked(&self, Parked(key): Parked) -> Result<()> {
        self.store.remove_run(key).doing("remove", self.path.join(key.to_string()))
    }
}
