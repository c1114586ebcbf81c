//! The layers of policy, merged.

mod agent;
mod boundary;
mod describe;
pub mod file;
mod forbid;
mod git;
mod host_command;
mod layer;
mod lint;
mod network;
mod pilotdeck;
mod provision;
mod reveal;
mod secret;
mod server;
mod skills;
mod trust;
mod typed;
mod undo;

use std::path::{Path, PathBuf};

use toprope_shell::Catalogue;

pub use agent::{AgentLimits, AgentRule};
pub use boundary::BoundaryOverrides;
pub(crate) use boundary::When;
pub(crate) use describe::toml_string;
pub use forbid::Forbidden;
pub(crate) use git::Authorization;
pub use layer::Layer;
pub(crate) use layer::plain_path;
pub use network::NetworkOverrides;
pub(crate) use provision::Provision;
pub use secret::secret_name;
pub use skills::SkillGrant;
pub use trust::{POLICY_NAMESPACE, signed_text};
pub use undo::{Contract, JournalTable};

use self::file::{Preset, Unlisted};
use crate::access::{HostCommand, Reveal};
use crate::decision::{Mode, Scope, Verdict};
use crate::diagnostic::{Diagnostic, Place, Source};
use crate::grant::{Grant, Limits, PathGrant, PathPattern, PathRule, Rights, UserDirs, beneath};
use crate::host::Host;
use crate::origin::OriginGrant;
use crate::request::Request;
use crate::rule::RuleSet;
use crate::server::{Front, Server};
use crate::typed::TypedTool;

/// Who said so.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Authority {
    BuiltIn,
    File {
        place: Place,
        managed: bool,
    },
    /// The person who typed the command line.
    Typed,
}

impl Authority {
    pub fn is_managed(&self) -> bool {
        matches!(self, Self::File { managed: true, .. })
    }

    pub fn place(&self) -> Option<&Place> {
        match self {
            Self::File { place, .. } => Some(place),
            _ => None,
        }
    }
}

/// A value, and who set it.
#[derive(Debug, Clone)]
pub(crate) struct Setting<T> {
    pub value: T,
    pub by: Authority,
}

impl<T: Default> Default for Setting<T> {
    fn default() -> Self {
        Self { value: T::default(), by: Authority::BuiltIn }
    }
}

impl Setting<Unlisted> {
    /// Whether it also shuts out what lower layers list.
    pub fn is_final(&self) -> bool {
        self.value == Unlisted::Deny && self.by.is_managed()
    }
}

/// A request that a policy keeps as a test of itself.
#[derive(Debug, Clone)]
pub struct Example {
    pub request: Request,
    pub expect: Verdict,
    pub place: Place,
}

/// What the person who starts toprope adds to the policy files.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    pub mode: Option<Mode>,
    /// Absolute paths.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Those of them that lead through a link or `..` are left out.
    pub only_resolved: bool,
    pub env: Vec<String>,
    pub front: Option<Front>,
    pub network: NetworkOverrides,
    pub limits: Limits,
    pub boundary: BoundaryOverrides,
    /// Every command runs on a throwaway view, so what it would change in the workspace needs no approval.
    pub dry_run: bool,
}

/// Why an override is refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum OverrideError {
    #[error("{} cannot be granted: {why}", path.display())]
    Forbidden { path: PathBuf, why: String },
    #[error("the mode `{mode}` is looser than the managed policy allows ({place})")]
    Mode { mode: Mode, place: Place },
    #[error("the managed policy lets no option open the network ({place})")]
    Network { place: Place },
    #[error("the policy has no [secrets.{0}] table; one in toprope.toml counts only after `toprope trust`")]
    NoSuchSecret(String),
}

