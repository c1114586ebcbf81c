//! Decides requests that activate a skill, run one of its scripts, or claim to be one.

use std::path::{Path, PathBuf};

use toprope_policy::grant::{Grant, beneath};
use toprope_policy::permit::{Held, Operation, Permit};
use toprope_policy::request::SideEffect;
use toprope_policy::tool::Tool;
use toprope_policy::{Action, Decision, Mode, Request, Scope, SkillGrant, Verdict};
use toprope_shell::Context;
use toprope_skills::{LOCATIONS, Site, is_valid_name};

use super::calls::Found;
use super::{Approvals, Shelf, Standing};
use crate::Gate;
use crate::store::Stored;

/// The tools by which agents activate a skill, and the fields that name it.
const ACTIVATORS: [&str; 2] = ["skill", "activate_skill"];
const NAME_FIELDS: [&str; 3] = ["skill", "name", "command"];

/// The skill's name, if this actor is one.
pub(crate) fn is_skill(actor: Option<&str>) -> Option<&str> {
    actor?.strip_prefix("skill:")
}

/// Whether a text could name a skill. Every request passes here, so it makes no system call.
fn may_name_skill(text: &[u8]) -> bool {
    let holders = LOCATIONS.iter().filter_map(|location| location.split_inclusive('/').next());
    let holds = |part: &str| text.windows(part.len()).any(|window| window == part.as_bytes());
    holds("skill") || (text.contains(&b'/') && holders.into_iter().any(holds))
}

/// A skill's grant does not come from options or the policy, so neither is a way to allow what it was refused.
pub(crate) fn with_remedy(mut refusal: toprope_sandbox::Refusal, skill: Option<&str>) -> toprope_sandbox::Refusal {
    let Some((name, remedy)) = skill.zip(refusal.remedy.as_ref()) else { return refusal };
    let option = ["--write ", "--read ", "--net "].iter().find_map(|option| remedy.find(option));
    let option = match option {
        Some(at) => remedy[at..].split([',', ';']).next().unwrap_or_default().to_owned(),
        None if is_skill(Some(&refusal.rule)).is_some() => format!("--net {}", refusal.target),
        None => return refusal,
    };
    let remedy = format!("a person runs `toprope skill adopt {name} {option}`, and the script is called by itself");
    // No grant of a skill's lifts a protection or a rule.
    let is_grantable =
        ["jail.outside", "jail.rights", "jail.network", "skill:"].iter().any(|own| refusal.rule.starts_with(own));
    refusal.remedy = is_grantable.then_some(remedy);
    refusal
}

impl Gate {
    /// The decision on a request that has to do with a skill. `None` for any other.
    pub(crate) fn judge_skill(&self, request: &Request, cwd: &Path) -> Option<Decision> {
        let is_near = |text: &[u8]| may_name_skill(text) || cwd.iter().any(|name| name == "skills");
        let context = Context { cwd, home: &self.policy.dirs().home };
        let of_line = |line: &str| is_near(line.as_bytes()).then(|| self.policy.programs().analyse_line(line, context));
        let analysis = match &request.action {
            Action::Shell(line) => of_line(line),
            Action::Argv(argv) => argv.iter().any(|word| is_near(word.as_encoded_bytes())).then(|| {
                let words: Vec<_> = argv.iter().map(|word| word.to_string_lossy()).collect();
                self.policy.programs().analyse_argv(&words, context)
            }),
            Action::Tool { name, input } => match Tool::named(name) {
                Some(Tool::Bash) => Tool::Bash.argument(input).and_then(of_line),
                Some(tool @ (Tool::Read | Tool::Glob | Tool::Grep))
                    if tool.arguments(input).any(|path| may_name_skill(path.as_bytes())) =>
                {
                    return Some(self.unclaimed(request, cwd, &self.global_reads()));
                }
                None if ACTIVATORS.iter().any(|own| own.eq_ignore_ascii_case(name.trim())) => {
                    let names = NAME_FIELDS.iter().filter_map(|key| input.get(key)?.as_str());
                    return Some(self.activation(request, cwd, name, names));
                }
                _ => None,
            },
            _ => None,
        };
        let Some(analysis) = analysis else {
            return is_skill(request.actor.as_deref()).map(|_| self.unclaimed(request, cwd, &[]));
        };
        let calls = self.calls(&analysis, cwd);
        let apart = "call the skill's script in a command of its own";
        Some(match &calls.skills[..] {
            [] => self.unclaimed(request, cwd, &self.global_reads()),
            [found] => match self.cleared(found) {
                Err(denial) => *denial,
                Ok(_) if calls.reaches_out => {
                    let why = "the whole line would run with the skill's grant, and another command in it needs more";
                    self.denial("skill:mixed", Some(found), why.into(), apart.into())
                }
                Ok(standing) => self.script(request, cwd, found, standing, calls.is_pure),
            },
            _ => self.denial("skill:mixed", None, "it runs scripts of several skills".into(), apart.into()),
        })
    }

