//! Where a secret comes from, and where it may go. Its value is found only when a run needs it.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

use crate::origin::{Origin, OriginPattern};

/// A value written in a policy file. It never shows.
#[derive(Clone, PartialEq, Eq)]
pub struct Literal(pub String);

impl fmt::Debug for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(toprope_secrets::REDACTED)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    Variable(String),
    Literal(Literal),
    /// What this prints on the host.
    Command(Vec<String>),
    File(PathBuf),
    /// What `toprope secret set` keeps under the secret's name.
    Stored,
}

/// How a request carries a secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Header {
    /// `Authorization: Bearer VALUE`
    Bearer,
    /// `Authorization: Basic base64(user:VALUE)`
    Basic { user: String },
    /// `NAME: VALUE`
    Named(String),
}

/// A secret that an action may use.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct SecretGrant {
    pub name: String,
    /// The variable that stands for it inside.
    pub env: Option<String>,
    #[serde(serialize_with = "origins")]
    pub origins: Vec<(OriginPattern, Header)>,
    /// The program that gets the real value. In a grant, it is set only if the action is that program and no more.
    pub program: Option<String>,
    /// The first that has a value counts.
    #[serde(skip)]
    pub sources: Vec<Source>,
    /// The action runs without it if no source has a value.
    #[serde(skip)]
    pub optional: bool,
}

fn origins<S: serde::Serializer>(origins: &[(OriginPattern, Header)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(origins.iter().map(|(origin, _)| origin))
}

impl SecretGrant {
    /// How it is sent to `origin`, if it may be.
    pub fn header(&self, origin: &Origin) -> Option<&Header> {
        self.origins.iter().find(|(pattern, _)| pattern.matches(origin)).map(|(_, header)| header)
    }

    /// The variables of the host that may hold its value.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.sources.iter().filter_map(|source| match source {
            Source::Variable(name) => Some(name.as_str()),
            _ => None,
        })
    }
}
