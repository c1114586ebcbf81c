//! One directory in the state directory for each run that held something. Its files have numbers for names, so
//! no host program loads them.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use toprope_audit::{Call, Timestamp};
use toprope_sandbox as sandbox;

use super::disk::Place;
use super::{Change, Held};
use crate::Error;
use crate::files::private_dir;
use crate::ids::fresh_id;
use crate::text::excerpt;

/// The name holds the version of the format.
const DIRECTORY: &str = "held/v1";
/// Written last, and in one step.
const MANIFEST: &str = "manifest.json";
const MOST_AGE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// Beyond either of these, the oldest go.
const MOST_RUNS: usize = 100;
const MOST_BYTES: u64 = 256 << 20;

pub fn copy(dir: &Path, number: usize) -> PathBuf {
    dir.join(number.to_string())
}

/// Stores what a run held, and returns its id.
pub fn keep(
    state: &Path,
    workspace: &Path,
    call: &Call,
    command: &str,
    held: &[sandbox::Held],
) -> Result<String, Error> {
    let id = fresh_id();
    let dir = state.join(DIRECTORY).join(&id);
    let write = || -> io::Result<()> {
        private_dir(&dir)?;
        let dir = dir.canonicalize()?;
        let mut changes = Vec::new();
        for (number, sandbox::Held { path, version, .. }) in held.iter().enumerate() {
            if let Some(version) = version {
                Place::open(&copy(&dir, number))?.create(version)?;
            }
            // What cannot be read now is an obstacle to the approval as well, and is named then.
            let base = Place::open(path.as_ref()).and_then(|place| place.digest()).ok().flatten();
            changes.push(Change { path: path.clone(), base, deletes: version.is_none() });
        }
        let Call { session_id: session, turn_id: turn, tool_call_id: call, .. } = call.clone();
        let (id, command, workspace) = (id.clone(), excerpt(command), workspace.into());
        let held = Held { id, held_at: Timestamp::now(), session, turn, call, command, workspace, changes, dir };
        fs::write(held.dir.join("new"), serde_json::to_vec(&held)?)?;
        fs::rename(held.dir.join("new"), held.dir.join(MANIFEST))
    };
    if let Err(error) = write() {
        let _ = remove(&dir);
        return Err(Error::io("write", &dir)(error));
    }
    prune(state);
    Ok(id)
}

/// Each run's directory with when it was last written, oldest first.
fn directories(state: &Path) -> Result<Vec<(SystemTime, PathBuf)>, Error> {
    let root = state.join(DIRECTORY);
    let entries = match root.canonicalize().and_then(fs::read_dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        other => other.map_err(Error::io("list", &root))?,
    };
    let dated = |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
    let mut found: Vec<_> = entries.flatten().filter_map(dated).collect();
    found.sort();
    Ok(found)
}

fn has_expired(written: SystemTime) -> bool {
    written.elapsed().is_ok_and(|age| age > MOST_AGE)
}

/// What cannot be removed now is tried again by the next run that holds something.
fn prune(state: &Path) {
    let mut bytes = 0;
    for (newer, (written, dir)) in directories(state).unwrap_or_default().into_iter().rev().enumerate() {
        let files = fs::read_dir(&dir).into_iter().flatten().flatten();
        bytes += files.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum::<u64>();
        if newer >= MOST_RUNS || bytes > MOST_BYTES || has_expired(written) {
            let _ = remove(&dir);
        }
    }
}

fn load((written, dir): (SystemTime, PathBuf)) -> Result<Option<Held>, Error> {
    let path = dir.join(MANIFEST);
    let bytes = match fs::read(&path) {
        _ if has_expired(written) => return Ok(None),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other.map_err(Error::io("read", &path))?,
    };
    let held = serde_json::from_slice(&bytes).map_err(|error| Error::State { path, why: error.to_string() })?;
    Ok(Some(Held { dir, ..held }))
}

/// What waits, oldest first.
pub fn waiting(state: &Path) -> Result<Vec<Held>, Error> {
    directories(state)?.into_iter().filter_map(|dir| load(dir).transpose()).collect()
}

pub fn find(state: &Path, id: &str) -> Result<Option<Held>, Error> {
    let is_named = |dir: &Path| dir.file_name().is_some_and(|name| name.eq_ignore_ascii_case(id.trim()));
    directories(state)?.into_iter().find(|(_, dir)| is_named(dir)).map_or(Ok(None), load)
}

/// The manifest goes first, so that no part of the changes is ever taken for the whole.
pub fn remove(dir: &Path) -> Result<(), Error> {
    let _ = fs::remove_file(dir.join(MANIFEST));
    fs::remove_dir_all(dir).map_err(Error::io("remove", dir))
}
