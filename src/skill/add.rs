//! `toprope skill add` and `adopt`.

use toprope_gate::skills::{Accepted, Placement, Standing};

use super::batch::Batch;
use super::consent::Consent;
use super::fetch::{self, Progress, Selection, Sources};
use super::{Scope, Status, Stop, each, holder, invalid, read_installed};
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// A folder, a tar or zip archive, a git URL, or owner/repo[/path][#ref][@skill]
    source: Option<String>,
    #[command(flatten)]
    selection: Selection,
    /// Every skill of the source
    #[arg(long, requires = "source")]
    all: bool,
    /// Replace a skill of the same name, and lose any edits to it
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    scope: Scope,
}

pub fn main(args: Args) -> Status {
    let gate = args.scope.gate(true)?;
    let Some(source) = &args.source else { return Batch::run(&gate, |batch| restore(&args, batch)) };
    let mut picked = args.selection.pick(source)?;
    if picked.dirs.len() > 1 && !picked.by_name && !args.all {
        let (count, names) = (picked.dirs.len(), fetch::listed(&picked.dirs));
        return Err(invalid(format!(
            "the source has {count} skills; choose with --skill NAME, or pass --all: {names}"
        )));
    }
    let (progress, mut seen) = (Progress::of_skills(picked.dirs.len()), std::collections::HashSet::new());
    let mut shelf = gate.shelf(args.scope.global)?;
    Batch::run(&gate, |batch| {
        each(picked.dirs.iter().zip(0..), |(dir, done)| {
            progress.show(done, dir);
            let package = fetch::package(&mut picked.collection, dir);
            progress.aside(|| {
                let package = package?;
                let (is_repeated, mut status) = (!seen.insert(package.name().to_owned()), 0);
                if is_repeated {
                    status = batch.commit()?;
                    shelf = gate.shelf(args.scope.global)?;
                }
                let placement = shelf.placement(&package, false, args.force && !is_repeated)?;
                Ok(status.max(args.consent.review(batch, &shelf, package, placement)?))
            })
        })
        .and_then(|worst| Ok(worst.max(progress.aside(|| batch.commit())?)))
    })
}

/// Brings the disk into line with the lock file, and has each version approved that is not yet.
fn restore(args: &Args, batch: &mut Batch<'_>) -> Status {
    let shelf = batch.gate.shelf(args.scope.global)?;
    let locked: Vec<_> = shelf.names().into_iter().filter_map(|name| Some((shelf.locked(&name)?, name))).collect();
    if locked.is_empty() {
        return Err(invalid(format!("{} lists no skill to restore; name a source", shelf.site.lock_path().display())));
    }
    let mut sources = Sources::default();
    each(locked, |(locked, name)| {
        let present =
            read_installed(&shelf, &name).ok().filter(|own| own.is_as_read() && *own.manifest() == locked.files);
        let mut package = present.map_or_else(|| sources.fetch(&shelf, &name, locked, true), Ok)?;
        if let Some(drift) = locked.files.drift(package.manifest()).first() {
            return Err(Stop::Refused(format!("the source of `{name}` is not what the lock file lists: {drift}")));
        }
        if package.name() != name {
            return Err(misnamed(&name, package.name()));
        }
        package.provenance = locked.provenance.clone();
        let placement = shelf.placement(&package, true, args.force)?;
        match shelf.approval_of(&name, &locked.files).filter(|_| !args.consent.names_a_grant()) {
            Some(_) if placement == Placement::InPlace => {
                print(format_args!("`{name}` is in place."))?;
                Ok(0)
            }
            Some(approval) => {
                let (review, grant) = (batch.gate.review(&package)?, approval.grant.clone());
                let report = format!("Restored `{name}` as you approved it.");
                batch.push(&shelf.site, Accepted { package, review, grant, placement }, report)
            }
            None => args.consent.review(batch, &shelf, package, placement),
        }
    })
}

fn misnamed(dir: &str, name: &str) -> Stop {
    Stop::Refused(format!(
        "the skill in `{dir}` is named `{name}`; rename one of them, as agents differ in which they use"
    ))
}

#[derive(clap::Args)]
pub struct AdoptArgs {
    /// The skills [default: each one that is not approved as it is]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    scope: Scope,
}

pub fn adopt(args: AdoptArgs) -> Status {
    let gate = args.scope.gate(true)?;
    let shelves = args.scope.shelves(&gate)?;
    let mut names = args.names;
    if names.is_empty() {
        let waits = |name: &String| !matches!(shelves[0].standing(name), Standing::Approved(_));
        names.extend(shelves[0].site.present().into_iter().filter(waits));
        if names.is_empty() {
            print("There is no skill to adopt.")?;
        }
    }
    Batch::run(&gate, |batch| {
        each(names, |name| {
            let shelf = holder(&shelves, &name);
            let package = read_installed(shelf, &name)?;
            if package.name() != name {
                return Err(misnamed(&name, package.name()));
            }
            // Several copies must be the same.
            if package.is_as_read() {
                shelf.placement(&package, false, false)?;
            }
            args.consent.review(batch, shelf, package, Placement::InPlace)
        })
    })
}
