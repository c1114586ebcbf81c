//! What was refused, why, and the narrowest way to allow it.

use std::fmt::{self, Display};
use std::path::Path;

use serde::{Deserialize, Serialize};
use toprope_policy::grant::{Barrier, Rights};

/// Its text comes from the command, so escape it before it reaches a terminal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// A verb: "write", "delete", "connect to".
    pub action: String,
    pub target: String,
    pub rule: String,
    pub reason: String,
    /// `None` where nothing allows it.
    pub remedy: Option<String>,
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "refused to {} {}: {} (rule {}). ", self.action, self.target, self.reason, self.rule)?;
        match &self.remedy {
            Some(remedy) => write!(f, "To allow it, {remedy}"),
            None => f.write_str("No option allows it; do this outside toprope"),
        }
    }
}

/// A reason to refuse, before it is tied to an action and a target.
#[derive(Debug, Clone)]
pub struct Objection {
    rule: String,
    reason: String,
    remedy: Option<String>,
}

impl Objection {
    pub fn new(rule: impl Display, reason: impl Display) -> Self {
        Self { rule: rule.to_string(), reason: reason.to_string(), remedy: None }
    }

    /// From a message of the form "reason; remedy".
    pub fn with_remedy(rule: &str, message: impl Display) -> Self {
        let message = message.to_string();
        let (reason, remedy) = message.rsplit_once("; ").unwrap_or((&message, "remove that cause"));
        Self::new(rule, reason).unless(remedy)
    }

    pub fn unless(self, remedy: impl Display) -> Self {
        Self { remedy: Some(remedy.to_string()), ..self }
    }

    /// Granting `path` would lift it.
    pub fn unless_granted(self, path: &Path) -> Self {
        self.unless_given("--write", path)
    }

    pub fn unless_given(self, option: &str, path: &Path) -> Self {
        let path = path.to_string_lossy();
        self.unless(format_args!("run again with {option} {}", shlex::try_quote(&path).unwrap_or_default()))
    }

    /// `grantable` is the path to name in a grant.
    pub fn of(barrier: &Barrier, grantable: &Path) -> Self {
        match barrier {
            Barrier::Credentials => Self::new("hard:credentials", "it is a credential store"),
            Barrier::Toprope => Self::new("hard:toprope", "it is toprope's own policy or state"),
            Barrier::Rule { rule, liftable } => {
                let objection = Self::new(rule, "the policy keeps it from being changed");
                if *liftable { objection.unless_granted(grantable) } else { objection.unless("remove that rule") }
            }
            Barrier::Outside => Self::new("jail.outside", "it is outside the workspace").unless_granted(grantable),
            Barrier::Lacks(missing) => {
                let reason = format_args!("this run's grant lacks the {} right there", right_name(*missing));
                Self::new("jail.rights", reason).unless_granted(grantable)
            }
            Barrier::Protected { what, .. } => Self::protected(what).unless_granted(grantable),
        }
    }

    pub fn protected(what: &str) -> Self {
        Self::new("jail.protected", format_args!("it is protected, because programs outside the jail load {what}"))
    }

    pub fn no_network(origin: impl Display) -> Self {
        let origin = origin.to_string();
        let remedy = format!("run again with --net {}", shlex::try_quote(&origin).unwrap_or_default());
        Self::new("jail.network", "the jail has no network").unless(remedy)
    }

    pub fn to(self, action: &str, target: impl Display) -> Refusal {
        let Self { rule, reason, remedy } = self;
        Refusal { action: action.into(), target: target.to_string(), rule, reason, remedy }
    }
}

/// The verb for the first of `rights`.
pub fn right_name(rights: Rights) -> String {
    rights.iter_names().next().map_or("write", |(name, _)| name).to_lowercase()
}
