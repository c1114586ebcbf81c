//! `toprope diff`: what runs changed.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Value, json};
use toprope_gate::journal::{Diff, History, Run};
use toprope_gate::{Error, Gate, escaped};

use super::{Selection, describe, say_uncovered, uncovered_json};
use crate::output::{Outcome, print, print_json, say};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// List the runs that can be undone, oldest first
    #[arg(long, conflicts_with_all = ["stat", "paths"])]
    list: bool,
    /// Show the summary without the patches
    #[arg(long, conflicts_with = "json")]
    stat: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Only these files and directories
    #[arg(value_name = "PATH", last = true)]
    paths: Vec<PathBuf>,
}

pub fn main(args: Args) -> Outcome {
    match show(&args) {
        Ok(printed) => Ok(printed.map(|()| ExitCode::SUCCESS)?),
        Err(error) => args.selection.explain(error),
    }
}

fn show(args: &Args) -> Result<io::Result<()>, Error> {
    let (gate, journal) = args.selection.open()?;
    let selector = args.selection.selector();
    if args.list {
        let runs = journal.runs(gate.policy().workspace(), &selector)?;
        return Ok(match args.json {
            true => print_json(&json!({"runs": runs.iter().map(run_json).collect::<Value>()})),
            false => runs.iter().map(describe).try_for_each(print),
        });
    }
    let history = args.selection.history(&gate, &journal, &args.paths)?;
    // One run shows what it did. A turn or a session shows what still stands.
    let is_one = selector.call.is_some() || selector == Default::default();
    Ok(match history.map(|history| if is_one { history } else { history.net() }) {
        Some(history) => write(args, &gate, &history),
        None if args.json => print_json(&json!({"runs": [], "files": [], "unsaved": [], "external": []})),
        None => Ok(()),
    })
}

fn write(args: &Args, gate: &Gate, history: &History) -> io::Result<()> {
    let diff = Diff::new(gate.policy().workspace(), &history.differences());
    if args.json {
        let mut object = uncovered_json(gate, history);
        object["runs"] = history.runs().map(run_json).collect();
        object["files"] = serde_json::to_value(&diff)?["files"].take();
        return print_json(&object);
    }
    if let [run] = history.runs().collect::<Vec<_>>()[..] {
        print(describe(run))?;
    }
    print_diff(&diff, !args.stat)?;
    if diff.is_empty() {
        say("no file differs");
    }
    say_uncovered(gate, history.unsaved(), history.external());
    Ok(())
}

/// Prints a diff on standard output, in colour if that is a terminal.
pub fn print_diff(diff: &Diff, patches: bool) -> io::Result<()> {
    let mut text = diff.summary(escaped).to_string();
    if patches {
        text += &diff.patches(escaped).to_string();
    }
    anstream::stdout().write_all(text.as_bytes())
}

fn run_json(run: &Run) -> Value {
    let info = run.info();
    json!({
        "id": info.call,
        "turn": info.turn,
        "session": info.session,
        "command": info.command,
        "startedAt": humantime::format_rfc3339_millis(run.started()).to_string(),
        "undo": run.is_undo(),
        "killed": run.was_interrupted(),
        "changes": run.summary().map(|s| json!({"created": s.created, "modified": s.modified, "deleted": s.deleted})),
    })
}
