//! Decides how far a run takes part in its session, and keeps the record of what it leaves behind.

use std::cell::Cell;

use serde_json::json;
use toprope_journal::Recorder;
use toprope_policy::Verdict;
use toprope_policy::grant::{Rights, UserDirs};
use toprope_sandbox::Outcome;
use toprope_sandbox::session::{self, Background, News, Session, Sharing};

use super::{Report, record_outcome, settle};
use crate::approval::outside_sandbox;
use crate::network::Supply;
use crate::records::{Start, fields, permission};
use crate::text::excerpt;
use crate::{Authorized, Error, Gate, Launch};

/// Starts the text of a command in the records of what it left running.
pub const IN_BACKGROUND: &str = "in the background: ";

/// How far a run takes part in its session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Joining {
    Not,
    /// It shares `/tmp` only. A run with a secret or a one-off approval gets no more than this.
    Apart,
    /// It shares the loopback too.
    Briefly,
    /// Its processes may also outlive it, if the caller has one thread.
    Fully,
}

impl Joining {
    pub(super) fn lessened(self, is_privileged: bool) -> Self {
        if is_privileged { self.min(Self::Apart) } else { self }
    }
}

/// Ends a session's background processes, waits until their changes are recorded, and drops its `/tmp`.
/// Returns whether it was open. A later run with the same id opens it afresh.
pub fn end_session(dirs: &UserDirs, id: &str) -> Result<bool, Error> {
    outside_sandbox()?;
    session::end(&dirs.state, id).map_err(Error::io("reach the session in", &dirs.state))
}

/// Ends a session's background processes, and waits until their changes are recorded. The session stays open.
/// Returns how many runs had any.
pub fn stop_background(dirs: &UserDirs, id: &str) -> Result<usize, Error> {
    session::stop(&dirs.state, id).map_err(Error::io("reach the session in", &dirs.state))
}

/// What to tell a command that looks for a process to kill, when its session has some that it cannot see.
pub(super) fn out_of_reach(Authorized { request, grant, .. }: &Authorized, id: Option<&str>) -> Option<String> {
    let (id, line) = (id?, request.summary());
    let mut words = line.split(|c: char| c.is_whitespace() || ";&|(".contains(c));
    let kills = words.any(|word| matches!(word, "kill" | "pkill" | "killall" | "fuser"));
    (kills && session::in_background(&grant.dirs.state, id).is_ok_and(|count| count > 0)).then(|| {
        "a command cannot see or signal what earlier ones left running; `toprope session stop` ends all of that".into()
    })
}

impl Gate {
    pub(super) fn session<'a>(
        &self,
        id: Option<&'a str>,
        authorized: &'a Authorized,
        launch: &Launch,
        joining: Joining,
        steward: &'a Steward,
    ) -> Result<Option<Session<'a>>, Error> {
        let Authorized { grant, call, .. } = authorized;
        let Some(id) = id else { return Ok(None) };
        // An append is verified when the command ends, and a descriptor that outlived it could still truncate.
        let only_appends = |rights: Rights| rights.contains(Rights::APPEND) && !rights.contains(Rights::WRITE);
        let appends = grant.paths.iter().any(|granted| only_appends(grant.rights(&granted.path)));
        let sharing = match joining {
            Joining::Not => return Ok(None),
            Joining::Apart => Sharing::Apart,
            Joining::Fully if !appends => {
                let recorder = self.recorder(call, &in_background(authorized))?;
                Sharing::Background(Box::new(Background { recorder, starts_job: starts_job(launch), steward }))
            }
            Joining::Briefly | Joining::Fully => Sharing::Loopback,
        };
        Ok(Some(Session { id, sharing }))
    }
}

fn starts_job(launch: &Launch) -> bool {
    let mut words = launch.argv.iter().filter_map(|word| word.to_str());
    words.any(|word| word.starts_with('-') && word.ends_with('c')) && words.take(2).any(toprope_policy::starts_job)
}

fn in_background(authorized: &Authorized) -> String {
    format!("{IN_BACKGROUND}{}", authorized.request.summary())
}

/// In the audit log, what a command leaves behind is a further attempt at the same call.
pub(super) struct Steward<'a> {
    authorized: &'a Authorized,
    supply: &'a Supply<'a>,
    started: Cell<Start>,
}

impl<'a> Steward<'a> {
    pub fn new(authorized: &'a Authorized, supply: &'a Supply<'a>) -> Self {
        Self { authorized, supply, started: Cell::new(Start::now()) }
    }
}

impl session::Steward for Steward<'_> {
    fn news(&self, is_over: bool) -> News {
        let (connections, problems) =
            if is_over { self.supply.finish() } else { (self.supply.connections(), Vec::new()) };
        News { connections, problems }
    }

    fn begin(&self) -> std::io::Result<()> {
        let Authorized { call, log, mode, grant, .. } = self.authorized;
        self.started.set(Start::now());
        let extra = fields([
            ("request", json!(excerpt(&in_background(self.authorized)))),
            ("workspace", json!(grant.workspace.to_string_lossy())),
            ("pid", json!(std::process::id())),
            ("verdict", json!("allow")),
            ("rule", json!("session")),
            self.authorized.policy_hash.field(),
            ("boundary", json!(grant.boundary)),
        ]);
        let reason = "what the command left running keeps its grant until the session ends";
        let record = permission(call, *mode, Verdict::Allow, reason.into(), extra);
        log.append(&record).map(drop).map_err(std::io::Error::other)
    }

    fn conclude(&self, recorder: Recorder, outcome: Result<Outcome, toprope_sandbox::Error>) {
        let mut report = Report::new(Some(&self.authorized.call), false);
        report.boundary = Some(self.authorized.grant.boundary);
        if let Err(error) = settle(self.authorized, Some(recorder), self.news(true), outcome, &mut report) {
            report.fail(error);
        }
        record_outcome(self.authorized, self.started.get(), &mut report);
    }
}