/// Everything that decides requests in one workspace. Add layers from the highest to the lowest.
#[derive(Debug)]
pub struct Policy {
    pub(crate) workspace: PathBuf,
    pub(crate) dirs: UserDirs,
    /// The workspace, and its git directories where they lie outside it.
    pub(crate) roots: Vec<PathBuf>,
    pub(crate) catalogue: Catalogue,
    pub(crate) mode: Setting<Mode>,
    /// The loosest mode that the managed policy permits.
    ceiling: Option<(Mode, Place)>,
    forbidden: Vec<(Forbidden, Place)>,
    pub(crate) presets: Vec<Setting<Preset>>,
    pub(crate) allow: RuleSet,
    pub(crate) ask: RuleSet,
    pub(crate) deny: RuleSet,
    pub(crate) paths: Vec<Setting<PathGrant>>,
    pub(crate) outside: Setting<Unlisted>,
    pub(crate) origins: Vec<Setting<OriginGrant>>,
    pub(crate) unlisted: Setting<Unlisted>,
    pub(crate) network: network::Settings,
    /// Each as it was written.
    signers: Vec<Setting<(String, toprope_sshsig::Signer)>>,
    pub(crate) signing: Setting<Verdict>,
    pub(crate) authorized: Vec<Setting<Authorization>>,
    pub(crate) host_commands: Vec<Setting<HostCommand>>,
    pub(crate) revealed: Vec<Setting<Reveal>>,
    pub(crate) env: Vec<Setting<String>>,
    pub(crate) limits: Limits,
    pub(crate) boundary: boundary::Settings,
    skills: skills::Settings,
    pub(crate) dry_run: bool,
    pub(crate) plans: Setting<Option<PathBuf>>,
    /// Policy files and directories, resolved. No action may change them.
    pub(crate) guarded: Vec<PathBuf>,
    layers: Vec<(PathBuf, Layer)>,
    managed_journal: JournalTable,
    journal: JournalTable,
    contracts: std::collections::BTreeMap<String, Contract>,
    servers: std::collections::BTreeMap<String, Server>,
    tools: std::collections::BTreeMap<String, TypedTool>,
    pub(crate) front: Option<Front>,
    examples: Vec<Example>,
    notes: Vec<Diagnostic>,
    /// The project's policy would loosen something if it were trusted.
    pub(crate) awaits_trust: bool,
}

impl Policy {
    /// The policy that holds with no file at all. All paths are resolved.
    pub fn new(workspace: PathBuf, git_dirs: Vec<PathBuf>, dirs: UserDirs) -> Self {
        Self {
            roots: [workspace.clone()].into_iter().chain(git_dirs).collect(),
            plans: Setting { value: Some(workspace.join(".toprope/plans")), by: Authority::BuiltIn },
            workspace,
            dirs,
            catalogue: Catalogue::new(),
            mode: Setting::default(),
            ceiling: None,
            forbidden: Vec::new(),
            presets: Vec::new(),
            allow: RuleSet::default(),
            ask: RuleSet::default(),
            deny: RuleSet::default(),
            paths: Vec::new(),
            outside: Setting::default(),
            origins: Vec::new(),
            unlisted: Setting::default(),
            network: Default::default(),
            signers: Vec::new(),
            signing: Setting { value: Verdict::Ask, by: Authority::BuiltIn },
            authorized: Vec::new(),
            host_commands: Vec::new(),
            revealed: Vec::new(),
            env: Vec::new(),
            limits: Limits::default(),
            boundary: Default::default(),
            skills: Default::default(),
            dry_run: false,
            guarded: Vec::new(),
            layers: Vec::new(),
            managed_journal: JournalTable::default(),
            journal: JournalTable::default(),
            contracts: Default::default(),
            servers: Default::default(),
            tools: Default::default(),
            front: None,
            examples: Vec::new(),
            notes: Vec::new(),
            awaits_trust: false,
        }
    }

    /// Teaches it the programs that a file describes. Add these before the first decision.
    pub fn add_programs(&mut self, path: &Path, text: &str) -> Result<(), Diagnostic> {
        let source = Source::new(path, text);
        self.catalogue.extend(source.text()).map_err(|error| source.at(error.span.unwrap_or(0..0)).error(error.message))
    }

    /// Keeps every action from changing a resolved path that policy is read from.
    pub fn guard(&mut self, path: PathBuf) {
        if self.dirs.seal(&path).is_none() {
            self.guarded.push(path);
        }
    }

