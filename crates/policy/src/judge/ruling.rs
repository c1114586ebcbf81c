//! The verdict on one effect, and the steps that all effects share.

use std::borrow::Cow;

use super::Judge;
use crate::config::Setting;
use crate::decision::{Approval, EffectKind, Mode, Undo, Verdict};
use crate::permit::{Held, Permit};
use crate::request::Action;
use crate::rule::Rule;

/// Which of two rulings with one verdict says more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    Routine,
    Default,
    Consequence,
    Elsewhere,
    Written,
    Hard,
}

#[derive(Debug, Clone)]
pub struct Ruling {
    pub verdict: Verdict,
    pub rule: Cow<'static, str>,
    pub source: Option<String>,
    pub why: Cow<'static, str>,
    pub remedy: Option<String>,
    pub weight: Weight,
    /// A person's grant would settle it next time.
    pub can_remember: bool,
    /// It holds even in a session that has read untrusted content.
    pub withstands_influence: bool,
}

impl Ruling {
    pub fn builtin(verdict: Verdict, rule: &'static str, why: impl Into<Cow<'static, str>>) -> Self {
        Self {
            verdict,
            rule: rule.into(),
            source: None,
            why: why.into(),
            remedy: None,
            weight: Weight::Default,
            can_remember: true,
            withstands_influence: false,
        }
    }

    /// An allow that needs no more comment than its name.
    pub fn routine(rule: &'static str, why: &'static str) -> Self {
        Self::builtin(Verdict::Allow, rule, why).weighing(Weight::Routine)
    }

    pub fn hard(rule: &'static str, why: impl Into<Cow<'static, str>>) -> Self {
        Self::builtin(Verdict::Deny, rule, why).weighing(Weight::Hard)
    }

    pub fn rule(rule: &Rule) -> Self {
        let place = rule.place.to_string();
        Self {
            verdict: rule.verdict,
            rule: rule.text.clone().into(),
            why: format!("it matches the {} rule `{}` ({place})", rule.verdict, rule.text).into(),
            source: Some(place),
            remedy: (rule.verdict == Verdict::Deny).then(|| {
                if rule.managed {
                    "only an administrator can change that rule"
                } else {
                    "only a change to that rule allows it"
                }
                .into()
            }),
            weight: Weight::Written,
            can_remember: false,
            withstands_influence: false,
        }
    }

    /// An ask, because a deny or ask rule might apply.
    pub fn suspect(rule: &Rule, doubt: &str) -> Self {
        let why = format!("{doubt}, so the {} rule {} might apply", rule.verdict, rule.cited());
        Self {
            verdict: Verdict::Ask,
            why: why.into(),
            remedy: Some("spell the command out plainly".into()),
            ..Self::rule(rule)
        }
    }

    pub fn permit(held: &Held) -> Self {
        let ruling = Self::builtin(Verdict::Allow, "", "a person granted it earlier").weighing(Weight::Written);
        Self { rule: format!("grant:{}", held.id).into(), ..ruling }
    }

    /// A ruling that a setting makes.
    pub fn set<T>(verdict: Verdict, rule: &'static str, what: &str, setting: &Setting<T>) -> Self {
        let source = setting.by.place().map(ToString::to_string);
        Self { source, ..Self::builtin(verdict, rule, format!("{what} ({})", setting.by)).weighing(Weight::Written) }
    }

    pub fn weighing(self, weight: Weight) -> Self {
        Self { weight, ..self }
    }

    pub fn remedy(self, remedy: impl FnOnce() -> String) -> Self {
        Self { remedy: (self.verdict != Verdict::Allow).then(remedy), ..self }
    }
}

pub struct Finding {
    pub kind: EffectKind,
    pub target: String,
    pub ruling: Ruling,
    /// Present unless the effect is allowed.
    pub approval: Option<Approval>,
}

impl Finding {
    pub fn changes_a_file(&self) -> bool {
        matches!(self.kind, EffectKind::Create | EffectKind::Append | EffectKind::Write | EffectKind::Delete)
    }
}

/// The consequence as a sentence, whether it can be undone, and what could be remembered.
pub type Details = (String, Undo, Option<Permit>);

/// The details of something that no grant can cover.
pub fn never(consequence: &str) -> Details {
    (consequence.to_owned(), Undo::Impossible, None)
}

/// An effect in a few words.
pub fn label(kind: EffectKind, target: &str) -> String {
    let verb = match kind {
        EffectKind::Run => return format!("Run `{target}`"),
        EffectKind::Read => "Read ",
        EffectKind::Create => "Create ",
        EffectKind::Append => "Append to ",
        EffectKind::Write => "Change ",
        EffectKind::Delete => "Delete ",
        EffectKind::Network => "Connect to ",
        EffectKind::Credential => "Use your credential for ",
        EffectKind::Tool => "Call the tool ",
        EffectKind::External | EffectKind::Discard | EffectKind::Control => "",
    };
    format!("{verb}{target}")
}

/// A linear search for a repeated finding is the quicker one below this count.
const FEW: usize = 32;

