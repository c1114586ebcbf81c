//! The skills of one project or one home directory.
//!
//! The one copy lives in `.agents/skills`, with a link to it in `.claude/skills`. A change is staged beside it together
//! with a note of the lock file to be, and takes effect in one rename. Whoever finds such a note believes what it says of
//! a skill exactly if that directory agrees, so a process killed at any step leaves the old version or the new.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::lock::{self, Skills};
use crate::{ENTRY_POINT, Error, Locked, Manifest, Package, Provenance};

/// Where agents look, from a project's root or the home directory. toprope installs into the first two.
pub const LOCATIONS: [&str; 8] = [
    ".agents/skills",
    ".claude/skills",
    ".codex/skills",
    ".gemini/skills",
    ".cursor/skills",
    ".opencode/skills",
    ".github/skills",
    ".config/opencode/skills",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Site {
    /// With links resolved.
    pub root: PathBuf,
    /// It is the home directory, whose links are the user's own.
    pub is_global: bool,
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

impl Site {
    pub fn lock_path(&self) -> PathBuf {
        self.root.join(".agents/skills.lock")
    }

    fn staging(&self) -> PathBuf {
        self.root.join(".agents/.toprope-staging")
    }

    /// Where toprope puts a skill.
    pub fn home_of(&self, name: &str) -> PathBuf {
        self.root.join(LOCATIONS[0]).join(name)
    }

    fn link_to(&self, name: &str) -> PathBuf {
        self.root.join(LOCATIONS[1]).join(name)
    }

    /// Each distinct directory that an agent would find under this name, with links resolved.
    pub fn copies(&self, name: &str) -> Vec<PathBuf> {
        let mut copies = Vec::new();
        for dir in LOCATIONS.iter().filter_map(|location| self.root.join(location).join(name).canonicalize().ok()) {
            if !copies.contains(&dir) {
                copies.push(dir);
            }
        }
        copies
    }

    /// The name of every skill that an agent would find, whoever installed it.
    pub fn present(&self) -> BTreeSet<String> {
        let listed = LOCATIONS.iter().flat_map(|location| self.root.join(location).read_dir()).flatten().flatten();
        let skills = listed.filter(|entry| entry.path().join(ENTRY_POINT).is_file());
        skills.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    /// What the lock file holds, counting a change that took effect and was not yet written there.
    pub fn locked(&self) -> Result<Skills, Error> {
        let (mut skills, note) = (lock::read(&self.lock_path())?, self.staging().join("note"));
        if !exists(&note) {
            return Ok(skills);
        }
        let next = lock::read(&note)?;
        skills.retain(|name, _| next.contains_key(name) || !self.copies(name).is_empty());
        for (name, new) in next {
            if skills.get(&name) != Some(&new) && Manifest::read(&self.home_of(&name)).is_ok_and(|now| now == new.files)
            {
                skills.insert(name, new);
            }
        }
        Ok(skills)
    }

    /// Where `npx skills` or `gh skill` says that it got a skill.
    pub fn foreign_provenance(&self, name: &str) -> Provenance {
        let entry = |file: &&str| {
            let bytes = toprope_git::file::read(&self.root.join(file), 16 << 20).ok()?;
            serde_json::from_slice::<serde_json::Value>(&bytes).ok()?.get("skills")?.get(name).cloned()
        };
        let entry = ["skills-lock.json", ".agents/.skill-lock.json"].iter().find_map(entry).unwrap_or_default();
        let text = |key: &str| entry.get(key)?.as_str().map(crate::source::without_credentials);
        let path = text("skillPath").unwrap_or_default().trim_end_matches(ENTRY_POINT).trim_matches('/').to_owned();
        let source = text("sourceUrl").or(text("source"));
        Provenance { source, reference: text("ref"), revision: None, path, adopted: true }
    }

    /// Refuses a project whose directories lead elsewhere, as a stranger's repository could arrange.
    fn check(&self) -> Result<(), Error> {
        for name in [".agents", ".claude", LOCATIONS[0], LOCATIONS[1]] {
            let path = self.root.join(name);
            let is_sound = |real: PathBuf| real.is_dir() && (self.is_global || real.starts_with(&self.root));
            if exists(&path) && !path.canonicalize().is_ok_and(is_sound) {
                return Err(Error::refused(&path.to_string_lossy(), "is no directory of this project to install into"));
            }
        }
        Ok(())
    }

    /// Waits for other changes here to end, and finishes or drops one that was cut short.
    pub fn edit(&self) -> Result<Editor<'_>, Error> {
        self.check()?;
        let turn = File::open(&self.root).and_then(|dir| dir.lock().map(|()| dir));
        let turn = turn.map_err(Error::io("lock", &self.root))?;
        if self.staging().is_symlink() {
            return Err(Error::refused(&self.staging().to_string_lossy(), "is a link"));
        }
        let editor = Editor { site: self, skills: self.locked()?, _turn: turn };
        if exists(&self.staging()) {
            editor.finish()?;
        }
        Ok(editor)
    }
}

/// Leave to change a site.
pub struct Editor<'a> {
    site: &'a Site,
    skills: Skills,
    _turn: File,
}

impl Editor<'_> {
    /// Lists a package, and gives what was listed under its name before.
    fn enter(&mut self, package: &Package) -> Option<Locked> {
        let mut provenance = package.provenance.clone();
        // A skill cannot be brought back from itself.
        let folder = provenance.source.as_ref().map(|source| Path::new(source).join(&provenance.path));
        if folder.is_some_and(|folder| self.site.copies(package.name()).contains(&folder)) {
            provenance = Provenance::default();
        }
        // A source within the project is the same on every machine.
        if let Some(rest) =
            provenance.source.as_ref().and_then(|path| Path::new(path).strip_prefix(&self.site.root).ok())
        {
            provenance.source = Some(Path::new(".").join(rest).to_string_lossy().into_owned());
        }
        self.skills.insert(package.name().to_owned(), Locked { provenance, files: package.manifest().clone() })
    }

    fn begin(&self) -> Result<PathBuf, Error> {
        let staging = self.site.staging();
        fs::create_dir_all(&staging).map_err(Error::io("create", &staging))?;
        lock::write(&staging.join("note"), &staging.join("draft"), &self.skills).map(|()| staging)
    }

    fn finish(&self) -> Result<(), Error> {
        let staging = self.site.staging();
        // Only a directory that was just made is known to hold no link that somebody planted.
        let draft = tempfile::tempdir_in(&staging).map_err(Error::io("write in", &staging))?.keep();
        lock::write(&self.site.lock_path(), &draft.join("lock"), &self.skills)?;
        fs::remove_dir_all(&staging).map_err(Error::io("remove", &staging))
    }

    /// Takes back the preparations of a change that failed.
    fn abandon(&self) {
        let _ = fs::remove_dir_all(self.site.staging());
    }

    /// Lists each package, and installs it unless it is marked as in place already. One that fails does not stop the
    /// rest, and the lock file is written once for all.
    pub fn place(mut self, packages: &[(&Package, bool)]) -> Result<Vec<Result<(), Error>>, Error> {
        let earlier: Vec<_> = packages.iter().map(|(package, _)| self.enter(package)).collect();
        let staging = self.begin().inspect_err(|_| self.abandon())?;
        let mut outcomes = Vec::new();
        for (&(package, is_in_place), earlier) in packages.iter().zip(earlier) {
            let staged = staging.join(outcomes.len().to_string());
            let outcome = if is_in_place { adopt(self.site, package) } else { install(self.site, package, &staged) };
            if outcome.is_err() {
                self.skills.remove(package.name());
                self.skills.extend(earlier.map(|earlier| (package.name().to_owned(), earlier)));
            }
            outcomes.push(outcome);
        }
        match outcomes.iter().any(Result::is_ok) {
            true => self.finish()?,
            false => self.abandon(),
        }
        Ok(outcomes)
    }

    /// Takes a skill from every place where agents look. A link goes, and what it leads to elsewhere stays.
    pub fn remove(mut self, name: &str) -> Result<(), Error> {
        self.skills.remove(name);
        let site = self.site;
        let take = |staging: PathBuf| {
            for (location, number) in LOCATIONS.iter().zip(0..) {
                let dir = site.root.join(location);
                let is_own = dir.canonicalize().is_ok_and(|real| site.is_global || real.starts_with(&site.root));
                let path = dir.join(name);
                if is_own && exists(&path) {
                    fs::rename(&path, staging.join(format!("{number}"))).map_err(Error::io("remove", &path))?;
                }
            }
            Ok(())
        };
        self.begin().and_then(take).inspect_err(|_| self.abandon())?;
        self.finish()
    }
}

