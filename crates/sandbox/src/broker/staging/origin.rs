//! Asking the ledger where a file's bytes come from.

use std::path::Path;

use toprope_git::Repository;
use toprope_policy::grant::beneath;
use toprope_provenance::Kind;

use crate::broker::{Broker, git};
use crate::{Version, VersionKind};

impl Version {
    /// All that git keeps of a file's type and mode.
    pub fn git_kind(&self) -> Kind {
        match self.kind {
            VersionKind::Symlink => Kind::Symlink,
            VersionKind::File { mode } if mode & 0o100 != 0 => Kind::Executable,
            VersionKind::File { .. } => Kind::File,
        }
    }
}

impl Broker<'_, '_> {
    /// Whether these bytes come from the disk or from a commit that no sandbox wrote.
    pub(super) fn is_vouched(&mut self, path: &Path, version: &Version) -> bool {
        let Some((repository, name)) = enclosing_repository(path) else { return false };
        // A clone of the workspace has the workspace's files.
        let sources = [Some(repository), self.guards().repository.clone()];
        sources.iter().flatten().any(|source| self.ledger.vouches(source, name, version.git_kind(), &version.bytes))
    }

    pub(super) fn remember(&mut self, path: &Path, version: &Version) {
        if let Some((repository, name)) = enclosing_repository(path) {
            // Without the note, these bytes would be held when they come back.
            let _ = self.ledger.remember(&repository, name, version.git_kind(), &version.bytes);
        }
    }
}

/// The repository whose work tree holds `path`, and the path within it. Git tracks nothing inside `.git`.
pub fn enclosing_repository(path: &Path) -> Option<(Repository, &Path)> {
    let repository = path.ancestors().skip(1).find_map(Repository::at)?;
    let name = beneath(path, &repository.work_tree)?;
    let is_gits = name.iter().any(|part| part.eq_ignore_ascii_case(".git")) || git::classify(path).is_some();
    (git::is_watched(&repository.common_dir) && !is_gits).then_some((repository, name))
}
