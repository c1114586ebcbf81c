//! Leave to push to one repository, and to change nothing else at its origin.

use serde::{Serialize, Serializer};

use super::Exchange;
use crate::origin::{Address, Origin};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Push {
    origin: Origin,
    repository: String,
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
        Self { origin: remote.origin.clone(), repository: repository(&path).to_owned() }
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
        serializer.collect_str(&format_args!("{}/{}", self.origin, self.repository))
    }
}
