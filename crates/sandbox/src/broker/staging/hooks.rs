//! Lets the installers of git hooks run to their end, so that all they change is held for one approval.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use rustix::fs::AtFlags;
use rustix::io::Result;
use toprope_git::config;
use toprope_policy::grant::protected;

use crate::broker::Broker;
use crate::broker::git::hook_names;
use crate::broker::record::Change;
use crate::broker::resolve::Entry;
use crate::{Held, Version, VersionKind};

const WHAT: &str = "git hooks";
const KEY: &str = "core.hookspath";
/// Git runs no hook that is not executable.
const BLANK: Version = Version { kind: VersionKind::File { mode: 0o644 }, bytes: Vec::new() };

#[derive(Default)]
pub struct Hooks {
    /// The repository's configuration, and the `core.hooksPath` that the command meant it to have.
    path: Option<(PathBuf, BString)>,
    blanks: Vec<PathBuf>,
}

fn without_key(content: &[u8]) -> Option<Vec<config::Entry>> {
    Some(config::parse(content).ok()?.into_iter().filter(|entry| entry.key != KEY).collect())
}

impl Broker<'_, '_> {
    /// Holds a change to the repository's configuration, if it only points git at a protected directory of hooks.
    pub(super) fn holds_hooks_path(&mut self, path: &Path, old: &[u8], new: &Version) -> bool {
        let is_own = self.guards().repository.as_ref().is_some_and(|own| own.common_dir.join("config") == path);
        let value = |content: &[u8]| config::parse(content).ok()?.into_iter().rfind(|entry| entry.key == KEY)?.value;
        // Whoever approves it must not thereby start hooks that a sandbox could write freely.
        let is_protected = |value: &BString| {
            let Ok(dir) = value.to_path().map(|dir| self.grant.workspace.join(dir)) else { return false };
            !value.contains_str("..")
                && !value.starts_with(b"/")
                && protected::find(&dir, &self.grant.workspace, &self.grant.dirs.home)
                    .is_some_and(|found| found.what == WHAT && !found.nested)
        };
        let wanted =
            value(&new.bytes).filter(|wanted| is_own && is_protected(wanted) && value(old).as_ref() != Some(wanted));
        let Some(wanted) = wanted.filter(|_| without_key(old) == without_key(&new.bytes)) else { return false };
        self.staging.hooks.path = Some((path.to_owned(), wanted));
        true
    }

    /// An installer looks at the hook that it has written before it makes it executable, so a blank stands there.
    pub(super) fn blank_new_hook(&mut self, entry: &Entry) -> Result<()> {
        let hooks = self.guards().repository.as_ref().map(|own| own.common_dir.join("hooks"));
        if entry.stat.is_none()
            && entry.path.parent() == hooks.as_deref()
            && hook_names().any(|name| entry.name == name.as_bytes())
        {
            self.publish(entry, &BLANK, None)?;
            self.staging.hooks.blanks.push(entry.path.clone());
        }
        Ok(())
    }

    /// Removes the blanks, and returns the change to the configuration as that stands now.
    pub(super) fn finish_hooks(&mut self) -> Option<Held> {
        let Hooks { path, blanks } = std::mem::take(&mut self.staging.hooks);
        for entry in blanks.iter().filter_map(|blank| Entry::at(blank).ok()) {
            if self.read_version(&entry).is_ok_and(|version| version == BLANK)
                && self.note(Change::Remove, &entry.path).is_ok()
            {
                let _ = rustix::fs::unlinkat(&entry.dir, &entry.name, AtFlags::empty());
            }
        }
        let (path, wanted) = path?;
        let Version { kind, bytes } = Entry::at(&path).and_then(|entry| self.read_version(&entry)).ok()?;
        let others = without_key(&bytes)?;
        let kept = if config::parse(&bytes).ok()? == others { bytes } else { config::render(&others) };
        let added = config::render(&[config::Entry::new("core.hooksPath", wanted)]);
        let bytes = [kept.strip_suffix(b"\n").unwrap_or(&kept), b"\n", &added].concat();
        Some(Held { path: path.into(), what: WHAT.into(), version: Some(Version { kind, bytes }) })
    }
}
