//! Judges each effect of a request, in a fixed order. The strictest effect decides.
//!
//! 1. Hard boundaries
//! 2. Deny rules
//! 3. Ask rules
//! 4. A person's grants
//! 5. Allow rules
//! 6. The effect's own check
//! 7. The mode
//!
//! Plan mode and untrusted influence then tighten the result, and nothing loosens it.

mod access;
mod arguments;
mod authorized;
mod boundary;
mod command;
mod consequence;
mod declared;
mod file;
mod git;
mod host_command;
mod network;
mod places;
mod remember;
mod ruling;
mod scope;
mod tool;

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use toprope_shell::{Access, Context};

pub(crate) use self::network::remote_address;

use self::file::Use;
use self::ruling::{Finding, Ruling, Weight};
use crate::access::SIGNING;
use crate::config::Policy;
use crate::decision::{Decision, EffectKind, Mode, Undo, Verdict};
use crate::grant::PathGrant;
use crate::host::{GLOB_BUDGET, Host};
use crate::origin::Origin;
use crate::permit::{Operation, Session};
use crate::request::{Action, Request, SideEffect};
use crate::rule::Via;

impl Policy {
    /// Decides a request. `cwd` is the resolved directory that it starts in.
    pub fn decide(&self, request: &Request, cwd: &Path, session: &Session<'_>, host: &dyn Host) -> Decision {
        if let Err(error) = request.validate() {
            return Decision::invalid(self.mode(), error.to_string());
        }
        let mut judge = Judge {
            policy: self,
            request,
            actor: request.actor.as_deref(),
            cwd,
            session,
            host,
            findings: Vec::new(),
            seen: HashSet::new(),
            paths: Vec::new(),
            origins: Vec::new(),
            needs: Default::default(),
            demands: Default::default(),
            declared: None,
            urls: 0,
            glob_budget: GLOB_BUDGET,
            changes: false,
            sends: false,
        };
        judge.request();
        judge.conclude()
    }
}

struct Judge<'a> {
    policy: &'a Policy,
    request: &'a Request,
    actor: Option<&'a str>,
    cwd: &'a Path,
    session: &'a Session<'a>,
    host: &'a dyn Host,
    findings: Vec<Finding>,
    /// Findings already listed, kept once there are too many to search.
    seen: HashSet<(EffectKind, Verdict, String)>,
    /// What the effects add to the standing grant.
    paths: Vec<PathGrant>,
    origins: Vec<Origin>,
    needs: access::Needs,
    demands: boundary::Demands<'a>,
    /// The scope of a server or a typed tool, which takes the place of the standing grant.
    declared: Option<crate::Scope>,
    /// How many URLs have been judged.
    urls: usize,
    glob_budget: usize,
    /// Some effect changes something.
    changes: bool,
    /// Some effect can carry data off the machine.
    sends: bool,
}

impl<'a> Judge<'a> {
    fn mode(&self) -> Mode {
        self.policy.mode()
    }

