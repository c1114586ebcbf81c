//! `toprope trust`: lets a project's policy loosen, and not only tighten.

use std::path::PathBuf;
use std::process::ExitCode;

use toprope_gate::trust::PROJECT_FILE;
use toprope_gate::{Gate, Options};

use crate::output::{Outcome, diagnose, print};

#[derive(clap::Args)]
pub struct Args {
    /// The project [default: the git work tree, else the current directory]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Withdraw trust instead
    #[arg(long)]
    revoke: bool,
}

pub fn main(args: Args) -> Outcome {
    let mut gate = Gate::open(Options { workspace: args.workspace, ..Options::default() })?;
    let text = gate.project_policy().unwrap_or_default().to_owned();
    gate.trust(!args.revoke)?;
    let file = gate.policy().workspace().join(PROJECT_FILE);
    if args.revoke {
        print(format_args!("{} is no longer trusted.", file.display()))?;
        return Ok(ExitCode::SUCCESS);
    }
    print(format_args!("{} is trusted until it changes:", file.display()))?;
    text.trim_start_matches('\u{feff}')
        .lines()
        .try_for_each(|line| print(format_args!("  | {}", line.replace('\t', "    "))))?;
    gate.policy().warnings().iter().for_each(diagnose);
    Ok(ExitCode::SUCCESS)
}
