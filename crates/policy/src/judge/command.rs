//! Judges the commands of a line against the rules about commands.

use std::cell::LazyCell;
use std::path::Path;

use toprope_shell::{Access, Analysis, Command, Effect, Match, Role, Target, Word};

use super::file::Use;
use super::ruling::{Ruling, Weight, label};
use super::{Judge, access, remember};
use crate::access::Push;
use crate::decision::{EffectKind, Undo, Verdict};
use crate::host::Program;
use crate::permit::Permit;
use crate::rule::{CommandPattern, RuleSet, Subject, Via, base_name, push_word};

/// How many of an unknown program's arguments are tried as the start of a command.
const TAILS: usize = 64;

/// The allow rule or grant that covers a command.
#[derive(Clone)]
pub(super) struct Cover<'a> {
    pub ruling: Ruling,
    /// `None` if it covers every command.
    pub pattern: Option<&'a CommandPattern>,
    /// It also settles what the command does elsewhere, or to uncommitted work.
    pub settles: bool,
    /// The only push that it settles, if it comes from an `[[authorize]]` entry.
    pub push: Option<&'a Push>,
}

/// A command, with what is known about its program.
pub(super) struct Step<'a, 's> {
    pub command: &'s Command,
    /// The command as allow rules and grants see it.
    pub subject: Subject<'s>,
    pub dir: &'s Path,
    pub cover: Option<Cover<'a>>,
    /// What "always" would save for its wrapper.
    pub wrapper: Option<Permit>,
}

