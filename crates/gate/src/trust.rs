//! Which project policies a person has accepted.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::approval::{outside_sandbox, record_by_person};
use crate::store::Stored;
use crate::{Error, Gate};

/// The name of a project's policy, at the workspace root.
pub const PROJECT_FILE: &str = "toprope.toml";

/// For each workspace, the SHA-256 of the policy that was accepted there.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Trusted {
    projects: BTreeMap<PathBuf, String>,
}

impl Stored for Trusted {
    const NAME: &'static str = "trust.json";
}

impl Trusted {
    pub fn holds(&self, workspace: &Path, text: &str) -> bool {
        self.projects.get(workspace) == Some(&digest(text))
    }
}

fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

impl Gate {
    /// The text of the project's policy, as this gate read it.
    pub fn project_policy(&self) -> Option<&str> {
        self.project.as_deref()
    }

    /// Trusts the project's policy as this gate read it, or with `false` withdraws trust. Any edit also withdraws it.
    pub fn trust(&mut self, trusted: bool) -> Result<(), Error> {
        outside_sandbox()?;
        let (workspace, state) = (self.policy.workspace(), &self.policy.dirs().state);
        let file = workspace.join(PROJECT_FILE);
        let missing = || Error::io("trust", &file)(std::io::ErrorKind::NotFound.into());
        let hash = trusted.then(|| self.project.as_deref().map(digest).ok_or_else(missing)).transpose()?;
        let reason = format!(
            "{} {}",
            file.display(),
            hash.as_ref().map_or("is no longer trusted".into(), |hash| format!("is trusted at sha256:{hash}"))
        );
        record_by_person(state, "toprope.trust", None, trusted, reason)?;
        Trusted::update(state, |stored| {
            match hash {
                Some(hash) => stored.projects.insert(workspace.to_owned(), hash),
                None => stored.projects.remove(workspace),
            };
            Ok(())
        })?;
        self.refresh()
    }
}
