//! `toprope audit`: checks, signs, exports and prunes the log.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use bytesize::ByteSize;
use toprope_audit::{
    Checkpoint, Error, FaultKind, Fields, Gap, Key, Log, Manifest, Pruned, Retention, Verification, is_another_key,
};
use toprope_gate::{log_index, record_by_person_with, user_dirs};

use crate::export::{self, Collector};
use crate::log::moment;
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
        /// Verify this session's bundle, and not the log
        #[arg(long, value_name = "FILE", conflicts_with = "checkpoint")]
        bundle: Option<PathBuf>,
        /// Require signatures, all by this public key
        #[arg(long, value_name = "HEX")]
        signer: Option<String>,
    },
    /// Record that you know of missing records, as after a power cut, so that the rest verifies
    Acknowledge,
    /// Verify the log, sign its newest record, and print the checkpoint
    Checkpoint(Signing),
    /// Send new records to an OpenTelemetry collector, or print a session's signed bundle
    Export {
        /// The collector's OTLP/HTTP address, such as http://localhost:4318 [default: $OTEL_EXPORTER_OTLP_ENDPOINT]
        #[arg(long, value_name = "URL", conflicts_with = "key")]
        otlp: Option<String>,
        /// Go on sending records as they are written, and wait for a collector that is down
        #[arg(short, long)]
        follow: bool,
        /// Print this session's bundle
        #[arg(long, value_name = "ID", conflicts_with_all = ["otlp", "follow"])]
        session: Option<String>,
        #[command(flatten)]
        signing: Signing,
    },
    /// Remove the oldest files of the log, so that the rest still verifies
    #[command(group = clap::ArgGroup::new("limit").required(true).multiple(true))]
    Prune {
        /// Those with no record since this: an age such as 90d, or a UTC date or time
        #[arg(long, value_name = "WHEN", value_parser = moment, group = "limit")]
        older_than: Option<SystemTime>,
        /// As many as it takes to get below this size, such as 1GiB
        #[arg(long, value_name = "SIZE", value_parser = size, group = "limit")]
        max_size: Option<u64>,
        #[command(flatten)]
        signing: Signing,
    },
    /// Rebuild the index by which `log` finds an id
    Index,
}

