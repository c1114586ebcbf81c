//! `toprope approvals --watch`: puts each ask to the person at this terminal.

use std::collections::HashSet;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use toprope_gate::approval::{self, Answer, Attendant, Pending, Terminal};
use toprope_gate::{Error, held};

use crate::output::{Failure, Outcome, print, say};

const POLL: Duration = Duration::from_millis(100);
/// Keys that were meant for a question which has gone must not answer the next.
const SETTLE: Duration = Duration::from_millis(1500);

pub fn main(state: &Path, wait: Duration) -> Outcome {
    let mut terminal = Terminal::open().ok_or_else(|| {
        Failure::Invalid("--watch needs a terminal of your own, in the foreground and outside the sandbox".into())
    })?;
    let attendant = Attendant::open(state, wait)?;
    let wait = humantime::format_duration(wait);
    print(format_args!("Watching. Asks from runs without a terminal wait here for {wait}. Ctrl-C stops."))?;
    let mut announced = HashSet::new();
    loop {
        for changes in held::waiting(state)?.into_iter().filter(|changes| announced.insert(changes.id.clone())) {
            let (id, workspace) = (&changes.id, changes.workspace().display());
            print(format_args!(
                "Changes to protected files are held in {workspace}: `toprope approve {id}` shows them."
            ))?;
        }
        // A run that waits comes before a request that was refused already.
        let live = attendant.waiting().into_iter().next().map(|waiting| waiting.request);
        let is_live = live.is_some();
        let Some(request) = live.or(approval::pending(state)?.into_iter().next()) else {
            std::thread::sleep(POLL);
            continue;
        };
        let is_open = || match attendant.waiting() {
            waiting if is_live => waiting.iter().any(|waiting| waiting.request.id == request.id),
            waiting => waiting.is_empty() && approval::pending(state).is_ok_and(|left| left.contains(&request)),
        };
        label(&request, is_live)?;
        let answer = terminal.ask_while(&request.question, &is_open);
        let given = match answer {
            Answer::Cancel => return Ok(ExitCode::SUCCESS),
            Answer::Missed => {
                print(if is_live { "That one waits no longer." } else { "That one is set aside." })?;
                std::thread::sleep(SETTLE);
                continue;
            }
            _ if is_live => attendant.answer(&request.id, answer),
            Answer::Allow(duration) => approval::approve(state, &request.id, duration).map(drop),
            Answer::Deny => approval::deny(state, &request.id).map(drop),
        };
        match given {
            Ok(()) if answer == Answer::Deny => print("Denied.")?,
            Ok(()) => print(if is_live { "Approved." } else { "Approved. Its retry will pass." })?,
            Err(Error::NoSuchRequest(_)) => say("too late: that one waits no longer"),
            Err(error) => return Err(error.into()),
        }
    }
}

fn label(Pending { question, .. }: &Pending, is_live: bool) -> std::io::Result<()> {
    let agent = question.actor.as_deref().unwrap_or("unnamed");
    let session = question.session.as_ref().map(|id| format!(", session {id}")).unwrap_or_default();
    let standing = if is_live { "waits now" } else { "was refused earlier" };
    print("")?;
    print(format_args!("== Workspace {}, agent {agent}{session}: {standing}", question.workspace.display()))
}
