//! `toprope skill update`.

use std::io;

use toprope_gate::journal::hunks;
use toprope_gate::skills::{Change, Package};

use super::batch::Batch;
use super::consent::Consent;
use super::fetch::Sources;
use super::{Scope, Status, each, no_such_skill, read_installed, show};
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// The skills [default: each one that has a source]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Follow this branch, tag or whole commit id from now on
    #[arg(long = "ref", value_name = "REF", requires = "names")]
    reference: Option<String>,
    /// Replace a skill that was edited, and lose the edits
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    scope: Scope,
}

pub fn main(args: Args) -> Status {
    let gate = args.scope.gate(true)?;
    let shelf = gate.shelf(args.scope.global)?;
    let has_source = |name: &String| shelf.locked(name).is_some_and(|locked| locked.provenance.source.is_some());
    let names = if args.names.is_empty() { shelf.names().into_iter().filter(has_source).collect() } else { args.names };
    if names.is_empty() {
        print("There is no skill to update.")?;
    }
    let mut sources = Sources::default();
    Batch::run(&gate, |batch| {
        each(names, |name| {
            let mut locked = shelf.locked(&name).ok_or_else(|| no_such_skill(&shelf, &name))?.clone();
            locked.provenance.reference = args.reference.clone().or(locked.provenance.reference);
            let new = sources.fetch(&shelf, &name, &locked, false)?;
            if *new.manifest() == locked.files && args.reference.is_none() && !args.consent.names_a_grant() {
                print(format_args!("`{name}` is up to date."))?;
                return Ok(0);
            }
            let placement = shelf.placement(&new, true, args.force)?;
            // Only what this user approved may pass as known.
            let old =
                read_installed(&shelf, &name).ok().filter(|old| shelf.approval_of(&name, old.manifest()).is_some());
            let Some(old) = old else { return args.consent.review(batch, &shelf, new, placement) };
            let review = gate.review(&new)?;
            let beyond = review.beyond(&gate.review(&old)?);
            show::heading(&review)?;
            print(match beyond.is_empty() {
                true => {
                    "The review finds nothing new in this version. Its code and instructions may still do other things."
                }
                false => "What this version could newly do:",
            })?;
            show::findings(&beyond, true)?;
            diff(&old, &new)?;
            args.consent.ask(batch, &shelf, new, review, placement)
        })
    })
}

fn diff(old: &Package, new: &Package) -> io::Result<()> {
    for drift in old.manifest().drift(new.manifest()) {
        let file = &drift.file;
        let text = |package: &Package| match package.tree().files().get(file) {
            Some(own) => own.text().map(|text| text.into_owned()),
            None => Some(String::new()),
        };
        print(format_args!(
            "--- {}",
            if drift.change == Change::Missing { format!("removed {file}") } else { drift.to_string() }
        ))?;
        let Some((before, after)) = text(old).zip(text(new)) else { continue };
        hunks(&before, &after, 3).lines().try_for_each(|line| print(line.replace('\t', "    ")))?;
    }
    Ok(())
}
