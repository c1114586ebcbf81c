//! The holder's stock of waiting jails.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use super::holder::Ask;
use super::standby::{Basis, Key, Spare};
use crate::frames;

/// An agent's commands mostly have one of two grants: to read the workspace, or to change it.
const MOST_KINDS: usize = 3;
const MOST_MISSES: usize = 16;
const UNUSED_FOR: Duration = Duration::from_secs(10 * 60);

/// The most recently wanted come last.
#[derive(Default)]
pub struct Shelf {
    pub kinds: Vec<Kind>,
    missed: VecDeque<Key>,
}

pub struct Kind {
    key: Key,
    /// Closing it ends the process that builds them.
    pub nursery: UnixStream,
    pub layout: Option<Vec<OsString>>,
    pub stock: Stock,
    wanted: Instant,
}

pub enum Stock {
    Out,
    Ordered,
    Ready(Spare),
}

pub enum Found {
    Spare(Spare),
    /// It has been missed before, so it is worth keeping one ready.
    Wanted,
    Nothing,
}

impl Shelf {
    pub fn take(&mut self, key: Key) -> Found {
        let Some(at) = self.kinds.iter().position(|kind| kind.key == key) else {
            if let Some(at) = self.missed.iter().position(|missed| *missed == key) {
                self.missed.remove(at);
                return Found::Wanted;
            }
            self.missed.truncate(MOST_MISSES - 1);
            self.missed.push_front(key);
            return Found::Nothing;
        };
        let mut kind = self.kinds.remove(at);
        let (found, stock) = match kind.stock {
            Stock::Ready(spare) => (Found::Spare(spare), Stock::Out),
            other => (Found::Nothing, other),
        };
        (kind.stock, kind.wanted) = (stock, Instant::now());
        self.kinds.push(kind);
        found
    }

    /// The key that a run with this basis will most likely come to. A wrong guess costs that kind its waiting jail.
    pub fn guess(&self, basis: Basis) -> Option<Key> {
        self.kinds.iter().map(|kind| kind.key).rfind(|key| key.basis == basis)
    }

    pub fn enlist(&mut self, key: Key, nursery: UnixStream, layout: Option<Vec<OsString>>) {
        self.kinds.retain(|kind| kind.key != key);
        self.kinds.drain(..self.kinds.len().saturating_sub(MOST_KINDS - 1));
        self.kinds.push(Kind { key, nursery, layout, stock: Stock::Out, wanted: Instant::now() });
    }

    /// Hears the nurseries that are `ready`, and lets go of those that have gone or are not used.
    pub fn restock(&mut self, ready: &[bool]) {
        let mut ready = ready.iter();
        self.kinds.retain_mut(|kind| {
            if ready.next() == Some(&true) {
                let Ok((Ask::Offer, sockets)) = frames::receive(&kind.nursery) else { return false };
                kind.stock = Stock::Ready(sockets.into());
            }
            kind.wanted.elapsed() < UNUSED_FOR
        });
    }
}
