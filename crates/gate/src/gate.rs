//! A workspace's policy, with the grants that people have made.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use toprope_policy::grant::Grant;
use toprope_policy::host::Host;
use toprope_policy::{Decision, Overrides, Policy, Request, Verdict};

use crate::approval::{InForce, Ledger, fingerprint};
use crate::machine::Machine;
use crate::nested::Guest;
use crate::setup::{Setup, Sources, piped_policy};
use crate::store::Stored;
use crate::trail::PolicyHash;
use crate::{Error, Options};

/// Decides and authorises the requests of one workspace.
pub struct Gate {
    pub(crate) options: Options,
    /// The directory that the options' paths start from.
    current: PathBuf,
    piped: Option<String>,
    sources: Sources,
    cwd: PathBuf,
    pub(crate) policy: Policy,
    pub(crate) policy_hash: PolicyHash,
    pub(crate) machine: Machine,
    pub(crate) project: Option<String>,
    pub(crate) grants: InForce,
    /// Present if it serves a process in another run's jail.
    pub(crate) guest: Option<Arc<Guest>>,
}

/// What it takes to open the same gate again, on another thread.
pub(crate) struct Recipe {
    options: Options,
    current: PathBuf,
    piped: Option<String>,
}

impl Recipe {
    pub fn open(&self, adjust: impl FnOnce(&mut Overrides)) -> Result<Gate, Error> {
        let mut options = self.options.clone();
        adjust(&mut options.overrides);
        Gate::load(options, self.current.clone(), self.piped.clone())
    }
}

impl Gate {
    /// Reads every layer of policy. A layer that cannot be read is an error. Nothing is written.
    pub fn open(options: Options) -> Result<Self, Error> {
        let current = std::env::current_dir().map_err(Error::io("find", "the current directory".as_ref()))?;
        let piped = piped_policy(&options)?;
        Self::load(options, current, piped)
    }

    pub(crate) fn load(options: Options, current: PathBuf, piped: Option<String>) -> Result<Self, Error> {
        let Setup { policy, policy_hash, machine, cwd, project, mut sources } =
            Setup::new(&options, &current, piped.as_deref())?;
        crate::secrets::learn(&policy, &machine.search_path);
        let state = &policy.dirs().state;
        let ledger = if sources.watch(&Ledger::path(state))? { Ledger::load(state)? } else { Ledger::default() };
        let grants = InForce::new(ledger, &policy);
        Ok(Self { options, current, piped, sources, cwd, policy, policy_hash, machine, project, grants, guest: None })
    }

    /// Reads the policy and the grants again if they have changed. After an error, act on no decision until it succeeds.
    pub fn refresh(&mut self) -> Result<(), Error> {
        if self.sources.have_changed() {
            *self = Self { guest: self.guest.clone(), ..self.recipe().open(|_| ())? };
        }
        Ok(())
    }

    pub(crate) fn recipe(&self) -> Recipe {
        Recipe { options: self.options.clone(), current: self.current.clone(), piped: self.piped.clone() }
    }

    /// The grant that no decision of this gate may exceed.
    pub(crate) fn ceiling(&self) -> Option<&Grant> {
        self.guest.as_ref().filter(|guest| guest.outer.lodging.is_none()).map(|guest| &guest.outer.grant)
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Decides a request. It runs nothing and writes nothing, so an approval that allows it is not used up.
    pub fn decide(&self, request: &Request) -> Decision {
        let mut decision = self.judge(request);
        if decision.verdict == Verdict::Ask
            && let Some(approved) = self.grants.once(|| fingerprint(request, &self.directory(request), &decision))
        {
            decision.reason = format!("{}; {} approved it once", decision.reason, approved.granted_by);
            decision.rule = format!("grant:{}", approved.id).into();
            (decision.verdict, decision.source, decision.remedy) = (Verdict::Allow, None, None);
            decision.approvals.clear();
        }
        decision
    }

    /// Decides a request at the workspace root by the policy alone, as if nobody had ever granted anything.
    pub fn decide_afresh(&self, request: &Request) -> Decision {
        let cwd = self.directory_from(request, self.policy.workspace());
        self.policy.decide(request, &cwd, &Default::default(), &self.machine)
    }

    /// Decides a request, leaving out approvals that are good for one use.
    pub(crate) fn judge(&self, request: &Request) -> Decision {
        let cwd = self.directory(request);
        let plain = || self.policy.decide(request, &cwd, &self.grants.session(request, self.lodging()), &self.machine);
        let mut decision = self.judge_skill(request, &cwd).unwrap_or_else(plain);
        if let Some(ceiling) = self.ceiling() {
            decision.grant = decision.grant.map(|scope| scope.within(ceiling));
        }
        decision
    }

    /// The resolved directory that a request starts in.
    pub(crate) fn directory(&self, request: &Request) -> PathBuf {
        self.directory_from(request, &self.cwd)
    }

    fn directory_from(&self, request: &Request, base: &Path) -> PathBuf {
        // A typed tool's paths must mean the same wherever it is called from.
        if matches!(&request.action, crate::Action::Tool { name, .. } if self.policy.typed_tool(name).is_some()) {
            return self.policy.workspace().to_owned();
        }
        let resolved = |cwd: &PathBuf| self.machine.resolve(&self.policy.dirs().absolute(cwd, base), true).path;
        request.cwd.as_ref().map_or_else(|| base.to_owned(), resolved)
    }
}
