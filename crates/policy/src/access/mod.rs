//! The part of a grant that lies beyond its origins: ports, sockets, secrets, and the rules on each request.

mod graphql;
mod http;
mod local;
pub mod preset;
mod push;
mod route;
mod secret;

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use http::{Bounds, HttpRule};
pub use local::{HostCommand, HostRun, Reveal, SIGNING};
pub use push::Push;
pub use route::{Exchange, Objection, Route};
pub use secret::{Header, Literal, SecretGrant, Source};

use crate::Verdict;
use crate::origin::{Origin, OriginPattern};
use crate::rule::UrlPattern;

/// The network policies, from the narrowest to the widest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Reach {
    /// No network.
    #[default]
    None,
    /// The listed origins.
    Allowlist,
    /// Any public origin. Each connection is logged.
    Audited,
    /// Any origin, private addresses included. Each connection is logged.
    Unrestricted,
}

/// How an action may use the network. The default is not at all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Access {
    #[serde(rename = "policy")]
    pub reach: Reach,
    /// The rule under which an unlisted origin is denied, and not asked about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed_by: Option<String>,
    /// It may download from the indexes of the user's package managers.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub packages: bool,
    /// Origins that only the command names. One that is an index is still treated as one.
    #[serde(skip)]
    pub(crate) named: Vec<Origin>,
    /// Origins that it may only read from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read_only: Vec<OriginPattern>,
    /// Origins at which it was allowed to change something.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<OriginPattern>,
    /// Repositories that it was allowed to push to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pushes: Vec<Push>,
    /// It was allowed to change something at a package index.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub changes_packages: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub http: Vec<HttpRule>,
    #[serde(skip)]
    pub(crate) urls: Vec<UrlRule>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub host_ports: Vec<u16>,
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "paths")]
    pub sockets: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub publish: Vec<u16>,
    /// A person asked for a port to be published for this very run. Otherwise each waits until the command binds it.
    #[serde(skip)]
    pub publishes_at_once: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<SecretGrant>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub revealed: Vec<Reveal>,
    /// The identity in whose name commits and tags are signed for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signer: Option<String>,
    /// It runs outside any sandbox, so nothing else in the grant binds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_command: Option<HostRun>,
}

/// A deny or ask rule about URLs, which holds whatever the command goes on to request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct UrlRule {
    pub verdict: Verdict,
    pub pattern: UrlPattern,
    pub cited: String,
    /// Where a person has answered it for this action.
    pub answered: Vec<Origin>,
}

fn paths<S: serde::Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

impl Access {
    pub fn is_online(&self) -> bool {
        self.reach != Reach::None
    }

    /// Whether the requests to some origin may have to be read.
    pub fn inspects(&self) -> bool {
        self.packages
            || !self.read_only.is_empty()
            || !self.http.is_empty()
            || self.pushes.iter().any(Push::is_limited_over_https)
            || self.secrets.iter().any(|secret| !secret.origins.is_empty())
            || self.urls.iter().any(|rule| rule.pattern.is_about_paths())
    }

    /// Whether the action was allowed to push to the repository at this path.
    pub fn may_push(&self, origin: &Origin, path: &str) -> bool {
        self.may_change(origin) || self.pushes.iter().any(|push| push.is_to(origin, path))
    }

    fn may_change(&self, origin: &Origin) -> bool {
        self.changes.iter().any(|pattern| pattern.matches(origin))
    }
}