/// Puts a package in place of whatever toprope's own directory for it holds.
fn install(site: &Site, package: &Package, staged: &Path) -> Result<(), Error> {
    let home = site.home_of(package.name());
    unpack(package, staged).map_err(Error::io("write", staged))?;
    for location in &LOCATIONS[..2] {
        let dir = site.root.join(location);
        fs::create_dir_all(&dir).map_err(Error::io("create", &dir))?;
    }
    // Until the rename it leads nowhere, or to the old version.
    link(site, package.name()).map_err(Error::io("link", &site.link_to(package.name())))?;
    let flags = if exists(&home) { RenameFlags::EXCHANGE } else { RenameFlags::NOREPLACE };
    renameat_with(CWD, staged, CWD, &home, flags).map_err(|error| Error::io("install", &home)(error.into()))
}

/// Leaves the files of a package that was read from the site where they are.
fn adopt(site: &Site, package: &Package) -> Result<(), Error> {
    let copies = site.copies(package.name());
    for path in copies.iter().flat_map(|dir| package.disarmed.iter().map(|file| dir.join(file))) {
        fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).map_err(Error::io("change", &path))?;
    }
    let is_ours = site.home_of(package.name()).is_dir() && site.root.join(LOCATIONS[1]).is_dir();
    if is_ours { link(site, package.name()).map_err(Error::io("link", &site.root)) } else { Ok(()) }
}

fn unpack(package: &Package, dir: &Path) -> io::Result<()> {
    for (path, file) in package.tree().files() {
        let path = dir.join(path);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mode = if file.executable { 0o755 } else { 0o644 };
        File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(&file.bytes)?;
    }
    Ok(())
}

fn link(site: &Site, name: &str) -> io::Result<()> {
    let (ours, theirs) = (site.root.join(LOCATIONS[0]), site.root.join(LOCATIONS[1]));
    let real = theirs.canonicalize()?;
    if real == ours.canonicalize()? || exists(&site.link_to(name)) {
        return Ok(());
    }
    let base = match real.strip_prefix(&site.root) {
        Ok(rest) => rest.iter().map(|_| "..").collect(),
        Err(_) => site.root.clone(),
    };
    symlink(base.join(LOCATIONS[0]).join(name), site.link_to(name))
}
