//! `toprope guest`: prepares the microVM's guest, and is the first process of that and of a container.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use toprope_gate::{Refusal, sandbox, user_dirs};

use crate::output::{Outcome, print, say};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make the guest from the distribution's kernel, and try it
    Prepare {
        /// A directory into which the kernel's package, and perhaps QEMU's, were unpacked
        #[arg(long, value_name = "DIR", default_value = "/")]
        from: PathBuf,
        /// Put it here, for `guest` under [boundary] to name [default: in the state directory]
        #[arg(long, value_name = "DIR")]
        to: Option<PathBuf>,
    },
    #[command(hide = true)]
    Boot,
    #[command(hide = true)]
    Hold { name: String },
}

pub fn main(args: Args) -> Outcome {
    let failure = match args.command {
        Command::Prepare { from, to } => return prepare(&from, to),
        Command::Boot => sandbox::microvm::boot().map_err(|failure| failure.to_string()),
        // The name is there for the supervisor to know the process by.
        Command::Hold { name: _ } => sandbox::container::hold().map_err(|error| error.to_string()),
    };
    Ok(failure.map_err(say).map_or(ExitCode::from(125), |()| ExitCode::SUCCESS))
}

fn prepare(from: &Path, to: Option<PathBuf>) -> Outcome {
    let to = to.map(std::path::absolute).transpose()?;
    let guest = sandbox::microvm::prepare(&user_dirs()?, to.as_deref(), from);
    let guest = guest.map_err(|error| Refusal::Failed(error.into()))?;
    let how = guest.without_kvm.map_or("with KVM".into(), |why| format!("emulated, and so is slow (no KVM: {why})"));
    let (dir, seconds) = (guest.dir.display(), guest.start_up.as_secs_f64());
    let line = format!("Prepared Linux {} in {dir}. It runs {how}. A start took {seconds:.1} s.", guest.release);
    print(line)?;
    Ok(ExitCode::SUCCESS)
}
