//! A paused rebase is a script, which the user's next `git rebase --continue` runs on the host.
//! Inside, git may use every command. What the run leaves behind is disarmed when it ends.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rustix::fs::{AtFlags, FileType};
use rustix::io::Result;

use super::record::Change;
use super::resolve::Entry;
use super::{Broker, git};
use crate::Version;
use crate::refusal::Objection;

const SIZE_LIMIT: usize = 16 << 20;
const STRATEGIES: [&str; 6] = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];

/// Whether a line of a file makes git run a program.
type Test = fn(&[u8]) -> bool;

/// By directory in the git directory.
const SCRIPTS: [(&str, &str, Test); 3] = [
    ("rebase-merge", "git-rebase-todo", |line| words(line).next().is_some_and(|word| word == b"x" || word == b"exec")),
    ("rebase-merge", "strategy", |line| !is_built_in(line.trim_ascii())),
    ("sequencer", "opts", |line| {
        let line = line.to_ascii_lowercase();
        line.contains_str("strategy")
            && !line.contains_str("strategy-option")
            && !words(&line).last().is_some_and(is_built_in)
    }),
];

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

fn is_built_in(strategy: &[u8]) -> bool {
    STRATEGIES.iter().any(|name| name.as_bytes() == strategy)
}

/// Each script that the run may have changed, as it was before.
#[derive(Clone, Default)]
pub struct Scripts(BTreeMap<PathBuf, (Vec<u8>, Test)>);

impl Scripts {
    pub fn before_change(&mut self, path: &Path) {
        for dir in git::named(path, &["rebase-merge", "sequencer"]) {
            let Some(git_dir) = dir.parent().filter(|git_dir| git::is_watched(git_dir)) else { continue };
            for (dir, name, test) in SCRIPTS {
                let read = |script: &PathBuf| (toprope_git::file::read(script, SIZE_LIMIT).unwrap_or_default(), test);
                self.0.entry(git_dir.join(dir).join(name)).or_insert_with_key(read);
            }
        }
    }
}

impl Broker<'_, '_> {
    pub(super) fn disarm_scripts(&mut self) {
        for (script, (before, runs)) in std::mem::take(&mut self.scripts.0) {
            let reason = match self.disarm(&script, &before, runs) {
                Ok(false) | Err(rustix::io::Errno::NOENT) => continue,
                Ok(true) => "git would run them outside the jail, so they are commented out".into(),
                Err(error) => format!("it could not be checked ({error}), so read it before git continues"),
            };
            let objection = Objection::new("jail.git", reason).unless("finish the rebase in one command");
            self.refuse(objection, "leave commands in", &script);
        }
    }

    /// Returns whether it had to.
    fn disarm(&mut self, script: &Path, before: &[u8], runs: Test) -> Result<bool> {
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
        let is_planted = |line: &[u8]| runs(line) && !before.lines().any(|known| known == line);
        let comment = |line: &[u8]| if is_planted(line.trim_ascii_end()) { &b"# "[..] } else { b"" };
        let bytes: Vec<u8> =
            old.bytes.lines_with_terminator().flat_map(|line| [comment(line), line]).flatten().copied().collect();
        let changed = bytes != old.bytes;
        if changed || entry.stat.is_some_and(|stat| stat.st_nlink > 1) {
            self.publish(&entry, &Version { bytes, ..old }, None)?;
        }
        Ok(changed)
    }
}
