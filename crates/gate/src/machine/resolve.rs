//! Follows links in a path that need not exist.

use std::fs;
use std::path::{Component, Path, PathBuf};

use toprope_policy::grant::beneath;
use toprope_policy::host::{Kind, Resolved};

/// Linux gives up after this many.
const LINK_LIMIT: usize = 40;

/// Where an absolute path leads. `known` is a resolved directory, whose own names need no look.
pub fn resolve(path: &Path, known: Option<&Path>, follow_last: bool) -> Resolved {
    let start = known.and_then(|known| Some((known, beneath(path, known)?))).filter(|(_, rest)| rest.is_relative());
    let (base, rest) = start.unwrap_or((Path::new("/"), path));
    let mut walk =
        Walk { path: PathBuf::with_capacity(path.as_os_str().len() + 1), kind: Kind::Directory, missing: 0, links: 0 };
    walk.path.push(base);
    walk.along(rest, follow_last);
    Resolved { path: walk.path, kind: walk.kind }
}

struct Walk {
    path: PathBuf,
    kind: Kind,
    /// How many names at the end of `path` do not exist.
    missing: usize,
    links: usize,
}

impl Walk {
    fn along(&mut self, rest: &Path, follow_last: bool) {
        let mut parts = rest.components().peekable();
        while let Some(part) = parts.next() {
            match part {
                Component::Normal(name) => {
                    self.path.push(name);
                    self.look(follow_last || parts.peek().is_some());
                }
                Component::ParentDir => {
                    self.path.pop();
                    self.missing = self.missing.saturating_sub(1);
                    self.kind = if self.missing == 0 { Kind::Directory } else { Kind::Missing };
                }
                Component::RootDir => (self.path, self.kind) = ("/".into(), Kind::Directory),
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
    }

    fn look(&mut self, follow: bool) {
        let found = (self.missing == 0).then(|| fs::symlink_metadata(&self.path).ok()).flatten();
        let Some(metadata) = found else {
            self.missing += 1;
            self.kind = Kind::Missing;
            return;
        };
        self.kind = if metadata.is_dir() { Kind::Directory } else { Kind::File };
        // These are toprope's own streams. The command's are open already, and need no grant.
        let is_stream =
            self.path.starts_with("/proc") && ["fd/0", "fd/1", "fd/2"].iter().any(|end| self.path.ends_with(end));
        if follow
            && !(is_stream && self.path.starts_with(format!("/proc/{}", std::process::id())))
            && metadata.is_symlink()
            && self.links < LINK_LIMIT
            && let Ok(target) = fs::read_link(&self.path)
        {
            self.links += 1;
            self.path.pop();
            self.kind = Kind::Directory;
            self.along(&target, true);
        }
    }
}
