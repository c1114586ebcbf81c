//! The moment at which a command ends and leaves processes behind. What it did so far becomes a finished run, which can
//! be shown and undone, and what they go on to do is recorded apart.

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Result;
use toprope_journal::Recorder;
use toprope_policy::grant::Rights;
use toprope_sys::notify::Listener;

use super::affinity::Affinity;
use super::judge::Leave;
use super::{Broker, Change, Record};
use crate::channel::Account;
use crate::{Ending, paths};

impl Broker<'_, '_> {
    /// As [`Self::serve`], but returns true as soon as `bell` is readable.
    pub fn serve_until(&mut self, listener: &Arc<Listener>, bell: BorrowedFd) -> Result<bool> {
        let mut affinity = Affinity::default();
        loop {
            let mut ready = [PollFd::new(&bell, PollFlags::IN), PollFd::new(&**listener, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None))?;
            if !ready[0].revents().is_empty() {
                return Ok(true);
            }
            if !self.serve_one(listener, &mut affinity)? {
                return Ok(false);
            }
        }
    }

    /// Closes the command's account. `recorder` takes the changes from here on.
    pub fn recede(&mut self, ending: Ending, recorder: Recorder) -> Account {
        let held = self.pause_staging();
        // Git's files stay under watch, since a process may hold one open.
        let scripts = self.scripts.clone();
        self.disarm_scripts();
        self.scripts = scripts;
        let account = Account { ending, held, authored: self.finish_remarks(false), touched: Vec::new() };
        self.remarks.forget_told();
        if let Record::Journal(current) = &mut *Record::lock(self.record) {
            **current = recorder;
        }
        // A write through a descriptor is not trapped, and would look like someone else's.
        for path in open_for_writing() {
            if matches!(self.consider(Rights::WRITE, &path), Ok(Leave::Granted)) && path.is_file() {
                let _ = self.note(Change::Write, &path);
            }
        }
        self.names.end_turn();
        account
    }
}

fn open_for_writing() -> BTreeSet<PathBuf> {
    let entries = |dir: PathBuf| paths::walk(&dir, Some(1)).map(walkdir::DirEntry::into_path);
    let is_command = |dir: &PathBuf| super::resolve::process_of(dir) == Some(super::resolve::Process::Commands);
    let descriptors = entries(Path::new("/proc").into()).filter(is_command).flat_map(|dir| entries(dir.join("fd")));
    // The mode of such a link is how the descriptor was opened.
    let writes = |link: &PathBuf| link.symlink_metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0);
    descriptors.filter(writes).filter_map(|link| link.read_link().ok()).filter(|path| path.is_absolute()).collect()
}
