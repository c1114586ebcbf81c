//! What the shell remembers from one command to the next.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path, PathBuf},
    rc::Rc,
};

use crate::{Target, Word, variables::Steering};

/// How many directories that a skipped `cd` may have left the shell in are kept.
const MAX_OTHER_DIRS: usize = 4;
/// A longer directory counts as unknown, since every relative path would copy it.
const MAX_DIR_BYTES: usize = 512;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct State {
    pub dir: Option<Rc<Path>>,
    /// Where the shell is if a conditional `cd` did not run.
    pub other_dirs: Vec<Rc<Path>>,
    /// Variables set on this line; `None` once the value is no longer known.
    pub variables: Rc<BTreeMap<String, Option<Word>>>,
    pub functions: Rc<BTreeSet<String>>,
    /// A function, a trap or an attribute may change any variable from here on.
    pub volatile: bool,
    pub steered: Option<(Steering, Rc<str>)>,
}

impl State {
    pub fn set(&mut self, name: &str, value: Option<Word>) {
        Rc::make_mut(&mut self.variables).insert(name.to_owned(), value);
    }

    pub fn forget_variables(&mut self) {
        Rc::make_mut(&mut self.variables).values_mut().for_each(|value| *value = None);
    }

    pub fn steer(&mut self, steering: Steering, cause: &str) {
        self.steered = self.steered.take().max(Some((steering, cause.into())));
    }

    /// Keeps what holds both here and in `other`, but takes this directory to be the likely one.
    pub fn merge(&mut self, other: &Self) {
        for dir in other.dir.iter().chain(&other.other_dirs) {
            if self.dir.as_ref() != Some(dir)
                && !self.other_dirs.contains(dir)
                && self.other_dirs.len() < MAX_OTHER_DIRS
            {
                self.other_dirs.push(dir.clone());
            }
        }
        if !Rc::ptr_eq(&self.variables, &other.variables) {
            let (mine, theirs) = (self.variables.clone(), &other.variables);
            for name in mine.keys().chain(theirs.keys()).filter(|name| mine.get(*name) != theirs.get(*name)) {
                self.set(name, None);
            }
        }
        if !Rc::ptr_eq(&self.functions, &other.functions) {
            Rc::make_mut(&mut self.functions).extend(other.functions.iter().cloned());
        }
        self.volatile |= other.volatile;
        self.steered = self.steered.take().max(other.steered.clone());
    }

    /// Like [`Self::merge`], for branches of which neither is the likely one.
    pub fn merge_branch(&mut self, other: &Self) {
        if self.dir != other.dir {
            self.lose_dir();
        }
        self.merge(other);
    }

    pub fn lose_dir(&mut self) {
        let dir = self.dir.take();
        self.other_dirs.extend(dir.filter(|dir| !self.other_dirs.contains(dir)));
        self.other_dirs.truncate(MAX_OTHER_DIRS);
    }

    /// Follows `cd`, which takes `..` off the path as written.
    pub fn change_dir(&mut self, to: &Word) {
        let follow = |from: Option<&Path>| {
            let mut dir = PathBuf::new();
            for component in absolute(from, to.literal()?)?.components() {
                match component {
                    Component::ParentDir => drop(dir.pop()),
                    _ => dir.push(component),
                }
            }
            (dir.as_os_str().len() <= MAX_DIR_BYTES).then(|| Rc::from(dir))
        };
        self.dir = follow(self.dir.as_deref());
        self.other_dirs = self.other_dirs.iter().filter_map(|dir| follow(Some(dir))).collect();
        self.other_dirs.retain(|dir| Some(dir) != self.dir.as_ref());
    }
}

fn absolute(dir: Option<&Path>, path: &str) -> Option<PathBuf> {
    let mut full = if path.starts_with('/') { PathBuf::new() } else { dir?.to_owned() };
    full.extend(Path::new(path).components().filter(|component| *component != Component::CurDir));
    Some(full)
}

/// The path that `word` names when used in `dir`.
pub(crate) fn target(dir: Option<&Path>, word: &Word) -> Target {
    let parent = &word.prefix()[..word.prefix().rfind('/').map_or(0, |slash| slash + 1)];
    let target = match word {
        // A final slash makes even `rm` follow a link.
        Word::Literal(path) if path.ends_with('/') || path.ends_with("/.") => {
            absolute(dir, path).map(|dir| Target::Path(dir.join("")))
        }
        Word::Literal(path) => absolute(dir, path).map(Target::Path),
        Word::Glob(text) => {
            absolute(dir, parent).map(|base| Target::Glob { base, pattern: text[parent.len()..].into() })
        }
        Word::Unknown(_) if word.prefix().is_empty() || word.text()[parent.len()..].contains("../") => None,
        Word::Unknown(_) => absolute(dir, parent).map(Target::Within),
    };
    target.unwrap_or_else(|| Target::Unknown(word.to_string()))
}
