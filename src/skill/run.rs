//! `toprope skill run`: names a script, and leaves the rest to the path that every command takes.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Parser;
use toprope_gate::{Gate, Options};

use crate::output::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// Run on a throwaway view, and show what would change
    #[arg(long)]
    dry_run: bool,
    /// Hold the run to this contract of the policy, and roll it back if it fails
    #[arg(long, value_name = "CONTRACT", conflicts_with = "dry_run")]
    verify: Option<String>,
    /// The skill
    name: String,
    /// A script's path within the skill or within its scripts/, and then the script's arguments
    #[arg(value_name = "SCRIPT", required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

#[derive(Parser)]
struct Run {
    #[command(flatten)]
    args: crate::run::Args,
}

pub fn main(args: Args) -> Outcome {
    let mut argv = Gate::open(Options::default())?.skill_command(&args.name, &PathBuf::from(&args.command[0]))?;
    argv.extend(args.command.into_iter().skip(1));
    let options =
        args.dry_run.then(|| "--dry-run".into()).into_iter().chain(args.verify.map(|name| format!("--verify={name}")));
    let words = ["run".into()].into_iter().chain(options).chain(["--".into()]).map(OsString::from);
    let run = Run::try_parse_from(words.chain(argv)).map_err(|error| Failure::Invalid(error.to_string()))?;
    crate::run::main(run.args)
}
