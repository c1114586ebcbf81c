//! The open copies of covered files. `cp` and its like skip a file whose descriptor is not of what they saw at its
//! path, so `fstat` describes a copy as the file that it stands for, with its own size.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;

use rustix::fs::Stat;
use rustix::io::Result;

use crate::broker::caller::Caller;
use crate::broker::{Broker, Reply};
use crate::paths::Inode;

/// Programs ask just after they open, so the oldest are forgotten.
const MOST: usize = 256;

#[derive(Default)]
pub struct Copies(VecDeque<(Inode, Stat)>);

impl Copies {
    pub fn add(&mut self, copy: &OwnedFd, mut original: Stat) -> Result<()> {
        let own = rustix::fs::fstat(copy)?;
        (original.st_size, original.st_blocks) = (own.st_size, own.st_blocks);
        self.0.push_front((Inode::of(&own), original));
        self.0.truncate(MOST);
        Ok(())
    }

    fn find(&self, caller: &Caller, number: i32) -> Option<&Stat> {
        self.0.front()?;
        let file = Inode::of(&rustix::fs::fstat(caller.file(number).ok()?).ok()?);
        self.0.iter().find(|(copy, _)| *copy == file).map(|(_, stat)| stat)
    }
}

impl Broker<'_, '_> {
    pub(in crate::broker) fn describe(&self, caller: &Caller, number: Option<i32>, answer_at: u64) -> Result<Reply> {
        match self.unmounted.as_ref().and_then(|own| own.copies.find(caller, number?)) {
            Some(stat) => toprope_sys::memory::write_stat(caller.thread, answer_at, stat).map(|()| Reply::Done),
            None => Ok(Reply::Continue),
        }
    }
}
