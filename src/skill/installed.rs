//! `toprope skill list`, `verify`, `remove` and `sign`.

use std::path::PathBuf;

use serde_json::json;
use toprope_gate::skills::{Package, Provenance, Shelf, Standing, Tree, signature};

use super::{DIFFERS, Scope, Status, each, no_such_skill};
use crate::output::{print, print_json};

fn word(standing: &Standing) -> &'static str {
    match standing {
        Standing::Approved(_) => "approved",
        Standing::Locked => "unapproved",
        Standing::Unmanaged => "unmanaged",
        Standing::Absent => "missing",
        Standing::Drifted(_) | Standing::Unreadable(_) => "drifted",
    }
}

fn all(shelves: &[Shelf]) -> Vec<(&Shelf, String)> {
    shelves.iter().flat_map(|shelf| shelf.names().into_iter().map(move |name| (shelf, name))).collect()
}

fn scope(shelf: &Shelf) -> &'static str {
    if shelf.site.is_global { "global" } else { "project" }
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Print one line of JSON for each skill
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    scope: Scope,
}

pub fn list(args: ListArgs) -> Status {
    let shelves = args.scope.shelves(&args.scope.gate(false)?)?;
    let skills = all(&shelves);
    if skills.is_empty() && !args.json {
        print("No skill is installed. `toprope skill add SOURCE` reviews and installs one.")?;
    }
    let width = skills.iter().map(|(_, name)| name.len()).max().unwrap_or_default();
    for (shelf, name) in skills {
        let (standing, provenance) = (shelf.standing(&name), shelf.locked(&name).map(|locked| &locked.provenance));
        let grant = if let Standing::Approved(approval) = &standing { Some(&approval.grant) } else { None };
        let (scope, status) = (scope(shelf), word(&standing));
        if args.json {
            print_json(
                &json!({"name": name, "scope": scope, "status": status, "provenance": provenance, "grant": grant}),
            )?;
            continue;
        }
        let source = provenance.map_or("`toprope skill adopt` reviews it".into(), ToString::to_string);
        print(format_args!("{name:width$}  {scope:7}  {status:10}  {source}"))?;
        grant.iter().try_for_each(|grant| print(format_args!("{:width$}  may {grant}", "")))?;
    }
    Ok(0)
}

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// The skills [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Print one line of JSON for each skill
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    scope: Scope,
}

pub fn verify(args: VerifyArgs) -> Status {
    let shelves = args.scope.shelves(&args.scope.gate(false)?)?;
    let mut skills = all(&shelves);
    if let Some(unknown) = args.names.iter().find(|name| skills.iter().all(|(_, own)| own != *name)) {
        return Err(no_such_skill(&shelves[0], unknown));
    }
    skills.retain(|(_, name)| args.names.is_empty() || args.names.contains(name));
    if skills.is_empty() && !args.json {
        print("No skill is installed.")?;
    }
    each(skills, |(shelf, name)| {
        let standing = shelf.standing(&name);
        let (status, drift) = match (&standing, shelf.locked(&name)) {
            (Standing::Drifted(drift), _) => ("drifted", drift.clone()),
            // A pull can bring a lock file that is ahead of the approved files.
            (Standing::Approved(approval), Some(locked)) if locked.files != approval.files => {
                ("outdated", locked.files.drift(&approval.files))
            }
            (other, _) => (word(other), Vec::new()),
        };
        let problem = if let Standing::Unreadable(why) = &standing { Some(why) } else { None };
        if args.json {
            print_json(
                &json!({"name": name, "scope": scope(shelf), "status": status, "drift": drift, "problem": problem}),
            )?;
        } else {
            let meaning = match status {
                "approved" => "every file is as you approved it",
                "unapproved" => "every file is as the lock file lists it; `toprope skill add` reviews it",
                "unmanaged" => "there is nothing to compare it with; `toprope skill adopt` reviews it",
                "missing" | "outdated" => "`toprope skill add` installs what the lock file lists",
                _ => {
                    "it will not activate or run; `toprope skill add --force` restores it, and `adopt` reviews it as it is"
                }
            };
            print(format_args!("{name} ({}): {status}: {meaning}", scope(shelf)))?;
            drift
                .iter()
                .map(ToString::to_string)
                .chain(problem.cloned())
                .try_for_each(|line| print(format_args!("  {line}")))?;
        }
        let is_sound = matches!(status, "approved" | "unapproved") || (status == "unmanaged" && args.names.is_empty());
        Ok(if is_sound { 0 } else { DIFFERS })
    })
}

#[derive(clap::Args)]
pub struct RemoveArgs {
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    /// Remove it even if no source could bring its files back
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    scope: Scope,
}

pub fn remove(args: RemoveArgs) -> Status {
    let gate = args.scope.gate(true)?;
    let shelf = gate.shelf(args.scope.global)?;
    each(&args.names, |name| {
        if !shelf.names().contains(name) && shelf.approval(name).is_none() {
            return Err(no_such_skill(&shelf, name));
        }
        gate.remove_skill(&shelf, name, args.force)?;
        print(format_args!("Removed `{name}`."))?;
        Ok(0)
    })
}

#[derive(clap::Args)]
pub struct SignArgs {
    /// The skill's folder
    folder: PathBuf,
    /// A private SSH key, or the public half of one that an agent holds
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
}

pub fn sign(args: SignArgs) -> Status {
    let package = Package::new(Tree::read(&args.folder)?, Provenance::default())?;
    signature::sign(&package, &args.folder, &args.key)?;
    print(format_args!("Signed `{}`. Publish SKILL.sums and SKILL.sums.sig with it.", package.name()))?;
    Ok(0)
}
