//! Finds the user's tools wherever they are installed, and their caches.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode};
use toprope_secrets::FileKind;

use super::{Cover, Node, Plan, View};
use crate::paths;

/// The distribution's own programs need nothing outside the system directories.
const DISTRIBUTION: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];

/// How far above a program its installation may start.
const INSTALLATION_DEPTH: usize = 4;

impl Plan<'_> {
    pub(super) fn toolchains(&mut self) {
        for place in self.locations.section("toolchains") {
            let shown = self.show(&place);
            self.tools.extend(shown);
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
        let of_host = self.reach(path, true).or_else(|| self.mount_point(path));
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

    /// Makes an empty cache on the host, where its place is in a directory of the user's that is shown read-only, as
    /// pnpm's store is. Nothing could be mounted there otherwise.
    fn mount_point(&mut self, path: &Path) -> Option<PathBuf> {
        let is_shown = |view: &View, path: &Path| matches!(view.enclosing(path), Some((_, Node::Shown)));
        (self.may_prepare && (self.view.kept.is_active() || is_shown(&self.view, path))).then_some(())?;
        let cache = self.reach(path, false).filter(|cache| is_shown(&self.view, cache) && !self.is_plantable(cache))?;
        let dir = paths::open_exact(CWD, cache.parent()?).ok()?;
        (rustix::fs::fstat(&dir).ok()?.st_uid == rustix::process::getuid().as_raw()).then_some(())?;
        let made = rustix::fs::mkdirat(&dir, cache.file_name()?, Mode::from_raw_mode(0o755));
        (made.is_ok() || paths::open_exact(CWD, &cache).is_ok()).then_some(cache)
    }

    /// Takes other people's projects, and the user's other ones, out of the system directories.
    pub(super) fn hide_other_projects(&mut self) {
        let mut places = self.locations.section("project places");
        let around = self.grant.workspace.parent().filter(|dir| places.iter().any(|place| dir.starts_with(place)));
        places.extend(around.filter(|dir| !places.iter().any(|place| place == dir)).map(Path::to_owned));
        let children = places.iter().flat_map(|place| paths::walk(place, Some(1)));
        for dir in children.filter(|child| child.file_type().is_dir()).map(walkdir::DirEntry::into_path) {
            let is_project = self.locations.names("project markers").any(|marker| dir.join(marker).exists());
            let is_shown = self.view.enclosing(&dir).is_some_and(|(_, node)| *node == Node::Shown);
            if is_project && is_shown && !self.tools.iter().any(|tool| tool.starts_with(&dir)) {
                // What is granted inside it needs a directory to stand in.
                let is_entered = self.view.beneath(&dir).next().is_some();
                self.view.set(&dir, if is_entered { Node::Scratch } else { Node::Cover(Cover::Hidden) });
            }
        }
    }

    fn program_directory(&mut self, dir: &Path) {
        let Some(dir) = self.reach(dir, true).filter(|dir| !self.is_plantable(dir) && !self.is_broad(dir)) else {
            return;
        };
        if !self.view.shows(&dir) {
            self.installation(&dir, 1);
            self.show(&dir);
        }
        self.tools.push(dir.clone());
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
        let target = paths::tidy(&dir.join(text));
        if self.view.shows(&target) {
            self.tools.extend((target.parent() != Some(dir)).then_some(target));
            return;
        }
        if !is_program() {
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
        // A version manager's shims call the manager, which calls one of its versions.
        let manager = dir.parent().filter(|root| dir.ends_with("shims") && root.join("versions").is_dir());
        if let Some(root) = { above }.find(is_whole).or(packages).or(manager) {
            self.show(root);
        } else if let Some(root) = dir.parent().filter(|root| dir.ends_with("bin") && !self.is_broad(root)) {
            let parts: Vec<_> = self.locations.names("installation parts").collect();
            for part in parts {
                self.show(&root.join(part));
            }
        }
    }
}
