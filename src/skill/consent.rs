//! Showing a person a review and a grant, and acting on the answer.

use std::path::PathBuf;

use toprope_gate::Gate;
use toprope_gate::approval::Terminal;
use toprope_gate::policy::origin::OriginPattern;
use toprope_gate::policy::secret_name;
use toprope_gate::skills::{Accepted, Package, Placement, Review, Shelf, SkillGrant};

use super::batch::Batch;
use super::{Status, UNAPPROVED, show};
use crate::output::{print, say};

fn exact_origin(text: &str) -> Result<String, String> {
    let origin = OriginPattern::parse(text).map_err(|error| error.to_string())?.to_string();
    if origin.contains('*') { Err("a skill's origins are named one by one, with no `*`".into()) } else { Ok(origin) }
}

// What a skill's scripts get, and who says yes.
#[derive(clap::Args)]
pub struct Consent {
    /// Let its scripts connect to this origin
    #[arg(long, value_name = "ORIGIN", value_parser = exact_origin)]
    net: Vec<String>,
    /// Let its scripts use this secret of the policy, at the origins that --net names
    #[arg(long, value_name = "NAME", value_parser = secret_name)]
    secret: Vec<String>,
    /// Let its scripts read this path
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let its scripts change this path
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Let its scripts change nothing in the workspace but what --write names
    #[arg(long)]
    read_only: bool,
    /// Drop the earlier grant, instead of adding to it
    #[arg(long)]
    reset: bool,
    /// Do not ask. New files get no origin, secret or outside path that these options do not name
    #[arg(long, short)]
    yes: bool,
}

fn extend<T: PartialEq>(list: &mut Vec<T>, items: impl Iterator<Item = T>) {
    for item in items {
        list.extend((!list.contains(&item)).then_some(item));
    }
}

impl Consent {
    pub fn names_a_grant(&self) -> bool {
        self.read_only || self.reset || self.net.len() + self.secret.len() + self.read.len() + self.write.len() > 0
    }

    fn proposal(&self, gate: &Gate, shelf: &Shelf, package: &Package) -> SkillGrant {
        let same = shelf.approval_of(package.name(), package.manifest());
        let mut grant = match same.or(shelf.approval(package.name())).filter(|_| !self.reset) {
            // Nobody is there to see that other code would inherit it.
            Some(earlier) if same.is_none() && self.yes => earlier.grant.within(gate.policy().workspace()),
            Some(earlier) => earlier.grant.clone(),
            None => SkillGrant::default(),
        };
        grant.read_only |= self.read_only;
        extend(&mut grant.net, self.net.iter().cloned());
        extend(&mut grant.secrets, self.secret.iter().cloned());
        extend(&mut grant.read, self.read.iter().map(|path| gate.granted_path(path)));
        extend(&mut grant.write, self.write.iter().map(|path| gate.granted_path(path)));
        grant
    }

    /// Shows the whole review, and asks.
    pub fn review(&self, batch: &mut Batch<'_>, shelf: &Shelf, package: Package, placement: Placement) -> Status {
        let review = batch.gate.review(&package)?;
        show::heading(&review)?;
        show::findings(&review.findings, false)?;
        self.ask(batch, shelf, package, review, placement)
    }

    /// Shows the grant, asks, and on a yes puts the package in place.
    pub fn ask(
        &self,
        batch: &mut Batch<'_>,
        shelf: &Shelf,
        package: Package,
        review: Review,
        placement: Placement,
    ) -> Status {
        let gate = batch.gate;
        let (name, grant) = (package.name(), self.proposal(gate, shelf, &package));
        gate.policy().admits_skill(&grant).map_err(toprope_gate::Error::from)?;
        show::outlook(&gate.outlook(&review, &grant))?;
        if let Some(earlier) = shelf.approval(name).filter(|earlier| earlier.grant != grant) {
            print(format_args!("  {:<11} {}", "Before", earlier.grant))?;
        }
        let (verb, done) = match placement {
            Placement::InPlace => ("Approve", "Approved"),
            Placement::New => ("Install", "Installed"),
            Placement::Replace | Placement::Force => ("Replace", "Replaced"),
        };
        let despite = if review.has_concerns() { ", despite what is marked with `!`" } else { "" };
        if !self.yes {
            let Some(mut terminal) = Terminal::open() else {
                say(format_args!(
                    "`{name}` is not approved, as nobody can be asked; run this at a terminal, or pass --yes"
                ));
                return Ok(UNAPPROVED);
            };
            if !terminal.confirm(&format!("{verb} `{name}` with this grant{despite}?"))? {
                say(format_args!("`{name}` is not approved; nothing was changed"));
                return Ok(UNAPPROVED);
            }
        }
        let report = format!("{done} `{name}` in {}{despite}.", shelf.site.root.display());
        let status = batch.push(&shelf.site, Accepted { package, review, grant, placement }, report)?;
        // An answer takes effect at once, as the person may not stay for the next question.
        Ok(if self.yes { status } else { status.max(batch.commit()?) })
    }
}
