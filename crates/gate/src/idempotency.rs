//! Idempotency keys: a request with one acts at most once, however often and however it is retried.
//!
//! An attempt holds its key's lock from before it is judged until its outcome is stored, and stores that it has begun
//! before it acts. So whoever gets the lock and finds a beginning with no outcome knows that an attempt was cut off.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toprope_audit::Timestamp;
use toprope_policy::request::{Attempt, InvalidRequest};
use toprope_policy::{Action, Request};

use crate::files::private_dir;
use crate::ids::digest;
use crate::store::Stored;
use crate::tools::Output;
use crate::{Error, Gate, Refusal};

const LONGEST_KEY: usize = 256;
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Serialize, Deserialize)]
struct Begun {
    /// A digest of the request.
    request: String,
    at: Timestamp,
    output: Option<Output>,
}

#[derive(Default, Serialize, Deserialize)]
struct Entry {
    attempt: Option<Begun>,
}

impl Stored for Entry {
    const NAME: &'static str = "attempt.json";
}

/// The sole right to act under one key.
pub(crate) struct Key {
    dir: PathBuf,
    lock: File,
    request: String,
    earlier: Option<Begun>,
}

impl Key {
    /// Takes the request's key, waiting for any attempt that is under way, and tells the request what is known of it.
    pub fn take(gate: &Gate, request: &mut Request) -> Result<Option<Self>, Refusal> {
        request.attempt = Attempt::Guarded;
        let Some(key) = request.idempotency_key.as_deref().map(str::trim).filter(|_| !gate.policy.is_dry_run()) else {
            return Ok(None);
        };
        if key.is_empty() || key.len() > LONGEST_KEY {
            return Err(InvalidRequest("an idempotency key has 1 to 256 bytes".into()).into());
        }
        let all = gate.policy.dirs().state.join("keys");
        let dir = all.join(digest(format!("{:?}", (gate.policy.workspace().to_string_lossy(), key))));
        forget_old(&all);
        let lock = private_dir(&dir).and_then(|()| File::open(&dir));
        let lock = lock.and_then(|lock| lock.lock().map(|()| lock)).map_err(Error::io("lock", &dir))?;
        let own = Self { earlier: Entry::load(&dir)?.attempt, request: gate.identity(request), dir, lock };
        match &own.earlier {
            Some(earlier) if earlier.request != own.request => {
                let why = format!("the idempotency key `{key}` belongs to another request; give this one a new key");
                return Err(InvalidRequest(why).into());
            }
            Some(Begun { at, output: None, .. }) => {
                request.attempt = Attempt::InDoubt(humantime::format_rfc3339_millis(at.0).to_string());
            }
            _ => {}
        }
        Ok(Some(own))
    }

    pub fn recorded(&self) -> Option<&Output> {
        self.earlier.as_ref()?.output.as_ref()
    }

    /// Stores an outcome or, with none, that an attempt has begun.
    pub fn store(&self, output: Option<&Output>) -> Result<(), Error> {
        self.set(Some(Begun { request: self.request.clone(), at: Timestamp::now(), output: output.cloned() }))
    }

    /// Takes back a beginning after which nothing ran.
    pub fn release(&self) -> Result<(), Error> {
        self.set(self.earlier.clone())
    }

    fn set(&self, attempt: Option<Begun>) -> Result<(), Error> {
        Entry::update(&self.dir, |entry| {
            entry.attempt = attempt;
            Ok(())
        })?;
        // The file's name must outlast a power cut too.
        let sync = |dir: &Path| File::open(dir)?.sync_all();
        self.dir.ancestors().take(3).try_for_each(sync).map_err(Error::io("write", &self.dir))
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        // A child that another thread forked meanwhile would keep a lock that was only closed.
        let _ = self.lock.unlock();
    }
}

impl Gate {
    /// A digest of what a request does, whoever makes it and why.
    fn identity(&self, request: &Request) -> String {
        let what = match &request.action {
            Action::Tool { name, input } => {
                let typed = self.policy.typed_tool(name).and_then(|tool| Some((&tool.name, tool.invoke(input).ok()?)));
                typed.map_or_else(|| format!("{name} {input}"), |(name, call)| format!("{name} {}", call.input))
            }
            _ => request.summary(),
        };
        let payload = request.payload.as_ref().map(ToString::to_string);
        digest(format!("{:?}", (what, self.directory(request).to_string_lossy(), request.urls(), payload)))
    }
}

/// Drops the keys that are a month old, at most once a day.
fn forget_old(all: &Path) {
    let age = |path: &Path| path.metadata().and_then(|found| found.modified()).ok()?.elapsed().ok();
    let swept = all.join("swept");
    if age(&swept).is_some_and(|age| age < KEPT_FOR / 30) || File::create(&swept).is_err() {
        return;
    }
    for dir in all.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        if age(&dir).is_some_and(|age| age > KEPT_FOR) && File::open(&dir).is_ok_and(|lock| lock.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(&dir);
        }
    }
}
