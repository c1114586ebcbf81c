//! `toprope secret`: values that toprope keeps for the policy's `[secrets.NAME]` tables.

use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::process::ExitCode;

use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex};
use toprope_gate::policy::secret_name;
use toprope_gate::{secrets, user_dirs};

use crate::output::{Failure, Outcome, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Store a value, read from standard input or typed unseen
    Set {
        #[arg(value_parser = secret_name)]
        name: String,
        /// Caught here, because clap's error would repeat it.
        #[arg(hide = true)]
        value: Vec<String>,
    },
    /// List the names that have a stored value
    List,
    /// Forget a stored value
    Remove {
        #[arg(value_parser = secret_name)]
        name: String,
    },
}

const CTRL_C: u8 = 3;

fn read_value(name: &str) -> io::Result<Vec<u8>> {
    let (stdin, mut value) = (io::stdin(), Vec::new());
    if !stdin.is_terminal() {
        return stdin.take(2 * secrets::VALUE_LIMIT as u64).read_to_end(&mut value).map(|_| value);
    }
    let before = termios::tcgetattr(&stdin)?;
    // Ctrl-C ends the line instead of the process, so that the echo comes back.
    let mut unseen = before.clone();
    unseen.local_modes = (unseen.local_modes | LocalModes::ICANON) - LocalModes::ECHO - LocalModes::ISIG;
    unseen.special_codes[SpecialCodeIndex::VEOL] = CTRL_C;
    termios::tcsetattr(&stdin, OptionalActions::Flush, &unseen)?;
    let line =
        write!(io::stderr(), "Value of {name} (not shown): ").and_then(|()| Ok(stdin.lock().fill_buf()?.to_vec()));
    termios::tcsetattr(&stdin, OptionalActions::Flush, &before)?;
    writeln!(io::stderr())?;
    Some(line?).filter(|line| line.ends_with(b"\n")).ok_or_else(|| io::Error::other("cancelled; nothing was stored"))
}

pub fn main(args: Args) -> Outcome {
    let state = user_dirs()?.state;
    match args.command {
        Command::Set { value, .. } if !value.is_empty() => {
            return Err(Failure::Invalid("give the value on standard input: other users can read arguments".into()));
        }
        Command::Set { name, .. } => {
            let value = String::from_utf8(read_value(&name)?);
            secrets::set(&state, &name, &value.map_err(|_| Failure::Invalid("the value is not UTF-8 text".into()))?)?;
            print(format_args!(
                "Stored {name}. A [secrets.{name}] table with no `value`, `command` or `file` uses it."
            ))?;
        }
        Command::List => secrets::list(&state)?.iter().try_for_each(print)?,
        Command::Remove { name } => {
            secrets::remove(&state, &name)?;
            print(format_args!("Removed {name}."))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
