//! `toprope policy`: shows, tests and imports policy.

use std::io::{self, Write};
use std::process::ExitCode;

use toprope_gate::Gate;
use toprope_gate::policy::{Example, schema};

use crate::options::PolicyArgs;
use crate::output::{Outcome, diagnose, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the merged policy, with the source of each entry
    Show(PolicyArgs),
    /// Check the examples that the policy files hold
    Test(PolicyArgs),
    /// Print the JSON Schema of a policy file
    Schema,
}

pub fn main(args: Args) -> Outcome {
    match args.command {
        Command::Show(args) => open(&args)?.policy().to_string().lines().try_for_each(print)?,
        Command::Test(args) => return test(&open(&args)?),
        Command::Schema => writeln!(io::stdout(), "{:#}", schema())?,
    }
    Ok(ExitCode::SUCCESS)
}

fn open(args: &PolicyArgs) -> Result<Gate, toprope_gate::Error> {
    Gate::open(args.options()).inspect(|gate| gate.policy().warnings().iter().for_each(diagnose))
}

fn test(gate: &Gate) -> Outcome {
    let examples = gate.policy().examples();
    let mut failed = 0;
    for Example { request, expect, place } in examples {
        let decision = gate.decide_afresh(request);
        if decision.verdict != *expect {
            failed += 1;
            let message = format!("expected {expect}, but `{}` gets {}", request.summary(), decision.verdict);
            diagnose(&place.error(message).help(decision.reason));
        }
    }
    match examples.len() {
        0 => print("The policy has no [[examples]].")?,
        count => print(format_args!("{} passed, {failed} failed", count - failed))?,
    }
    Ok(ExitCode::from(u8::from(failed > 0)))
}
