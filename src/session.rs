//! `toprope session`: what the runs of one session share.

use std::process::ExitCode;

use toprope_gate::{end_session, user_dirs};

use crate::output::{Outcome, say};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// End its background processes, complete their records, and drop its /tmp
    End {
        /// As given to --session
        id: String,
    },
}

pub fn main(Args { command: Command::End { id } }: Args) -> Outcome {
    if !end_session(&user_dirs()?, &id)? {
        say(format_args!("no session `{id}` is open, so there is nothing to end"));
    }
    Ok(ExitCode::SUCCESS)
}
