//! `toprope undo`: take runs back.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Value, json};
use toprope_gate::journal::{self, Conflict, OnConflict, Undone};
use toprope_gate::{Error, Gate};

use super::{BLOCKED, Selection, say_uncovered, shown, uncovered_json};
use crate::output::{Outcome, print, print_json, say};

/// More lines than this would bury the advice that follows them.
const LISTED: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Leave the paths that someone has changed since, and undo the rest
    #[arg(long)]
    skip_conflicts: bool,
    /// Restore those paths too; undoing the undo brings the later changes back
    #[arg(long, conflicts_with = "skip_conflicts")]
    force: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Only these files and directories
    #[arg(value_name = "PATH", last = true)]
    paths: Vec<PathBuf>,
}

pub fn main(args: Args) -> Outcome {
    match undo(&args) {
        Ok(printed) => Ok(printed?),
        Err(error) => args.selection.explain(error),
    }
}

fn undo(args: &Args) -> Result<io::Result<ExitCode>, Error> {
    let (gate, journal) = args.selection.open()?;
    let Some(history) = args.selection.history(&gate, &journal, &args.paths)? else {
        return Ok(Ok(BLOCKED.into()));
    };
    let on_conflict = match (args.force, args.skip_conflicts) {
        (true, _) => OnConflict::Overwrite,
        (_, true) => OnConflict::Skip,
        _ => OnConflict::Stop,
    };
    let what = match history.runs().collect::<Vec<_>>()[..] {
        [run] => format!("{} ({})", run.info().call, run.info().command),
        ref runs => format!("{} runs", runs.len()),
    };
    let mut object = uncovered_json(&gate, &history);
    say_uncovered(&gate, history.unsaved(), history.external());
    let (id, undone, is_stopped) = match gate.undo(history, on_conflict) {
        Ok((id, undone)) => ((undone.summary.changed() > 0).then_some(id), undone, false),
        Err(Error::Journal(journal::Error::Conflicts(skipped))) => {
            (None, Undone { skipped, ..Undone::default() }, true)
        }
        Err(error) => return Err(error),
    };
    say_leftovers(&gate, &undone);
    let Undone { summary, skipped, overwritten, kept, lost } = &undone;
    let printed = if args.json {
        let conflicts = |list: &[Conflict]| -> Value {
            list.iter()
                .map(|c| json!({"path": shown(&gate, &c.path).to_string(), "reason": c.reason.to_string()}))
                .collect()
        };
        let paths = |list: &[PathBuf]| -> Value { list.iter().map(|path| shown(&gate, path).to_string()).collect() };
        object["id"] = json!(id);
        object["changes"] =
            json!({"created": summary.created, "modified": summary.modified, "deleted": summary.deleted});
        (object["conflicts"], object["overwritten"]) = (conflicts(skipped), conflicts(overwritten));
        (object["kept"], object["lost"]) = (paths(kept), paths(lost));
        print_json(&object)
    } else if let Some(id) = id {
        let (restored, removed) = (summary.created + summary.modified, summary.deleted);
        print(format_args!("Undid {what}: {restored} restored, {removed} removed. `toprope undo {id}` redoes it."))
    } else if skipped.is_empty() {
        print(format_args!("Nothing of {what} is left to undo."))
    } else {
        Ok(())
    };
    if is_stopped {
        say("nothing was changed; `--skip-conflicts` undoes the rest, and `--force` also overwrites later edits");
    }
    let is_done = skipped.is_empty() || args.skip_conflicts;
    Ok(printed.map(|()| if is_done { ExitCode::SUCCESS } else { BLOCKED.into() }))
}

/// Says what an undo left as it was, and what it overwrote.
pub fn say_leftovers(gate: &Gate, undone: &Undone) {
    for (verb, conflicts) in [("conflict", &undone.skipped), ("overwrote", &undone.overwritten)] {
        // Refs come first among a repository's conflicts, since they decide what happens to the others.
        let (firm, soft): (Vec<_>, Vec<_>) = conflicts.iter().partition(|c| !c.reason.can_be_overwritten());
        for conflict in firm.iter().chain(&soft).take(LISTED) {
            say(format_args!("{verb}: {}: {}", shown(gate, &conflict.path), conflict.reason));
        }
        if conflicts.len() > LISTED {
            say(format_args!("{verb}: {} more; `--json` lists them all", conflicts.len() - LISTED));
        }
    }
    for dir in &undone.kept {
        say(format_args!("kept {}/, which holds other files", shown(gate, dir)));
    }
    for path in &undone.lost {
        say(format_args!("cannot bring back {}, a socket or a device", shown(gate, path)));
    }
}
