//! What the page can ask for. Each order does what the command of the same name does.

use std::error::Error;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};
use toprope_audit::{Log, Timestamp};
use toprope_gate::approval::{self, Answer, Attendant, Duration, Pending};
use toprope_gate::journal::{self, Diff, History, Journal, OnConflict, Selector};
use toprope_gate::{Gate, Options, held};

const MOST_CALLS: usize = 5000;
const PAUSE: std::time::Duration = std::time::Duration::from_millis(400);

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "lowercase", deny_unknown_fields)]
pub enum Order {
    /// Everything that waits, the grants, and how far the log has grown.
    State {
        /// Wait a moment first.
        #[serde(default)]
        pause: bool,
    },
    Answer {
        id: String,
        of: Kind,
        with: Word,
    },
    Review {
        id: String,
    },
    Revoke {
        id: String,
    },
    Calls {
        session: Option<String>,
        last: usize,
    },
    Diff {
        runs: Runs,
    },
    Undo {
        runs: Runs,
        conflicts: Conflicts,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Waiting,
    Left,
    Held,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Word {
    Once,
    Session,
    Always,
    Deny,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Conflicts {
    Stop,
    Skip,
    Overwrite,
}

/// A session, a turn of it, or a call of that.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Runs {
    workspace: PathBuf,
    session: String,
    turn: Option<String>,
    call: Option<String>,
}

impl Runs {
    fn selector(&self) -> Selector {
        Selector { call: self.call.clone(), turn: self.turn.clone(), session: Some(self.session.clone()) }
    }

    fn history<'a>(&self, gate: &Gate, journal: &'a Journal) -> Result<History<'a>> {
        let selector = self.selector();
        // Unlike a typed id, this one is never the start of another.
        let history = journal.history_since(gate.policy().workspace(), &selector, std::time::UNIX_EPOCH)?;
        Ok(history.ok_or("the journal has no changes for that; it drops the oldest as it fills")?)
    }

    /// What the page must say besides the files.
    fn caveats(&self, gate: &Gate, journal: &Journal, history: &History) -> Vec<String> {
        let selector = self.selector();
        let unsaved = history.unsaved().into_iter().map(|dir| format!("{}/, which tools rebuild", dir.display()));
        let running = history.runs().filter(|run| run.summary().is_none());
        let running = running.map(|run| format!("Run {}, which is still going", run.info().call));
        let dropped = journal.has_dropped(gate.policy().workspace(), &selector);
        let dropped = dropped.then(|| "Earlier runs that the journal has dropped".to_owned());
        history.external().into_iter().map(str::to_owned).chain(unsaved).chain(running).chain(dropped).collect()
    }
}

pub struct Api {
    pub state: PathBuf,
    pub log: Log,
    pub attendant: Attendant,
}

impl Api {
    pub fn obey(&self, order: Order) -> Result<Value> {
        match order {
            Order::State { pause } => {
                pause.then(|| std::thread::sleep(PAUSE));
                self.overview()
            }
            Order::Answer { id, of, with } => self.answer(&id, of, with),
            Order::Review { id } => {
                let held = self.held(&id)?;
                // Opening the gate teaches redaction this workspace's secrets.
                gate(held.workspace().to_owned())?;
                Ok(serde_json::to_value(held.review()?)?)
            }
            Order::Revoke { id } => Ok(approval::revoke(&self.state, &[id]).map(|()| json!({}))?),
            Order::Calls { session, last } => {
                let (entries, has_more) = crate::log::latest(&self.log, session, last.clamp(1, MOST_CALLS))?;
                let calls = entries.iter().map(|entry| json!({"state": entry.state, "records": entry.records}));
                Ok(json!({"calls": calls.collect::<Value>(), "more": has_more && last < MOST_CALLS}))
            }
            Order::Diff { runs } => diff(&runs),
            Order::Undo { runs, conflicts } => undo(&runs, conflicts),
        }
    }

