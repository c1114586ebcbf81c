//! The `[trust]` table: whose signature makes a project's policy count. The doc comments of the table are the schema's
//! descriptions.

use std::fmt;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use toprope_sshsig::Signer;

use super::Policy;
use super::describe::list;
use super::file::Entries;
use super::layer::Merge;
use crate::diagnostic::{Diagnostic, Source};

/// Keeps a signature on a commit or a skill from passing for one on a policy.
pub const POLICY_NAMESPACE: &str = "toprope-policy";

/// Project policies that need no `toprope trust`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TrustTable {
    /// Lines such as "ada@example.test ssh-ed25519 AAAA…". Only in the user's or the managed policy.
    #[schemars(with = "Vec<String>")]
    signers: Entries,
}

/// What is signed of a policy. A checkout may add a byte order mark or carriage returns, which change nothing in it.
pub fn signed_text(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

impl Merge<'_> {
    pub(super) fn trust(&mut self, table: TrustTable) -> Result<(), Diagnostic> {
        for entry in table.signers {
            let (line, place) = (entry.get_ref().trim(), self.place(&entry));
            let help = "write a name, and then the content of the key's .pub file";
            let signer = line.parse::<Signer>().map_err(|error| place.error(error.to_string()).help(help))?;
            if self.is_a_persons(&place) {
                self.policy.signers.push(self.setting((line.to_owned(), signer), place));
            }
        }
        Ok(())
    }
}

impl Policy {
    /// Whether the layers so far allow any signer.
    pub fn has_signers(&self) -> bool {
        !self.signers.is_empty()
    }

    /// The allowed signer whose signature this is on the policy at `path`. If there is none, a warning says why.
    pub fn signer_of(&mut self, path: &Path, text: &str, signature: &str) -> Option<String> {
        let verify = |text: &str| toprope_sshsig::verify(signature, POLICY_NAMESPACE, text.as_bytes());
        let why = match verify(&signed_text(text)).or_else(|_| verify(text)) {
            Ok(key) => {
                let mut signers = self.signers.iter().map(|entry| &entry.value.1);
                if let Some(signer) = signers.find(|signer| signer.allows(&key, POLICY_NAMESPACE)) {
                    return Some(signer.name.clone());
                }
                format!("the key {key} is not among `signers` under [trust]")
            }
            Err(error) => error.to_string(),
        };
        self.notes.push(Source::new(path, text).at(0..0).warning(format!("its signature does not count: {why}")));
        None
    }

    pub(super) fn write_trust(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.has_signers() {
            writeln!(f, "\n[trust]")?;
        }
        list(f, "signers", self.signers.iter().map(|entry| (&entry.value.0, &entry.by)))
    }
}
