//! The open copies of covered files. `cp` and its like skip a file whose descriptor is not of what they saw at its
//! path, so `fstat` describes a copy as the file that it stands for, with its own size. So does `lstat`, or git would
//! note the real file as unchanged, and hide its edits from the user's git.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;

use rustix::fs::{FileType, Stat};
use rustix::io::Result;

use crate::broker::call::{At, Subject};
use crate::broker::caller::Caller;
use crate::broker::resolve::Walk;
use crate::broker::{Broker, Reply};
use crate::paths::{self, Inode};
use crate::view::{Cover, Node};

/// Programs ask just after they open, so the oldest are forgotten.
const MOST: usize = 256;

#[derive(Default)]
pub struct Copies(VecDeque<(Inode, Stat)>);

impl Copies {
    pub fn add(&mut self, copy: &OwnedFd, original: Stat) -> Result<()> {
        let own = rustix::fs::fstat(copy)?;
        self.0.push_front((Inode::of(&own), resized(original, own.st_size)));
        self.0.truncate(MOST);
        Ok(())
    }

    fn find(&self, caller: &Caller, number: i32) -> Option<&Stat> {
        self.0.front()?;
        let file = Inode::of(&rustix::fs::fstat(caller.file(number).ok()?).ok()?);
        self.0.iter().find(|(copy, _)| *copy == file).map(|(_, stat)| stat)
    }
}

/// Size and time never both stay as they are, since those are what git compares.
fn resized(mut stat: Stat, size: i64) -> Stat {
    if stat.st_size == size {
        stat.st_mtime = stat.st_mtime.saturating_sub(1);
    }
    (stat.st_size, stat.st_blocks) = (size, (size + 511) / 512);
    stat
}

impl Broker<'_, '_> {
    pub(in crate::broker) fn describe(
        &self,
        caller: &Caller,
        subject: Option<Subject>,
        answer_at: u64,
    ) -> Result<Reply> {
        let stat = self.unmounted.as_ref().and_then(|own| match subject? {
            Subject::Descriptor { number, .. } => own.copies.find(caller, number).copied(),
            Subject::Path { at, follow: false } => self.describe_masked(caller, &at),
            Subject::Path { .. } => None,
        });
        match stat {
            Some(stat) => toprope_sys::memory::write_stat(caller.thread, answer_at, &stat).map(|()| Reply::Done),
            None => Ok(Reply::Continue),
        }
    }

    fn describe_masked(&self, caller: &Caller, at: &At) -> Option<Stat> {
        self.unmounted.as_ref()?.masked_names.contains(paths::of(&at.path).file_name()?).then_some(())?;
        let object = Walk::new(caller, &self.names, None).place(at, false).ok()?.object().ok()?;
        let is_masked =
            matches!(self.view.enclosing(object.path.as_ref()?), Some((_, Node::Cover(Cover::Masked { .. }))));
        (is_masked && paths::kind(&object.stat) == FileType::RegularFile).then_some(())?;
        Some(resized(object.stat, self.covered_content(&object)?.ok()?.len() as i64))
    }
}
