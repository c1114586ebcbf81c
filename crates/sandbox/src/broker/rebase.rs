//! A paused rebase is a script, which the user's next `git rebase --continue` runs on the host.
//! Inside, git may use every command. What the run leaves behind is disarmed when it ends.

mod script;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType};
use rustix::io::Result;

use self::script::Script;
use super::record::Change;
use super::resolve::Entry;
use super::{Broker, git};
use crate::Version;
use crate::refusal::Objection;

const SIZE_LIMIT: usize = 16 << 20;

/// Each script that the run may have changed, as it was before.
#[derive(Clone, Default)]
pub struct Scripts(BTreeMap<PathBuf, (Vec<u8>, Script)>);

impl Scripts {
    pub fn before_change(&mut self, path: &Path) {
        for dir in git::named(path, &["rebase-merge", "sequencer"]) {
            let Some(git_dir) = dir.parent().filter(|git_dir| git::is_watched(git_dir)) else { continue };
            for kind in Script::ALL {
                let read = |script: &PathBuf| (toprope_git::file::read(script, SIZE_LIMIT).unwrap_or_default(), kind);
                self.0.entry(git_dir.join(kind.path())).or_insert_with_key(read);
            }
        }
    }
}

impl Broker<'_, '_> {
    pub(super) fn disarm_scripts(&mut self) {
        for (script, (before, kind)) in std::mem::take(&mut self.scripts.0) {
            let reason = match self.disarm(&script, &before, kind) {
                Ok(false) | Err(rustix::io::Errno::NOENT) => continue,
                Ok(true) => "git would run them outside the jail, so they are disabled".into(),
                Err(error) => format!("it could not be checked ({error}), so read it before git continues"),
            };
            let objection = Objection::new("jail.git", reason).unless("finish the rebase in one command");
            self.refuse(objection, "leave commands in", &script);
        }
    }

    /// Returns whether it had to.
    fn disarm(&mut self, script: &Path, before: &[u8], kind: Script) -> Result<bool> {
        // Through a link, a later run could edit the script under an ordinary name.
        for path in [script.parent().unwrap_or(script), script] {
            let entry = Entry::at(path)?;
            if entry.kind() == Some(FileType::Symlink) {
                self.note(Change::Remove, path)?;
                return rustix::fs::unlinkat(&entry.dir, &entry.name, AtFlags::empty()).map(|()| true);
            }
        }
        let entry = Entry::at(script)?;
        let old = self.read_version(&entry)?;
        let bytes = kind.disarmed(&old.bytes, before);
        let changed = bytes != old.bytes;
        if changed || entry.stat.is_some_and(|stat| stat.st_nlink > 1) {
            self.publish(&entry, &Version { bytes, ..old }, None)?;
        }
        Ok(changed)
    }
}
