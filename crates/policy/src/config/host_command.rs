//! The `[host_commands.NAME]` tables. The doc comments of the table are the schema's descriptions.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use toml::Spanned;

use super::file::Entries;
use super::layer::Merge;
use super::network::is_token;
use super::{Forbidden, Layer, Policy};
use crate::access::HostCommand;
use crate::diagnostic::Diagnostic;

/// A command that cannot work in a sandbox, and runs outside it at the workspace root.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HostCommandTable {
    /// The program and all its arguments. Only a command of exactly these words is run this way.
    #[schemars(with = "Vec<String>")]
    argv: Spanned<Vec<String>>,
    /// The files and directories that steer it. When one changes, the command is asked about again.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    reads: Entries,
}

impl Merge<'_> {
    pub(super) fn host_command(&mut self, name: &Spanned<String>, table: HostCommandTable) -> Result<(), Diagnostic> {
        let (place, name) = (self.place(name), name.get_ref().trim().to_owned());
        if !is_token(&name) {
            return Err(place.error("a host command's name has only letters, digits, `-` and `_`"));
        }
        let argv = table.argv.get_ref().clone();
        if argv.first().is_none_or(|program| program.is_empty() || program.contains(' ')) {
            let help = r#"give each word by itself, as in ["docker", "compose", "up", "-d"]"#;
            return Err(self.place(&table.argv).error("this names no program").help(help));
        }
        let reads = table.reads.iter().map(|entry| self.path(entry)).collect::<Result<_, _>>()?;
        let forbidden = self.policy.forbids(Forbidden::HostCommands).filter(|_| self.layer != Layer::Managed);
        let managed = self.policy.host_commands.iter().find(|known| known.value.name == name && known.by.is_managed());
        if let Some(by) = forbidden.or(managed.and_then(|known| known.by.place())).cloned() {
            self.overruled(&place, &by);
        } else if self.is_a_persons(&place) {
            self.policy.host_commands.retain(|known| known.value.name != name);
            self.policy.host_commands.push(self.setting(HostCommand { name, argv, reads }, place));
        }
        Ok(())
    }
}

impl Policy {
    pub(super) fn write_host_commands(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.host_commands.iter().try_for_each(|entry| {
            let HostCommand { name, argv, reads } = &entry.value;
            let reads: Vec<_> = reads.iter().map(|path| path.to_string_lossy()).collect();
            writeln!(f, "\n[host_commands.{name}]  # {}\nargv = {}\nreads = {}", entry.by, json!(argv), json!(reads))
        })
    }
}
