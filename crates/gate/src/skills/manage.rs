//! What a person does to skills: reviewing, approving, installing and removing them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toprope_audit::Timestamp;
use toprope_policy::SkillGrant;
use toprope_policy::grant::beneath;
use toprope_skills::signature::Trust;
use toprope_skills::{Error as SkillError, Manifest, Package, Review, Site};

use super::calls::interpreter_of;
use super::{Approval, Approvals, Shelf};
use crate::approval::{outside_sandbox, person};
use crate::records::record_by_person;
use crate::store::Stored;
use crate::{Error, Gate};

/// How an approved package comes to be at its site.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// Nothing is there.
    New,
    /// It takes the place of a version that a source can supply again.
    Replace,
    /// It takes the place of whatever is there.
    Force,
    /// It is there already.
    InPlace,
}

/// A version of a skill that a person said yes to, with this grant.
pub struct Accepted {
    pub package: Package,
    pub review: Review,
    pub grant: SkillGrant,
    pub placement: Placement,
}

impl Shelf {
    /// How a package can be placed, or what it would overwrite. `replacing` is true for an update or a restore.
    pub fn placement(&self, package: &Package, replacing: bool, force: bool) -> Result<Placement, SkillError> {
        let name = package.name();
        let copies = self.site.copies(name);
        let found: Vec<_> = copies.iter().map(|dir| Manifest::read(dir).ok()).collect();
        let home = self.site.home_of(name);
        if !copies.is_empty() && found.iter().all(|files| files.as_ref() == Some(package.manifest())) {
            return Ok(Placement::InPlace);
        }
        let is_known = |files: &Manifest| match self.locked(name).filter(|locked| locked.files == *files) {
            Some(locked) => locked.is_restorable(),
            None => self.approval_of(name, files).is_some(),
        };
        let foreign = copies.iter().find(|dir| home.is_symlink() || home.canonicalize().ok().as_ref() != Some(*dir));
        let (dir, why) = match (foreign, found.first()) {
            (Some(dir), _) => {
                (dir, format!("another tool put there; take it away with `toprope skill remove {name} --force`"))
            }
            (None, None) => return Ok(Placement::New),
            (None, Some(_)) if force => return Ok(Placement::Force),
            (None, Some(Some(files))) if replacing && is_known(files) => return Ok(Placement::Replace),
            (None, Some(Some(files))) if is_known(files) => (
                &home,
                format!("is another version or skill; use `toprope skill update {name}`, or replace it with --force"),
            ),
            (None, Some(_)) => (&home, "has files that no source could bring back; replace them with --force".into()),
        };
        let drift = found.iter().flatten().next().map(|files| files.drift(package.manifest())).unwrap_or_default();
        let differing: Vec<_> = drift.iter().take(5).map(|drift| drift.file.as_str()).collect();
        let differing =
            if differing.is_empty() { String::new() } else { format!(" (they differ in {})", differing.join(", ")) };
        Err(SkillError::Refused(format!("`{name}` collides with {}{differing}, which {why}", dir.display())))
    }
}

impl Gate {
    /// The workspace's skills, or with `global` the user's.
    pub fn shelf(&self, global: bool) -> Result<Shelf, Error> {
        let dirs = self.policy.dirs();
        let root = if global { &dirs.home } else { self.policy.workspace() };
        Shelf::open(Site { root: root.to_owned(), is_global: root == dirs.home }, &dirs.state)
    }

    /// Takes stock of a package, and checks its signatures against the policy's signers.
    pub fn review(&self, package: &Package) -> Result<Review, Error> {
        let (signers, certificates) = self.policy.skill_signers();
        Ok(Review::of(package, &Trust::new(&signers, &certificates)?, self.policy.programs()))
    }

    /// A path that a person typed, as a grant holds it.
    pub fn granted_path(&self, path: &Path) -> PathBuf {
        let current = std::env::current_dir().unwrap_or_else(|_| self.policy.workspace().to_owned());
        crate::machine::resolve(&self.policy.dirs().absolute(path, &current), None, true).path
    }

