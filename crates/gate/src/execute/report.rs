//! The outcome of a run, for people and for programs.

use std::time::Duration;

use bytesize::ByteSize;
use serde::Serialize;
use serde_json::json;
use toprope_audit::{Call, Fields};
use toprope_journal::{Diff, Summary};
use toprope_policy::grant::{Boundary, Limits};
use toprope_sandbox::session::Survivors;
use toprope_sandbox::{self as sandbox, Limit, Masked};

use crate::records::fields;
use crate::text::excerpt;
use crate::{Error, Refusal};

const VERSION: u32 = 1;
/// Lines about masked files, past which they stop helping.
const MOST_MASKED: usize = 5;

/// How a run ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Ending {
    /// The command exited by itself.
    Exited,
    Signalled {
        signal: i32,
    },
    Limited {
        limit: Limit,
        /// The limit's value, in words.
        bound: String,
    },
    /// The policy or a person said no, or the request was invalid. Nothing ran.
    Refused {
        error: String,
    },
    /// The command could not be started, or the jail broke down.
    Failed {
        error: String,
    },
}

/// Its text comes from the command, so escape it before it reaches a terminal.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    pub version: u32,
    #[serde(flatten)]
    pub call: Option<Call>,
    /// What `toprope run` exits with.
    pub exit_status: u8,
    #[serde(flatten)]
    pub ending: Ending,
    /// The terminal's interrupt killed the command.
    #[serde(skip)]
    pub interrupted: bool,
    pub duration_ms: u64,
    pub dry_run: bool,
    /// `None` if the request was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boundary: Option<Boundary>,
    /// What the machine offered the jail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jail: Option<sandbox::Footing>,
    /// It left processes behind, which go on in its session.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub background: bool,
    pub refusals: Vec<sandbox::Refusal>,
    pub masked: Vec<Masked>,
    /// Protected files whose changes wait for an approval.
    pub held: Vec<String>,
    /// What `toprope approve` knows them by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Summary>,
    /// What a dry run would have changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<Diff>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<crate::verify::Verification>,
    /// What went wrong in toprope itself after the command had run.
    pub problems: Vec<String>,
}

impl Report {
    pub(super) fn new(call: Option<&Call>, dry_run: bool) -> Self {
        Self {
            version: VERSION,
            call: call.cloned(),
            exit_status: 0,
            ending: Ending::Exited,
            interrupted: false,
            duration_ms: 0,
            dry_run,
            boundary: None,
            jail: None,
            background: false,
            refusals: Vec::new(),
            masked: Vec::new(),
            held: Vec::new(),
            held_id: None,
            changes: None,
            diff: None,
            verification: None,
            problems: Vec::new(),
        }
    }

    /// The report of a request that never reached the jail.
    pub fn refused(refusal: &Refusal, dry_run: bool) -> Self {
        let ending = Ending::Refused { error: excerpt(&refusal.lines().join("; ")) };
        Self { exit_status: refusal.exit_status(), ending, ..Self::new(None, dry_run) }
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.exit_status = match &error {
            Error::Sandbox(
                sandbox::Error::NoSuchPath(_)
                | sandbox::Error::NeedsRead(_)
                | sandbox::Error::Unsearchable { .. }
                | sandbox::Error::DirectoryStream,
            ) => 2,
            Error::Sandbox(sandbox::Error::NotExecutable(..)) => 126,
            Error::Sandbox(sandbox::Error::NotFound(_) | sandbox::Error::NotInImage(_)) => 127,
            _ => 125,
        };
        self.ending = Ending::Failed { error: excerpt(&error.to_string()) };
    }

    pub(super) fn note_survivors(&mut self, survivors: Survivors) {
        let why = match survivors {
            Survivors::None => return,
            Survivors::Running => return self.background = true,
            Survivors::Ended => {
                "a run keeps none if it has a secret, a one-off approval, a contract or a file that it may only append to; start them in a command of their own"
            }
            Survivors::EndedForTerminal => "they could have read the terminal; start them with `&` in a `-c` line",
        };
        self.problems.push(format!("the processes that the command left behind were ended: {why}"));
    }

    pub(super) fn conclude(&mut self, ending: sandbox::Ending, interrupted: bool, limits: &Limits) {
        (self.exit_status, self.ending) = match ending {
            sandbox::Ending::Exited(status) => (status, Ending::Exited),
            sandbox::Ending::Signalled(signal) => (128 + signal as u8, Ending::Signalled { signal }),
            sandbox::Ending::Limited(limit) => (124, Ending::Limited { limit, bound: bound(limit, limits) }),
        };
        self.interrupted = interrupted && ending == sandbox::Ending::Signalled(rustix::process::Signal::INT.as_raw());
    }

