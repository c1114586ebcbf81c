//! The view's private directories as real ones, with a link to each thing of the host's that stands in them.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use toprope_policy::grant::{Grant, beneath};

use super::is_shared;
use crate::paths;
use crate::view::kept::{self, tree};
use crate::view::mount::BACKSTAGE;
use crate::view::{Node, View};

/// In the state directory.
const PLACE: &str = "private";
const HOME: &str = "home";
/// Stands for the root, for what is not in the home directory.
const ELSEWHERE: &str = "root";
const MOST_AT_ONCE: usize = 4096;

pub struct Mirror {
    dir: PathBuf,
    home: PathBuf,
    /// `None` once another process has taken the mirror over.
    lock: Option<File>,
}

impl Mirror {
    /// Runs that follow each other get the same path, or Cargo would take every dependency for changed.
    pub fn build(grant: &Grant, view: &View) -> io::Result<Self> {
        let (place, key) = (grant.dirs.state.join(PLACE), kept::key(&grant.workspace));
        for slot in 0..MOST_AT_ONCE {
            let dir = place.join(format!("{}-{slot}", &key[..6]));
            DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
            let lock = File::open(&dir)?;
            if lock.try_lock().is_ok() && empty(&dir).is_ok() {
                let mirror = Self { dir, home: grant.dirs.home.clone(), lock: Some(lock) };
                fs::create_dir(mirror.dir.join(BACKSTAGE))?;
                view.nodes().try_for_each(|(path, node)| mirror.place(view, path, node))?;
                return Ok(mirror);
            }
        }
        Err(io::Error::other("too many runs at once"))
    }

    /// Leaves it to the processes that outlive the command. A copy of this process holds the lock for them.
    pub fn leave(&mut self) {
        self.lock = None;
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Where the view's `path` is, from [`Self::dir`].
    pub fn name(&self, path: &Path) -> PathBuf {
        let (top, rest) = beneath(path, &self.home).map_or((ELSEWHERE, paths::from_root(path)), |rest| (HOME, rest));
        paths::tidy(&Path::new(top).join(rest))
    }

    pub fn private(&self, path: &Path) -> PathBuf {
        self.dir.join(self.name(path))
    }

    /// The path of the view that a private one stands for.
    pub fn original(&self, private: &Path) -> Option<PathBuf> {
        let name = beneath(private, &self.dir)?;
        let under = |top: &str, base: &Path| Some(paths::tidy(&base.join(beneath(name, Path::new(top))?)));
        under(HOME, &self.home).or_else(|| under(ELSEWHERE, Path::new("/")))
    }

    /// Whether the view's `path` is a private one, which programs must be sent to the mirror for.
    pub fn holds(view: &View, path: &Path) -> bool {
        match view.enclosing(path) {
            Some((dir, Node::Scratch)) => !is_shared(dir),
            Some((_, Node::Cache | Node::File(_))) => true,
            _ => false,
        }
    }

    fn place(&self, view: &View, path: &Path, node: &Node) -> io::Result<()> {
        let (private, parent) = (self.private(path), path.parent().unwrap_or(path));
        // Beneath a link of the mirror's lies the host.
        let is_clear = private.ancestors().take_while(|dir| *dir != self.dir).all(|dir| !dir.is_symlink());
        let is_wanted = Self::holds(view, path) || Self::holds(view, parent) || view.is_removable(path);
        if !is_wanted || !is_clear {
            return Ok(());
        }
        fs::create_dir_all(private.parent().unwrap_or(&private))?;
        match node {
            Node::Scratch => fs::create_dir_all(&private),
            Node::Cache => self.fill_cache(view, path),
            _ if private.exists() => Ok(()),
            Node::File(content) => fs::write(&private, self.translated(view, content)),
            Node::Link(text) => {
                let target = paths::trace(&parent.join(text)).map_or_else(|| text.clone(), |trace| trace.end);
                symlink(if Self::holds(view, &target) { self.private(&target) } else { target }, &private)
            }
            _ => symlink(path, &private),
        }
    }

    /// A settings file in which private paths lead to the mirror, and git's conditions still mean the user's home.
    fn translated(&self, view: &View, content: &[u8]) -> Vec<u8> {
        let home = [paths::bytes(&self.home), b"/"].concat();
        let mut rest = content;
        let mut result = Vec::new();
        while let Some(start) = rest.find(&home) {
            let end = start + home.len();
            let end = end + rest[end..].find_byteset(b"\"'\r\n").unwrap_or(rest.len() - end);
            let (before, path) = (&rest[..start], paths::of(&rest[start..end]));
            let real = paths::trace(path).filter(|real| Self::holds(view, &real.end) && !before.ends_with(b":"));
            result.extend([before, paths::bytes(&real.map_or(path.into(), |real| self.private(&real.end)))].concat());
            rest = &rest[end..];
        }
        result.extend(rest);
        ["gitdir:", "gitdir/i:"]
            .iter()
            .fold(result, |text, kind| text.replace(format!("{kind}~/"), [kind.as_bytes(), &home].concat()))
    }
}

fn empty(dir: &Path) -> io::Result<()> {
    fs::read_dir(dir)?.try_for_each(|entry| tree::remove(&entry?.path()))
}

impl Drop for Mirror {
    fn drop(&mut self) {
        let Some(lock) = &self.lock else { return };
        // The next run in this place tries again.
        let _ = empty(&self.dir);
        // A child that another thread forked meanwhile would keep a lock that was only closed.
        let _ = lock.unlock();
    }
}
