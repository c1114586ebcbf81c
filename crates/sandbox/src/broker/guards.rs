//! Protection that depends on what the workspace holds, and not on a name alone.
//! It is surveyed before the first change, so a run that changes nothing pays nothing.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use toprope_git::{Repository, config};
use toprope_policy::grant::{Grant, Rights, beneath, protected};

use super::git::{self, GitFile};
use super::judge::Check;
use crate::paths;
use crate::view::{Cover, Node, SECRET_SIZE_LIMIT, View};

/// How far into a protected directory links are looked for.
const LINK_DEPTH: usize = 3;

#[derive(Default)]
pub struct Guards {
    /// The workspace's own repository.
    pub repository: Option<Repository>,
    /// What protected names lead to by links or by git's settings, with what kind of file each is.
    aliases: Vec<(PathBuf, &'static str)>,
    /// The aliases that more than a nested project leads to. The others may be deleted along with their project.
    rooted: Vec<PathBuf>,
    /// Sealed and ruled paths in the granted trees.
    others: Vec<PathBuf>,
    /// The object that git would make of each masked copy, with the file that it stands for.
    masked_blobs: Vec<(PathBuf, PathBuf)>,
}

impl Guards {
    pub fn survey(grant: &Grant, view: &View) -> Self {
        let mut guards = Self { repository: Repository::at(&grant.workspace), ..Self::default() };
        let mut found: Vec<_> = view.guarded.iter().collect();
        found.sort_by_key(|found| is_nested(grant, found));
        for found in found {
            let (Some(dir), Some(name)) = (found.parent(), found.file_name()) else { continue };
            if name == ".git" {
                Repository::at(dir).iter().for_each(|repository| guards.repository(repository, view));
            }
            for (what, entry) in protected::begins_with(name) {
                guards.follow(&dir.join(entry), what);
            }
            if !is_nested(grant, found) {
                guards.rooted = guards.aliases.iter().map(|(alias, _)| alias.clone()).collect();
            }
        }
        guards.aliases.extend(view.secret_links.iter().map(|link| (link.clone(), "the secret file that it leads to")));
        let home = &grant.dirs.home;
        // People keep these in a repository, and link to them.
        guards.aliases.extend(view.login_targets.iter().map(|target| (target.clone(), protected::LOGIN)));
        guards.rooted.extend(view.secret_links.iter().chain(&view.login_targets).cloned());
        for (path, node) in view.nodes() {
            if let (Node::Cover(Cover::Masked { content, .. } | Cover::Replaced(content)), Some(own)) =
                (node, &guards.repository)
                && beneath(path, &own.work_tree).is_some()
                && !content.is_empty()
            {
                guards.masked_blobs.push((own.loose_blob(content), path.to_owned()));
                // Without a mount over it, git reads the copy up to the real file's length.
                let length = paths::lstat(path).map_or(0, |stat| stat.st_size as usize).min(SECRET_SIZE_LIMIT);
                if length != content.len() && length > 0 {
                    let mut cut = content.clone();
                    cut.resize(length, 0);
                    guards.masked_blobs.push((own.loose_blob(&cut), path.to_owned()));
                }
            }
        }
        if grant.paths.iter().any(|granted| beneath(&granted.path, home).or(beneath(home, &granted.path)).is_some()) {
            guards.others.extend(grant.dirs.sealed().chain(protected::login_files().map(|file| home.join(file))));
        }
        guards.others.extend(grant.rules.iter().map(|rule| rule.pattern.base().to_owned()));
        guards.others.extend(guards.repository.iter().map(|own| own.git_dir.join("HEAD")));
        guards.others.retain(|path| grant.rights(path).intersects(Rights::CHANGE));
        guards
    }

    fn repository(&mut self, repository: &Repository, view: &View) {
        const HOOKS: &str = "git hooks";
        let settings = GitFile::Config.what();
        let common = &repository.common_dir;
        self.follow(&common.join("hooks"), HOOKS);
        self.follow(&common.join("config"), settings);
        let mut hook_paths = view.hook_paths.clone();
        let mut files = vec![common.join("config"), repository.git_dir.join("config.worktree")];
        while let Some(file) = files.pop() {
            let content = toprope_git::file::read(&file, config::SIZE_LIMIT).unwrap_or_default();
            for entry in config::parse(&content).unwrap_or_default() {
                let Some(value) = entry.value.as_ref().and_then(|value| value.to_path().ok()) else { continue };
                if entry.key == "core.hookspath" {
                    hook_paths.push(value.to_owned());
                } else if entry.section().starts_with(b"include") && entry.name() == b"path" {
                    let known = self.aliases.len();
                    self.protect(&file.with_file_name(value), settings);
                    files.extend((self.aliases.len() > known).then(|| file.with_file_name(value)));
                }
            }
        }
        for dir in hook_paths.iter().map(|dir| repository.work_tree.join(dir)) {
            // Hooks may share the root with the project, and then only their own names are special.
            let is_root = paths::tidy(&dir) == repository.work_tree;
            let hooks = if is_root { git::hook_names().map(|name| dir.join(name)).collect() } else { vec![dir] };
            for hook in hooks {
                self.protect(&hook, HOOKS);
                self.follow(&hook, HOOKS);
            }
        }
    }