    fn context(&self) -> Context<'a> {
        Context { cwd: self.cwd, home: &self.policy.dirs.home }
    }

    /// A path of the request's, made absolute.
    fn absolute(&self, path: &Path) -> PathBuf {
        self.policy.dirs.absolute(path, self.cwd)
    }

    fn request(&mut self) {
        let request = self.request;
        if self.start() {
            return self.settle_boundary();
        }
        let mut cover = None;
        let mut declared = (Access::Read, Via::Command);
        match &request.action {
            Action::Shell(line) => cover = self.line(line),
            Action::Argv(argv) => {
                let words: Vec<_> = argv.iter().map(|word| word.to_string_lossy()).collect();
                cover = self.commands(&self.policy.catalogue.analyse_argv(&words, self.context()), &request.summary());
            }
            Action::File(access) => declared = (*access, Via::Capability),
            Action::Net => declared.1 = Via::Capability,
            Action::Tool { name, input } => {
                cover = self.tool(name, input);
                declared.1 = Via::Capability;
            }
            Action::PolicyChange => {
                let ruling = Ruling::hard("hard:toprope", "only a person can change toprope's policy, by editing it");
                self.record(EffectKind::Control, "policy.change".into(), true, ruling, |_| {
                    ruling::never("Change the policy")
                });
            }
        }

        let (mut access, via) = declared;
        if via == Via::Command && self.changes && request.side_effect != Some(SideEffect::ReadOnly) {
            access = Access::Write;
        }
        for path in &request.paths {
            let usage = Use { recursive: true, exact: true, ..Use::new(access, via) };
            self.file(&self.absolute(path), usage, cover.as_ref());
        }
        for url in request.urls() {
            self.url(url, via, None);
        }
        for name in &request.credentials {
            if name == SIGNING { self.signing(true) } else { self.credential(name, None) }
        }
        if self.standing_secret(SIGNING).is_some() {
            self.signing(true);
        }
        if self.declared.is_none() {
            self.implied_secrets();
        }
        self.claims(cover.as_ref());
        self.attempt();
        self.outgoing_secret();
        self.host_command();
        self.settle_boundary();
        self.keep_host_command_contained();
    }

    /// What the request says of itself can only count against it.
    fn claims(&mut self, cover: Option<&command::Cover<'_>>) {
        let request = self.request;
        let listed = self.findings.iter().any(|finding| finding.kind == EffectKind::External);
        if request.side_effect == Some(SideEffect::External) && !listed {
            let ruling = self.elsewhere(cover);
            let consequence = format!("Change something beyond this machine with `{}`", request.summary());
            self.record(EffectKind::External, request.summary(), true, ruling, |_| {
                (consequence, Undo::Impossible, None)
            });
        }
        // The caller performs these itself, so no sandbox would stop a false claim.
        let uncontained = !matches!(request.action, Action::Argv(_) | Action::Shell(_));
        if request.side_effect == Some(SideEffect::ReadOnly)
            && uncontained
            && self.findings.iter().any(Finding::changes_a_file)
        {
            let ruling = Ruling::builtin(Verdict::Deny, "claim:read_only", "the request says that it is read-only");
            self.record(EffectKind::Write, request.summary(), true, ruling, |_| ruling::never("Change a file"));
        }
        if request.payload.is_some() && request.action == Action::Net && self.mode() == Mode::Plan {
            let ruling = self.by_mode("it sends data");
            self.record(EffectKind::External, request.summary(), true, ruling, |_| ruling::never("Send a payload"));
        }
    }

    /// The permit for exactly this target, as a ruling.
    fn permit(&self, operation: Operation, target: &str) -> Option<Ruling> {
        self.session.permits.iter().find(|held| held.covers(operation, target)).map(|held| Ruling::permit(held))
    }

    fn conclude(mut self) -> Decision {
        if self.findings.is_empty() {
            let ruling = self.read_only();
            self.record(EffectKind::Run, self.request.summary(), false, ruling, |_| ruling::never("Do nothing"));
        }
        // `max_by_key` takes the last of equals, and the first effect is the one to report.
        let deciding = self.findings.iter().rev().max_by_key(|finding| (finding.ruling.verdict, finding.ruling.weight));
        let Some(Finding { ruling, kind, target, approval }) = deciding else {
            return Decision::invalid(self.mode(), "the request has no effects".into());
        };
        let verdict = ruling.verdict;
        let reason = match approval {
            Some(approval) => format!("{}: {}", approval.consequence, ruling.why),
            None => format!("{}: {}", ruling::label(*kind, target), ruling.why),
        };
        let mut remedy = ruling.remedy.clone().filter(|_| verdict != Verdict::Allow);
        if self.policy.awaits_trust && verdict == Verdict::Ask && ruling.weight < Weight::Written {
            let note = "what toprope.toml allows counts only after `toprope trust`";
            remedy = Some(remedy.map_or(note.into(), |remedy| format!("{remedy}; {note}")));
        }
        let mut decision = Decision {
            verdict,
            rule: ruling.rule.clone(),
            source: ruling.source.clone(),
            reason,
            remedy,
            mode: self.mode(),
            actor: None,
            effects: Vec::with_capacity(self.findings.len()),
            approvals: Vec::new(),
            grant: (verdict != Verdict::Deny).then(|| self.scope(verdict)),
            ignored: self.request.claimed_permissions.iter().map(|_| "claimed_permissions").collect(),
        };
        for Finding { kind, target, ruling, approval } in self.findings {
            decision.approvals.extend(approval.filter(|_| verdict == Verdict::Ask));
            decision.effects.push(crate::Effect { kind, target, verdict: ruling.verdict, rule: ruling.rule });
        }
        redact(&mut decision);
        decision
    }
}

fn redact(decision: &mut Decision) {
    let approvals =
        decision.approvals.iter_mut().flat_map(|approval| [&mut approval.target, &mut approval.consequence]);
    let targets = decision.effects.iter_mut().map(|effect| &mut effect.target);
    for text in targets.chain(approvals).chain([&mut decision.reason]).chain(&mut decision.remedy) {
        if let Cow::Owned(clean) = toprope_secrets::redact(text) {
            *text = clean;
        }
    }
}
