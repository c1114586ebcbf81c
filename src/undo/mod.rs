//! `toprope diff`, `undo` and `verify`.

pub mod diff;
pub mod revert;
pub mod verify;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use toprope_gate::journal::{self, History, Journal, Run, Selector, Summary};
use toprope_gate::{Error, Gate, IN_BACKGROUND, Options};

use crate::options::{PolicyArgs, typed_path};
use crate::output::{Failure, Outcome, say};

/// The exit status when something stands in the way, though the input is right.
const BLOCKED: u8 = 1;

// Which runs a command is about. A doc comment here would replace the command's own help.
#[derive(clap::Args)]
pub struct Selection {
    /// A run's ID, or the start of it [default: the last run here that changed files]
    id: Option<String>,
    /// Every run of this turn; with no ID, of the turn that last changed files
    #[arg(long, value_name = "ID")]
    turn: Option<Option<String>>,
    /// What `--turn` with no ID turned out to mean.
    #[arg(skip)]
    last_turn: OnceLock<Selector>,
    /// Every run of this session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    #[command(flatten)]
    policy: PolicyArgs,
}

impl Selection {
    fn selector(&self) -> Selector {
        let given =
            Selector { call: self.id.clone(), turn: self.turn.clone().flatten(), session: self.session.clone() };
        self.last_turn.get().cloned().unwrap_or(given)
    }

    fn open(&self) -> Result<(Gate, Journal), Error> {
        let (gate, journal) = self.find_workspace()?;
        if self.turn == Some(None)
            && let Some(history) = gate.history(&journal, &self.selector())?
            && let Some(last) = history.runs().last().map(Run::info)
        {
            let (turn, session) = (Some(last.turn.clone()), Some(last.session.clone()));
            self.last_turn.get_or_init(|| Selector { call: None, turn, session });
        }
        Ok((gate, journal))
    }

    fn find_workspace(&self) -> Result<(Gate, Journal), Error> {
        let gate = Gate::open(self.policy.options())?;
        let journal = gate.journal()?;
        // The run may have wrecked the repository by which its workspace was found.
        let here = gate.policy().workspace();
        if self.policy.options().workspace.is_none()
            && !here.join(".git").exists()
            && let Some(dir) =
                journal.enclosing_workspace(here)?.filter(|dir| *dir != here && dir.join(".git").exists())
        {
            return Ok((Gate::open(Options { workspace: Some(dir.to_owned()), ..self.policy.options() })?, journal));
        }
        Ok((gate, journal))
    }

    /// The selected changes to `paths`, or `None`, having said so, if there are none.
    fn history<'a>(&self, gate: &Gate, journal: &'a Journal, paths: &[PathBuf]) -> Result<Option<History<'a>>, Error> {
        let is_default = self.selector() == Selector::default();
        let later = if is_default { journal.since_last_change(gate.policy().workspace())? } else { None };
        if let Some(later) = &later {
            say_uncovered(gate, later.unsaved(), later.external());
        }
        let Some(history) = gate.history(journal, &self.selector())? else {
            say(match later {
                Some(_) => "no run has changed other files here",
                None if is_default => "no run has changed files here",
                None => "no changes are on record for that",
            });
            return Ok(None);
        };
        self.say_elsewhere(gate, journal)?;
        if journal.has_dropped(gate.policy().workspace(), &self.selector()) {
            say("left out: earlier runs that `journal.max_size` or `journal.max_age` has dropped");
        }
        for run in history.runs().filter(|run| run.summary().is_none()) {
            let (call, session) = (&run.info().call, &run.info().session);
            match run.info().command.starts_with(IN_BACKGROUND) {
                true => say(format_args!(
                    "left out: what run {call} left running; `toprope session stop {session}` ends it"
                )),
                false => say(format_args!("left out: run {call}, which is still going")),
            }
        }
        Ok(Some(history.only(paths.iter().map(|path| typed_path(path).unwrap_or_else(|_| path.clone())).collect())?))
    }

    fn say_elsewhere(&self, gate: &Gate, journal: &Journal) -> Result<(), Error> {
        for other in journal.elsewhere(gate.policy().workspace(), &self.selector())? {
            say(format_args!("left out: changes in {}; name it with `--workspace`", other.display()));
        }
        Ok(())
    }

    /// Explains an error, with the list that goes with it.
    fn explain(&self, error: Error) -> Outcome {
        let Error::Journal(error) = error else { return Err(error.into()) };
        match &error {
            journal::Error::Ambiguous(runs) => runs.iter().for_each(|run| say(describe(run))),
            journal::Error::NoSuchRun(_) => {
                if let Some(id) = self.id.as_ref().filter(|id| id.contains(['/', '.']) || Path::new(id).exists()) {
                    say(format_args!("a path goes after `--`, as in `-- {id}`"));
                }
            }
            journal::Error::Elsewhere { .. } | journal::Error::NotChanged(_) => {}
            _ => {
                say(error);
                return Ok(ExitCode::from(BLOCKED));
            }
        }
        Err(Failure::Invalid(error.to_string()))
    }
}

/// `path` as a person in the workspace would write it.
fn shown<'a>(gate: &Gate, path: &'a Path) -> std::path::Display<'a> {
    let inside = path.strip_prefix(gate.policy().workspace()).ok().filter(|rest| !rest.as_os_str().is_empty());
    inside.unwrap_or(path).display()
}

fn counts(summary: &Summary) -> String {
    format!("+{} ~{} -{}", summary.created, summary.modified, summary.deleted)
}

/// One line about a run.
fn describe(run: &Run) -> String {
    let info = run.info();
    let seconds = SystemTime::now().duration_since(run.started()).map_or(0, |age| age.as_secs());
    let unit = [86_400, 3_600, 60].into_iter().find(|unit| seconds >= *unit).unwrap_or(1);
    let age = humantime::format_duration(Duration::from_secs(seconds / unit * unit));
    let mut line = format!("{}  {age} ago  {}", info.call, run.summary().map_or("still going".to_owned(), counts));
    if run.was_interrupted() {
        line += "  killed";
    }
    for (what, id) in [("session", &info.session), ("turn", &info.turn)] {
        if *id != info.call {
            line += &format!("  {what} {id}");
        }
    }
    format!("{line}  {}", info.command)
}

/// Names what undo does not cover.
fn say_uncovered<'a>(
    gate: &Gate,
    unsaved: impl IntoIterator<Item = &'a Path>,
    external: impl IntoIterator<Item = &'a str>,
) {
    for dir in unsaved {
        say(format_args!("undo does not cover {}/, which tools rebuild", shown(gate, dir)));
    }
    for effect in external {
        say(format_args!("undo does not cover {effect}"));
    }
}

fn uncovered_json(gate: &Gate, history: &History) -> serde_json::Value {
    let unsaved: Vec<_> = history.unsaved().into_iter().map(|dir| shown(gate, dir).to_string()).collect();
    serde_json::json!({"unsaved": unsaved, "external": history.external()})
}
