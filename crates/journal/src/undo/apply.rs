//! Carries out a plan. All that can run out of space comes first, before anything of the user's has changed.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags};

use super::DRAFT_PREFIX;
use super::plan::{Bystanders, Fill, Step, Steps};
use crate::error::{Context, Error, Result};
use crate::node::{Inode, Kind, Node, Stamp};
use crate::tree::Tree;
use crate::{History, Recorder};

/// A file that is still on disk and can serve again, which keeps its hard links and spares a copy.
#[derive(Clone, Copy)]
struct Carrier<'a> {
    path: &'a Path,
    inode: Inode,
    /// Its content must be put back in place, so that all of its names get it.
    rewrite: bool,
}

pub fn apply(
    history: &History,
    steps: &Steps,
    bystanders: &Bystanders,
    recorder: &mut Recorder,
    progress: &mut dyn FnMut(&Path),
) -> Result<()> {
    let carriers = carriers(history, steps, bystanders);
    let progress = RefCell::new(progress as &mut dyn FnMut(&Path));
    let mut work =
        Work { history, tree: &history.journal.tree, steps, carriers, drafts: HashMap::new(), recorder, progress };
    let result = work.save().and_then(|()| work.draft());
    if result.is_err() {
        for draft in work.drafts.values() {
            // One that stays is on record, and the next undo removes it.
            let _ = work.tree.in_parent(draft, |dir, name| fs::unlinkat(dir, name, AtFlags::empty()));
        }
    }
    result.and_then(|()| work.commit())
}

/// For each path that gets an existing file back, that file.
fn carriers<'a>(history: &History, steps: &'a Steps, bystanders: &'a Bystanders) -> HashMap<&'a Path, Carrier<'a>> {
    let leaving = steps.iter().filter_map(|(path, step)| Some((path, step.now.as_ref()?)));
    let mut on_disk = HashMap::<Inode, Vec<(&Path, &Node)>>::new();
    for (path, node) in leaving {
        on_disk.entry(node.inode()).or_default().extend(node.is_file().then_some((&**path, node)));
    }
    let mut found = HashMap::new();
    let mut by_stamp = HashMap::<Stamp, Carrier>::new();
    for (stamp, (path, inode)) in bystanders {
        on_disk.remove(inode);
        by_stamp.insert(*stamp, Carrier { path, inode: *inode, rewrite: false });
    }
    for (path, step) in steps {
        let (Some(wanted), Some(Fill::Earlier(_))) = (&step.wanted, &step.source) else { continue };
        if let Some(&carrier) = by_stamp.get(&wanted.stamp).filter(|_| wanted.is_shared()) {
            found.insert(&**path, carrier);
            continue;
        }
        // A file that replaces another must look new, or build tools would keep what they made from the other.
        if !wanted.is_shared() && step.now.as_ref().is_some_and(|now| now.inode() != wanted.inode()) {
            continue;
        }
        let serves = |&(path, now): &(&'a Path, &Node)| {
            let rewrite = !history.same_content(wanted, now, Some(path));
            let was_its_name = steps[path].wanted.as_ref().is_some_and(|own| own.stamp == wanted.stamp);
            let fits = !rewrite || wanted.is_shared() && was_its_name;
            fits.then_some(Carrier { path, inode: now.inode(), rewrite })
        };
        if let Some(carrier) = on_disk.get(&wanted.inode()).and_then(|names| names.iter().find_map(serves)) {
            on_disk.remove(&carrier.inode);
            by_stamp.insert(wanted.stamp, carrier);
            found.insert(&**path, carrier);
        }
    }
    found
}

struct Work<'a> {
    history: &'a History<'a>,
    tree: &'a Tree,
    steps: &'a Steps,
    carriers: HashMap<&'a Path, Carrier<'a>>,
    /// For each path, the prepared file that will be renamed onto it.
    drafts: HashMap<&'a Path, PathBuf>,
    recorder: &'a mut Recorder,
    progress: RefCell<&'a mut dyn FnMut(&Path)>,
}