#[derive(clap::Args)]
struct Signing {
    /// An Ed25519 key in PKCS #8 DER form [default: one that toprope makes and keeps]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

impl Signing {
    fn key(&self, log: &Log) -> Result<Key, Error> {
        self.key.as_deref().map_or_else(|| log.own_key(), Key::read)
    }
}

/// A number without its unit would remove nearly everything.
fn size(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<ByteSize>().ok().filter(|_| text.contains(char::is_alphabetic));
    size.map(|size| size.0).ok_or("give a size with its unit, such as 500MiB")
}

/// The user's log. Inside the jail it is out of reach, and an empty one must not pass for it.
pub fn open() -> Result<Log, Failure> {
    if toprope_gate::nested::is_inside() {
        return Err(Failure::Invalid("the audit log cannot be read inside the sandbox; run this outside it".into()));
    }
    Ok(Log::open(&user_dirs()?.state)?)
}

pub fn main(args: Args) -> Outcome {
    match args.command {
        Command::Verify { bundle: Some(file), signer, .. } => verify_bundle(&file, signer.as_deref()),
        Command::Verify { checkpoint, signer, .. } => with_checkpoints(&checkpoint, signer.as_deref(), verify),
        Command::Acknowledge => with_checkpoints(&[], None, acknowledge),
        Command::Checkpoint(signing) => {
            with_checkpoints(&[], None, |log, earlier| match log.checkpoint(&signing.key(log)?, earlier)? {
                Ok(checkpoint) => Ok(print_json(&checkpoint).map(|()| ExitCode::SUCCESS)?),
                Err(fault) => broken(fault),
            })
        }
        Command::Export { session: Some(_), .. } if io::stdout().is_terminal() => {
            Err(Failure::Invalid("a bundle is a file: add `> FILE` to this command".into()))
        }
        Command::Export { session: Some(session), signing, .. } => with_checkpoints(&[], None, |log, earlier| {
            let key = signing.key(log)?;
            match log.bundle(&session, &key, earlier)? {
                Ok(bundle) => io::stdout().write_all(&bundle)?,
                Err(fault) => return broken(fault),
            }
            say(format_args!("verify it with `toprope audit verify --bundle FILE --signer {}`", key.signer()));
            Ok(ExitCode::SUCCESS)
        }),
        Command::Export { otlp, follow, .. } => export::main(&open()?, &Collector::new(otlp)?, follow),
        Command::Prune { older_than, max_size, signing } => with_checkpoints(&[], None, |log, earlier| {
            prune(log, Retention { before: older_than, max_bytes: max_size }, &signing.key(log)?, earlier)
        }),
        Command::Index => {
            log_index::rebuild(&open()?)
                .map_err(|error| Failure::Invalid(format!("cannot build the index: {error}")))?;
            print("The index is rebuilt.")?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn with_checkpoints(
    files: &[PathBuf],
    signer: Option<&str>,
    act: impl FnOnce(&Log, &[Checkpoint]) -> Outcome,
) -> Outcome {
    let log = open()?;
    log.checkpoints(files, signer)?.map_or_else(broken, |checkpoints| act(&log, &checkpoints))
}

fn verify(log: &Log, checkpoints: &[Checkpoint]) -> Outcome {
    let Verification { records, pruned, torn_bytes, gaps, fault } = log.verify_against(checkpoints)?;
    gaps.iter().try_for_each(|gap| print(format_args!("The log has lost {gap}, as was acknowledged.")))?;
    if let Some(fault) = fault {
        let may_be_gap = matches!(fault.kind, FaultKind::CutOff { .. } | FaultKind::OutOfSequence { .. });
        let remedy = if may_be_gap { "; if a power cut lost them, run `toprope audit acknowledge`" } else { "" };
        return broken(format_args!("{fault}{remedy}"));
    }
    let what = if gaps.is_empty() { "chain" } else { "rest" };
    print(format_args!("The {what} is intact: {records} record{}.", if records == 1 { "" } else { "s" }))?;
    if pruned > 0 {
        print(format_args!("The {pruned} before them were pruned."))?;
    }
    match checkpoints.iter().max_by_key(|checkpoint| checkpoint.seq) {
        Some(Checkpoint { seq, signer, .. }) => print(format_args!("Signed up to record {seq}, by {signer}."))?,
        None => print("No checkpoint signs it.")?,
    }
    if torn_bytes > 0 {
        print(format_args!("A writer died {torn_bytes} bytes into a record. The next one drops them and says so."))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn acknowledge(log: &Log, checkpoints: &[Checkpoint]) -> Outcome {
    let gaps = match log.new_gaps(checkpoints)? {
        Ok(gaps) => gaps,
        Err(fault) => return broken(format_args!("{fault}; only the loss of unsigned records can be acknowledged")),
    };
    if gaps.is_empty() {
        print("There is nothing to acknowledge.")?;
    }
    for gap in gaps {
        let fields = Fields::from_iter([(Gap::FIELD.to_owned(), serde_json::json!([gap]))]);
        let reason = format!("acknowledged that the audit log has lost {gap}");
        record_by_person_with(&user_dirs()?.state, "toprope.acknowledge", None, true, reason, fields)?;
        print(format_args!("Acknowledged the loss of {gap}. `audit verify` will go on reporting it."))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn verify_bundle(file: &Path, wanted: Option<&str>) -> Outcome {
    let verified = Manifest::verify(file)?.map_err(|fault| fault.to_string()).and_then(|manifest| {
        if is_another_key(wanted, &manifest.signer) { Err("it was signed by another key".into()) } else { Ok(manifest) }
    });
    let Manifest { session_id, records, created_at, pruned_through, gaps, signer, .. } = match verified {
        Ok(manifest) => manifest,
        Err(fault) => {
            say(format_args!("the bundle does not verify: {fault}"));
            return Ok(ExitCode::FAILURE);
        }
    };
    let (count, time) = (records.len(), humantime::format_rfc3339_seconds(created_at.0));
    print(format_args!(
        "The bundle is intact: {count} record{} of the session {session_id}.",
        if count == 1 { "" } else { "s" }
    ))?;
    print(format_args!("Signed at {time}, by {signer}."))?;
    if pruned_through > 0 {
        print(format_args!("The log's first {pruned_through} records had been pruned, with any of this session's."))?;
    }
    gaps.iter().try_for_each(|gap| print(format_args!("The log had lost {gap}, with any of this session's.")))?;
    if wanted.is_none() {
        print("Anyone can make a key: pass --signer with the one that you expect.")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn prune(log: &Log, limits: Retention, key: &Key, earlier: &[Checkpoint]) -> Outcome {
    let Pruned { records, bytes, kept_for } = match log.prune(limits, key, earlier)? {
        Ok(pruned) => pruned,
        Err(fault) => return broken(fault),
    };
    if records > 0 {
        let reason = format!("pruned the oldest {records} records of the audit log");
        record_by_person_with(&user_dirs()?.state, "toprope.prune", None, true, reason, Fields::new())?;
        log_index::discard(log)?;
    }
    print(format_args!("Pruned {records} records, {}.", ByteSize(bytes)))?;
    if let Some(cursor) = kept_for {
        say(format_args!(
            "kept records that an export has yet to send; to give that export up, remove {}",
            cursor.display()
        ));
    }
    Ok(ExitCode::SUCCESS)
}

fn broken(fault: impl Display) -> Outcome {
    say(format_args!("the audit log does not verify: {fault}"));
    Ok(ExitCode::FAILURE)
}
