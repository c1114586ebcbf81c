//! The `[skills]` table, and the grant that a skill's scripts are held to.

use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toprope_shell::Catalogue;
use toprope_sshsig::Signer;

use super::describe::list;
use super::file::Entries;
use super::layer::Merge;
use super::{OverrideError, Policy, Setting, When};
use crate::access::{Access, preset};
use crate::decision::{Approval, Scope};
use crate::diagnostic::Diagnostic;
use crate::grant::{PathGrant, Rights, beneath};

/// Whose signatures on skills count. A signature grants nothing.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SkillsTable {
    /// Lines of an allowed-signers file, such as "ada@example.test ssh-ed25519 AAAA…".
    #[schemars(with = "Vec<String>")]
    signers: Entries,
    /// PEM files of the root certificates that model-signing bundles may chain to.
    #[schemars(with = "Vec<String>")]
    certificates: Entries,
}

#[derive(Debug, Default)]
pub(crate) struct Settings {
    signers: Vec<Setting<(String, Signer)>>,
    certificates: Vec<Setting<PathBuf>>,
}

/// All that a skill's scripts may touch. The default is the workspace, and nothing that the policy lists besides.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SkillGrant {
    /// It may change only what `write` names.
    pub read_only: bool,
    /// Resolved paths.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Exact origins.
    pub net: Vec<String>,
    pub secrets: Vec<String>,
}

impl SkillGrant {
    /// The part of it that gives nothing which an agent does not have anyway.
    pub fn within(&self, workspace: &Path) -> Self {
        let write = self.write.iter().filter(|path| beneath(path, workspace).is_some()).cloned().collect();
        Self { read_only: self.read_only, write, ..Self::default() }
    }

    fn paths(&self) -> impl Iterator<Item = (&PathBuf, Rights)> {
        let reads = self.read.iter().map(|path| (path, Rights::READ));
        reads.chain(self.write.iter().map(|path| (path, Rights::all())))
    }
}

impl fmt::Display for SkillGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { read_only, read, write, net, secrets } = self;
        let mut parts =
            vec![if *read_only { "read the workspace" } else { "read and change the workspace" }.to_owned()];
        parts.extend(read.iter().map(|path| format!("read {}", path.display())));
        parts.extend(write.iter().map(|path| format!("change {}", path.display())));
        parts.push(if net.is_empty() { "no network".into() } else { format!("connect to {}", net.join(", ")) });
        parts.push(if secrets.is_empty() {
            "no secrets".into()
        } else {
            format!("use the secrets {}", secrets.join(", "))
        });
        f.write_str(&parts.join("; "))
    }
}

impl Scope {
    /// Adds the boundary and the rules about URLs that the same action would have under another actor.
    pub fn restrict_like(&mut self, other: &Self) {
        self.boundary = self.boundary.max(other.boundary);
        let further: Vec<_> =
            other.access.urls.iter().filter(|rule| !self.access.urls.contains(rule)).cloned().collect();
        self.access.urls.extend(further);
        self.access.urls.sort_by_key(|rule| std::cmp::Reverse(rule.verdict));
    }
}

impl Merge<'_> {
    pub(super) fn skills(&mut self, table: SkillsTable) -> Result<(), Diagnostic> {
        for entry in table.signers {
            let (line, place) = (entry.get_ref().trim().to_owned(), self.place(&entry));
            let signer = line.parse().map_err(|why: &str| place.error(why))?;
            if self.may_loosen(&place) {
                let setting = self.setting((line, signer), place);
                self.policy.skills.signers.push(setting);
            }
        }
        for entry in table.certificates {
            let (path, place) = ((self.anchors.resolve)(&self.path(&entry)?), self.place(&entry));
            if self.may_loosen(&place) {
                self.policy.guard(path.clone());
                let setting = self.setting(path, place);
                self.policy.skills.certificates.push(setting);
            }
        }
        Ok(())
    }
}

impl Policy {
    /// The SSH signers and the certificate files that skills may be signed under.
    pub fn skill_signers(&self) -> (Vec<Signer>, Vec<PathBuf>) {
        let Settings { signers, certificates } = &self.skills;
        let signers = signers.iter().map(|signer| signer.value.1.clone());
        (signers.collect(), certificates.iter().map(|path| path.value.clone()).collect())
    }

    /// What it knows about programs.
    pub fn programs(&self) -> &Catalogue {
        &self.catalogue
    }

    /// Whether a person may give a skill this grant.
    pub fn admits_skill(&self, grant: &SkillGrant) -> Result<(), OverrideError> {
        for (path, rights) in grant.paths() {
            if let Some(why) = self.forbids_grant(path, path, rights, false) {
                return Err(OverrideError::Forbidden { path: path.clone(), why });
            }
        }
        if let Some(name) = grant.secrets.iter().find(|name| *name != preset::GITHUB && self.secret(name).is_none()) {
            return Err(OverrideError::NoSuchSecret(name.clone()));
        }
        match self.network_lock().filter(|_| !grant.net.is_empty()) {
            Some(place) => Err(OverrideError::Network { place: place.clone() }),
            None => Ok(()),
        }
    }

    /// Cuts a scope down to a skill's grant, and to what a person is asked about. The request must have declared the
    /// grant's origins, which leaves it no others. `frozen` says that it may change nothing at all.
    pub fn hold_to_skill(&self, scope: &mut Scope, actor: &str, grant: &SkillGrant, asked: &[Approval], frozen: bool) {
        scope.paths.retain_mut(|held| {
            let is_asked = asked.iter().any(|approval| beneath(Path::new(&approval.target), &held.path).is_some());
            let is_inside = self.is_inside(&held.path);
            if is_inside && !(is_asked && held.named) {
                held.named = false;
                held.rights &= if grant.read_only { Rights::READ } else { Rights::all() };
            }
            is_inside || is_asked
        });
        for (path, rights) in
            grant.paths().filter(|(path, rights)| self.forbids_grant(path, path, *rights, false).is_none())
        {
            let rights = if frozen { Rights::READ } else { rights };
            // Protected files stay protected: a skill must not rewrite itself or an agent's settings.
            scope.paths.push(PathGrant { path: path.clone(), rights, named: false });
        }
        scope.env.clear();
        let Access { reach, read_only, changes, http, urls, mut secrets, .. } = std::mem::take(&mut scope.access);
        secrets.retain(|secret| grant.secrets.contains(&secret.name));
        let closed_by = Some(actor.to_owned());
        scope.access = Access { reach, closed_by, read_only, changes, http, urls, secrets, ..Access::default() };
    }

    /// Raises a scope's boundary to what the policy asks for a skill that no allowed signer vouches for.
    pub fn hold_unsigned(&self, scope: &mut Scope) {
        let minimums = self.boundary.minimums.iter().filter(|(when, _)| *when == When::Unsigned);
        scope.boundary = scope.boundary.max(minimums.map(|(_, least)| least.value).max());
    }

    pub(super) fn write_skills(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { signers, certificates } = &self.skills;
        if signers.is_empty() && certificates.is_empty() {
            return Ok(());
        }
        writeln!(f, "\n[skills]")?;
        list(f, "signers", signers.iter().map(|signer| (&signer.value.0, &signer.by)))?;
        list(f, "certificates", certificates.iter().map(|path| (path.value.display(), &path.by)))
    }
}
