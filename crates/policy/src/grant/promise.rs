//! The promises that some machines cannot keep.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A run that would lack one of these stops, unless the user's policy waives it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Promise {
    /// No change to a granted file gets past the broker. It needs Landlock.
    BrokeredWrites,
    /// No datagram leaves a jail without namespaces. Keeping it may stop threaded programs, where `pidfd_getfd` is refused.
    Datagrams,
}

impl Promise {
    /// What is lost without it.
    pub fn risk(self) -> &'static str {
        match self {
            Self::BrokeredWrites => "a hostile command could change protected files, and get past undo",
            Self::Datagrams => "a hostile command could send datagrams to the network and to the host's sockets",
        }
    }

    /// How to do without it.
    pub fn waiver(self) -> String {
        format!("add `waive = [\"{self}\"]` under [boundary] in your own policy.toml, and accept that {}", self.risk())
    }
}

impl fmt::Display for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["brokered-writes", "datagrams"][*self as usize])
    }
}
