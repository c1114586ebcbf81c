//! `toprope audit`: checks and signs the log.

use std::fmt::Display;
use std::path::PathBuf;
use std::process::ExitCode;

use toprope_audit::{Checkpoint, Error, Key, Log, Verification};
use toprope_gate::user_dirs;

use crate::output::{Failure, Outcome, print, print_json, say};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Find edited, removed, reordered and cut-off records: exit 1 if there are any
    Verify {
        /// Also hold the log to the checkpoints in this file
        #[arg(long, value_name = "FILE")]
        checkpoint: Vec<PathBuf>,
        /// Require checkpoints, all signed by this public key
        #[arg(long, value_name = "HEX")]
        signer: Option<String>,
    },
    /// Verify the log, sign its newest record, and print the checkpoint
    Checkpoint {
        /// An Ed25519 key in PKCS #8 DER form [default: one that toprope makes and keeps]
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
    },
}

/// The user's log. Inside the jail it is out of reach, and an empty one must not pass for it.
pub fn open() -> Result<Log, Failure> {
    if std::env::var_os("TOPROPE_SANDBOX").is_some() {
        return Err(Failure::Invalid("the audit log cannot be read inside the sandbox; run this outside it".into()));
    }
    Ok(Log::open(&user_dirs()?.state)?)
}

pub fn main(args: Args) -> Outcome {
    let log = open()?;
    let (files, signer) = match &args.command {
        Command::Verify { checkpoint, signer } => (&checkpoint[..], signer.as_deref()),
        Command::Checkpoint { .. } => (&[][..], None),
    };
    let checkpoints = match checkpoints(&log, files, signer)? {
        Ok(checkpoints) => checkpoints,
        Err(fault) => return broken(fault),
    };
    match args.command {
        Command::Verify { .. } => verify(&log, &checkpoints),
        Command::Checkpoint { key } => {
            let key = key.map_or_else(|| log.own_key(), |path| Key::read(&path))?;
            match log.checkpoint(&key, &checkpoints)? {
                Ok(checkpoint) => print_json(&checkpoint)?,
                Err(fault) => return broken(fault),
            }
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// The log's own checkpoints and those in `files`, or what is wrong with one.
fn checkpoints(log: &Log, files: &[PathBuf], signer: Option<&str>) -> Result<Result<Vec<Checkpoint>, String>, Failure> {
    let own = log.checkpoints_path();
    let mut found = match own.try_exists()?.then(|| Checkpoint::read_all(&own)).transpose() {
        Err(error @ Error::NotACheckpoint(_)) => return Ok(Err(error.to_string())),
        other => other?.unwrap_or_default(),
    };
    for file in files {
        match Checkpoint::read_all(file)? {
            none if none.is_empty() => return Err(Failure::Invalid(format!("{} has no checkpoint", file.display()))),
            some => found.extend(some),
        }
    }
    if signer.is_some() && found.is_empty() {
        return Ok(Err("it has no checkpoint by that signer".into()));
    }
    let checked = found.into_iter().map(|(place, checkpoint)| {
        if !checkpoint.is_intact() {
            Err(format!("{place}: this checkpoint was edited"))
        } else if signer.is_some_and(|signer| !signer.trim().eq_ignore_ascii_case(&checkpoint.signer)) {
            Err(format!("{place}: this checkpoint was signed by another key"))
        } else {
            Ok(checkpoint)
        }
    });
    Ok(checked.collect())
}

fn verify(log: &Log, checkpoints: &[Checkpoint]) -> Outcome {
    let Verification { records, torn_bytes, fault } = log.verify_against(checkpoints)?;
    if let Some(fault) = fault {
        return broken(fault);
    }
    print(format_args!("The chain is intact: {records} record{}.", if records == 1 { "" } else { "s" }))?;
    match checkpoints.iter().max_by_key(|checkpoint| checkpoint.seq) {
        Some(Checkpoint { seq, signer, .. }) => print(format_args!("Signed up to record {seq}, by {signer}."))?,
        None => print("No checkpoint signs it.")?,
    }
    if torn_bytes > 0 {
        print(format_args!("A writer died {torn_bytes} bytes into a record. The next one drops them and says so."))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn broken(fault: impl Display) -> Outcome {
    say(format_args!("the audit log does not verify: {fault}"));
    Ok(ExitCode::FAILURE)
}