    /// The grant of a decision. A skill's script is the skill's request from here on, under its caller's rules as well.
    pub(crate) fn grant_as(&self, decision: &Decision, scope: &Scope, request: &mut Request) -> Grant {
        let mut grant = self.policy.grant(scope, request.actor.as_deref());
        if let Some(skill) = &decision.actor {
            let mut rules = self.policy.grant(scope, Some(skill)).rules;
            rules.retain(|rule| !grant.rules.contains(rule));
            grant.rules.extend(rules);
            request.actor = Some(skill.clone());
        }
        grant
    }

    fn denial(&self, rule: &'static str, found: Option<&Found>, why: String, remedy: String) -> Decision {
        let reason = toprope_secrets::redact(&why).into_owned();
        let actor = found.map(|found| format!("skill:{}", found.name));
        Decision { remedy: Some(remedy), actor, ..Decision::fixed(Verdict::Deny, rule, self.policy.mode(), reason) }
    }

    /// A skill's standing, unless it has drifted or that cannot be told.
    fn cleared(&self, found: &Found) -> Result<Standing, Box<Decision>> {
        let Found { site, name } = found;
        let shelf = Shelf::open(site.clone(), &self.policy.dirs().state);
        let standing = shelf.map_or_else(|error| Standing::Unreadable(error.to_string()), |shelf| shelf.standing(name));
        let Some(fault) = standing.fault() else { return Ok(standing) };
        let scope = if site.is_global { " --global" } else { "" };
        let remedy = format!(
            "a person restores it with `toprope skill add --force{scope}`, or reviews it as it is now with `toprope skill adopt {name}{scope}`"
        );
        Err(self.denial("skill:drift", Some(found), format!("the skill `{name}` has drifted: {fault}"), remedy).into())
    }

    fn permit(&self, operation: Operation, target: String) -> Held {
        Held::new("skill".into(), Permit { operation, target }, &self.policy.dirs().home)
    }

    /// The skills that the user installed for every project are there to be read.
    fn global_reads(&self) -> Vec<Held> {
        let dirs = self.policy.dirs();
        let site = Site { root: dirs.home.clone(), is_global: true };
        let approvals = Approvals::load(&dirs.state).unwrap_or_default().skills;
        let own = approvals.iter().filter(|approval| approval.root == site.root);
        let copies = own.flat_map(|approval| site.copies(&approval.name));
        copies.map(|dir| self.permit(Operation::Read, dir.to_string_lossy().into_owned())).collect()
    }

    fn decide_with(&self, request: &Request, cwd: &Path, permits: &[Held]) -> Decision {
        let mut session = self.grants.session(request, self.lodging());
        session.permits.extend(permits);
        self.policy.decide(request, cwd, &session, &self.machine)
    }

    /// Decides a request that runs no skill's script. To name a skill as its actor can then only count against it.
    fn unclaimed(&self, request: &Request, cwd: &Path, permits: &[Held]) -> Decision {
        let claimed = self.decide_with(request, cwd, permits);
        if is_skill(request.actor.as_deref()).is_none() {
            return claimed;
        }
        let plain = self.decide_with(&Request { actor: None, ..request.clone() }, cwd, permits);
        let mut decision =
            if claimed.verdict > plain.verdict { restricted(claimed, plain) } else { restricted(plain, claimed) };
        // It would be saved for the real skill.
        decision.approvals.iter_mut().for_each(|approval| approval.remember = None);
        decision
    }

