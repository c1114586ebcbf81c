//! The definitions that a server's tools had when they were first allowed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toprope_policy::{Approval, EffectKind, Policy, Undo, server};

use crate::approval::Question;
use crate::ids::{digest, short_digest};
use crate::store::Stored;
use crate::text::excerpt;

/// What a model or a person is shown of a tool. The rest differs from one revision of the protocol to the next.
const PINNED: [&str; 6] = ["name", "title", "description", "inputSchema", "outputSchema", "annotations"];

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Pins {
    pub tools: BTreeMap<String, Value>,
}

impl Stored for Pins {
    const NAME: &'static str = "pins.json";
}

/// Where the pins of one server in one workspace are.
pub(super) fn place(policy: &Policy, server: &str) -> PathBuf {
    let workspace = short_digest(policy.workspace().as_os_str().as_encoded_bytes(), 12);
    policy.dirs().state.join("mcp/pins").join(format!("{workspace}-{server}"))
}

/// The part of a listed tool that is pinned.
pub(super) fn definition(listed: &Value) -> Value {
    PINNED.iter().filter_map(|key| Some((*key, listed.get(key).filter(|value| !value.is_null())?.clone()))).collect()
}

/// Whether to take `new` in place of `old`. The difference is shown whole, or something could hide past the cut.
pub(super) fn question(policy: &Policy, server: &str, tool: &str, old: &Value, new: &Value) -> Question {
    let (old, new, name) = (format!("{old:#}\n"), format!("{new:#}\n"), server::tool_name(server, tool));
    let diff = format!("--- pinned\n+++ offered now\n{}", toprope_journal::hunks(&old, &new, 2));
    let approval = Approval {
        kind: EffectKind::Tool,
        consequence: format!("Show agents the changed definition of {name}"),
        undo: Undo::Impossible,
        reason: "it differs from the one that was pinned, and a model takes a description for instructions".into(),
        remember: None,
        diff: Some(toprope_secrets::redact_certain(&diff).into_owned()),
        target: name,
    };
    Question {
        fingerprint: digest(format!("pin {:?}", (place(policy, server), &old, &new))),
        actor: Some(format!("mcp:{server}")),
        session: None,
        lodging: None,
        workspace: policy.workspace().to_owned(),
        cwd: policy.workspace().to_owned(),
        operation: "tool.change".into(),
        request: format!("a new definition of {}", excerpt(tool)),
        claim: None,
        boundary: None,
        approvals: vec![approval],
    }
}
