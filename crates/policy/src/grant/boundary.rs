//! What stands between a command and the machine.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Ordered from the weakest to the strongest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Boundary {
    /// Uncontained: only a clean environment and limits.
    Process,
    #[default]
    Jail,
    /// The jail, inside a container and on its root file system.
    Container,
    /// A kernel of its own, whose monitor runs in the jail.
    Microvm,
}

impl fmt::Display for Boundary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["process", "jail", "container", "microvm"][*self as usize])
    }
}

impl std::str::FromStr for Boundary {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(&name.trim().to_lowercase()))
    }
}

/// What a container is made from, and by which program.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    pub base: Option<Base>,
    /// The program and its own options. Empty for whichever of Podman and Docker is installed.
    pub engine: Vec<String>,
}

/// A container's root file system.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Base {
    /// A reference with its digest.
    Image(String),
    /// Absolute, with links resolved.
    Root(PathBuf),
}
