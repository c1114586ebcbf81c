//! Chooses a command's boundary: the strongest that anything asks for.

use toprope_shell::{Analysis, Command, Effect, Role};

use super::Judge;
use super::command::{Step, doubt};
use super::ruling::{self, Ruling, Weight};
use crate::config::When;
use crate::decision::{EffectKind, Mode, Undo};
use crate::grant::{Boundary, Limits};
use crate::request::SideEffect;
use crate::rule::{Rule, RuleSet, Subject, wildcard};

/// What the commands of a line have asked for so far.
#[derive(Default)]
pub(super) struct Demands<'a> {
    /// `None` until there is a command.
    pub least: Option<Boundary>,
    /// The first rule that selects `process`.
    uncontained_by: Option<&'a Rule>,
}

impl<'a> Judge<'a> {
    /// Notes the rules that are about a whole line.
    pub(super) fn bound_line(&mut self, line: &str, analysis: &Analysis) {
        let actor = self.actor;
        let raised = self.raised(|set| set.every_command(actor).is_some() || set.line(line, actor).is_some());
        self.demands.least = raised.or(analysis.commands.is_empty().then_some(Boundary::Jail));
    }

    /// Notes the rules that are about one command. `process` holds only if it is every command's.
    pub(super) fn bound_command(&mut self, step: &Step<'a, '_>) {
        let (command, policy) = (step.command, self.policy);
        let catalogue = &policy.catalogue;
        let raised = self.raised(|set| {
            let catches = || set.catching(&Subject::written(&command.words, catalogue), self.actor, catalogue);
            set.any_command(self.actor).is_some()
                && (doubt(command).is_some()
                    || (!command.words.is_empty() && catches().is_some())
                    || self.hidden_in_arguments(set, command).is_some())
        });
        let listed = |subject: &Subject<'_>| {
            policy.boundary.process.covering(subject, self.actor, catalogue).next().map(|(rule, _)| rule)
        };
        // A system program is known by its name, and a rule may also spell out the path that the command does.
        let by_path = || {
            command.program().filter(|program| program.starts_with('/'))?;
            listed(&Subject::written(&command.words, catalogue))
        };
        let selecting = listed(&step.subject).or_else(by_path).filter(|_| is_plain(command));
        self.demands.uncontained_by = self.demands.uncontained_by.or(selecting);
        let own = raised.unwrap_or(if selecting.is_some() { Boundary::Process } else { Boundary::Jail });
        self.demands.least = self.demands.least.max(Some(own));
    }

    fn raised(&self, applies: impl Fn(&RuleSet) -> bool) -> Option<Boundary> {
        let settings = &self.policy.boundary;
        let sets = [(Boundary::Microvm, &settings.microvm), (Boundary::Container, &settings.container)];
        sets.into_iter().find(|(_, set)| applies(set)).map(|(boundary, _)| boundary)
    }

    /// Adds the minimums. Call it once every effect has been judged.
    pub(super) fn settle_boundary(&mut self) {
        let Some(by_rules) = self.demands.least else { return };
        let (policy, request) = (self.policy, self.request);
        let typed = policy.boundary.typed;
        let applying = policy.boundary.minimums.iter().filter(|(when, _)| match when {
            When::Always => true,
            When::Influenced => !request.influenced_by.is_empty() || self.session.influence.is_some(),
            When::Unsigned => typed.unsigned,
            When::Actor(pattern) => wildcard::matches(pattern, self.actor.unwrap_or_default()),
        });
        // Only a sandbox can hold a command to these.
        let is_narrowed = policy.dry_run
            || typed.unsigned
            || Limits { timeout: None, idle: None, output: None, ..policy.limits } != Limits::default()
            || self.mode() == Mode::Plan
            || request.side_effect == Some(SideEffect::ReadOnly)
            || !request.paths.is_empty()
            || request.network.is_some();
        let others = applying.map(|(_, least)| least.value).chain(typed.wanted);
        let boundary = others.chain(is_narrowed.then_some(Boundary::Jail)).fold(by_rules, Boundary::max);
        self.demands.least = Some(boundary);

        if let Some(rule) = self.demands.uncontained_by.filter(|_| boundary == Boundary::Process) {
            self.uncontained(rule);
        } else if typed.wanted == Some(Boundary::Process) {
            let why = format!("the policy asks for the {boundary} here, and no option can select `process`");
            let remedy = "a person can list the program under `process` in [boundary] of their own policy, unless a minimum applies";
            let ruling = Ruling::hard("boundary:process", why).remedy(|| remedy.into());
            self.record(EffectKind::Control, request.summary(), true, ruling, |_| ruling::never("Run uncontained"));
        }
    }

    fn uncontained(&mut self, rule: &Rule) {
        let approvals = self.findings.iter_mut().filter_map(|finding| finding.approval.as_mut());
        approvals.filter(|approval| approval.undo == Undo::Covered).for_each(|covered| covered.undo = Undo::Impossible);
        let why = format!("the `process` rule {} selects that", rule.cited()).into();
        let ruling = Ruling { why, ..Ruling::rule(rule) }.weighing(Weight::Hard);
        let consequence = "Run uncontained, with all of your files and network";
        self.record(EffectKind::External, consequence.into(), true, ruling, |_| ruling::never(consequence));
    }
}

/// Whether the program is all that acts: the shell opens nothing for it, and nothing steers it.
fn is_plain(command: &Command) -> bool {
    let is_the_shells = |effect: &Effect| match effect {
        Effect::File(file) => file.redirect,
        other => matches!(other, Effect::Poisons(_)),
    };
    command.role != Role::Syntax
        && command.steered_by.is_none()
        && doubt(command).is_none()
        && command.words.iter().all(|word| word.literal().is_some())
        && !command.effects.iter().any(is_the_shells)
}
