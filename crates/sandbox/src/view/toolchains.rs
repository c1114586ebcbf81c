//! Finds the user's tools wherever they are installed, and their caches.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use toprope_secrets::FileKind;

use super::{Node, Plan};
use crate::paths;

/// The distribution's own programs need nothing outside the system directories.
const DISTRIBUTION: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];

/// How far above a program its installation may start.
const INSTALLATION_DEPTH: usize = 4;

impl Plan<'_> {
    pub(super) fn toolchains(&mut self) {
        for place in self.locations.section("toolchains") {
            self.show(&place);
        }
        let mut searched: Vec<PathBuf> = DISTRIBUTION.map(PathBuf::from).into();
        for dir in self.locations.variable("PATH").into_iter().flat_map(std::env::split_paths) {
            if !searched.contains(&dir) {
                self.program_directory(&dir);
                searched.push(dir);
            }
        }
        for cache in self.locations.section("caches") {
            self.cache(&cache);
        }
    }

    fn cache(&mut self, path: &Path) {
        let of_host = self.reach(path, true);
        let is_hosts = of_host.is_some();
        let cold = || self.view.kept.is_active().then(|| self.reach(path, false))?;
        let Some(cache) = of_host.or_else(cold).filter(|cache| !self.is_plantable(cache) && !self.is_broad(cache))
        else {
            return;
        };
        if !is_hosts && !matches!(self.view.enclosing(&cache), Some((_, Node::Scratch))) {
            return;
        }
        let layered = is_hosts || !self.view.kept.lowers(&cache).is_empty();
        if layered {
            self.view.set(&cache, Node::Cache);
        }
        self.view.kept.watch(&cache, layered);
    }

    fn program_directory(&mut self, dir: &Path) {
        let Some(dir) = self.reach(dir, true).filter(|dir| !self.is_plantable(dir) && !self.is_broad(dir)) else {
            return;
        };
        if !self.view.shows(&dir) {
            self.installation(&dir, 1);
            self.show(&dir);
        }
        for entry in paths::walk(&dir, Some(1)) {
            if entry.path_is_symlink() {
                self.linked_program(&dir, entry.path());
            } else if FileKind::of(entry.file_name()).is_some() {
                self.cover_secret(entry.path(), &mut Default::default());
            }
        }
    }

    fn linked_program(&mut self, dir: &Path, link: &Path) {
        let Ok(text) = link.read_link() else { return };
        let is_program = || link.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
        if self.view.shows(&paths::tidy(&dir.join(text))) || !is_program() {
            return;
        }
        if let Some(program) = self.reach(link, true)
            && let Some(parent) = program.parent()
        {
            self.installation(parent, INSTALLATION_DEPTH);
            self.show(&program);
        }
    }

    /// Shows what the programs in `dir` need beside themselves, looking `levels` directories up.
    fn installation(&mut self, dir: &Path, levels: usize) {
        let is_whole = |root: &&Path| {
            let marked = self.locations.names("installation markers").any(|marker| root.join(marker).exists());
            marked && !root.join(".git").exists()
        };
        let packages = dir.ancestors().filter(|root| root.ends_with("node_modules")).last();
        let above = dir.ancestors().skip(1).take(levels).take_while(|root| !self.is_broad(root));
        if let Some(root) = { above }.find(is_whole).or(packages) {
            self.show(root);
        } else if let Some(root) = dir.parent().filter(|root| dir.ends_with("bin") && !self.is_broad(root)) {
            let parts: Vec<_> = self.locations.names("installation parts").collect();
            for part in parts {
                self.show(&root.join(part));
            }
        }
    }
}
