//! Keeps the journal under its size and age caps.
//!
//! A running total makes the usual case one small read and write. The first run in an hour to change something lists
//! the others, and opens those that have expired. Only a full journal is measured anew, which then frees a fifth of it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use rustix::fs::{self, AtFlags, OFlags};

use crate::format::{self, Reader};
use crate::index::{self, List};
use crate::node::Time;
use crate::run::{LOG, RunInfo, RunKey};
use crate::store::Store;
use crate::{Run, Settings};

/// The total size, and the time of the last sweep. Its lock also covers writing the index.
const USAGE: &str = "usage";
/// Locked by a sweep and by an undo, so that neither meets the other.
pub const BUSY: &str = "busy";
/// The turns and sessions that have most recently lost a run, so that what is left is not taken for the whole.
const DROPPED: &str = "dropped";
const DROPPED_KEPT: usize = 500;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60 * 60);
/// In place of the last sweep's time, if there was none or it was cut short.
const NEVER: Time = Time(0);
/// About what a run adds to the index: the block that the list of its ID takes.
const INDEX_SHARE: u64 = 4096;

/// Holds the lock until dropped.
struct Usage {
    file: File,
    total: u64,
    swept: Time,
}

impl Usage {
    /// Counts a sealed run and puts it in the index.
    fn adding(store: &Store, key: RunKey) -> io::Result<Option<Self>> {
        // A run that changed nothing is gone.
        let Some(header) = store.header(key) else { return Ok(None) };
        let file = store.file(USAGE, OFlags::RDWR | OFlags::CREATE)?;
        file.lock()?;
        let stored = Reader::new((&file).take(64)).and_then(|mut reader| reader.read::<(u64, Time)>());
        let (total, swept) = stored.ok().flatten().unwrap_or((0, NEVER));
        let usage = Self { file, total: total + size_of(store, key)?, swept };
        let run = Run { key, header, outcome: store.outcome(key)? };
        // On a full disk it stays marked and is found that way, and a sweep must still take place.
        let _ = usage.save().and_then(|()| index::add(store, &run)).and_then(|()| store.mark_finished(key));
        Ok(Some(usage))
    }

    fn save(&self) -> io::Result<()> {
        let mut bytes = format::VERSION.to_vec();
        format::encode(&(self.total, self.swept), &mut bytes)?;
        self.file.write_all_at(&bytes, 0)
    }
}

/// Counts a run that has just been sealed, and clears away old runs if that is due.
pub fn account(store: &Store, settings: &Settings, newest: RunKey) -> io::Result<()> {
    let Some(mut usage) = Usage::adding(store, newest)? else { return Ok(()) };
    let now = Time::now();
    if usage.total > settings.max_size || usage.swept.plus(SWEEP_INTERVAL.min(settings.max_age)) < now {
        let busy = store.file(BUSY, OFlags::RDWR | OFlags::CREATE)?;
        if busy.try_lock().is_ok() {
            let known = (std::mem::replace(&mut usage.swept, NEVER) != NEVER).then_some(usage.total);
            let _ = usage.save();
            (usage.total, usage.swept) = (sweep(store, settings, newest, known)?, now);
            usage.save()?;
        }
    }
    Ok(())
}

/// Counts a killed run that a reader has sealed. It clears nothing away from under that reader.
pub fn account_late(store: &Store, run: RunKey) -> io::Result<()> {
    Usage::adding(store, run).map(drop)
}

/// Removes the oldest runs, and returns the size of the rest. `known` is the running total, if it can be trusted.
fn sweep(store: &Store, settings: &Settings, newest: RunKey, known: Option<u64>) -> io::Result<u64> {
    let size = |run: &RunKey| size_of(store, *run).unwrap_or(0);
    let (mut runs, unfinished) = (store.runs()?, store.unfinished()?);
    let uncounted: u64 = unfinished.iter().map(size).sum();
    let known = known.filter(|total| total + uncounted <= settings.max_size);
    let mut total = known.unwrap_or_else(|| runs.iter().map(size).sum());
    // Going well under the cap keeps a full journal from being swept at every run.
    let goal = if total > settings.max_size { settings.max_size / 5 * 4 } else { total };
    let mut lists = if known.is_some() { BTreeSet::new() } else { List::all(store)? };
    let now = Time::now();
    let mut lost = Vec::new();
    runs.retain(|&run| {
        let expired = run.started.plus(settings.max_age) < now;
        if run == newest || !(expired || total > goal) {
            return true;
        }
        let log = store.file(&run.file(LOG), OFlags::RDONLY);
        let info = store.header(run).map(|header| header.info);
        let is_counted = known.is_none() || info.is_some() && !unfinished.contains(&run);
        let counted = if is_counted { size(&run) } else { 0 };
        if log.as_ref().is_ok_and(|log| log.try_lock().is_err()) || store.remove_run(run).is_err() {
            return true;
        }
        total = total.saturating_sub(counted);
        lists.extend(info.iter().flat_map(|info| List::holding(store, info)));
        let info = info.filter(|info| info.session != info.call || info.turn != info.call);
        lost.extend(info.map(|info| RunInfo { call: String::new(), command: String::new(), ..info }));
        false
    });
    if !lost.is_empty() {
        let mut all = [dropped(store), lost].concat();
        all.dedup();
        let mut bytes = format::VERSION.to_vec();
        format::encode(&&all[all.len().saturating_sub(DROPPED_KEPT)..], &mut bytes)?;
        store.publish(DROPPED, |file| file.write_all(&bytes))?;
    }
    for list in lists.iter().rev() {
        // An entry that outlasts its run does no harm.
        let _ = list.retain(store, &runs);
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
    Ok(sizes.map(|stat| stat.st_blocks as u64 * 512).sum::<u64>() + INDEX_SHARE)
}
