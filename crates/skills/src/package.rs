//! A skill that passed every check.

use crate::entry_point::Frontmatter;
use crate::{Error, Language, Manifest, Provenance, Tree};

/// The files of one skill, as they would be installed.
#[derive(Debug, Clone)]
pub struct Package {
    tree: Tree,
    manifest: Manifest,
    pub(crate) frontmatter: Frontmatter,
    /// Files that were executable and are no scripts.
    pub(crate) disarmed: Vec<String>,
    pub provenance: Provenance,
}

impl Package {
    pub fn new(mut tree: Tree, provenance: Provenance) -> Result<Self, Error> {
        let frontmatter = Frontmatter::read(&tree)?;
        let mut disarmed = Vec::new();
        for (path, file) in &mut tree.0 {
            if file.executable && (file.text().is_none() || Language::of_file(path, &file.bytes).is_none()) {
                file.executable = false;
                disarmed.push(path.clone());
            }
        }
        Ok(Self { manifest: Manifest::of(&tree), tree, frontmatter, disarmed, provenance })
    }

    pub fn name(&self) -> &str {
        &self.frontmatter.name
    }

    /// Whether the files that it was read from have its modes already.
    pub fn is_as_read(&self) -> bool {
        self.disarmed.is_empty()
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }
}
