//! The `[journal]` and `[verify.NAME]` tables. The doc comments are the schema's descriptions.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::Policy;
use super::describe::toml_string;
use super::file::{Entries, duration, size};
use crate::diagnostic::{Diagnostic, Place, Source};
use crate::grant::PathPattern;

/// What is saved for undo. An untrusted project cannot change it.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JournalTable {
    pub enabled: Option<bool>,
    /// The largest file that a run may overwrite or delete. The default is "2GiB".
    #[serde(deserialize_with = "size")]
    #[schemars(with = "Option<String>")]
    pub max_file_size: Option<u64>,
    /// The most that all runs together may keep. The default is "5GiB".
    #[serde(deserialize_with = "size")]
    #[schemars(with = "Option<String>")]
    pub max_size: Option<u64>,
    /// How long a run can be undone. The default is "14d".
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "Option<String>")]
    pub max_age: Option<Duration>,
    /// Names of further directories that a tool rebuilds, so that they need no saving.
    pub unsaved: Option<Vec<DirectoryName>>,
}

/// The last part of a directory's path.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct DirectoryName(pub String);

impl TryFrom<String> for DirectoryName {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let name = text.trim().trim_end_matches('/');
        if matches!(name, "" | "." | ".." | ".git") || name.contains(['/', '*']) {
            return Err(r#"expected the name of a directory, such as "build", with no path or wildcard"#);
        }
        Ok(Self(name.to_owned()))
    }
}

impl JournalTable {
    /// Takes what this table does not set from `other`.
    pub(super) fn or(self, other: Self) -> Self {
        Self {
            enabled: self.enabled.or(other.enabled),
            max_file_size: self.max_file_size.or(other.max_file_size),
            max_size: self.max_size.or(other.max_size),
            max_age: self.max_age.or(other.max_age),
            unsaved: self.unsaved.or(other.unsaved),
        }
    }
}

/// What must hold after a run, or it is rolled back. Paths start from the workspace.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ContractTable {
    /// Shell lines that must succeed. They are judged and contained like any other command.
    #[schemars(with = "Vec<String>")]
    run: Entries,
    /// Patterns of the only paths that may change.
    #[schemars(with = "Option<Vec<String>>")]
    changes: Option<Entries>,
    /// The most files that may be deleted.
    max_deleted: Option<usize>,
    /// Paths that must exist.
    #[schemars(with = "Vec<String>")]
    exists: Entries,
    /// Files, each with the SHA-256 that it must have.
    #[schemars(with = "BTreeMap<String, String>")]
    sha256: BTreeMap<Spanned<String>, Spanned<String>>,
}

/// The clauses of every layer's table of one name. All must hold, so a lower layer can only add to them.
#[derive(Debug, Clone, Default)]
pub struct Contract {
    pub run: Vec<String>,
    /// A path may change only if each list has a pattern that matches it.
    pub changes: Vec<Vec<PathPattern>>,
    pub max_deleted: Option<usize>,
    /// Relative paths, each with the SHA-256 that it must have, if any, in lower case.
    pub artefacts: Vec<(PathBuf, Option<String>)>,
    places: Vec<Place>,
}

impl Contract {
    pub(super) fn add(
        &mut self,
        table: ContractTable,
        place: Place,
        source: &Arc<Source>,
        workspace: &Path,
    ) -> Result<(), Diagnostic> {
        let ContractTable { run, changes, max_deleted, exists, sha256 } = table;
        if run.is_empty() && changes.is_none() && max_deleted.is_none() && exists.is_empty() && sha256.is_empty() {
            let help = "give it `run`, `changes`, `max_deleted`, `exists` or `sha256`";
            return Err(place.error("this contract checks nothing").help(help));
        }
        let fault = |entry: &Spanned<String>, message: &str| source.at(entry.span()).error(message);
        let text = |entry: &Spanned<String>| match entry.get_ref().trim() {
            "" => Err(fault(entry, "this entry is empty")),
            text => Ok(text.to_owned()),
        };
        let inside = |entry: &Spanned<String>| {
            let path = PathBuf::from(text(entry)?);
            let is_plain = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
            is_plain.then_some(path).ok_or_else(|| fault(entry, "expected a relative path inside the workspace"))
        };
        let pattern = |entry: &Spanned<String>| {
            let text = text(entry)?;
            let base = if text.starts_with('/') { Path::new("/") } else { workspace };
            PathPattern::new(base, &text).map_err(|error| fault(entry, error.msg))
        };
        for entry in &run {
            let line = text(entry)?;
            if !self.run.contains(&line) {
                self.run.push(line);
            }
        }
        if let Some(entries) = changes {
            self.changes.push(entries.iter().map(pattern).collect::<Result<_, _>>()?);
        }
        self.max_deleted = self.max_deleted.into_iter().chain(max_deleted).min();
        for entry in &exists {
            self.artefacts.push((inside(entry)?, None));
        }
        for (path, sum) in &sha256 {
            let digits = text(sum)?.to_ascii_lowercase();
            if digits.len() != 64 || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                return Err(fault(sum, "expected 64 hexadecimal digits, as `sha256sum` prints"));
            }
            self.artefacts.push((inside(path)?, Some(digits)));
        }
        self.places.push(place);
        Ok(())
    }

    pub fn may_change(&self, path: &Path) -> bool {
        self.changes.iter().all(|list| list.iter().any(|pattern| pattern.matched_root(path).is_some()))
    }
}

impl Policy {
    pub fn journal(&self) -> JournalTable {
        self.managed_journal.clone().or(self.journal.clone())
    }

    pub fn contracts(&self) -> &BTreeMap<String, Contract> {
        &self.contracts
    }

    pub(super) fn write_undo(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let journal = self.journal();
        let size = |bytes| format!("\"{bytes}B\"");
        let names = |names: Vec<DirectoryName>| serde_json::Value::from_iter(names.into_iter().map(|name| name.0));
        let values = [
            ("enabled", journal.enabled.map(|enabled| enabled.to_string())),
            ("max_file_size", journal.max_file_size.map(size)),
            ("max_size", journal.max_size.map(size)),
            ("max_age", journal.max_age.map(|age| toml_string(humantime::format_duration(age)))),
            ("unsaved", journal.unsaved.map(|list| names(list).to_string())),
        ];
        let lines: String =
            values.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}\n", value?))).collect();
        if !lines.is_empty() {
            write!(f, "\n[journal]\n{lines}")?;
        }
        for (name, contract) in &self.contracts {
            let places: Vec<_> = contract.places.iter().map(Place::to_string).collect();
            writeln!(f, "\n# Contract {}: {}", toml_string(name), places.join(" and "))?;
        }
        Ok(())
    }
}
