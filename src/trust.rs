//! `toprope trust`: lets a project's policy loosen, and not only tighten.

use std::path::PathBuf;
use std::process::ExitCode;

use toprope_gate::trust::{PROJECT_FILE, SIGNATURE_FILE};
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
    /// Sign it with this SSH key instead, so that those who list the key under [trust] need not trust it
    #[arg(long, value_name = "KEY", conflicts_with = "revoke")]
    sign: Option<PathBuf>,
}

pub fn main(args: Args) -> Outcome {
    let mut gate = Gate::open(Options::at(args.workspace))?;
    let text = gate.project_policy().unwrap_or_default().to_owned();
    let file = gate.policy().workspace().join(PROJECT_FILE);
    if args.revoke {
        gate.trust(false)?;
        let is_signed = gate.policy().has_signers() && file.with_file_name(SIGNATURE_FILE).exists();
        let unless = if is_signed { ", unless an allowed key signed it" } else { "" };
        print(format_args!("{} is no longer trusted{unless}.", file.display()))?;
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(key) = &args.sign {
        print(format_args!("Signed. Commit {} with this policy:", gate.sign_policy(key)?.display()))?;
    } else {
        gate.trust(true)?;
        print(format_args!("{} is trusted until it changes:", file.display()))?;
    }
    text.trim_start_matches('\u{feff}')
        .lines()
        .try_for_each(|line| print(format_args!("  | {}", line.replace('\t', "    "))))?;
    gate.policy().warnings().iter().for_each(diagnose);
    Ok(ExitCode::SUCCESS)
}
