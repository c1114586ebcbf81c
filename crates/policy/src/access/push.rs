//! Leave to push to one repository, and to change nothing else at its origin.

use serde::{Serialize, Serializer};

use super::{Access, Exchange, Objection};
use crate::origin::{Address, Origin};
use crate::rule::wildcard;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Push {
    origin: Origin,
    repository: String,
    /// Patterns of the branches that it may create or move. With none, it may change any ref.
    branches: Vec<String>,
}

/// The same for each way to write a repository's path.
fn repository(path: &str) -> &str {
    let path = path.trim_matches('/');
    path.strip_suffix(".git").unwrap_or(path)
}

impl Push {
    pub(crate) fn to(remote: &Address) -> Self {
        let path = remote.rest.split('?').next().unwrap_or_default();
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        Self { origin: remote.origin.clone(), repository: repository(&path).to_owned(), branches: Vec::new() }
    }

    pub(crate) fn only(self, branches: Vec<String>) -> Self {
        Self { branches, ..self }
    }

    pub(crate) fn branches(&self) -> &[String] {
        &self.branches
    }

    /// Its path at the origin, such as `team/app`.
    pub(crate) fn repository(&self) -> &str {
        &self.repository
    }

    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.is_to(&other.origin, &other.repository)
    }

    pub(crate) fn lists(&self, branch: &str) -> bool {
        self.branches.iter().any(|pattern| wildcard::matches(pattern, branch))
    }

    pub(super) fn is_limited_over_https(&self) -> bool {
        !self.branches.is_empty() && self.origin.scheme() == "https"
    }

    pub(super) fn is_to(&self, origin: &Origin, path: &str) -> bool {
        self.origin == *origin && self.repository == repository(path)
    }

    /// Whether the request is part of the push, or of the upload of its large files.
    pub(super) fn covers(&self, exchange: &Exchange) -> bool {
        let Exchange { origin, path, .. } = *exchange;
        let served = path.strip_suffix("/git-receive-pack").or_else(|| Some(path.split_once("/info/lfs/")?.0));
        served.is_some_and(|served| self.is_to(origin, served))
    }
}

impl Serialize for Push {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let branches = if self.branches.is_empty() { String::new() } else { format!(" ({})", self.branches.join(" ")) };
        serializer.collect_str(&format_args!("{}/{}{branches}", self.origin, self.repository))
    }
}

impl Access {
    /// Whether some push to this origin is held to certain branches.
    pub(super) fn limits_pushes_to(&self, origin: &Origin) -> bool {
        self.pushes.iter().any(|push| push.origin == *origin && !push.branches.is_empty()) && !self.may_change(origin)
    }

    /// Whether a push to the repository at this path must pass [`Access::review_push`].
    pub fn limits_push(&self, origin: &Origin, path: &str) -> bool {
        let mut own = self.pushes.iter().filter(|push| push.is_to(origin, path)).peekable();
        own.peek().is_some() && own.all(|push| !push.branches.is_empty()) && !self.may_change(origin)
    }

    /// Judges a push that is held to certain branches, by the start of what git sends.
    pub fn review_push(&self, origin: &Origin, path: &str, start: &[u8]) -> Result<(), Objection> {
        let is_listed = |name: &str| self.pushes.iter().any(|push| push.is_to(origin, path) && push.lists(name));
        let fault = match toprope_git::push::updates(start) {
            Ok(Some(updates)) => updates.iter().find_map(|update| match update.name.strip_prefix("refs/heads/") {
                _ if update.deletes => Some(format!("deleting {} is not authorised", update.name)),
                Some(branch) if is_listed(branch) => None,
                _ => Some(format!("pushing {} is not authorised", update.name)),
            }),
            _ => Some("the refs that this push would change cannot be read".into()),
        };
        let remedy = "push that ref with a command of its own, which a person can approve";
        fault.map_or(Ok(()), |reason| Err(Objection::denial("authorize", reason, remedy)))
    }
}
