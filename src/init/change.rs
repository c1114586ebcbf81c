//! One file's change, shown and then made whole.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use toprope_gate::journal::hunks;

use crate::hosts::read_optional;
use crate::output::{Failure, print};

/// Lines of a diff, past which it is only counted.
const MOST_SHOWN: usize = 90;

pub struct Change {
    path: PathBuf,
    old: Option<String>,
    new: Option<String>,
}

impl Change {
    /// `None` is no file.
    pub fn between(path: &Path, old: Option<String>, new: Option<String>) -> Option<Self> {
        (old != new).then(|| Self { path: path.to_owned(), old, new })
    }

    pub fn show(&self) -> io::Result<()> {
        let (old, new) = match (&self.old, &self.new) {
            (_, None) => return print(format_args!("Remove {}", self.path.display())),
            (old, Some(new)) => (old.as_deref(), new),
        };
        print(format_args!("{} {}", if old.is_some() { "Change" } else { "Create" }, self.path.display()))?;
        let diff = hunks(old.unwrap_or_default(), new, 1);
        let lines: Vec<_> = diff.lines().filter(|line| !line.starts_with(['@', '\\'])).collect();
        lines.iter().take(MOST_SHOWN).try_for_each(|line| print(format_args!("  {}", line.replace('\t', "    "))))?;
        match lines.len().saturating_sub(MOST_SHOWN) {
            0 => Ok(()),
            more => print(format_args!("  … and {more} more lines")),
        }
    }

    /// A `shared` file is one that every user must be able to read.
    pub fn make(&self, shared: bool) -> Result<(), Failure> {
        // A running agent may have saved the file while a person was being asked.
        if read_optional(&self.path)? != self.old {
            let path = self.path.display();
            return Err(Failure::Invalid(format!(
                "{path} has changed meanwhile, and is left as it is; run this again"
            )));
        }
        self.write(shared).map_err(|error| {
            let hint = if shared && error.kind() == io::ErrorKind::PermissionDenied { "; run it as root" } else { "" };
            Failure::Invalid(format!("cannot change {}: {error}{hint}", self.path.display()))
        })
    }

    fn write(&self, shared: bool) -> io::Result<()> {
        // A link into someone's dotfiles stays a link.
        let path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        let new = match &self.new {
            Some(new) => new,
            None if self.path.is_symlink() && path.extension().is_some_and(|own| own == "json") => "{}\n",
            None => return fs::remove_file(&self.path),
        };
        let dir = path.parent().unwrap_or(&path);
        let missing: Vec<_> = dir.ancestors().take_while(|dir| !dir.exists()).collect();
        DirBuilder::new().recursive(true).mode(0o755).create(dir)?;
        for dir in missing.into_iter().filter(|_| shared) {
            fs::set_permissions(dir, Permissions::from_mode(0o755))?;
        }
        let mut draft = tempfile::NamedTempFile::new_in(dir)?;
        draft.write_all(new.as_bytes())?;
        draft
            .as_file()
            .set_permissions(path.metadata().map_or(Permissions::from_mode(0o644), |old| old.permissions()))?;
        draft.as_file().sync_data()?;
        draft.persist(&path).map(drop).map_err(|failure| failure.error)
    }
}