    /// Records a person's approval of exactly these files with these grants, and puts them in place. It tells how each
    /// skill fared.
    pub fn approve_skills(&self, site: &Site, skills: &[Accepted]) -> Result<Vec<Result<(), SkillError>>, Error> {
        outside_sandbox()?;
        let state = &self.policy.dirs().state;
        let editor = site.edit()?;
        // The person may have taken a while to answer.
        let shelf = Shelf::open(site.clone(), state)?;
        for Accepted { package, grant, placement, .. } in skills {
            self.policy.admits_skill(grant)?;
            let now = || shelf.placement(package, true, *placement == Placement::Force);
            if (*placement != Placement::InPlace || package.is_as_read()) && now()? != *placement {
                let name = package.name();
                return Err(SkillError::Invalid(format!("`{name}` changed on the disk meanwhile; try again")).into());
            }
        }
        let mut approvals = Vec::new();
        for Accepted { package, review, grant, .. } in skills {
            let reason = format!(
                "the skill `{}` of {} is approved at sha256:{}, from {}, and may {grant}",
                package.name(),
                site.root.display(),
                review.digest,
                package.provenance
            );
            record_by_person(state, "toprope.skill", None, true, reason)?;
            approvals.push(Approval {
                root: site.root.clone(),
                name: package.name().to_owned(),
                files: package.manifest().clone(),
                grant: grant.clone(),
                signed: review.is_signed(),
                approved_by: person(),
                approved_at: Timestamp::now(),
            });
        }
        let places: HashMap<_, _> = skills.iter().enumerate().map(|(at, own)| (own.package.name(), at)).collect();
        // Which of the skills a stored approval is about, and whether it is for the new files.
        let about = |stored: &Approval| {
            let at = *places.get(stored.name.as_str()).filter(|_| stored.root == site.root)?;
            Some((at, stored.files == *skills[at].package.manifest()))
        };
        // Until the files are in place both versions are approved, so whichever a crash leaves will work.
        let has_older = Approvals::update(state, |stored| {
            stored.skills.retain(|old| about(old).is_none_or(|(_, is_new)| !is_new));
            let has_older = stored.skills.iter().any(|old| about(old).is_some());
            stored.skills.extend(approvals);
            Ok(has_older)
        })?;
        let packages: Vec<_> = skills.iter().map(|own| (&own.package, own.placement == Placement::InPlace)).collect();
        let placed = editor.place(&packages);
        let is_placed = |at: usize| placed.as_ref().is_ok_and(|outcomes| outcomes[at].is_ok());
        if has_older || !(0..skills.len()).all(is_placed) {
            Approvals::update(state, |stored| {
                stored.skills.retain(|own| about(own).is_none_or(|(at, is_new)| is_new == is_placed(at)));
                Ok(())
            })?;
        }
        Ok(placed?)
    }

    /// Removes a skill with its approval. Without `force`, only if a source could bring its files back.
    pub fn remove_skill(&self, shelf: &Shelf, name: &str, force: bool) -> Result<(), Error> {
        let site = &shelf.site;
        let known = shelf.locked(name).filter(|locked| locked.is_restorable()).map(|locked| &locked.files);
        let is_unique = |dir: &&PathBuf| known.is_none() || Manifest::read(dir).ok().as_ref() != known;
        if let Some(dir) = site.copies(name).iter().find(is_unique).filter(|_| !force) {
            let why = format!("{} has files that no source could bring back; pass --force", dir.display());
            return Err(SkillError::Refused(why).into());
        }
        outside_sandbox()?;
        let state = &self.policy.dirs().state;
        let editor = site.edit()?;
        let reason = format!("the skill `{name}` of {} is removed", site.root.display());
        record_by_person(state, "toprope.skill", None, false, reason)?;
        editor.remove(name)?;
        Approvals::update(state, |stored| {
            stored.skills.retain(|approval| !approval.is_for(site, name));
            Ok(())
        })
    }

    /// The command that runs a script of the named skill. It is judged like any other.
    pub fn skill_command(&self, name: &str, script: &Path) -> Result<Vec<OsString>, Error> {
        let invalid = |why: String| Error::from(SkillError::Invalid(why));
        let found = self.skill_named(name, self.policy.workspace());
        let dir = found.and_then(|found| found.site.copies(name).into_iter().next());
        let dir = dir.ok_or_else(|| invalid(format!("no skill is named `{name}`; `toprope skill list` shows them")))?;
        let path =
            [dir.join(script), dir.join("scripts").join(script)].into_iter().find_map(|path| path.canonicalize().ok());
        let path = path.filter(|path| beneath(path, &dir).is_some());
        let found = path.and_then(|path| Some((interpreter_of(&path)?, path)));
        let (interpreter, path) = found.ok_or_else(|| {
            invalid(format!("`{name}` has no script {}; `toprope skill inspect {name}` lists them", script.display()))
        })?;
        Ok(interpreter.into_iter().map(OsString::from).chain([path.into()]).collect())
    }
}