    /// Adds the lowest layer.
    pub fn add_overrides(&mut self, overrides: &Overrides, host: &dyn Host) -> Result<(), OverrideError> {
        if let Some(mode) = overrides.mode {
            if let Some((_, place)) = self.ceiling.clone().filter(|(ceiling, _)| mode < *ceiling) {
                return Err(OverrideError::Mode { mode, place });
            }
            self.mode = Setting { value: mode, by: Authority::Typed };
        }
        let reads = overrides.read.iter().map(|path| (path, Rights::READ));
        for (written, rights) in reads.chain(overrides.write.iter().map(|path| (path, Rights::all()))) {
            let path = host.resolve(written, true).path;
            if overrides.only_resolved && path != *written {
                continue;
            }
            if let Some(why) = self.forbids_grant(written, &path, rights, false) {
                return Err(OverrideError::Forbidden { path, why });
            }
            self.paths.push(Setting { value: PathGrant { path, rights, named: true }, by: Authority::Typed });
        }
        self.env.extend(overrides.env.iter().map(|name| Setting { value: name.clone(), by: Authority::Typed }));
        self.limits = self.limits.tightened(overrides.limits);
        self.front.clone_from(&overrides.front);
        self.boundary.typed = overrides.boundary;
        self.dry_run = overrides.dry_run;
        self.open_network(&overrides.network, host)
    }

    /// Why a path cannot be granted, if it cannot.
    fn forbids_grant(&self, written: &Path, path: &Path, rights: Rights, managed: bool) -> Option<String> {
        if let Some((_, why)) = self.hard_boundary(written, path, rights) {
            return Some(why.into());
        }
        let place = self.outside.by.place().filter(|_| self.outside.is_final() && !managed)?;
        (!self.is_inside(path) && !self.listed_rights(path).contains(rights))
            .then(|| format!("the managed policy denies paths outside the workspace ({place})"))
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    pub fn dirs(&self) -> &UserDirs {
        &self.dirs
    }

    pub fn mode(&self) -> Mode {
        self.mode.value
    }

    /// Whether its decisions hold only for dry runs.
    pub fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    pub fn timeout(&self) -> Option<std::time::Duration> {
        self.limits.timeout
    }

    pub fn examples(&self) -> &[Example] {
        &self.examples
    }

    /// Every path that a sandbox may change without an approval.
    pub fn writable(&self) -> Vec<PathBuf> {
        let listed = self.paths.iter().filter(|entry| entry.value.rights.intersects(Rights::CHANGE));
        self.roots.iter().chain(listed.map(|entry| &entry.value.path)).cloned().collect()
    }

    pub(crate) fn is_inside(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| beneath(path, root).is_some())
    }

    /// The `[filesystem]` entries and options that hold `path`.
    pub(crate) fn listing(&self, path: &Path) -> impl Iterator<Item = &Setting<PathGrant>> {
        self.paths.iter().filter(move |entry| beneath(path, &entry.value.path).is_some())
    }

    pub(crate) fn listed_rights(&self, path: &Path) -> Rights {
        self.listing(path).map(|entry| entry.value.rights).collect()
    }

    /// The patterns of the files whose content a rule keeps from this actor.
    pub fn unreadable(&self, actor: Option<&str>) -> Vec<PathPattern> {
        let restrictions = self.deny.path_matchers().chain(self.ask.path_matchers());
        let hiding = restrictions.filter(|(rule, matcher)| rule.binds(actor) && matcher.rights.contains(Rights::READ));
        hiding
            .map(|(_, matcher)| matcher.pattern.clone())
            .chain(self.secret_file_rules().map(|rule| rule.pattern))
            .collect()
    }

    /// What a boundary must enforce for an action with this scope.
    pub fn grant(&self, scope: &Scope, actor: Option<&str>) -> Grant {
        let restrictions = self.deny.path_matchers().chain(self.ask.path_matchers());
        let binding = restrictions.filter(|(rule, matcher)| rule.binds(actor) && matcher.binds_commands());
        let rules = binding.map(|(rule, matcher)| PathRule {
            pattern: matcher.pattern.clone(),
            removes: matcher.rights,
            rule: rule.cited(),
            liftable: rule.verdict == Verdict::Ask,
        });
        let guards = self.guarded.iter().map(|path| PathRule {
            pattern: PathPattern::literal(path.clone()),
            removes: Rights::CHANGE,
            rule: "toprope's own policy".into(),
            liftable: false,
        });
        let Scope { workspace, paths, network, access, env, limits, boundary } = scope.clone();
        let (boundary, container, guest) = (boundary.unwrap_or_default(), self.container(), self.guest());
        let rules = rules.chain(guards).chain(self.secret_file_rules()).collect();
        Grant {
            workspace,
            dirs: self.dirs.clone(),
            paths,
            rules,
            network,
            access,
            env,
            limits,
            boundary,
            container,
            guest,
            waived: self.waived(),
        }
    }
}
