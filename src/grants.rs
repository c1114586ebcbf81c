//! `toprope grants`: what people have allowed at prompts.

use std::process::ExitCode;

use toprope_gate::approval::{self, StoredGrant, Term};
use toprope_gate::user_dirs;

use crate::output::{Outcome, print, print_json};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the grants that are in force
    List {
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// End grants
    Revoke {
        /// Ids from `toprope grants list`
        #[arg(value_name = "ID", required_unless_present = "all")]
        ids: Vec<String>,
        /// End every grant, in every workspace
        #[arg(long, conflicts_with = "ids")]
        all: bool,
    },
}

fn describe(grant: &StoredGrant) -> String {
    let (what, duration) = match &grant.term {
        Term::Once { operation, target, .. } => (format!("{operation} {target}"), "once".to_owned()),
        Term::Session { session, permit } => (permit.to_string(), format!("for the session {session}")),
        Term::Always(permit) => (permit.to_string(), "always".to_owned()),
    };
    let actor = grant.actor.as_deref().unwrap_or("unnamed agents");
    format!("{}  {what}  {duration}, to {actor}, in {}", grant.id, grant.workspace.display())
}

pub fn main(args: Args) -> Outcome {
    let state = user_dirs()?.state;
    let grants = approval::grants(&state)?;
    match args.command {
        Command::List { json: true } => grants.iter().try_for_each(print_json)?,
        Command::List { .. } | Command::Revoke { all: true, .. } if grants.is_empty() => print("There are no grants.")?,
        Command::List { .. } => grants.iter().map(describe).try_for_each(print)?,
        Command::Revoke { ids, all } => {
            let ids = if all { grants.iter().map(|grant| grant.id.clone()).collect() } else { ids };
            approval::revoke(&state, &ids)?;
            let ended = grants.iter().filter(|grant| ids.contains(&grant.id));
            ended.map(|grant| format!("Revoked {}", describe(grant))).try_for_each(print)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
