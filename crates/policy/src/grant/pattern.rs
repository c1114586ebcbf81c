//! Wildcard patterns over absolute paths.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use serde::{Serialize, Serializer};

use super::{beneath, normalised};

pub use glob::PatternError;

const OPTIONS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: false };

/// A literal directory and, beneath it, an optional pattern with `*`, `?`, `[…]` and `**`.
/// Matching a directory matches everything in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PathPattern {
    base: PathBuf,
    rest: Option<Pattern>,
    /// `*` also matches `/`.
    spans: bool,
}

impl PathPattern {
    /// `pattern` taken from `base`, whose own characters are never wildcards.
    pub fn new(base: &Path, pattern: &str) -> Result<Self, PatternError> {
        let mut parts: Vec<&str> = pattern.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        while parts.last() == Some(&"**") {
            parts.pop();
        }
        let literal = parts.iter().take_while(|part| !part.contains(['*', '?', '['])).count();
        let mut base = base.to_owned();
        for part in parts.drain(..literal) {
            if part == ".." {
                base.pop();
            } else {
                base.push(part);
            }
        }
        let rest = (!parts.is_empty()).then(|| Pattern::new(&parts.join("/"))).transpose()?;
        Ok(Self { base, rest, spans: false })
    }

    /// Like [`Self::new`], but `*` is the only wildcard, and it also matches `/`.
    pub fn spanning(base: &Path, pattern: &str) -> Result<Self, PatternError> {
        let (directory, rest) =
            pattern.split_at(pattern.find('*').map_or(pattern.len(), |star| pattern[..star].rfind('/').unwrap_or(0)));
        let base = normalised(&base.join(directory.trim_start_matches('/')));
        let parts = rest.split('/').map(|part| match part {
            "**" => part.to_owned(),
            _ => part.split('*').map(Pattern::escape).collect::<Vec<_>>().join("*").replace("**", "*"),
        });
        let rest = parts.collect::<Vec<_>>().join("/");
        Ok(Self { spans: true, ..Self::new(&base, if rest.trim_matches('/') == "*" { "" } else { &rest })? })
    }

    /// Exactly this path, and all that is beneath it.
    pub fn literal(base: PathBuf) -> Self {
        Self { base, rest: None, spans: false }
    }

    /// The same pattern beneath another base.
    pub fn rebased(self, base: PathBuf) -> Self {
        Self { base, ..self }
    }

    /// The deepest path that holds every match.
    pub fn base(&self) -> &Path {
        &self.base
    }

    /// How many levels below the base a match can start; `None` if there is no bound.
    pub fn depth(&self) -> Option<usize> {
        let Some(rest) = &self.rest else { return Some(0) };
        (!self.spans && !rest.as_str().contains("**")).then(|| rest.as_str().split('/').count())
    }

    /// The highest of `path` and its parents that the pattern matches.
    pub fn matched_root<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let within = path.ancestors().take_while(|parent| beneath(parent, &self.base).is_some());
        within.filter(|parent| self.matches(parent)).last()
    }

    /// Whether it matches `path` itself, whatever its parents.
    pub fn matches(&self, path: &Path) -> bool {
        let options = MatchOptions { require_literal_separator: !self.spans, ..OPTIONS };
        beneath(path, &self.base).is_some_and(|relative| match &self.rest {
            Some(rest) => !relative.as_os_str().is_empty() && rest.matches_with(&relative.to_string_lossy(), options),
            None => true,
        })
    }
}

impl Serialize for PathPattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.rest {
            Some(rest) => serializer.collect_str(&self.base.join(rest.as_str()).display()),
            None => serializer.collect_str(&self.base.display()),
        }
    }
}
