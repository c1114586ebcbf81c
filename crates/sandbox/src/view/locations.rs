//! Expands the entries of `data/view.txt`.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use toprope_policy::grant::beneath;
use toprope_policy::list;

use super::DATA;
use crate::environment::Variables;
use crate::paths;

/// Listing a fuller home would cost more than it saves.
const MOST_IN_HOME: usize = 256;

pub struct Locations<'a> {
    variables: &'a Variables,
    home: &'a Path,
    sections: Vec<(&'static str, Vec<&'static str>)>,
    /// In lower case, if it can be listed.
    in_home: Option<HashSet<OsString>>,
}

impl<'a> Locations<'a> {
    pub fn new(variables: &'a Variables, home: &'a Path) -> Self {
        let mut sections: Vec<(_, Vec<_>)> = Vec::new();
        for (heading, entry) in list::entries(DATA) {
            match sections.last_mut().filter(|(last, _)| *last == heading) {
                Some((_, entries)) => entries.push(entry),
                None => sections.push((heading, vec![entry])),
            }
        }
        let names = |listing: std::fs::ReadDir| {
            listing.take(MOST_IN_HOME).map(|entry| Some(entry.ok()?.file_name().to_ascii_lowercase())).collect()
        };
        let in_home = home.read_dir().ok().and_then(names).filter(|names: &HashSet<_>| names.len() < MOST_IN_HOME);
        Self { variables, home, sections, in_home }
    }

    /// False only if `path` surely does not exist. Most of the places that tools may use in a home do not.
    pub fn may_exist(&self, path: &Path) -> bool {
        let top = beneath(path, self.home).and_then(|rest| paths::bytes(rest).split(|&byte| byte == b'/').next());
        let top = top.filter(|top| !matches!(*top, b"" | b"." | b".."));
        top.zip(self.in_home.as_ref())
            .is_none_or(|(top, names)| names.contains(&paths::of(top).as_os_str().to_ascii_lowercase()))
    }

    pub fn variable(&self, name: &str) -> Option<&'a OsStr> {
        self.variables.get(OsStr::new(name)).map(AsRef::as_ref).filter(|value: &&OsStr| !value.is_empty())
    }

    /// The entries under `heading`, as they are written.
    pub fn names(&self, heading: &str) -> impl Iterator<Item = &'static str> {
        self.sections.iter().filter(move |(under, _)| *under == heading).flat_map(|(_, entries)| entries).copied()
    }

    /// The paths under `heading`, without those whose variable has no value.
    pub fn section(&self, heading: &str) -> Vec<PathBuf> {
        let matches = |entry: &str| match entry.split_once("/*/") {
            Some((dir, rest)) => {
                Some(paths::walk(&self.expand(dir)?, Some(1)).map(|child| child.path().join(rest)).collect())
            }
            None => Some(vec![self.expand(entry)?]),
        };
        self.names(heading).filter_map(matches).flatten().collect()
    }

    pub fn expand(&self, entry: &str) -> Option<PathBuf> {
        let (first, rest) = entry.split_once('/').unwrap_or((entry, ""));
        let mut path = match first.strip_prefix('$') {
            Some(name) => self.variable(name).map(PathBuf::from).or_else(|| self.default(name))?,
            None if first == "~" => self.home.to_owned(),
            None => return Some(entry.into()),
        };
        path.extend((!rest.is_empty()).then_some(rest));
        Some(path)
    }

    fn default(&self, name: &str) -> Option<PathBuf> {
        self.expand(self.names("defaults").find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))?)
    }
}
