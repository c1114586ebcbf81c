//! `toprope skill`: inspect a skill before installing it, and run it with only what was granted.

mod add;
mod batch;
mod consent;
mod fetch;
mod inspect;
mod installed;
mod run;
mod sarif;
mod show;
mod update;

use std::path::PathBuf;
use std::process::ExitCode;

use toprope_gate::skills::{self, Package, Provenance, Shelf, Tree};
use toprope_gate::{Error, Gate, Options, user_dirs};

use crate::output::{Failure, Outcome, say};

/// Exit statuses.
const DIFFERS: u8 = 1;
const CONCERNING: u8 = 3;
const REFUSED: u8 = 4;
const UNAPPROVED: u8 = 126;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Report what a skill holds and would do: exit 3 if a sandbox would not settle it, 4 if it is refused
    Inspect(inspect::Args),
    /// Review a skill, approve its grant and install it; with no source, restore from the lock file
    Add(add::Args),
    /// Review and approve skills that are already installed, or change their grant
    Adopt(add::AdoptArgs),
    /// List the installed skills and their grants
    List(installed::ListArgs),
    /// Find changed, added and missing files: exit 1 if there are any
    Verify(installed::VerifyArgs),
    /// Show what a new version could newly do and how it differs, and install it
    Update(update::Args),
    /// Remove skills, with their approvals
    Remove(installed::RemoveArgs),
    /// Run a script of a skill with the skill's grant
    Run(run::Args),
    /// Sign a skill's folder with an SSH key
    Sign(installed::SignArgs),
}

pub fn main(args: Args) -> Outcome {
    let outcome = match args.command {
        Command::Inspect(args) => inspect::main(args),
        Command::Add(args) => add::main(args),
        Command::Adopt(args) => add::adopt(args),
        Command::List(args) => installed::list(args),
        Command::Verify(args) => installed::verify(args),
        Command::Update(args) => update::main(args),
        Command::Remove(args) => installed::remove(args),
        Command::Run(args) => return run::main(args),
        Command::Sign(args) => installed::sign(args),
    };
    settle(outcome).map(ExitCode::from)
}

/// An exit status, or why there is none.
type Status = Result<u8, Stop>;

enum Stop {
    Refused(String),
    Failed(Failure),
}

impl From<skills::Error> for Stop {
    fn from(error: skills::Error) -> Self {
        match error {
            skills::Error::Refused(why) => Self::Refused(why),
            other => Self::Failed(Failure::Invalid(other.to_string())),
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::Skill(error) => error.into(),
            other => Self::Failed(other.into()),
        }
    }
}

impl From<std::io::Error> for Stop {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.into())
    }
}

fn invalid(message: String) -> Stop {
    Stop::Failed(Failure::Invalid(message))
}

/// Reports a refusal, which concerns one skill and need not stop the others.
fn settle(status: Status) -> Result<u8, Failure> {
    match status {
        Ok(status) => Ok(status),
        Err(Stop::Failed(failure)) => Err(failure),
        Err(Stop::Refused(why)) => {
            say(format_args!("refused: {why}"));
            Ok(REFUSED)
        }
    }
}

/// Takes a step for each item, and gives the worst status. One that fails does not keep the rest from theirs.
fn each<T>(items: impl IntoIterator<Item = T>, mut step: impl FnMut(T) -> Status) -> Status {
    let mut worst = 0;
    for item in items {
        worst = worst.max(match settle(step(item)) {
            Ok(status) => status,
            Err(Failure::Invalid(message)) => {
                say(message);
                2
            }
            Err(failure) => return Err(Stop::Failed(failure)),
        });
    }
    Ok(worst)
}

// Whose skills are meant.
#[derive(clap::Args)]
struct Scope {
    /// The user's skills, and not the project's
    #[arg(long, short)]
    global: bool,
    /// The project [default: the git work tree, else the current directory]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

impl Scope {
    /// Unless `needs_project`, the home directory will do as a place to work from.
    fn gate(&self, needs_project: bool) -> Result<Gate, Error> {
        match Gate::open(Options::at(self.workspace.clone())) {
            Err(Error::TooWide(_)) if self.global || !needs_project => Gate::open(Options::at(user_dirs()?.home)),
            other => other,
        }
    }

    /// The project's shelf and the user's, or with `--global` only the user's.
    fn shelves(&self, gate: &Gate) -> Result<Vec<Shelf>, Error> {
        let mut shelves = vec![gate.shelf(self.global)?];
        if !shelves[0].site.is_global {
            shelves.push(gate.shelf(true)?);
        }
        Ok(shelves)
    }
}

/// The first shelf with a skill of this name on the disk, or else the first of all.
fn holder<'a>(shelves: &'a [Shelf], name: &str) -> &'a Shelf {
    shelves.iter().find(|shelf| !shelf.site.copies(name).is_empty()).unwrap_or(&shelves[0])
}

/// A skill as it is on the disk, with what is known of where it came from.
fn read_installed(shelf: &Shelf, name: &str) -> Result<Package, Stop> {
    let dir = skills::is_valid_name(name).then(|| shelf.site.copies(name).into_iter().next()).flatten();
    let dir = dir.ok_or_else(|| no_such_skill(shelf, name))?;
    let mut package = Package::new(Tree::read(&dir)?, Provenance::default())?;
    package.provenance = match shelf.locked(name) {
        Some(locked) if locked.files == *package.manifest() => locked.provenance.clone(),
        // It was edited, so it is no revision of its source.
        Some(locked) => Provenance { revision: None, adopted: true, ..locked.provenance.clone() },
        None => shelf.site.foreign_provenance(name),
    };
    Ok(package)
}

fn no_such_skill(shelf: &Shelf, name: &str) -> Stop {
    let hint = if shelf.site.is_global { "" } else { ", and --global selects the user's" };
    invalid(format!("{} has no skill named `{name}`; `toprope skill list` shows them{hint}", shelf.site.root.display()))
}
