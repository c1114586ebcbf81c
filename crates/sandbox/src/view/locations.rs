//! Expands the entries of `data/view.txt`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use toprope_policy::list;

use super::DATA;
use crate::environment::Variables;
use crate::paths;

pub struct Locations<'a> {
    variables: &'a Variables,
    home: &'a Path,
    entries: Vec<(&'static str, &'static str)>,
}

impl<'a> Locations<'a> {
    pub fn new(variables: &'a Variables, home: &'a Path) -> Self {
        Self { variables, home, entries: list::entries(DATA).collect() }
    }

    pub fn variable(&self, name: &str) -> Option<&'a OsStr> {
        self.variables.get(OsStr::new(name)).map(AsRef::as_ref).filter(|value: &&OsStr| !value.is_empty())
    }

    /// The entries under `heading`, as they are written.
    pub fn names(&self, heading: &str) -> impl Iterator<Item = &'static str> {
        self.entries.iter().filter(move |(under, _)| *under == heading).map(|(_, entry)| *entry)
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