    /// What the user must be told now that the run is over, a line each. Refusals were told as they happened.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = crate::held::notice::lines(&self.held, self.held_id.as_deref(), self.dry_run);
        for path in self.changes.iter().flat_map(|changes| &changes.rolled_back) {
            lines.push(format!("put back {}: it may only be appended to, and the command rewrote it", path.display()));
        }
        if matches!(self.ending, Ending::Exited | Ending::Signalled { .. })
            && self.exit_status != 0
            && !self.interrupted
        {
            lines.extend(self.masked.iter().filter(|masked| !masked.unread).take(MOST_MASKED).map(Masked::to_string));
        }
        match &self.ending {
            Ending::Limited { limit, bound } => {
                let (name, option) = describe(*limit);
                lines.push(format!("the {name} limit of {bound} ended the command; raise it with {option}, or under [limits] if a policy sets it"));
            }
            Ending::Failed { error } => lines.push(error.clone()),
            _ => {}
        }
        lines.extend(self.problems.iter().cloned());
        lines
    }

    pub(super) fn error_code(&self) -> Option<String> {
        match &self.ending {
            Ending::Exited if self.exit_status == 0 => None,
            Ending::Exited => Some(format!("exit_{}", self.exit_status)),
            Ending::Signalled { signal } => Some(format!("signal_{signal}")),
            Ending::Limited { limit, .. } => Some(format!("limit_{}", json!(limit).as_str().unwrap_or_default())),
            Ending::Failed { error } if error.starts_with("missing_api_key") => Some("missing_api_key".into()),
            _ if self.exit_status == 127 => Some("not_found".into()),
            _ => Some("not_started".into()),
        }
    }

    /// What the `tool` record says besides its own fields.
    pub(super) fn audit_fields(&self) -> Fields {
        let refusal = |refusal: &sandbox::Refusal| json!({"action": refusal.action, "target": excerpt(&refusal.target), "rule": refusal.rule});
        let all = [
            ("boundary", json!(self.boundary)),
            ("uncontained", json!((self.boundary == Some(Boundary::Process)).then_some(true))),
            ("namespaces", json!(self.jail.as_ref().and_then(|jail| (!jail.kernel.namespaces).then_some(false)))),
            ("waived", self.jail.iter().flat_map(|jail| &jail.forgone).map(|promise| json!(promise)).collect()),
            ("pid", json!(std::process::id())),
            ("exitStatus", json!(self.exit_status)),
            ("dryRun", json!(self.dry_run.then_some(true))),
            ("error", json!(if let Ending::Failed { error } = &self.ending { Some(error) } else { None })),
            ("refusals", self.refusals.iter().map(refusal).collect()),
            ("background", json!(self.background.then_some(true))),
            ("held", json!(self.held)),
            ("heldId", json!(self.held_id)),
            ("changes", json!(self.changes)),
            ("files", self.changes.iter().flat_map(crate::trail::files).collect()),
        ];
        fields(all.into_iter().filter(|(_, value)| !value.as_array().is_some_and(Vec::is_empty)))
    }
}

/// A limit's name, and its option.
fn describe(limit: Limit) -> (&'static str, &'static str) {
    match limit {
        Limit::Timeout => ("time", "--timeout"),
        Limit::Memory => ("memory", "--memory"),
        Limit::Processes => ("process", "--processes"),
        Limit::CpuTime => ("CPU time", "--cpu-time"),
        Limit::FileSize => ("file size", "--file-size"),
        Limit::Output => ("output", "--output"),
    }
}

fn bound(limit: Limit, limits: &Limits) -> String {
    let time = |time: Option<Duration>| time.map(|time| humantime::format_duration(time).to_string());
    let size = |bytes: Option<u64>| bytes.map(|bytes| ByteSize(bytes).to_string());
    let text = match limit {
        Limit::Timeout => time(limits.timeout),
        Limit::Memory => size(limits.memory),
        Limit::Processes => limits.processes.map(|count| count.to_string()),
        Limit::CpuTime => time(limits.cpu_time),
        Limit::FileSize => size(limits.file_size),
        Limit::Output => size(limits.output),
    };
    text.unwrap_or_default()
}
