//! Gives tools their settings, without the credentials that are often kept among them.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use toprope_git::Repository;
use toprope_git::config::{self, Entry};
use toprope_policy::grant::beneath;

use super::{Cover, Node, Plan, git_credentials};
use crate::paths;

const SIZE_LIMIT: usize = 1 << 20;

/// Git's own bound on nested includes.
const INCLUDE_DEPTH: usize = 10;

/// Settings whose value is a file or directory that git reads.
const GIT_READS: [&str; 5] =
    ["core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template", "init.templatedir"];

pub(super) fn asks_to_sign(entry: &Entry) -> bool {
    config::SIGNS.iter().any(|key| entry.key == *key)
        && entry.value.as_ref().is_none_or(|value| config::boolean(value) != Some(false))
}

/// Git's filter for a masked file. A stash ends by rewriting each file whose size or time differs from the index's, so
/// while one is made, in an index of its own, the real index takes the copy's size and time. Its blob stays.
const CLEAN_MASKED: &str = "git cat-file blob :%f 2>/dev/null || exec cat; case $GIT_INDEX_FILE in *.stash.[0-9]*) \
    unset GIT_INDEX_FILE; git update-index -q -- %f </dev/null >/dev/null 2>&1;; esac; true";

impl Plan<'_> {
    pub(super) fn settings(&mut self) {
        for path in self.locations.section("settings") {
            if let Some((real, content)) = self.read_setting(&path) {
                let stripped = toprope_secrets::strip_credentials(&content);
                self.place(&path, &real, content, stripped);
            }
        }
        let roots = self.tools.iter().filter(|dir| dir.ends_with("bin")).filter_map(|dir| dir.parent());
        let beside = roots.flat_map(|root| self.locations.names("installation settings").map(|name| root.join(name)));
        for path in beside.chain(self.locations.section("installed settings")).collect::<Vec<_>>() {
            // The workspace's own are masked, so that they can be asked for.
            if let Some((real, content)) = self.read_setting(&path).filter(|(real, _)| !self.is_plantable(real))
                && self.view.shows(&real)
                && let Some(stripped) = toprope_secrets::strip_credentials(&content)
            {
                self.view.set(&real, Node::Cover(Cover::Replaced(stripped)));
            }
        }
        for path in self.locations.section("git settings") {
            self.git_settings(&path, INCLUDE_DEPTH);
        }
        // A protected file that git checks out is linked into place after git has noted its change time.
        self.add_setting("$XDG_CONFIG_HOME/git/config", b"[core]\n\ttrustctime = false\n");
        // Housekeeping in the background would be ended with the run.
        self.add_setting(
            "$XDG_CONFIG_HOME/git/config",
            b"[gc]\nautoDetach = false\n[maintenance]\nautoDetach = false\n",
        );
        self.pnpm_store();

        let resolver = Path::new("/etc/resolv.conf");
        if let Some(real) = self.reach(resolver, true).filter(|real| self.view.shows(real)) {
            self.view.resolver = Some(real);
            self.view.set_resolver(std::net::Ipv4Addr::LOCALHOST);
        }
    }

    fn read_setting(&self, path: &Path) -> Option<(PathBuf, Vec<u8>)> {
        self.locations.may_exist(path).then_some(())?;
        let content = toprope_git::file::read(path, SIZE_LIMIT).ok()?;
        let trace = paths::trace(path)?;
        (!trace.links.iter().any(|(link, _)| self.is_plantable(link))).then_some((trace.end, content))
    }

    /// Puts a settings file at `path`. `stripped` is its content without credentials, if it had any.
    fn place(&mut self, path: &Path, real: &Path, content: Vec<u8>, stripped: Option<Vec<u8>>) {
        if let Some(stripped) = stripped.as_ref().filter(|_| self.view.shows(real)) {
            self.view.set(real, Node::Cover(Cover::Replaced(stripped.clone())));
        }
        if let Some(path) = self.private_name(path) {
            self.view.set(&path, Node::File(stripped.unwrap_or(content)));
        }
    }

    /// Where a private file must stand to be found at `path`, whose directory may be a link to the user's dotfiles.
    fn private_name(&mut self, path: &Path) -> Option<PathBuf> {
        let dir = self.reach(path.parent()?, false).filter(|dir| !self.view.shows(dir))?;
        Some(dir.join(path.file_name()?))
    }

    fn git_settings(&mut self, path: &Path, depth: usize) {
        let Some((real, content)) = self.read_setting(path) else { return };
        let mut entries = config::parse(&content).unwrap_or_default();
        self.view.lacks_signing_key |= entries.iter().any(asks_to_sign);
        entries.retain(|entry| !asks_to_sign(entry));
        for entry in &entries {
            let Some(named) = entry.value.as_ref().and_then(|value| self.locations.expand(value.to_str().ok()?)) else {
                continue;
            };
            if entry.section().starts_with(b"include") && entry.name() == b"path" && depth > 0 {
                self.git_settings(&paths::tidy(&path.with_file_name(named)), depth - 1);
            } else if GIT_READS.iter().any(|key| entry.key == *key) && !self.is_plantable(&real) {
                if entry.name() == b"excludesfile" {
                    self.git_excludes = Some(named.clone());
                } else if entry.name() == b"attributesfile" {
                    self.git_attributes = Some(named.clone());
                }
                self.show(&named);
                self.view.hook_paths.extend((entry.name() == b"hookspath").then_some(named));
            }
        }
        // Rendered afresh for the private copy too, since comments can hold old tokens.
        let stripped = git_credentials::without(&entries);
        self.place(path, &real, config::render(&entries), stripped);
    }

    /// Has the workspace's repository ignore the masked files, or `git add -A` would take their copies. A tracked one
    /// is read as the index has it, so that its local edits neither stop a commit nor enter one.
    pub(super) fn ignore_masked(&mut self, repository: &Repository) {
        let escape = |path: &Path| {
            let special = |byte: &u8| b"\\*?[ ".contains(byte).then_some(b'\\');
            paths::bytes(path).iter().flat_map(|byte| special(byte).into_iter().chain([*byte])).collect::<Vec<u8>>()
        };
        let masked = self.view.nodes().filter(|(_, node)| matches!(node, Node::Cover(Cover::Masked { .. })));
        let names = masked.filter_map(|(path, _)| beneath(path, &repository.work_tree));
        let patterns: Vec<u8> = names.flat_map(|name| [b"\n/".to_vec(), escape(name)].concat()).collect();
        let Some(dir) = self.locations.expand("$XDG_CONFIG_HOME/git").filter(|_| !patterns.is_empty()) else { return };
        // No escape keeps a space from ending an attribute's pattern.
        let attribute =
            |pattern: &[u8]| [b"\n", &pattern.replace("\\ ", "[[:space:]]")[..], b" filter=toprope-masked"].concat();
        // Edits to an `.envrc` are code, which git must not pass over.
        let attributes =
            patterns.lines().skip(1).filter(|pattern| !pattern.ends_with(b"/.envrc")).flat_map(attribute).collect();
        let own = self.read_setting(&self.git_excludes.clone().unwrap_or(dir.join("ignore"))).unwrap_or_default().1;
        self.add_setting("$XDG_CONFIG_HOME/git/masked-ignore", &[own, patterns].concat());
        let own =
            self.read_setting(&self.git_attributes.clone().unwrap_or(dir.join("attributes"))).unwrap_or_default().1;
        self.add_setting("$XDG_CONFIG_HOME/git/masked-attributes", &[own, attributes].concat());
        let settings = [
            Entry::new("core.excludesfile", paths::bytes(&dir.join("masked-ignore"))),
            Entry::new("core.attributesfile", paths::bytes(&dir.join("masked-attributes"))),
            Entry::new("filter.toprope-masked.clean", CLEAN_MASKED),
        ];
        self.add_setting("$XDG_CONFIG_HOME/git/masked-config", &config::render(&settings));
        let condition = [&b"includeif.gitdir:"[..], &escape(&repository.git_dir), b".path"].concat();
        let include = config::render(&[Entry::new(condition, paths::bytes(&dir.join("masked-config")))]);
        // Git reads this one last, if it exists.
        let last = if self.setting("~/.gitconfig").is_some() { "~/.gitconfig" } else { "$XDG_CONFIG_HOME/git/config" };
        self.add_setting(last, &include);
    }

    /// pnpm would move its store into the workspace, because it cannot link across mounts.
    fn pnpm_store(&mut self) {
        let stores = ["$PNPM_HOME/store", "$XDG_DATA_HOME/pnpm/store"];
        let Some(store) = stores.iter().find_map(|store| self.locations.expand(store)) else { return };
        let store = store.to_string_lossy();
        if self.setting("$XDG_CONFIG_HOME/pnpm/rc").is_none_or(|content| !content.contains_str("store-dir")) {
            self.add_setting("$XDG_CONFIG_HOME/pnpm/rc", format!("store-dir={store}\n").as_bytes());
        }
        if self.setting("$XDG_CONFIG_HOME/pnpm/config.yaml").is_none_or(|content| !content.contains_str("storeDir")) {
            self.add_setting("$XDG_CONFIG_HOME/pnpm/config.yaml", format!("storeDir: {store:?}\n").as_bytes());
        }
    }

    fn setting(&mut self, entry: &str) -> Option<&[u8]> {
        let path = self.private_name(&self.locations.expand(entry)?)?;
        match self.view.nodes.get(path.as_os_str())? {
            Node::File(content) => Some(content),
            _ => None,
        }
    }

    /// Appends to a file in the private home.
    fn add_setting(&mut self, entry: &str, lines: &[u8]) {
        let content = [self.setting(entry).unwrap_or_default(), b"\n", lines].concat();
        if let Some(path) = self.locations.expand(entry).and_then(|path| self.private_name(&path))
            && let None | Some((_, Node::Scratch | Node::File(_))) = self.view.enclosing(&path)
        {
            self.view.set(&path, Node::File(content));
        }
    }
}
