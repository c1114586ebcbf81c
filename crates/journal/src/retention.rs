//! Keeps the journal under its size and age caps.
//!
//! A running total makes the usual case one small read and write. Only a full journal, or the first run in an hour
//! to change something, looks at the other runs.

use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use rustix::fs::{self, AtFlags, OFlags};

use crate::Settings;
use crate::format::{self, Reader};
use crate::node::Time;
use crate::run::{LOG, RunInfo, RunKey};
use crate::store::Store;

/// The total size, and the time of the last sweep.
const USAGE: &str = "usage";
/// Locked by a sweep and by an undo, so that neither meets the other.
pub const BUSY: &str = "busy";
/// The turns and sessions that have most recently lost a run, so that what is left is not taken for the whole.
const DROPPED: &str = "dropped";
const DROPPED_KEPT: usize = 500;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60 * 60);

/// Counts a run that has just been sealed, and clears away old runs if that is due.
pub fn account(store: &Store, settings: &Settings, newest: RunKey) -> io::Result<()> {
    let size = size_of(store, newest)?;
    let file = store.file(USAGE, OFlags::RDWR | OFlags::CREATE)?;
    file.lock()?;
    let stored = Reader::new((&file).take(64)).and_then(|mut reader| reader.read::<(u64, Time)>());
    let (mut total, mut swept) = stored.ok().flatten().unwrap_or((0, Time(0)));
    total += size;
    let now = Time::now();
    if total > settings.max_size || swept.plus(SWEEP_INTERVAL.min(settings.max_age)) < now {
        let busy = store.file(BUSY, OFlags::RDWR | OFlags::CREATE)?;
        if busy.try_lock().is_ok() {
            (total, swept) = (sweep(store, settings, newest)?, now);
        }
    }
    let mut bytes = format::VERSION.to_vec();
    format::encode(&(total, swept), &mut bytes)?;
    file.write_all_at(&bytes, 0)
}

/// Removes the oldest runs, and returns the size of the rest.
fn sweep(store: &Store, settings: &Settings, newest: RunKey) -> io::Result<u64> {
    let runs: Vec<_> = store.runs()?.into_iter().map(|run| (run, size_of(store, run).unwrap_or(0))).collect();
    let mut total: u64 = runs.iter().map(|(_, size)| size).sum();
    // Going well under the cap keeps a full journal from being swept at every run.
    let goal = if total > settings.max_size { settings.max_size / 5 * 4 } else { total };
    let now = Time::now();
    let mut lost = Vec::new();
    for (run, size) in runs {
        let expired = run.started.plus(settings.max_age) < now;
        if run == newest || !(expired || total > goal) {
            continue;
        }
        let log = store.file(&run.file(LOG), OFlags::RDONLY);
        let info = store
            .header(run)
            .map(|header| header.info)
            .filter(|info| info.session != info.call || info.turn != info.call);
        if log.as_ref().map_or(true, |log| log.try_lock().is_ok()) && store.remove_run(run).is_ok() {
            total -= size;
            lost.extend(info.map(|info| RunInfo { call: String::new(), command: String::new(), ..info }));
        }
    }
    if !lost.is_empty() {
        let mut all = [dropped(store), lost].concat();
        all.dedup();
        let mut bytes = format::VERSION.to_vec();
        format::encode(&&all[all.len().saturating_sub(DROPPED_KEPT)..], &mut bytes)?;
        store.publish(DROPPED, |file| file.write_all(&bytes))?;
    }
    Ok(total)
}

pub fn dropped(store: &Store) -> Vec<RunInfo> {
    let read = || Reader::new(store.file(DROPPED, OFlags::RDONLY)?)?.read();
    read().ok().flatten().unwrap_or_default()
}

/// The space that a run takes on disk.
fn size_of(store: &Store, run: RunKey) -> io::Result<u64> {
    let mut names = store.names(&run.to_string())?;
    names.push(".".to_owned());
    let sizes = names.iter().filter_map(|name| fs::statat(store, run.file(name), AtFlags::empty()).ok());
    Ok(sizes.map(|stat| stat.st_blocks as u64 * 512).sum())
}
