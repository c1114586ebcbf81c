//! A connection's two entries in the record, and the counts for the second.

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use crate::{Denial, Event, Stage, Warden};

pub struct Meter {
    warden: Arc<dyn Warden>,
    target: String,
    pub sent: Count,
    pub received: Count,
    secrets: Mutex<Vec<String>>,
}

#[derive(Default)]
pub struct Count(AtomicU64);

impl Count {
    pub fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

impl Meter {
    pub fn open(warden: &Arc<dyn Warden>, target: impl Display) -> Result<Arc<Self>, Denial> {
        let target = target.to_string();
        warden.record(&Event { target: &target, stage: Stage::Allowed })?;
        let (sent, received, secrets) = Default::default();
        Ok(Arc::new(Self { warden: warden.clone(), target, sent, received, secrets }))
    }

    pub fn note_secret(&self, name: &str) {
        let mut secrets = self.secrets.lock().unwrap_or_else(PoisonError::into_inner);
        if !secrets.iter().any(|known| known == name) {
            secrets.push(name.to_owned());
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let secrets = self.secrets.get_mut().unwrap_or_else(PoisonError::into_inner);
        let stage = Stage::Closed { sent: *self.sent.0.get_mut(), received: *self.received.0.get_mut(), secrets };
        // Nothing is left to refuse.
        let _ = self.warden.record(&Event { target: &self.target, stage });
    }
}
