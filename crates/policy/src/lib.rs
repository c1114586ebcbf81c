//! Requests, rules, layers, decisions and grants.
//!
//! A [`Policy`] is built from the text of its layers, and turns a [`Request`] into a [`Decision`]. It learns about
//! the machine only through a [`Host`](host::Host).

pub mod access;
mod config;
mod decision;
pub mod diagnostic;
pub mod grant;
pub mod host;
pub mod import;
pub mod json_schema;
mod judge;
pub mod list;
pub mod origin;
pub mod permit;
pub mod request;
mod rule;
pub mod server;
pub mod tool;
pub mod typed;

pub use config::SkillGrant;
pub use config::{AgentLimits, AgentRule};
pub use config::{
    BoundaryOverrides, Contract, Example, Forbidden, JournalTable, Layer, NetworkOverrides, OverrideError, Overrides,
    POLICY_NAMESPACE, Policy, file, secret_name, signed_text,
};
pub use decision::{Approval, Decision, Effect, EffectKind, Mode, Scope, Undo, Verdict};
pub use grant::Boundary;
pub use request::{Action, Request};
pub use rule::quoted;
pub use toprope_shell::{Access, starts_job};

/// The JSON Schema of a policy file.
pub fn schema() -> serde_json::Value {
    schemars::schema_for!(config::file::PolicyFile).to_value()
}

/// Checks the name of a variable to pass into a sandbox. It may end with `*`.
pub fn variable_name(text: &str) -> Result<String, &'static str> {
    let name = text.strip_suffix('*').unwrap_or(text);
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err("expected a variable's name, or the start of one followed by `*`");
    }
    Ok(text.to_owned())
}
