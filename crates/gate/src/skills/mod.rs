//! Skills: what a person approved, and holding each script and activation to it.
//!
//! An approval is for exact hashes, and lives in the user's state. A lock file only says what should be on the disk.

mod calls;
mod enforce;
mod manage;
mod outlook;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toprope_audit::Timestamp;
pub use toprope_policy::SkillGrant;
pub use toprope_skills::*;

pub(crate) use self::enforce::{is_skill, with_remedy};
pub use self::manage::{Accepted, Placement};
pub use self::outlook::Outlook;
use crate::store::Stored;

/// A person's yes to one version of one skill.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Approval {
    /// The project, or the home directory.
    root: PathBuf,
    name: String,
    pub files: Manifest,
    pub grant: SkillGrant,
    /// An allowed signer vouched for these files.
    pub signed: bool,
    pub approved_by: String,
    pub approved_at: Timestamp,
}

/// A skill has two only while an update is under way.
#[derive(Default, Serialize, Deserialize)]
struct Approvals {
    skills: Vec<Approval>,
}

impl Stored for Approvals {
    const NAME: &'static str = "skills.json";
}

impl Approval {
    fn is_for(&self, site: &Site, name: &str) -> bool {
        self.root == site.root && self.name == name
    }
}

/// How a skill on the disk compares with what is known of it.
#[derive(Debug, Clone)]
pub enum Standing {
    /// It is exactly what this user approved.
    Approved(Box<Approval>),
    /// It is what the lock file lists, and this user has approved no version.
    Locked,
    /// Another tool or a person put it there.
    Unmanaged,
    /// It is known, and not on the disk.
    Absent,
    Drifted(Vec<Drift>),
    /// It is known, and now holds something that no skill may.
    Unreadable(String),
}

impl Standing {
    /// Why it may neither activate nor run, if that is so.
    pub fn fault(&self) -> Option<String> {
        match self {
            Self::Drifted(drift) => {
                let first: Vec<_> = drift.iter().take(3).map(ToString::to_string).collect();
                Some(first.join(", ") + if drift.len() > 3 { ", and more" } else { "" })
            }
            Self::Unreadable(why) => Some(why.clone()),
            _ => None,
        }
    }
}

/// The skills of one site, as one user has them.
pub struct Shelf {
    pub site: Site,
    /// By name, the oldest first.
    approvals: BTreeMap<String, Vec<Approval>>,
    locked: BTreeMap<String, Locked>,
}

impl Shelf {
    pub fn open(site: Site, state: &Path) -> Result<Self, crate::Error> {
        let mut approvals = BTreeMap::<_, Vec<_>>::new();
        for approval in Approvals::load(state)?.skills.into_iter().filter(|approval| approval.root == site.root) {
            approvals.entry(approval.name.clone()).or_default().push(approval);
        }
        Ok(Self { locked: site.locked()?, site, approvals })
    }

    /// Every skill that is on the disk or in the lock file.
    pub fn names(&self) -> std::collections::BTreeSet<String> {
        self.site.present().into_iter().chain(self.locked.keys().cloned()).collect()
    }

    pub fn locked(&self, name: &str) -> Option<&Locked> {
        self.locked.get(name)
    }

    /// The newest approval under this name, whatever is on the disk now.
    pub fn approval(&self, name: &str) -> Option<&Approval> {
        self.approvals.get(name)?.last()
    }

    /// The approval of exactly these files.
    pub fn approval_of(&self, name: &str, files: &Manifest) -> Option<&Approval> {
        self.approvals.get(name)?.iter().rfind(|approval| approval.files == *files)
    }

    /// Hashes every copy that an agent could find under this name.
    pub fn standing(&self, name: &str) -> Standing {
        let approved = self.approval(name).map(|approval| &approval.files);
        let Some(expected) = approved.or(self.locked(name).map(|locked| &locked.files)) else {
            return Standing::Unmanaged;
        };
        let mut standing = Standing::Absent;
        for dir in self.site.copies(name) {
            let found = match Manifest::read(&dir) {
                Ok(found) => found,
                Err(error) => return Standing::Unreadable(error.to_string()),
            };
            standing = match self.approval_of(name, &found) {
                Some(approval) => Standing::Approved(approval.clone().into()),
                None if found == *expected => Standing::Locked,
                None => return Standing::Drifted(expected.drift(&found)),
            };
        }
        standing
    }
}
