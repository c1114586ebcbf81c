//! A package's files, checked as a whole before any of them is used.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::Error;

pub(crate) const MOST_FILES: usize = 2000;
pub(crate) const LARGEST_FILE: u64 = 16 << 20;
const LARGEST_TREE: u64 = 64 << 20;
pub(crate) const LONGEST_PATH: usize = 1024;
const DEEPEST_PATH: usize = 32;
const MOST_HOPS: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct File {
    pub bytes: Rc<[u8]>,
    pub executable: bool,
}

impl File {
    /// Its text with plain line ends, unless it is binary. A stray byte does not hide the rest from a review.
    pub fn text(&self) -> Option<std::borrow::Cow<'_, str>> {
        let head = &self.bytes[..self.bytes.len().min(512)];
        let body = self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes);
        let text = (!head.contains(&0)).then(|| String::from_utf8_lossy(body))?;
        Some(match (text.contains('\r'), text.contains('\n')) {
            (true, true) => text.replace("\r\n", "\n").into(),
            // Among line feeds, a lone carriage return ends no line for a shell, and must not seem to.
            (true, false) if !text.starts_with("#!") => text.replace('\r', "\n").into(),
            _ => text,
        })
    }
}

/// Regular files by their relative path. Each path is safe to join to a directory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tree(pub(crate) BTreeMap<String, File>);

/// What a source holds under one name. `C` says where a file's bytes are.
#[derive(Clone)]
pub(crate) enum Entry<C> {
    File {
        content: C,
        size: u64,
        executable: bool,
    },
    Link(String),
    /// What it is, in words.
    Special(&'static str),
}

/// A path as a source spells it, without `.` and doubled slashes.
pub(crate) fn clean_path(raw: &[u8]) -> Result<String, Error> {
    const TOO_LONG: &str = "is over 1,024 bytes or 32 names long";
    let refuse = |why| Error::refused(&String::from_utf8_lossy(&raw[..raw.len().min(LONGEST_PATH)]), why);
    if raw.len() > LONGEST_PATH {
        return Err(refuse(TOO_LONG));
    }
    let text = str::from_utf8(raw).map_err(|_| refuse("has a name that is not UTF-8"))?;
    let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    Err(refuse(match () {
        _ if text.starts_with('/') => "is an absolute path",
        _ if parts.contains(&"..") => "climbs out with `..`",
        _ if text.contains(|c: char| c.is_control() || c == '\\') => "has a control character or `\\` in its name",
        _ if parts.len() > DEEPEST_PATH => TOO_LONG,
        _ => return Ok(parts.join("/")),
    }))
}

pub(crate) fn too_large(path: &str) -> Error {
    Error::refused(path, "is larger than 16 MiB")
}

fn too_many() -> Error {
    Error::Refused("it has more than 2,000 files".into())
}

/// The entries beneath a directory, by their path from it. The empty name is the top.
pub(crate) fn beneath<'a, T>(
    entries: &'a BTreeMap<String, T>,
    dir: &str,
) -> impl Iterator<Item = (&'a str, &'a T)> + use<'a, T> {
    let prefix = if dir.is_empty() { String::new() } else { format!("{dir}/") };
    entries.range(prefix.clone()..).map_while(move |(path, entry)| Some((path.strip_prefix(&prefix)?, entry)))
}

impl Tree {
    pub fn files(&self) -> &BTreeMap<String, File> {
        &self.0
    }

    /// Reads a directory, following no link out of it. Only its own `.git` is left out.
    pub fn read(dir: &Path) -> Result<Self, Error> {
        let mut entries = BTreeMap::new();
        let walk = walkdir::WalkDir::new(dir).min_depth(1).into_iter();
        for (found, count) in walk.filter_entry(|found| found.depth() > 1 || found.file_name() != ".git").zip(0..) {
            let found = found.map_err(|error| Error::io("read", dir)(error.into()))?;
            if count > 2 * MOST_FILES {
                return Err(too_many());
            }
            let (path, kind) = (found.path(), found.file_type());
            let name = clean_path(path.strip_prefix(dir).unwrap_or(path).as_os_str().as_encoded_bytes())?;
            let entry = if kind.is_dir() {
                continue;
            } else if kind.is_symlink() {
                Entry::Link(fs::read_link(path).map_err(Error::io("read", path))?.to_string_lossy().into_owned())
            } else if kind.is_file() {
                let metadata = path.symlink_metadata().map_err(Error::io("read", path))?;
                let executable = metadata.permissions().mode() & 0o111 != 0;
                Entry::File { content: path.to_owned(), size: metadata.len(), executable }
            } else {
                Entry::Special("a device, pipe or socket")
            };
            entries.insert(name, entry);
        }
        Self::assemble(&entries, |path: &PathBuf, size| {
            toprope_git::file::read(path, size as usize).map(Rc::from).map_err(Error::io("read", path))
        })
    }

