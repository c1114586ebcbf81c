//! The `[[reveal]]` tables. The doc comments of the table are the schema's descriptions.

use std::fmt;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use toml::Spanned;

use super::Policy;
use super::describe::toml_string;
use super::file::Entries;
use super::layer::Merge;
use crate::access::Reveal;
use crate::diagnostic::Diagnostic;
use crate::grant::normalised;

/// Keys of an env file that keep their real values inside the sandbox.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RevealTable {
    /// In the workspace, or from `~/` or `/`. A `*` matches anything.
    #[schemars(with = "String")]
    file: Spanned<String>,
    #[schemars(with = "Vec<String>")]
    keys: Entries,
}

impl Merge<'_> {
    pub(super) fn reveal(&mut self, table: RevealTable) -> Result<(), Diagnostic> {
        let (place, file) = (self.place(&table.file), table.file.get_ref().trim());
        if file.is_empty() || table.keys.is_empty() {
            return Err(place
                .error("this reveals nothing")
                .help(r#"write, for example, file = ".env", keys = ["DATABASE_URL"]"#));
        }
        let key = |entry: &Spanned<String>| {
            let key = entry.get_ref().trim();
            let fits = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
            fits.then(|| key.to_owned()).ok_or_else(|| self.place(entry).error("expected one key's whole name"))
        };
        let keys = table.keys.iter().map(key).collect::<Result<_, _>>()?;
        if self.may_loosen(&place) {
            let path =
                self.anchors.opened(&normalised(&self.policy.dirs.absolute(Path::new(file), self.anchors.workspace)));
            self.policy.revealed.push(self.setting(Reveal { file: path.to_string_lossy().into(), keys }, place));
        }
        Ok(())
    }
}

impl Policy {
    pub(super) fn write_revealed(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.revealed.iter().try_for_each(|entry| {
            let Reveal { file, keys } = &entry.value;
            writeln!(f, "\n[[reveal]]  # {}\nfile = {}\nkeys = {}", entry.by, toml_string(file), json!(keys))
        })
    }
}
