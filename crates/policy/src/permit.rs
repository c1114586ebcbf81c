//! What a person allowed at a prompt, for a session or for good.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::grant::beneath;
use crate::origin::OriginPattern;
use crate::rule::{CommandPattern, Subject};

/// What a permit lets an actor do to its target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operation {
    /// The target is the pattern of a `Bash` rule.
    #[serde(rename = "process.run")]
    Run,
    #[serde(rename = "fs.read")]
    Read,
    #[serde(rename = "fs.create")]
    Create,
    #[serde(rename = "fs.append")]
    Append,
    #[serde(rename = "fs.write")]
    Write,
    #[serde(rename = "fs.delete")]
    Delete,
    #[serde(rename = "net.request")]
    Connect,
    #[serde(rename = "credential.use")]
    Credential,
    #[serde(rename = "tool.call")]
    Tool,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One operation on one target. A path stands for everything beneath it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Permit {
    pub operation: Operation,
    pub target: String,
}

impl fmt::Display for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.operation {
            Operation::Run => write!(f, "Bash({})", self.target),
            operation => write!(f, "{operation} {}", self.target),
        }
    }
}

/// A permit that is in force, ready for matching.
#[derive(Debug, Clone)]
pub struct Held {
    pub(crate) id: String,
    permit: Permit,
    pub(crate) pattern: Option<CommandPattern>,
}

impl Held {
    pub fn new(id: String, permit: Permit, home: &Path) -> Self {
        let pattern = (permit.operation == Operation::Run).then(|| CommandPattern::new(&permit.target, home));
        Self { id, permit, pattern }
    }

    pub(crate) fn covers_command(&self, subject: &Subject<'_>) -> bool {
        self.pattern.as_ref().is_some_and(|pattern| pattern.covers(subject))
    }

    pub(crate) fn covers(&self, operation: Operation, target: &str) -> bool {
        self.permit.operation == operation && self.permit.target == target
    }

    /// The origin that it allows, if it is for one.
    pub(crate) fn origin(&self) -> Option<OriginPattern> {
        let is_exact = self.permit.operation == Operation::Connect && !self.permit.target.contains('*');
        is_exact.then(|| OriginPattern::parse(&self.permit.target).ok())?
    }

    /// Its own path, if it covers this access. Leave to write a file is also leave to create it or add to it.
    pub(crate) fn covers_path(&self, operation: Operation, path: &Path) -> Option<&Path> {
        let implied =
            self.permit.operation == Operation::Write && matches!(operation, Operation::Create | Operation::Append);
        let own = Path::new(&self.permit.target);
        ((implied || self.permit.operation == operation) && beneath(path, own).is_some()).then_some(own)
    }
}

/// What is known about the session that a request belongs to.
#[derive(Debug, Clone, Default)]
pub struct Session<'a> {
    /// The permits of this actor, in this workspace and session.
    pub permits: Vec<&'a Held>,
    /// Where it has read untrusted content, if it has.
    pub influence: Option<&'a str>,
}
