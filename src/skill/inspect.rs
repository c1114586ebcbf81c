//! `toprope skill inspect`.

use std::path::Path;

use serde_json::json;
use toprope_gate::Gate;
use toprope_gate::skills::{self, Outlook, Package, Review, SkillGrant};

use super::fetch::{self, Progress, Selection};
use super::{CONCERNING, REFUSED, Scope, Status, Stop, holder, read_installed, sarif, show};
use crate::output::{print, print_json, say};

#[derive(clap::Args)]
pub struct Args {
    /// A folder, a tar or zip archive, a git URL, owner/repo[/path][#ref][@skill], or an installed skill's name
    source: String,
    #[command(flatten)]
    selection: Selection,
    /// Print one line of JSON for each skill
    #[arg(long, group = "format")]
    json: bool,
    /// Print one SARIF 2.1.0 log
    #[arg(long, group = "format")]
    sarif: bool,
    #[command(flatten)]
    scope: Scope,
}

struct Inspector<'a> {
    args: &'a Args,
    gate: &'a Gate,
    log: sarif::Log,
    worst: u8,
}

pub fn main(args: Args) -> Status {
    let gate = args.scope.gate(false)?;
    let mut inspector = Inspector { args: &args, gate: &gate, log: sarif::Log::default(), worst: 0 };
    match inspector.source() {
        Err(Stop::Refused(why)) => inspector.refusal("", &why)?,
        other => other?,
    }
    if args.sarif {
        print_json(&inspector.log.finish())?;
    }
    Ok(inspector.worst)
}

impl Inspector<'_> {
    fn source(&mut self) -> Result<(), Stop> {
        let Args { source, selection, scope, .. } = self.args;
        if skills::is_valid_name(source) && !Path::new(source).exists() {
            let shelves = scope.shelves(self.gate)?;
            let shelf = holder(&shelves, source);
            let package = read_installed(shelf, source)?;
            let grant = shelf.approval_of(source, package.manifest()).map(|approval| approval.grant.clone());
            let (review, outlook) = self.assess(&package, grant.unwrap_or_default())?;
            return self.report(&review, &outlook);
        }
        let mut picked = selection.pick(source)?;
        let progress = Progress::of_skills(picked.dirs.len());
        for (dir, done) in picked.dirs.iter().zip(0..) {
            progress.show(done, dir);
            match fetch::package(&mut picked.collection, dir) {
                Ok(package) => {
                    let (review, outlook) = self.assess(&package, SkillGrant::default())?;
                    progress.aside(|| self.report(&review, &outlook))?;
                }
                Err(skills::Error::Refused(why)) => progress.aside(|| self.refusal(dir, &why))?,
                Err(other) => return Err(other.into()),
            }
        }
        Ok(())
    }

    fn assess(&self, package: &Package, grant: SkillGrant) -> Result<(Review, Outlook), Stop> {
        let review = self.gate.review(package)?;
        let outlook = self.gate.outlook(&review, &grant);
        Ok((review, outlook))
    }

    fn report(&mut self, review: &Review, outlook: &Outlook) -> Result<(), Stop> {
        let status = if review.has_concerns() { CONCERNING } else { 0 };
        self.worst = self.worst.max(status);
        if self.args.sarif {
            self.log.review(review, outlook);
        } else if self.args.json {
            let mut line = json!(review);
            (line["version"], line["status"], line["outlook"]) = (1.into(), status.into(), json!(outlook));
            print_json(&line)?;
        } else {
            show::heading(review)?;
            show::findings(&review.findings, true)?;
            show::outlook(outlook)?;
            print(match status {
                0 => "This is an inventory, and no proof that the skill is harmless.",
                _ => "A sandbox around its scripts would not settle what is marked with `!`. Read those lines.",
            })?;
        }
        Ok(())
    }

    fn refusal(&mut self, dir: &str, why: &str) -> Result<(), Stop> {
        self.worst = REFUSED;
        let why = toprope_secrets::redact(why);
        if self.args.sarif {
            self.log.refusal(dir, &why);
        } else if self.args.json {
            print_json(&json!({"version": 1, "status": REFUSED, "path": dir, "refused": why}))?;
        } else {
            say(format_args!("refused: {why}"));
        }
        Ok(())
    }
}