impl Work<'_> {
    fn turn_to(&self, path: &Path) {
        self.recorder.heartbeat();
        self.progress.borrow_mut()(path);
    }

    /// Records all that the undo will replace.
    fn save(&mut self) -> Result<()> {
        for (path, step) in self.steps {
            unchanged(path, step, self.recorder.observe(path)?.as_ref())?;
        }
        let reused: HashMap<_, _> = self.carriers.values().map(|carrier| (carrier.inode, carrier.rewrite)).collect();
        for (path, step) in self.steps {
            let Some(now) = &step.now else { continue };
            self.turn_to(path);
            match reused.get(&now.inode()) {
                Some(false) => {}
                Some(true) => self.recorder.keep(path, now)?,
                None => self.recorder.keep_removed(path, now)?,
            }
        }
        Ok(())
    }

    /// Prepares each file and link under a temporary name, as near its place as a lasting directory allows.
    fn draft(&mut self) -> Result<()> {
        let nonce = fastrand::u32(..);
        let mut first_names = HashMap::<Stamp, PathBuf>::new();
        for (number, (path, step)) in self.steps.iter().enumerate() {
            let Some(wanted) = step.wanted.as_ref().filter(|node| !node.is_dir()) else { continue };
            let carrier = self.carriers.get(&**path);
            if carrier.zip(step.now.as_ref()).is_some_and(|(carrier, now)| carrier.inode == now.inode()) {
                continue;
            }
            let lasts = |dir: &&Path| self.steps.get(*dir).is_none_or(|step| step.is_dir() && step.wants_dir());
            let dir = path.ancestors().skip(1).find(lasts).unwrap_or(path);
            let draft = dir.join(format!("{DRAFT_PREFIX}{nonce:08x}-{number}"));
            self.recorder.observe(&draft)?;
            self.drafts.insert(path, draft.clone());
            self.turn_to(path);
            let twin = first_names.get(&wanted.stamp).filter(|_| wanted.is_shared());
            let made = match carrier.map(|carrier| carrier.path).or(twin.map(PathBuf::as_path)) {
                Some(existing) => self.link(existing, &draft),
                None => self.make(&draft, wanted, step.source.as_ref()),
            };
            made.doing("restore", path)?;
            if wanted.is_shared() {
                first_names.entry(wanted.stamp).or_insert(draft);
            }
        }
        Ok(())
    }

    fn link(&self, existing: &Path, new: &Path) -> io::Result<()> {
        Ok(self.tree.in_parent(existing, |from_dir, from| {
            self.tree.in_parent(new, |to_dir, to| fs::linkat(from_dir, from, to_dir, to, AtFlags::empty()))
        })?)
    }

    fn make(&self, path: &Path, like: &Node, source: Option<&Fill>) -> io::Result<()> {
        let private = Mode::RUSR | Mode::WUSR;
        match (&like.kind, source) {
            (_, Some(source)) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = self.tree.in_parent(path, |dir, name| fs::openat(dir, name, flags, private))?;
                source.write_to(self.history.journal, &mut file.into())?;
            }
            (Kind::Symlink(target), _) => self.tree.in_parent(path, |dir, name| fs::symlinkat(target, dir, name))?,
            _ => self.tree.in_parent(path, |dir, name| fs::mkfifoat(dir, name, private))?,
        }
        self.tree.set_mode(path, like)
    }

    fn commit(&mut self) -> Result<()> {
        let mut rewritten = HashSet::new();
        for (&path, carrier) in self.carriers.iter().filter(|(_, carrier)| carrier.rewrite) {
            if let Some(source) = &self.steps[path].source
                && rewritten.insert(carrier.inode)
            {
                self.recheck(carrier.path, &self.steps[carrier.path], &HashSet::new())?;
                let rewrite = || source.write_to(self.history.journal, &mut self.tree.write(carrier.path)?);
                rewrite().doing("restore", path)?;
            }
        }
        for (path, step) in self.steps.iter().rev() {
            if step.now.is_some() && (step.wanted.is_none() || step.is_dir() != step.wants_dir()) {
                self.recheck(path, step, &rewritten)?;
                let flags = if step.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
                self.tree.in_parent(path, |dir, name| fs::unlinkat(dir, name, flags)).doing("remove", path)?;
            }
        }
        for (path, step) in self.steps {
            if let Some(draft) = self.drafts.get(&**path) {
                self.recheck(path, step, &rewritten)?;
                let renamed = self.tree.in_parent(draft, |from_dir, from| {
                    self.tree.in_parent(path, |to_dir, to| fs::renameat(from_dir, from, to_dir, to))
                });
                renamed.doing("restore", path)?;
            } else if step.wants_dir() && !step.is_dir() {
                self.turn_to(path);
                self.tree.in_parent(path, |dir, name| fs::mkdirat(dir, name, Mode::RWXU)).doing("restore", path)?;
            }
        }
        for (path, step) in self.steps.iter().rev() {
            if let Some(wanted) =
                step.wanted.as_ref().filter(|node| node.is_dir() || self.carriers.contains_key(&**path))
            {
                self.turn_to(path);
                self.tree.set_mode(path, wanted).doing("restore the mode of", path)?;
            }
        }
        Ok(())
    }

    /// Looks once more, just before a path is replaced, for an edit made since it was saved.
    fn recheck(&self, path: &Path, step: &Step, rewritten: &HashSet<Inode>) -> Result<()> {
        self.turn_to(path);
        match self.tree.look(path).doing("inspect", path)? {
            Some(now) if !rewritten.contains(&now.inode()) => unchanged(path, step, Some(&now)),
            _ => Ok(()),
        }
    }
}

fn unchanged(path: &Path, step: &Step, now: Option<&Node>) -> Result<()> {
    let version = |node: &Node| (!node.is_dir()).then_some(node.stamp);
    if step.now.as_ref().map(version) == now.map(version) { Ok(()) } else { Err(Error::Raced(path.to_owned())) }
}
