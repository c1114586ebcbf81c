//! The answer to a request.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::access::Access;
use crate::grant::{Boundary, Limits, PathGrant};
use crate::origin::OriginGrant;
use crate::permit::Permit;

/// Ordered from the most permissive to the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allow,
    Ask,
    Deny,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["allow", "ask", "deny"][*self as usize])
    }
}

/// What happens to an action that no rule decides. Ordered from the most permissive to the strictest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Allowed. Hard boundaries, deny and ask rules, protected files and the sandbox still hold.
    #[serde(alias = "bypassPermissions")]
    Bypass,
    /// Allowed if the sandbox contains it and undo covers it.
    #[default]
    Auto,
    /// Allowed if it is known to be read-only.
    Ask,
    /// Denied unless it is read-only or writes a plan.
    Plan,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["bypass", "auto", "ask", "plan"][*self as usize])
    }
}

impl std::str::FromStr for Mode {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

/// The kinds of thing that an action can do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EffectKind {
    Run,
    Read,
    Create,
    Append,
    Write,
    Delete,
    Network,
    Credential,
    /// A consequence elsewhere: a push, a publish, a deploy, a comment.
    External,
    /// Throwing away uncommitted work.
    Discard,
    Tool,
    /// A change to toprope itself, or harm to the machine.
    Control,
}

/// One effect of a request, and how it was judged.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Effect {
    pub kind: EffectKind,
    /// The command, resolved path, origin or name that it acts on.
    pub target: String,
    pub verdict: Verdict,
    pub rule: Cow<'static, str>,
}

/// Whether a consequence can be taken back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Undo {
    /// It changes nothing.
    NotNeeded,
    /// `toprope undo` covers it.
    Covered,
    /// The service lets it be withdrawn.
    Withdrawable,
    /// The consequence itself says what can be done about it.
    Uncovered,
    Impossible,
}

impl fmt::Display for Undo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotNeeded => "changes nothing",
            Self::Covered => "can be undone",
            Self::Withdrawable => "can be withdrawn there, but not by `toprope undo`",
            Self::Uncovered => "`toprope undo` does not cover it",
            Self::Impossible => "cannot be undone",
        })
    }
}

/// One consequence that needs a person's word.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    pub kind: EffectKind,
    pub target: String,
    /// What will happen, as a sentence: "Push 3 commits to main at github.com".
    pub consequence: String,
    pub undo: Undo,
    /// Why it is asked.
    pub reason: String,
    /// What "for this session" and "always" would save. `None` if it has to be asked each time.
    pub remember: Option<Permit>,
    /// What has changed in the files that the approval is bound to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

impl fmt::Display for Approval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.consequence, self.undo)
    }
}

/// What an action may touch once it is allowed or approved. [`Policy::grant`](crate::Policy::grant) adds the path
/// rules, which are the same for every action.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Scope {
    #[serde(serialize_with = "crate::grant::lossy")]
    pub workspace: PathBuf,
    pub paths: Vec<PathGrant>,
    pub network: Vec<OriginGrant>,
    pub access: Access,
    pub env: Vec<String>,
    pub limits: Limits,
    /// `None` for an action that the caller performs itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boundary: Option<Boundary>,
}

/// A verdict with its grounds. Secrets are redacted from its text, but control characters are not escaped.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Decision {
    pub verdict: Verdict,
    /// The rule as written, or a built-in one such as `hard:credentials` or `mode:auto`.
    pub rule: Cow<'static, str>,
    /// The rule's `file:line`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    pub reason: String,
    /// The narrowest way to allow what was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    pub mode: Mode,
    /// The skill that it runs as, whoever asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    pub effects: Vec<Effect>,
    /// Empty unless the verdict is `ask`.
    pub approvals: Vec<Approval>,
    /// `None` if it is denied.
    pub grant: Option<Scope>,
    /// Fields of the request that had no say.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignored: Vec<&'static str>,
}

impl Decision {
    /// What its command would run under. `None` if it is denied, or is not a command.
    pub fn boundary(&self) -> Option<Boundary> {
        self.grant.as_ref()?.boundary
    }

    /// The denial of something that could not be judged.
    pub fn invalid(mode: Mode, reason: String) -> Self {
        Self::fixed(Verdict::Deny, "invalid", mode, reason)
    }

    /// A decision that rests on no judgement of effects, and grants nothing.
    pub fn fixed(verdict: Verdict, rule: &str, mode: Mode, reason: String) -> Self {
        let (source, remedy, actor, effects, approvals, grant, ignored) = Default::default();
        Self {
            verdict,
            rule: rule.to_owned().into(),
            source,
            reason,
            remedy,
            mode,
            actor,
            effects,
            approvals,
            grant,
            ignored,
        }
    }
}