    /// Activation only loads text, so an approved skill needs no prompt for it, and gets nothing by it.
    fn activation<'a>(
        &self,
        request: &Request,
        cwd: &Path,
        tool: &str,
        names: impl Iterator<Item = &'a str>,
    ) -> Decision {
        let mut approved = Vec::new();
        for name in names.map(|name| name.trim().trim_start_matches(['/', '$']).to_lowercase()) {
            // Agents differ in which of two skills of one name they take.
            for site in
                self.sites(cwd).into_iter().filter(|site| is_valid_name(&name) && !site.copies(&name).is_empty())
            {
                match self.cleared(&Found { site, name: name.clone() }) {
                    Ok(standing) => approved.push(matches!(standing, Standing::Approved(_))),
                    Err(denial) => return *denial,
                }
            }
        }
        let is_approved = !approved.is_empty() && !approved.contains(&false);
        let permit = is_approved.then(|| self.permit(Operation::Tool, tool.trim().to_lowercase()));
        self.unclaimed(request, cwd, permit.as_slice())
    }

    fn script(&self, request: &Request, cwd: &Path, found: &Found, standing: Standing, is_pure: bool) -> Decision {
        let (policy, actor) = (&self.policy, format!("skill:{}", found.name));
        let (mut grant, signed) = match standing {
            Standing::Approved(approval) => (approval.grant, approval.signed),
            _ => (SkillGrant::default(), false),
        };
        if !is_pure {
            grant = grant.within(policy.workspace());
        }
        if let Some(declared) = &request.network {
            grant.net.retain(|origin| declared.iter().any(|url| Path::new(url).starts_with(origin)));
        }
        // A path that has become a link no longer means what was approved.
        for paths in [&mut grant.read, &mut grant.write] {
            paths.retain(|path| crate::machine::resolve(path, None, true).path == *path);
        }
        if found.site.is_global || beneath(&found.site.root, policy.workspace()).is_none() {
            grant.read.extend(own_files(found));
        }

        let text = |path: &PathBuf| path.to_string_lossy().into_owned();
        let permits = (grant.net.iter().map(|origin| (Operation::Connect, origin.clone())))
            .chain(grant.secrets.iter().map(|name| (Operation::Credential, name.clone())))
            .chain(grant.read.iter().chain(&grant.write).map(|path| (Operation::Read, text(path))));
        let permits: Vec<_> = permits.map(|(operation, target)| self.permit(operation, target)).collect();
        let bounded =
            Request { network: Some(grant.net.clone()), credentials: grant.secrets.clone(), ..request.clone() };
        let own = self.decide_with(&Request { actor: Some(actor.clone()), ..bounded.clone() }, cwd, &permits);
        // What is written against the caller holds too.
        let callers = request
            .actor
            .as_ref()
            .filter(|caller| **caller != actor)
            .map(|_| self.decide_with(&bounded, cwd, &permits));
        let mut decision = match callers {
            Some(callers)
                if callers.verdict > own.verdict && callers.source.is_some() && !callers.rule.starts_with("mode:") =>
            {
                restricted(callers, own)
            }
            Some(callers) => restricted(own, callers),
            None => own,
        };

        for approval in &mut decision.approvals {
            // Any other would outlast the hashes that it was given for.
            approval.remember.take_if(|permit| permit.operation != Operation::Run);
        }
        if let Some(scope) = &mut decision.grant {
            let frozen = policy.mode() == Mode::Plan || request.side_effect == Some(SideEffect::ReadOnly);
            policy.hold_to_skill(scope, &actor, &grant, &decision.approvals, frozen);
            if !signed {
                policy.hold_unsigned(scope);
            }
        }
        Decision { actor: Some(actor), ..decision }
    }
}

/// One actor's decision, with what binds the same action under another.
fn restricted(mut decision: Decision, other: Decision) -> Decision {
    if let Some((scope, other)) = decision.grant.as_mut().zip(other.grant) {
        scope.restrict_like(&other);
    }
    decision
}

/// What a sandbox must show for a skill outside the workspace to be found by any of its paths.
fn own_files(Found { site, name }: &Found) -> Vec<PathBuf> {
    let locations = LOCATIONS.iter().map(|location| site.root.join(location));
    let linking = locations.filter(|dir| dir.join(name).is_symlink()).filter_map(|dir| dir.canonicalize().ok());
    site.copies(name).into_iter().chain(linking).collect()
}
