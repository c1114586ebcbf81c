//! `[git]` and `[[authorize]]`: what git may do in the user's name. The doc comments of the tables are the schema's
//! descriptions.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use toml::Spanned;

use super::Policy;
use super::describe::{toml_string, word};
use super::file::Entries;
use super::layer::Merge;
use crate::Verdict;
use crate::access::{Push, preset};
use crate::diagnostic::Diagnostic;
use crate::judge::remote_address;

/// Git inside the sandbox.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GitTable {
    /// Whether toprope signs commits and tags with your key. The default is "ask". With "deny" they are unsigned.
    #[schemars(with = "Option<Verdict>")]
    signing: Option<Spanned<Verdict>>,
}

/// Consequences that need no approval, even in a session that has read untrusted content.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuthorizeTable {
    /// Its address, as git has it.
    #[schemars(with = "String")]
    repository: Spanned<String>,
    /// The branches that may be pushed, such as "agent/*".
    #[schemars(with = "Vec<String>")]
    push: Entries,
    /// `gh pr create --draft` may propose those branches.
    #[serde(default)]
    draft_pull_requests: bool,
}

#[derive(Debug)]
pub(crate) struct Authorization {
    written: String,
    pub push: Push,
    pub draft_pull_requests: bool,
}

impl Merge<'_> {
    pub(super) fn git(&mut self, table: GitTable) {
        let Some((verdict, place)) = table.signing.map(|entry| (*entry.get_ref(), self.place(&entry))) else { return };
        let current = self.policy.signing.clone();
        if verdict < current.value {
            if let Some(by) = current.by.place().filter(|_| current.by.is_managed()) {
                return self.overruled(&place, by);
            }
            if !self.may_loosen(&place) {
                return;
            }
        }
        // Restating a managed value must not open it to the layers below.
        if verdict != current.value || !current.by.is_managed() {
            self.policy.signing = self.setting(verdict, place);
        }
    }

    pub(super) fn authorize(&mut self, table: AuthorizeTable) -> Result<(), Diagnostic> {
        let (place, written) = (self.place(&table.repository), table.repository.get_ref().trim());
        let address = remote_address(written).filter(|address| address.rest.len() > 1 && !written.contains('*'));
        let help = "write it as `git remote get-url origin` prints it";
        let address = address.ok_or_else(|| place.error("this is not one repository's address").help(help))?;
        let branch = |entry: &Spanned<String>| {
            let name = entry.get_ref().trim().trim_start_matches("refs/heads/");
            let fits = !name.is_empty() && !name.starts_with("refs/") && !name.contains([' ', ':', '+']);
            fits.then(|| name.to_owned()).ok_or_else(|| self.place(entry).error("expected a branch, such as agent/*"))
        };
        let branches = table.push.iter().map(branch).collect::<Result<Vec<_>, _>>()?;
        if branches.is_empty() {
            return Err(place.error("`push` names no branch").help(r#"write, for example, push = ["agent/*"]"#));
        }
        if table.draft_pull_requests && address.origin.host().to_string() != preset::GITHUB_HOST {
            return Err(place.error("`draft_pull_requests` is only for a repository on github.com"));
        }
        if self.is_a_persons(&place) {
            let written = String::from_utf8_lossy(&toprope_secrets::strip_url_credentials(written.as_bytes())).into();
            let (push, draft_pull_requests) = (Push::to(&address).only(branches), table.draft_pull_requests);
            self.policy.authorized.push(self.setting(Authorization { written, push, draft_pull_requests }, place));
        }
        Ok(())
    }
}

impl Policy {
    pub(super) fn write_git(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n[git]")?;
        word(f, "signing", &self.signing)?;
        for entry in &self.authorized {
            let Authorization { written, push, draft_pull_requests } = &entry.value;
            writeln!(f, "\n[[authorize]]  # {}\nrepository = {}", entry.by, toml_string(written))?;
            writeln!(f, "push = {}\ndraft_pull_requests = {draft_pull_requests}", json!(push.branches()))?;
        }
        Ok(())
    }
}
