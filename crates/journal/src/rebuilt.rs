//! Which directories go unsaved because tools rebuild them.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use toprope_git::{Index, Repository};

const LIST: &str = include_str!("../data/rebuilt.txt");

#[derive(Debug)]
pub struct Rebuilt {
    workspace: PathBuf,
    /// Each name with its proofs. Filled at first use.
    names: Vec<(String, Vec<&'static str>)>,
    extra: Vec<String>,
    verdicts: HashMap<PathBuf, bool>,
    /// By work tree. `None` if it could not be read.
    indexes: HashMap<PathBuf, Option<Index>>,
    /// The run has damaged a repository, so its index no longer shows what was tracked.
    blind: bool,
}

impl Rebuilt {
    pub fn new(workspace: PathBuf, extra: Vec<String>) -> Self {
        Self { workspace, names: Vec::new(), extra, verdicts: HashMap::new(), indexes: HashMap::new(), blind: false }
    }

    /// The unsaved directory that is `dir` or holds it. Only the workspace has any.
    pub fn holding<'a>(&mut self, dir: &'a Path) -> Option<&'a Path> {
        if self.names.is_empty() {
            let lines = LIST.lines().filter(|line| !line.starts_with('#')).map(|line| line.split(' '));
            self.names.extend(lines.filter_map(|mut words| Some((words.next()?.to_owned(), words.collect()))));
            self.names.extend(self.extra.drain(..).map(|name| (name, Vec::new())));
        }
        let bytes = dir.as_os_str().as_bytes();
        let mut end = self.workspace.as_os_str().len();
        let inside = bytes.strip_prefix(self.workspace.as_os_str().as_bytes())?.strip_prefix(b"/")?;
        for name in inside.split(|&byte| byte == b'/').take_while(|name| name != b".git") {
            end += 1 + name.len();
            let candidate = Path::new(OsStr::from_bytes(&bytes[..end]));
            if self.names.iter().any(|(listed, _)| listed.as_bytes() == name) && self.judge(candidate, name) {
                return Some(candidate);
            }
        }
        None
    }

    /// Hears that `path` is about to be removed or overwritten in place, which git never does to these files.
    pub fn losing(&mut self, path: &Path) {
        let vital = path.file_name().is_some_and(|name| name == ".git" || name == "index");
        self.blind |= vital && path.iter().any(|name| name == ".git");
    }

    fn judge(&mut self, dir: &Path, name: &[u8]) -> bool {
        if let Some(&verdict) = self.verdicts.get(dir) {
            return verdict;
        }
        let exists = |proof: &&str| match proof.strip_prefix("../") {
            Some(sibling) => dir.with_file_name(sibling).exists(),
            None => dir.join(proof).exists(),
        };
        let mut listed = self.names.iter().filter(|(listed, _)| listed.as_bytes() == name);
        let proven = listed.any(|(_, proofs)| proofs.is_empty() || proofs.iter().any(exists));
        let verdict = proven && !self.blind && !dir.ancestors().any(|work_tree| self.may_track(work_tree, dir));
        self.verdicts.insert(dir.to_owned(), verdict);
        verdict
    }

    fn may_track(&mut self, work_tree: &Path, dir: &Path) -> bool {
        if work_tree.join(".git").symlink_metadata().is_err() {
            return false;
        }
        let read = || Repository::at(work_tree)?.index().ok();
        let index = self.indexes.entry(work_tree.to_owned()).or_insert_with(read);
        let inside = dir.strip_prefix(work_tree).unwrap_or(dir);
        index.as_ref().is_none_or(|index| index.tracks(inside) || index.tracks_beneath(inside))
    }
}