impl<'a> Judge<'a> {
    pub(super) fn line(&mut self, line: &str) -> Option<Cover<'a>> {
        self.commands(&self.policy.catalogue.analyse_line(line, self.context()), line)
    }

    /// Judges every command, and returns the cover that they all have, if they all have one.
    pub(super) fn commands(&mut self, analysis: &Analysis, line: &str) -> Option<Cover<'a>> {
        let policy = self.policy;
        if !policy.is_inside(self.cwd) {
            self.file(self.cwd, Use { recursive: true, real: true, ..Use::new(Access::Read, Via::Command) }, None);
        }
        if analysis.is_too_deep() {
            self.past_limit(EffectKind::Run, "a line", "Run a line that is nested more than 32 deep");
        }
        self.bound_line(line, analysis);
        let whole = |set: &'a RuleSet| {
            set.every_command(self.actor).or_else(|| set.line(line, self.actor).map(|(rule, _)| rule))
        };
        let excerpt = LazyCell::new(|| shortened(line.trim().to_owned()));
        let restriction = whole(&policy.deny).or_else(|| whole(&policy.ask)).map(Ruling::rule);
        let exact = policy.allow.line(line, self.actor).map(|(rule, pattern)| (rule, Some(pattern)));
        let blanket = exact.or(policy.allow.every_command(self.actor).map(|rule| (rule, None)));
        let blanket =
            blanket.map(|(rule, pattern)| Cover { ruling: Ruling::rule(rule), pattern, settles: true, push: None });
        if let Some(ruling) = restriction {
            let undo = if analysis.is_read_only() { Undo::NotNeeded } else { Undo::Covered };
            self.record(EffectKind::Run, excerpt.clone(), false, ruling, |_| {
                (label(EffectKind::Run, &excerpt), undo, None)
            });
        }

        let mut covers: Vec<Option<Cover<'a>>> = Vec::with_capacity(analysis.commands.len());
        let mut offered = Vec::new();
        let mut all_covered = true;
        for command in &analysis.commands {
            let dir = command.dir.as_deref().unwrap_or(self.cwd);
            let written = command.words.first().map_or("", Word::text);
            let program = command.program().map_or(Program::Trusted, |name| self.host.program(name, dir));
            let trusted = program == Program::Trusted;
            if trusted && policy.secrets().next().is_some() {
                self.needs.sole_program = access::sole_program(analysis).map(|name| base_name(name).to_owned());
            }
            let name = match &program {
                Program::Trusted if command.program().is_some() => base_name(written).into(),
                Program::Other(path) if !written.contains('/') => path.to_string_lossy(),
                _ => written.into(),
            };
            let subject =
                Subject::new(&name, &command.words, trusted && command.role == Role::Known, &policy.catalogue);
            let inherited = || self.inherited(command, analysis, &covers);
            let alone = (analysis.commands.len() == 1).then_some(line);
            let cover =
                self.authorized(analysis, command, &subject, dir).or_else(|| self.cover(command, &subject, alone));
            let cover = cover.or_else(inherited).or_else(|| blanket.clone());
            let wrapper = command.parent.and_then(|at| offered.get(at).cloned().flatten());
            let step = Step { command, subject, dir, cover, wrapper };
            self.bound_command(&step);
            let listed = self.findings.len();
            self.run(&step, trusted, || if command.words.is_empty() { excerpt.clone() } else { shown(&command.words) });
            offered.push(self.findings.get(listed).and_then(|found| found.approval.as_ref()?.remember.clone()));
            if let Program::Other(path) = &program
                && written.contains('/')
                && (!policy.is_inside(path) || policy.deny.has_paths())
            {
                self.file(path, Use::new(Access::Read, Via::Command), step.cover.as_ref());
            }
            self.effects(&step);
            self.git(&step);
            all_covered &= step.cover.is_some() || command.is_read_only();
            covers.push(step.cover);
        }
        covers.into_iter().flatten().next().filter(|_| all_covered)
    }

    /// Steps 4 and 5. `alone` is the line, if this is its only command.
    fn cover(&self, command: &Command, subject: &Subject<'_>, alone: Option<&str>) -> Option<Cover<'a>> {
        if command.program().is_none() || doubt(command).is_some() {
            return None;
        }
        let unsteered = |pattern: &CommandPattern| {
            command.steered_by.as_ref().is_none_or(|by| {
                pattern.spells(by.rsplit(' ').next().unwrap_or(by)) && alone.is_some_and(|line| pattern.fits_line(line))
            })
        };
        let held = self.session.permits.iter().filter(|held| held.covers_command(subject));
        let granted = held.filter_map(|held| Some((Ruling::permit(held), held.pattern.as_ref()?, false)));
        let (allow, catalogue) = (&self.policy.allow, &self.policy.catalogue);
        let by_path = Subject::written(&command.words, catalogue);
        let spelt_with_path = subject.program.len() < by_path.program.len();
        let rules = allow.covering(subject, self.actor, catalogue);
        let rules =
            rules.chain(spelt_with_path.then(|| allow.covering(&by_path, self.actor, catalogue)).into_iter().flatten());
        let all = granted.chain(rules.map(|(rule, pattern)| (Ruling::rule(rule), pattern, true)));
        // A saved `git stash:*` came from a prompt that never mentioned dropping a stash.
        let mut covers = all.filter(|(_, pattern, _)| unsteered(pattern)).map(|(ruling, pattern, written)| Cover {
            ruling,
            pattern: Some(pattern),
            settles: written || pattern.is_exact(),
            push: None,
        });
        let first = covers.next()?;
        Some(if first.settles { first } else { covers.find(|cover| cover.settles).unwrap_or(first) })
    }

    /// The cover of a wrapper, if it reaches this command: `uv run *` and `uv run pytest` both cover pytest.
    fn inherited(&self, command: &Command, analysis: &Analysis, covers: &[Option<Cover<'a>>]) -> Option<Cover<'a>> {
        let (parent, cover) =
            command.parent.and_then(|at| Some((analysis.commands.get(at)?, covers.get(at)?.as_ref()?)))?;
        let pattern = cover.pattern?;
        if pattern.is_exact() || pattern.names(Path::new(command.program()?)) {
            return (pattern.is_exact() || command.steered_by.is_none()).then(|| cover.clone());
        }
        let trailing =
            parent.role == Role::Known && parent.words.ends_with(&command.words) && command.steered_by.is_none();
        trailing.then(|| Cover { settles: false, ..cover.clone() })
    }

    /// Steps 2 and 3 for one command.
    fn caught(&self, step: &Step<'_, '_>) -> Option<Ruling> {
        let (command, catalogue) = (step.command, &self.policy.catalogue);
        let written = Subject::written(&command.words, catalogue);
        let subject = if written.program == step.subject.program { &step.subject } else { &written };
        let mut asked = None;
        for set in [&self.policy.deny, &self.policy.ask] {
            let found = (!command.words.is_empty()).then(|| set.catching(subject, self.actor, catalogue)).flatten();
            let suspect = match found {
                Some((Match::Yes, rule, _)) => return Some(Ruling::rule(rule)),
                Some((_, rule, _)) => Some(Ruling::suspect(rule, "it is unclear what one of its words means")),
                None => None,
            };
            let unclear = || {
                Some(Ruling::suspect(
                    set.any_command(self.actor)?,
                    &format!("it is not understood ({})", doubt(command)?),
                ))
            };
            asked = asked.or(suspect).or_else(unclear).or_else(|| self.hidden_in_arguments(set, command));
        }
        asked
    }

    /// An unknown program may be a wrapper that runs its arguments, or one argument as a line. A known one that
    /// runs code may run what follows `--`.
    pub(super) fn hidden_in_arguments(&self, set: &RuleSet, command: &Command) -> Option<Ruling> {
        let catalogue = &self.policy.catalogue;
        let unknown = command.role == Role::Unknown;
        set.any_command(self.actor).filter(|_| unknown || command.effects.contains(&Effect::RunsCode))?;
        let may_start = |at: usize| unknown || matches!(command.words[at - 1].text(), "--" | "exec" | "env");
        let catches = |words: &[Word]| {
            let (how, rule, _) = set.catching(&Subject::written(words, catalogue), self.actor, catalogue)?;
            (how == Match::Yes).then_some(rule)
        };
        let starts = (1..command.words.len())
            .filter(|&at| may_start(at) && set.names_program(command.words[at].text(), catalogue));
        let as_words = starts.take(TAILS).find_map(|at| catches(&command.words[at..]));
        let as_line = || {
            let is_line = |text: &&str| {
                text.contains(' ')
                    && text.split([' ', ';', '&', '|', '(', '\n']).any(|word| set.names_program(word, catalogue))
            };
            // Editors and debuggers run what follows a `!`.
            let texts = command.words.iter().skip(1).filter_map(Word::literal).filter(|_| unknown);
            let lines = texts.map(|text| text.trim_start_matches([':', '!'])).filter(is_line);
            lines.take(TAILS).find_map(|text| {
                catalogue.analyse_line(text, self.context()).commands.iter().find_map(|inner| catches(&inner.words))
            })
        };
        as_words.or_else(as_line).map(|rule| Ruling::suspect(rule, "this program may run its arguments"))
    }

    /// Judges starting the command, apart from what it goes on to touch.
    fn run(&mut self, step: &Step<'a, '_>, trusted: bool, text: impl Fn() -> String) {
        let Step { command, cover, .. } = step;
        let opaque = !trusted
            || command.effects.iter().any(|effect| match effect {
                Effect::File(file) => file.access != Access::Read && !matches!(file.target, Target::Path(_)),
                other => matches!(
                    other,
                    Effect::RunsCode
                        | Effect::Checks
                        | Effect::BuildsGo(_)
                        | Effect::NotUnderstood(_)
                        | Effect::Poisons(_)
                ),
            });
        let held_still = opaque && trusted && self.is_frozen() && self.only_checks(command);
        let caught = self.caught(step);
        if command.words.is_empty() && !opaque && caught.is_none() {
            return;
        }
        let ruling =
            caught.or_else(|| cover.as_ref().map(|cover| cover.ruling.clone())).unwrap_or_else(|| match opaque {
                true if held_still => Ruling::builtin(
                    Verdict::Allow,
                    "plan-check",
                    "it only reports, and runs with the workspace read-only",
                ),
                true => self.contained(),
                false if command.is_read_only() => self.read_only(),
                false => Ruling::routine("known", "each of its effects is judged by itself"),
            });
        let ruling = match ruling.verdict {
            Verdict::Ask if ruling.weight < Weight::Written => ruling.remedy(|| remember::rule_remedy(step)),
            _ => ruling,
        };
        let details = |_: &Self| {
            let steered = command.steered_by.as_ref().map(|by| format!(" with {by}")).unwrap_or_default();
            let shadowed = !trusted && step.subject.program != command.program().unwrap_or_default();
            let which = if shadowed { format!(", which is {}", step.subject.program) } else { String::new() };
            let undo = if opaque || !command.is_read_only() { Undo::Covered } else { Undo::NotNeeded };
            (format!("{}{steered}{which}", label(EffectKind::Run, &text())), undo, remember::command(step))
        };
        if held_still {
            self.record_in_any_mode(EffectKind::Run, text(), true, ruling, details);
        } else {
            self.record(EffectKind::Run, text(), opaque, ruling, details);
        }
    }

    /// Whether all the code that it runs is there to report. The paths that it names are judged by themselves.
    fn only_checks(&self, command: &Command) -> bool {
        command.effects.iter().all(|effect| match effect {
            Effect::File(file) => file.access == Access::Read || matches!(file.target, Target::Path(_)),
            Effect::BuildsGo(packages) => !self.host.builds_go_program(packages),
            other => *other == Effect::Checks || (other.is_read_only() && !matches!(other, Effect::Poisons(_))),
        })
    }
}

/// Why nobody can say which program a command runs, if that is so.
pub(super) fn doubt(command: &Command) -> Option<&str> {
    let stated = command.effects.iter().find_map(|effect| match effect {
        Effect::NotUnderstood(why) => Some(why.as_str()),
        _ => None,
    });
    stated
        .or((!command.words.is_empty() && command.program().is_none())
            .then_some("its program is known only when it runs"))
}

/// A command's words, for a person.
pub(super) fn shown(words: &[Word]) -> String {
    let mut text = String::with_capacity(words.iter().map(|word| word.text().len() + 3).sum());
    for word in words {
        match word.literal() {
            Some(literal) => push_word(&mut text, literal),
            None => text.extend([if text.is_empty() { "" } else { " " }, word.text()]),
        }
    }
    shortened(text)
}

/// Keeps a decision small. Secrets go first, since half of one would no longer be recognised.
fn shortened(text: String) -> String {
    const LONGEST: usize = 400;
    if text.len() <= LONGEST {
        return text;
    }
    let text = toprope_secrets::redact(&text);
    let end = text.floor_char_boundary(LONGEST);
    format!("{} … ({} more bytes)", &text[..end], text.len() - end)
}
