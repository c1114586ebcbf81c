//! Why a request comes to nothing.

use toprope_policy::Decision;
use toprope_policy::request::InvalidRequest;

use crate::Error;

/// Why nothing may run.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Invalid(#[from] InvalidRequest),
    #[error("denied: {}", explain(.0))]
    Denied(Box<Decision>),
    /// Nobody could be asked. The request waits under this id.
    #[error(
        "not approved, as nobody can be asked; a person can run `toprope approve {id}`, and the same request will then pass"
    )]
    Unapproved { decision: Box<Decision>, id: String },
    #[error("denied at the prompt: {}", .decision.reason)]
    Declined { decision: Box<Decision>, by: String },
    #[error("cancelled at the prompt; nothing ran")]
    Cancelled,
    #[error("{0}: program not found")]
    NotFound(String),
    #[error("the directory {} does not exist", .0.display())]
    NoDirectory(std::path::PathBuf),
    #[error("only a process.run request can be run; `toprope check` decides the others")]
    NotACommand,
    /// Something that the decision rested on changed before the launch.
    #[error("the ticket is void, because {0}; nothing ran, and the request can be made again")]
    Void(&'static str),
    #[error(transparent)]
    Failed(#[from] Error),
}

fn explain(decision: &Decision) -> String {
    let remedy = decision.remedy.as_ref().map(|remedy| format!("; {remedy}")).unwrap_or_default();
    let rule = if decision.reason.contains(&*decision.rule) { String::new() } else { format!(" [{}]", decision.rule) };
    format!("{}{rule}{remedy}", decision.reason)
}

impl Refusal {
    /// The exit status of `toprope run`.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Invalid(_)
            | Self::NotACommand
            | Self::NoDirectory(_)
            | Self::Failed(Error::Policy(_) | Error::Override(_)) => 2,
            Self::Failed(_) => 125,
            Self::NotFound(_) => 127,
            _ => 126,
        }
    }

    /// One line for each thing that was refused, then this error itself. They are not yet escaped.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Self::Unapproved { decision, .. } = self {
            lines.push(format!("needs approval: {}", explain(decision)));
            let others =
                decision.approvals.iter().filter(|approval| !decision.reason.starts_with(&approval.consequence));
            lines.extend(
                others.map(|approval| format!("needs approval: {}: {}", approval.consequence, approval.reason)),
            );
        }
        lines.push(self.to_string());
        lines
    }
}