    /// Protects whatever links make `path`, or a file beneath it, lead to.
    fn follow(&mut self, path: &Path, what: &'static str) {
        let Some(trace) = paths::trace(path) else { return };
        if !trace.links.is_empty() {
            self.protect(path, what);
        }
        for link in paths::walk(&trace.end, Some(LINK_DEPTH)).filter(|entry| entry.path_is_symlink()) {
            self.protect(link.path(), what);
        }
    }

    fn protect(&mut self, path: &Path, what: &'static str) {
        let Some(trace) = paths::trace(path) else { return };
        for alias in trace.links.into_iter().map(|(link, _)| link).chain([trace.end]) {
            if !self.aliases.iter().any(|(known, _)| *known == alias) {
                self.aliases.push((alias, what));
            }
        }
    }

    /// Protects `target`, to which the protected `link` is about to lead.
    pub fn adopt(&mut self, grant: &Grant, link: &Path, target: &Path) {
        const WHAT: &str = "what a protected link leads to";
        let mut added = Self::default();
        added.protect(target, WHAT);
        added.follow(target, WHAT);
        let found = protected::find(link, &grant.workspace, &grant.dirs.home);
        if !found.map_or_else(|| is_nested(grant, link), |found| found.nested) || self.is_rooted(link) {
            self.rooted.extend(added.aliases.iter().map(|(alias, _)| alias.clone()));
        }
        added.aliases.retain(|(alias, _)| self.aliases.iter().all(|(known, _)| known != alias));
        self.aliases.extend(added.aliases);
    }

    fn is_rooted(&self, path: &Path) -> bool {
        self.rooted.iter().any(|alias| beneath(path, alias).is_some())
    }

    /// The file whose masked copy git would be storing, if it made `object`.
    pub fn masked_source(&self, object: &Path) -> Option<&Path> {
        let sources = self.masked_blobs.iter().filter(|(blob, _)| blob.as_os_str() == object);
        // Of several with the same copy, git is after the tracked one.
        let is_tracked = |source: &&Path| {
            let own = self.repository.as_ref();
            own.is_some_and(|own| {
                own.index().ok().zip(beneath(source, &own.work_tree)).is_some_and(|(index, name)| index.tracks(name))
            })
        };
        sources.map(|(_, source)| source.as_path()).max_by_key(is_tracked)
    }

    pub fn anchors(&self) -> impl Iterator<Item = &Path> {
        self.aliases.iter().map(|(alias, _)| alias).chain(&self.others).map(PathBuf::as_path)
    }

    /// The check that a change to `path` needs, though the grant permits it.
    pub fn check(&self, grant: &Grant, needed: Rights, path: &Path) -> Option<Check> {
        let alias = self.aliases.iter().find(|(alias, _)| beneath(path, alias).is_some());
        let alias = alias.filter(|_| needed != Rights::DELETE || self.is_rooted(path));
        let (root, check) = match (alias, git::classify(path)) {
            (Some((alias, what)), _) => (alias.as_path(), Check::Protected((*what).into())),
            // Deleting a nested repository runs nothing.
            (None, Some((git_dir, ..))) if needed == Rights::DELETE && !self.is_own(git_dir) => return None,
            (None, Some((_, root, check))) => (root, check),
            (None, None) => return None,
        };
        (!grant.lifts(needed, path, root)).then_some(check)
    }

    /// Whether `git_dir` is the workspace's git directory, or the `.git` that leads to it.
    pub fn is_own(&self, git_dir: &Path) -> bool {
        self.repository.as_ref().is_some_and(|own| {
            git_dir == own.git_dir || git_dir == own.common_dir || git_dir == own.work_tree.join(".git")
        })
    }
}

/// Whether `found`, the first component of a protected name, belongs to a project beneath the workspace's root.
fn is_nested(grant: &Grant, found: &Path) -> bool {
    found.parent().is_some_and(|dir| dir != grant.workspace && beneath(dir, &grant.workspace).is_some())
}
