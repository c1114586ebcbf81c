//! `toprope verify`, and what `run --verify` says.

use std::process::ExitCode;

use toprope_gate::approval::anyone;
use toprope_gate::verify::{Checks, FAILED, Verification};
use toprope_gate::{Error, Gate, user_dirs};

use super::revert::say_leftovers;
use super::{Selection, say_uncovered};
use crate::output::{Outcome, print, print_json, say};

#[derive(clap::Args)]
pub struct Args {
    /// The contract: a [verify.NAME] table of the policy
    name: String,
    #[command(flatten)]
    selection: Selection,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(args: Args) -> Outcome {
    let verification = match verify(&args) {
        Ok(verification) => verification,
        Err(error) => return args.selection.explain(error),
    };
    if args.json {
        print_json(&verification)?;
    } else if verification.passed {
        print(format_args!("The contract {} holds.", args.name))?;
    }
    Ok(if verification.passed { ExitCode::SUCCESS } else { FAILED.into() })
}

fn verify(args: &Args) -> Result<Verification, Error> {
    let (mut gate, journal) = args.selection.open()?;
    let terms = gate.contract(&args.name)?;
    args.selection.say_elsewhere(&gate, &journal)?;
    let verification = with_checks(None, |checks| gate.verify(&terms, &args.selection.selector(), checks))?;
    say_failure(&gate, &verification);
    Ok(verification)
}

/// Connects a contract's checks to the person at the terminal or a console.
pub fn with_checks<T>(actor: Option<String>, verify: impl FnOnce(Checks) -> T) -> T {
    let mut person = user_dirs().ok().and_then(|dirs| anyone(&dirs.state));
    let approver = person.as_deref_mut().map(|person| person as _);
    verify(Checks { approver, actor, foreground: true, say: &mut |line| say(line) })
}

/// Says which clauses failed and what was rolled back. It says nothing of a contract that holds.
pub fn say_failure(gate: &Gate, verification: &Verification) {
    let Verification { undone, unsaved, external, .. } = verification;
    verification.lines().iter().for_each(say);
    say_leftovers(gate, undone);
    say_uncovered(gate, unsaved.iter().map(|dir| &**dir), external.iter().map(|effect| &**effect));
}