impl Judge<'_> {
    fn mode_ruling(&self, verdict: Verdict, why: impl Into<Cow<'static, str>>) -> Ruling {
        let rule = ["mode:bypass", "mode:auto", "mode:ask", "mode:plan"][self.mode() as usize];
        Ruling { source: self.policy.mode.by.place().map(ToString::to_string), ..Ruling::builtin(verdict, rule, why) }
    }

    pub(super) fn read_only(&self) -> Ruling {
        Ruling::routine("read-only", "it is known to change nothing")
    }

    /// For work that the sandbox contains and undo covers.
    pub(super) fn contained(&self) -> Ruling {
        if self.mode() <= Mode::Auto {
            self.mode_ruling(Verdict::Allow, "it is contained, and undo covers it")
        } else {
            self.mode_ruling(Verdict::Ask, "mode `ask` allows only what is known to be read-only")
        }
    }

    /// For a change to the workspace that a dry run only shows.
    pub(super) fn rehearsal(&self) -> Option<Ruling> {
        let runs = matches!(self.request.action, Action::Argv(_) | Action::Shell(_));
        (self.policy.dry_run && runs).then(|| Ruling::builtin(Verdict::Allow, "dry-run", "a dry run changes nothing"))
    }

    /// Whether plan mode's sandbox, in which nothing of the user's can change, will hold the action.
    pub(super) fn is_frozen(&self) -> bool {
        self.mode() == Mode::Plan && matches!(self.request.action, Action::Argv(_) | Action::Shell(_))
    }

    /// For what only `bypass` allows.
    pub(super) fn by_mode(&self, why: &'static str) -> Ruling {
        if self.mode() == Mode::Bypass {
            self.mode_ruling(Verdict::Allow, "mode `bypass` allows what no rule decides")
        } else {
            self.mode_ruling(Verdict::Ask, why).weighing(Weight::Consequence)
        }
    }

    /// Steps 2 and 3: the deny rule that `find` finds, else the ask rule.
    pub(super) fn restriction<'r>(
        &'r self,
        find: impl Fn(&'r crate::rule::RuleSet) -> Option<&'r Rule>,
    ) -> Option<Ruling> {
        find(&self.policy.deny).or_else(|| find(&self.policy.ask)).map(Ruling::rule)
    }

    /// Refuses what is too large to judge.
    pub(super) fn past_limit(&mut self, kind: EffectKind, what: &str, consequence: &str) {
        let ruling = Ruling::builtin(Verdict::Deny, "invalid", format!("toprope does not judge such {what}"));
        self.record(kind, what.into(), false, ruling.remedy(|| "split it up".into()), |_| never(consequence));
    }

    /// Lists an effect, after plan mode and untrusted influence have had their say.
    pub(super) fn record(
        &mut self,
        kind: EffectKind,
        target: String,
        changes: bool,
        ruling: Ruling,
        details: impl FnOnce(&Self) -> Details,
    ) {
        let forbidden = changes && self.mode() == Mode::Plan && ruling.verdict != Verdict::Deny;
        let ruling = if forbidden {
            let ruling = self.mode_ruling(Verdict::Deny, "mode `plan` allows only read-only work and plans");
            ruling.remedy(|| "leave plan mode".into())
        } else {
            ruling
        };
        self.record_in_any_mode(kind, target, changes, ruling, details);
    }

    pub(super) fn record_in_any_mode(
        &mut self,
        kind: EffectKind,
        target: String,
        changes: bool,
        mut ruling: Ruling,
        details: impl FnOnce(&Self) -> Details,
    ) {
        let leaves = matches!(kind, EffectKind::Network | EffectKind::Credential | EffectKind::External);
        let uncovered = kind == EffectKind::External || (kind == EffectKind::Tool && changes);
        self.changes |= changes;
        self.sends |= leaves || uncovered;

        let direct = self
            .request
            .influenced_by
            .first()
            .filter(|_| changes || leaves)
            .map(|source| format!("untrusted content from {source} led to it"));
        let earlier = || {
            self.session
                .influence
                .filter(|_| uncovered && !ruling.withstands_influence)
                .map(|source| format!("this session has read untrusted content from {source}"))
        };
        if let Some(why) = direct.or_else(earlier) {
            if ruling.verdict == Verdict::Allow || (ruling.verdict == Verdict::Ask && ruling.weight < Weight::Written) {
                let why = toprope_secrets::redact(&why).into_owned();
                ruling = Ruling::builtin(Verdict::Ask, "influence", why).weighing(Weight::Written);
            }
            ruling.can_remember = false;
        }

        let same = |seen: &Finding| seen.kind == kind && seen.ruling.verdict == ruling.verdict && seen.target == target;
        if self.findings.iter().take(FEW).any(same)
            || (self.findings.len() >= FEW && !self.seen.insert((kind, ruling.verdict, target.clone())))
        {
            return;
        }
        let approval = (ruling.verdict != Verdict::Allow).then(|| {
            let (consequence, undo, permit) = details(self);
            let undo = if undo == Undo::Covered && self.policy.journal().enabled == Some(false) {
                Undo::Impossible
            } else {
                undo
            };
            let clean =
                |permit: &Permit| ruling.can_remember && toprope_secrets::redact(&permit.target) == permit.target;
            Approval {
                kind,
                target: target.clone(),
                consequence,
                undo,
                reason: ruling.why.to_string(),
                remember: permit.filter(clean),
                diff: None,
            }
        });
        self.findings.push(Finding { kind, target, ruling, approval });
    }
}
