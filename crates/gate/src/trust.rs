//! Which project policies a person has accepted, or an allowed key has signed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toprope_git::Repository;
use toprope_policy::{POLICY_NAMESPACE, Policy, signed_text};

use crate::approval::outside_sandbox;
use crate::ids::digest;
use crate::records::record_by_person;
use crate::setup::Sources;
use crate::store::Stored;
use crate::{Error, Gate, files};

/// The name of a project's policy, at the workspace root.
pub const PROJECT_FILE: &str = "toprope.toml";
/// The name of its signature, beside it.
pub const SIGNATURE_FILE: &str = "toprope.toml.sig";

/// For each [`Family::place`], the SHA-256 of the policy that was accepted there.
#[derive(Default, Serialize, Deserialize)]
struct Trusted {
    projects: BTreeMap<PathBuf, String>,
}

impl Stored for Trusted {
    const NAME: &'static str = "trust.json";
}

/// A workspace, and the other work trees of its repository.
pub(crate) struct Family<'a> {
    workspace: &'a Path,
    repository: Option<Repository>,
}

impl<'a> Family<'a> {
    pub fn of(workspace: &'a Path) -> Self {
        Self { workspace, repository: Repository::at(workspace).filter(Repository::points_back) }
    }

    /// Stands for this workspace, and names its repository even after a linked work tree is removed.
    fn place(&self) -> &Path {
        let linked = self.repository.as_ref().filter(|own| own.git_dir != own.common_dir);
        linked.map_or(self.workspace, |own| &own.git_dir)
    }

    /// Whether this place, or work tree, is one of the family.
    pub fn has(&self, place: &Path) -> bool {
        let shares = |own: &Repository| {
            place.parent() == Some(&own.common_dir.join("worktrees"))
                || Family::of(place).repository.is_some_and(|other| other.common_dir == own.common_dir)
        };
        place == self.workspace || self.repository.as_ref().is_some_and(shares)
    }
}

/// Whether the project's policy may loosen the layers above it, which `policy` holds.
pub(crate) fn holds(policy: &mut Policy, text: &str, sources: &mut Sources) -> Result<bool, Error> {
    let (workspace, state) = (policy.workspace().to_owned(), &policy.dirs().state);
    sources.watch(&Trusted::path(state))?;
    let (accepted, digest) = (Trusted::load(state)?.projects, digest(text));
    let mut places = accepted.iter().filter(|(_, known)| **known == digest).map(|(place, _)| place);
    if places.any(|place| *place == workspace || Family::of(&workspace).has(place)) {
        return Ok(true);
    }
    let path = workspace.join(SIGNATURE_FILE);
    if !policy.has_signers() || !sources.watch(&path)? {
        return Ok(false);
    }
    // A sandbox can write anything there, which must not stop every later run.
    let signature = files::read_text(&path).unwrap_or_default();
    Ok(policy.signer_of(&workspace.join(PROJECT_FILE), text, &signature).is_some())
}

impl Gate {
    /// The text of the project's policy, as this gate read it.
    pub fn project_policy(&self) -> Option<&str> {
        self.project.as_deref()
    }

    fn existing_policy(&self) -> Result<&str, Error> {
        let why = std::io::Error::new(std::io::ErrorKind::NotFound, "there is no such file, and none is needed");
        let missing = || Error::io("trust", &self.policy.workspace().join(PROJECT_FILE))(why);
        self.project_policy().ok_or_else(missing)
    }

    /// Trusts the project's policy as this gate read it, in all of the repository's work trees, or with `false`
    /// withdraws trust. Any edit also withdraws it.
    pub fn trust(&mut self, trusted: bool) -> Result<(), Error> {
        outside_sandbox()?;
        let (workspace, state) = (self.policy.workspace(), &self.policy.dirs().state);
        let hash = trusted.then(|| self.existing_policy().map(digest)).transpose()?;
        let reason = format!(
            "{} {}",
            workspace.join(PROJECT_FILE).display(),
            hash.as_ref().map_or("is no longer trusted".into(), |hash| format!("is trusted at sha256:{hash}"))
        );
        record_by_person(state, "toprope.trust", None, trusted, reason)?;
        let family = Family::of(workspace);
        Trusted::update(state, |stored| {
            match hash {
                Some(hash) => {
                    stored.projects.remove(workspace);
                    stored.projects.insert(family.place().to_owned(), hash);
                }
                None => stored.projects.retain(|place, _| !family.has(place)),
            }
            Ok(())
        })?;
        self.refresh()
    }

    /// Signs the project's policy as this gate read it, with an SSH key. Returns where the signature is.
    pub fn sign_policy(&mut self, key: &Path) -> Result<PathBuf, Error> {
        outside_sandbox()?;
        let (text, path) = (self.existing_policy()?, self.policy.workspace().join(SIGNATURE_FILE));
        let signature = toprope_sshsig::sign(key, POLICY_NAMESPACE, signed_text(text).as_bytes());
        let signature = signature.map_err(Error::io("sign with", key))?;
        let reason = format!("signed {} at sha256:{}", path.with_file_name(PROJECT_FILE).display(), digest(text));
        record_by_person(&self.policy.dirs().state, "toprope.trust", None, true, reason)?;
        // A sandbox may have left a link under this name.
        let _ = std::fs::remove_file(&path);
        let write = || std::io::Write::write_all(&mut std::fs::File::create_new(&path)?, signature.as_bytes());
        write().map_err(Error::io("write", &path))?;
        self.refresh().map(|()| path)
    }
}