    /// Checks every entry, and only then reads the files. A link within the package becomes a copy.
    pub(crate) fn assemble<C>(
        entries: &BTreeMap<String, Entry<C>>,
        mut read: impl FnMut(&C, u64) -> Result<Rc<[u8]>, Error>,
    ) -> Result<Self, Error> {
        let (mut planned, mut total) = (Vec::new(), 0);
        let mut names = Names::default();
        for (path, entry) in entries {
            for (path, entry) in followed(path, entry, entries)? {
                let (content, size, executable) = match entry {
                    Entry::File { content, size, executable } => (content, *size, *executable),
                    Entry::Special(what) => return Err(Error::refused(&path, &format!("is {what}"))),
                    Entry::Link(_) => return Err(Error::refused(&path, "is a link within a linked directory")),
                };
                if size > LARGEST_FILE {
                    return Err(too_large(&path));
                }
                total += size;
                if total > LARGEST_TREE {
                    return Err(Error::Refused("it unpacks to more than 64 MiB".into()));
                }
                if planned.len() == MOST_FILES {
                    return Err(too_many());
                }
                names.claim(&clean_path(path.as_bytes())?)?;
                planned.push((path, content, size, executable));
            }
        }
        let files = planned
            .into_iter()
            .map(|(path, content, size, executable)| Ok((path, File { bytes: read(content, size)?, executable })));
        files.collect::<Result<_, _>>().map(Self)
    }
}

/// What stands at `path` once links are followed: one entry, or all those of a linked directory.
fn followed<'a, C>(
    path: &str,
    mut entry: &'a Entry<C>,
    entries: &'a BTreeMap<String, Entry<C>>,
) -> Result<Vec<(String, &'a Entry<C>)>, Error> {
    let mut at = path.to_owned();
    for _ in 0..MOST_HOPS {
        let Entry::Link(target) = entry else { return Ok(vec![(path.to_owned(), entry)]) };
        let leaves = || Error::refused(path, "is a link that leaves the package");
        let mut parts: Vec<_> = at.split('/').collect();
        parts.pop();
        for part in target.split('/') {
            match part {
                _ if target.starts_with('/') => return Err(leaves()),
                "" | "." => {}
                ".." => drop(parts.pop().ok_or_else(leaves)?),
                name => parts.push(name),
            }
        }
        at = parts.join("/");
        let Some(next) = entries.get(&at) else {
            let inner: Vec<_> = beneath(entries, &at).map(|(rest, entry)| (format!("{path}/{rest}"), entry)).collect();
            return if inner.is_empty() { Err(Error::refused(path, "is a link to nothing")) } else { Ok(inner) };
        };
        entry = next;
    }
    Err(Error::refused(path, "is a link in a loop"))
}

/// Each name in use, by its lower-case form, and whether it is a file.
#[derive(Default)]
struct Names(HashMap<String, (String, bool)>);

impl Names {
    fn claim(&mut self, path: &str) -> Result<(), Error> {
        if path.split('/').any(|part| part.eq_ignore_ascii_case(".git")) {
            return Err(Error::refused(path, "is part of a git directory, whose settings git would act on"));
        }
        let dirs = path.match_indices('/').map(|(at, _)| (&path[..at], false));
        for (name, is_file) in dirs.chain([(path, true)]) {
            match self.0.insert(name.to_lowercase(), (name.to_owned(), is_file)) {
                Some((other, _)) if other != name => {
                    return Err(Error::refused(name, &format!("and `{other}` differ only in letter case")));
                }
                Some((_, was_file)) if was_file || is_file => {
                    return Err(Error::refused(name, "is both a file and a directory"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
