//! A diff as text for a terminal.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::fmt::{self};
use std::path::Path;

use anstyle::{AnsiColor, Style};

use super::{Diff, Entry, Status};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const GREEN: Style = AnsiColor::Green.on_default();
const RED: Style = AnsiColor::Red.on_default();
const YELLOW: Style = AnsiColor::Yellow.on_default();
const CYAN: Style = AnsiColor::Cyan.on_default();

/// Makes one line of text safe for a terminal.
type Escape = fn(&str) -> Cow<str>;

impl Diff {
    /// A line for each path, with ANSI colours.
    pub fn summary(&self, escape: Escape) -> impl fmt::Display {
        fmt::from_fn(move |f| self.write_summary(f, escape))
    }

    /// The unified diff, with ANSI colours.
    pub fn patches(&self, escape: Escape) -> impl fmt::Display {
        fmt::from_fn(move |f| self.files.iter().try_for_each(|entry| entry.write_patch(f, escape)))
    }

    fn write_summary(&self, f: &mut fmt::Formatter, escape: Escape) -> fmt::Result {
        let paths = self.files.iter().flat_map(|entry| entry.renamed_from.iter().chain([&entry.path]));
        let parents: HashSet<_> = paths.filter_map(|path| Path::new(path).parent()).collect();
        let mut counted = BTreeMap::<&str, usize>::new();
        for entry in &self.files {
            if let Some(dir) = &entry.counted_under {
                *counted.entry(dir).or_default() += 1;
            } else if !(entry.is_dir() && entry.status != Status::Modified && parents.contains(Path::new(&entry.path)))
            {
                entry.summarise(f, escape)?;
            }
        }
        for (dir, count) in counted {
            writeln!(f, "{DIM}git       {}/ ({count} of git's own files){DIM:#}", escape(dir))?;
        }
        Ok(())
    }
}

impl Entry {
    fn is_dir(&self) -> bool {
        self.before.iter().chain(&self.after).all(|state| state.r#type == "directory")
    }

    fn summarise(&self, f: &mut fmt::Formatter, escape: Escape) -> fmt::Result {
        let (colour, word) = match self.status {
            Status::Created => (GREEN, "created"),
            Status::Modified => (YELLOW, "modified"),
            Status::Deleted => (RED, "deleted"),
            Status::Renamed => (CYAN, "renamed"),
        };
        write!(f, "{colour}{word:9}{colour:#} ")?;
        if let Some(from) = &self.renamed_from {
            write!(f, "{} -> ", escape(from))?;
        }
        write!(f, "{}{}", escape(&self.path), if self.is_dir() { "/" } else { "" })?;
        if let Some(patch) = &self.patch {
            let count = |sign| patch.lines().filter(|line| line.starts_with(sign)).count();
            write!(f, "  {GREEN}+{}{GREEN:#} {RED}-{}{RED:#}", count('+'), count('-'))?;
        }
        match (&self.before, &self.after) {
            (Some(a), Some(b)) if a.r#type != b.r#type => write!(f, "  ({} -> {})", a.r#type, b.r#type)?,
            (Some(a), Some(b)) if a.mode != b.mode => write!(f, "  (mode {} -> {})", a.mode, b.mode)?,
            _ => {}
        }
        if let Some(omitted) = self.omitted {
            write!(f, "  ({})", omitted.explain())?;
        }
        writeln!(f)
    }

    fn write_patch(&self, f: &mut fmt::Formatter, escape: Escape) -> fmt::Result {
        let Some(patch) = &self.patch else { return Ok(()) };
        writeln!(f)?;
        for (marks, prefix, state) in [("---", "a/", &self.before), ("+++", "b/", &self.after)] {
            let (prefix, path) = match state {
                None => ("", "/dev/null"),
                Some(_) => (if self.path.starts_with('/') { "" } else { prefix }, &*self.path),
            };
            writeln!(f, "{BOLD}{marks} {prefix}{}{BOLD:#}", escape(path))?;
        }
        for line in patch.split_terminator('\n') {
            let style = match line.as_bytes().first() {
                Some(b'+') => GREEN,
                Some(b'-') => RED,
                Some(b'@') => CYAN,
                _ => Style::new(),
            };
            writeln!(f, "{style}{}{style:#}", line.split('\t').map(escape).collect::<Vec<_>>().join("\t"))?;
        }
        Ok(())
    }
}
