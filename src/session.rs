//! `toprope session`: what the runs of one session share.

use std::process::ExitCode;

use toprope_gate::nested::{self, Visit};
use toprope_gate::{end_session, stop_background, user_dirs};

use crate::output::{Failure, Outcome, say};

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
    /// End its background processes only. A command of the session may do this too, with no id
    Stop {
        /// As given to --session
        id: Option<String>,
    },
}

pub fn main(Args { command }: Args) -> Outcome {
    match command {
        Command::End { id } => {
            if !end_session(&user_dirs()?, &id)? {
                say(format_args!("no session `{id}` is open, so there is nothing to end"));
            }
        }
        Command::Stop { id: None } if nested::is_inside() => {
            return Ok(nested::visit(Visit::Stop, |line| say(line))?.exit_status.into());
        }
        Command::Stop { id: Some(id) } if !nested::is_inside() => {
            if stop_background(&user_dirs()?, &id)? == 0 {
                say(format_args!("nothing runs in the background of the session `{id}`"));
            }
        }
        Command::Stop { .. } => {
            return Err(Failure::Invalid("give a session's id outside a sandbox, and none inside".into()));
        }
    }
    Ok(ExitCode::SUCCESS)
}
