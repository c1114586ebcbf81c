//! `toprope policy`: shows, tests and imports policy.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use toprope_gate::policy::import::Import;
use toprope_gate::policy::{Example, schema};
use toprope_gate::{Gate, user_dirs};

use crate::options::{PolicyArgs, read_text};
use crate::output::{Failure, Outcome, diagnose, print, say};

/// Each agent, where it keeps its rules in the home directory, and how those files' names end.
const AGENTS: [(&str, &str, &str); 3] = [
    ("claude", ".claude", "/settings.json"),
    ("codex", ".codex/rules", ".rules"),
    ("gemini", ".gemini/policies", ".toml"),
];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the merged policy, with the source of each entry
    Show(PolicyArgs),
    /// Check the examples that the policy files hold
    Test {
        #[command(flatten)]
        policy: PolicyArgs,
        /// Show instead what the policy would have changed in your audit log, or in the output of `toprope log --json`
        #[arg(long, value_name = "FILE")]
        replay: Option<Option<PathBuf>>,
    },
    /// Print a policy made from another agent's settings, and name what does not carry over
    Import {
        /// claude, codex, gemini, or a file of theirs [default: the settings of all three in your home directory]
        #[arg(value_name = "AGENT|FILE")]
        sources: Vec<PathBuf>,
    },
    /// Print a patch for toprope.toml that would allow what is asked about again and again
    Suggest(PolicyArgs),
    /// Print the JSON Schema of a policy file
    Schema,
}

pub fn main(args: Args) -> Outcome {
    match args.command {
        Command::Show(args) => {
            let gate = open(&args)?;
            gate.policy().to_string().lines().try_for_each(print)?;
            if let Some(indexes) = gate.package_indexes() {
                print("")?;
                print(format_args!(
                    "# Package indexes: {}",
                    if indexes.is_empty() { "none found".into() } else { indexes.join(" ") }
                ))?;
            }
        }
        Command::Test { policy, replay: None } => return test(&open(&policy)?),
        Command::Test { policy, replay: Some(file) } => {
            return crate::replay::main(&open(&policy)?, policy.options(), file.as_deref());
        }
        Command::Import { sources } => import(&sources)?,
        Command::Suggest(args) => crate::suggest::main(&open(&args)?)?,
        Command::Schema => writeln!(io::stdout(), "{:#}", schema())?,
    }
    Ok(ExitCode::SUCCESS)
}

fn open(args: &PolicyArgs) -> Result<Gate, toprope_gate::Error> {
    Gate::open(args.options()).inspect(|gate| gate.policy().warnings().iter().for_each(diagnose))
}

fn test(gate: &Gate) -> Outcome {
    let examples = gate.policy().examples();
    let mut failed = 0;
    for Example { request, expect, place } in examples {
        let decision = gate.decide_afresh(request);
        if decision.verdict != *expect {
            failed += 1;
            let message = format!("expected {expect}, but `{}` gets {}", request.summary(), decision.verdict);
            diagnose(&place.error(message).help(decision.reason));
        }
    }
    match examples.len() {
        0 => print("The policy has no [[examples]].")?,
        count => print(format_args!("{} passed, {failed} failed", count - failed))?,
    }
    Ok(ExitCode::from(u8::from(failed > 0)))
}

fn import(sources: &[PathBuf]) -> Result<(), Failure> {
    let home = user_dirs()?.home;
    let is_agent = |source: &Path| AGENTS.iter().any(|(name, ..)| source == Path::new(name));
    let mut files = Vec::new();
    for (name, dir, ending) in AGENTS {
        if sources.is_empty() || sources.iter().any(|source| source == Path::new(name)) {
            let listed = home.join(dir).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            files.extend(listed.filter(|path| path.to_string_lossy().ends_with(ending)));
        }
    }
    files.sort();
    files.extend(sources.iter().filter(|source| !is_agent(source)).cloned());
    if files.is_empty() {
        return Err(Failure::Invalid("no settings were found in your home directory; name a file".into()));
    }
    let mut import = Import::default();
    for file in files {
        import.add(&std::path::absolute(&file)?, &read_text(&file)?, &home)?;
    }
    import.losses().iter().for_each(|loss| say(format_args!("not carried over: {loss}")));
    Ok(import.to_string().lines().try_for_each(print)?)
}
