//! What a record says of a decision's circumstances and of a run's changes, in brief.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use toprope_audit::Fields;
use toprope_journal::Summary;
use toprope_policy::{Boundary, Decision, EffectKind, Layer};

use crate::Gate;
use crate::text::excerpt;
use crate::ticket::Target;

/// Items of one list, past which a record only counts them.
const MOST_LISTED: usize = 200;

/// A digest of this version of toprope, which fixes the built-in rules, and of each file of policy.
#[derive(Clone, Debug)]
pub(crate) struct PolicyHash(Sha256);

impl Default for PolicyHash {
    fn default() -> Self {
        Self(Sha256::new_with_prefix(concat!("toprope policy ", env!("CARGO_PKG_VERSION"), "\n")))
    }
}

impl PolicyHash {
    /// A file that describes programs has no layer.
    pub fn add(&mut self, layer: Option<Layer>, text: &str) {
        self.0.update(format!("{layer:?} {}\n", text.len()));
        self.0.update(text);
    }

    /// The field of a record that holds it.
    pub fn field(&self) -> (&'static str, Value) {
        ("policyHash", hex::encode(self.0.clone().finalize()).into())
    }
}

impl Gate {
    /// `target` is `None` if the request was refused.
    pub(crate) fn circumstances(&self, decision: &Decision, target: Option<&Target>) -> Fields {
        let effects = decision.effects.iter().filter(|effect| effect.kind != EffectKind::Run);
        let otherwise = if self.policy.is_gateways() { "gateway" } else { "none" };
        let boundary = decision.boundary();
        let fields = [
            self.policy_hash.field(),
            ("workspace", json!(self.policy.workspace().to_string_lossy())),
            ("effects", effects.map(|effect| json!({"kind": effect.kind, "target": effect.target})).collect()),
            ("grant", json!(target.and(decision.grant.as_ref()))),
            ("boundary", json!(target.map(|_| boundary.map_or(otherwise.into(), |boundary| boundary.to_string())))),
            ("uncontained", json!((boundary == Some(Boundary::Process)).then_some(true))),
        ];
        fields.into_iter().filter_map(|(key, value)| Some((key.to_owned(), brief(value)?))).collect()
    }
}

/// What a lasting approval would save. The policy offers nothing that holds a secret.
pub(crate) fn permits(decision: &Decision) -> Value {
    let permits = decision.approvals.iter().filter_map(|approval| approval.remember.as_ref()).take(MOST_LISTED);
    json!(Some(permits.collect::<Vec<_>>()).filter(|permits| !permits.is_empty()))
}

/// The changed paths that a `tool` record names.
pub(crate) fn files(changes: &Summary) -> impl Iterator<Item = String> {
    changes.first_paths.iter().map(|path| excerpt(&path.to_string_lossy()))
}

/// A value without its secrets, its empty parts and the far ends of its lists.
fn brief(value: Value) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(excerpt(&text).into()),
        Value::Array(items) => {
            let more = (items.len() > MOST_LISTED).then(|| json!({"more": items.len() - MOST_LISTED}));
            let items: Vec<_> = items.into_iter().take(MOST_LISTED).filter_map(brief).chain(more).collect();
            (!items.is_empty()).then(|| items.into())
        }
        Value::Object(fields) => {
            let fields: Fields = fields.into_iter().filter_map(|(key, value)| Some((key, brief(value)?))).collect();
            (!fields.is_empty()).then(|| fields.into())
        }
        other => Some(other),
    }
}
