//! What an administrator rules out for every lower layer.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::describe::list;
use super::layer::Merge;
use super::{Layer, Policy};
use crate::Mode;
use crate::diagnostic::Place;

/// A way around the sandbox or its prompts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Forbidden {
    /// The mode `bypass`.
    #[serde(alias = "bypassPermissions")]
    Bypass,
    /// The `process` rules of a lower layer.
    Process,
    /// The promises that a lower layer waives.
    Waivers,
    /// The host commands that a lower layer declares.
    HostCommands,
}

impl Merge<'_> {
    /// Call it before the file's other entries are merged.
    pub(super) fn forbid(&mut self, entries: Vec<Spanned<Forbidden>>) {
        for entry in entries {
            let (what, place) = (*entry.get_ref(), self.place(&entry));
            if self.layer != Layer::Managed {
                self.policy.notes.push(place.warning("this has no effect: only the managed policy can forbid"));
                continue;
            }
            if what == Forbidden::Bypass {
                self.policy.ceiling.get_or_insert((Mode::Auto, place.clone()));
            }
            self.policy.forbidden.push((what, place));
        }
    }
}

impl Policy {
    /// Where the managed policy forbids this, if it does.
    pub fn forbids(&self, what: Forbidden) -> Option<&Place> {
        self.forbidden.iter().find(|(listed, _)| *listed == what).map(|(_, place)| place)
    }

    pub(super) fn write_forbidden(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |what| serde_json::json!(what).as_str().unwrap_or_default().to_owned();
        list(f, "forbid", self.forbidden.iter().map(|(what, place)| (name(what), place)))
    }
}