    fn overview(&self) -> Result<Value> {
        let describe = |request: &Pending, until: Option<Timestamp>| {
            let question = &request.question;
            let saves = question.permits().map(|all| all.iter().map(ToString::to_string).collect::<Vec<_>>());
            let undo: Vec<_> = question.approvals.iter().map(|approval| approval.undo.to_string()).collect();
            let offers = [Duration::Session, Duration::Always].map(|duration| question.offers(duration).is_ok());
            let offers = json!({"session": offers[0], "always": offers[1]});
            json!({"request": request, "until": until, "saves": saves, "undo": undo, "offers": offers})
        };
        let summarise = |held: &held::Held| {
            let workspace = held.workspace().to_string_lossy();
            json!({"id": held.id, "heldAt": held.held_at, "workspace": workspace, "command": held.command})
        };
        let waiting = self.attendant.waiting();
        Ok(json!({
            "now": Timestamp::now(),
            "home": toprope_gate::user_dirs()?.home.to_string_lossy(),
            "logged": self.log.size()?,
            "waiting": waiting.iter().map(|live| describe(&live.request, Some(live.until))).collect::<Value>(),
            "left": approval::pending(&self.state)?.iter().map(|left| describe(left, None)).collect::<Value>(),
            "held": held::waiting(&self.state)?.iter().map(summarise).collect::<Value>(),
            "grants": serde_json::to_value(approval::grants(&self.state)?)?,
        }))
    }

    fn held(&self, id: &str) -> Result<held::Held> {
        Ok(held::find(&self.state, id)?.ok_or_else(|| toprope_gate::Error::NoSuchRequest(id.to_owned()))?)
    }

    fn answer(&self, id: &str, kind: Kind, word: Word) -> Result<Value> {
        let duration = match word {
            Word::Once => Some(Duration::Once),
            Word::Session => Some(Duration::Session),
            Word::Always => Some(Duration::Always),
            Word::Deny => None,
        };
        match (kind, duration) {
            (Kind::Waiting, _) => self.attendant.answer(id, duration.map_or(Answer::Deny, Answer::Allow))?,
            (Kind::Left, Some(duration)) => drop(approval::approve(&self.state, id, duration)?),
            (Kind::Left, None) => drop(approval::deny(&self.state, id)?),
            (Kind::Held, Some(Duration::Once)) => {
                let held = self.held(id)?;
                let gate = gate(held.workspace().to_owned())?;
                held.approve(&gate)?;
            }
            (Kind::Held, Some(_)) => return Err("a held change is approved once, for its exact content".into()),
            (Kind::Held, None) => self.held(id)?.deny(&self.state)?,
        }
        Ok(json!({}))
    }
}

fn gate(workspace: PathBuf) -> Result<Gate> {
    Ok(Gate::open(Options::at(workspace))?)
}

fn diff(runs: &Runs) -> Result<Value> {
    let gate = gate(runs.workspace.clone())?;
    let journal = gate.journal()?;
    let history = runs.history(&gate, &journal)?;
    // One run shows what it did. A turn or a session shows what still stands.
    let history = if runs.call.is_some() { history } else { history.net() };
    let mut shown = serde_json::to_value(Diff::new(gate.policy().workspace(), &history.differences()))?;
    shown["uncovered"] = runs.caveats(&gate, &journal, &history).into();
    Ok(shown)
}

fn undo(runs: &Runs, conflicts: Conflicts) -> Result<Value> {
    let gate = gate(runs.workspace.clone())?;
    let journal = gate.journal()?;
    let on_conflict = match conflicts {
        Conflicts::Stop => OnConflict::Stop,
        Conflicts::Skip => OnConflict::Skip,
        Conflicts::Overwrite => OnConflict::Overwrite,
    };
    let listed = |conflicts: &[journal::Conflict]| -> Vec<_> {
        conflicts.iter().map(|conflict| format!("{}: {}", conflict.path.display(), conflict.reason)).collect()
    };
    match gate.undo(runs.history(&gate, &journal)?, on_conflict) {
        Ok((id, undone)) => {
            let kept = undone.kept.iter().map(|dir| format!("{}/: it holds other files", dir.display()));
            let lost = undone.lost.iter().map(|path| format!("{}: it was a socket or a device", path.display()));
            let left: Vec<_> = listed(&undone.skipped).into_iter().chain(kept).chain(lost).collect();
            let (restored, removed) = (undone.summary.created + undone.summary.modified, undone.summary.deleted);
            Ok(json!({"id": id, "restored": restored, "removed": removed, "left": left}))
        }
        Err(toprope_gate::Error::Journal(journal::Error::Conflicts(found))) => Ok(json!({"conflicts": listed(&found)})),
        Err(error) => Err(error.into()),
    }
}
