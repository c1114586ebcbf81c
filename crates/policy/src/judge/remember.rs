//! The smallest grant that would let a command pass again.

use toprope_shell::{Effect, Word};

use super::command::Step;
use crate::permit::{Operation, Permit};
use crate::rule::quoted;

/// Subcommands whose next word names what really runs.
const RUNNERS: [&str; 7] = ["run", "run-script", "exec", "x", "dlx", "tool", "-m"];

/// The command's leading words that are literal, with the program as allow rules see it.
fn literal_words<'s>(step: &'s Step<'_, '_>) -> Vec<&'s str> {
    let unclear = step.command.effects.iter().any(|effect| matches!(effect, Effect::NotUnderstood(_)));
    if unclear || step.command.program().is_none() || step.command.steered_by.is_some() {
        return Vec::new();
    }
    let arguments = step.command.words.iter().skip(1).map(Word::literal);
    // A `*` would turn into a wildcard.
    [Some(step.subject.program)]
        .into_iter()
        .chain(arguments)
        .map_while(|word| word.filter(|word| !word.contains('*')))
        .collect()
}

fn permit(target: String) -> Option<Permit> {
    Some(Permit { operation: Operation::Run, target })
}

/// A grant of this very command, and no other.
pub(super) fn exact(step: &Step<'_, '_>) -> Option<Permit> {
    let words = literal_words(step);
    let short = words.iter().all(|word| word.len() < 200 && !word.contains('\n'));
    permit(quoted(&words)).filter(|_| !words.is_empty() && words.len() == step.command.words.len() && short)
}

/// A grant of the command's task (`make lint`, `npm run build`) with any arguments, or else of this very command.
pub(super) fn command(step: &Step<'_, '_>) -> Option<Permit> {
    if step.command.effects.iter().any(|effect| matches!(effect, Effect::Discards(_) | Effect::External(_))) {
        return exact(step);
    }
    let names_it = |permit: &&Permit| {
        permit.target.trim_end_matches(":*").split(' ').skip(1).any(|word| Some(word) == step.command.program())
    };
    if let Some(permit) = step.wrapper.as_ref().filter(names_it).filter(|_| step.command.steered_by.is_none()) {
        return Some(permit.clone());
    }
    let words = literal_words(step);
    let subcommands = if step.subject.known { step.subject.canonical().path.len() } else { 1 };
    let mut length = subcommands.max(2);
    if words.get(length - 1).is_some_and(|word| RUNNERS.contains(word)) {
        length += 1;
    }
    let is_name =
        |word: &&str| !word.is_empty() && (!word.starts_with('-') || *word == "-m") && !word.contains([' ', '=']);
    let changes_operands = subcommands == 1
        && !step.command.effects.iter().any(|effect| matches!(effect, Effect::RunsCode | Effect::Checks));
    match words.get(..length).filter(|task| task[1..].iter().all(is_name) && !changes_operands) {
        Some(task) => permit(format!("{}:*", quoted(task))),
        None => exact(step),
    }
}

/// How a policy could allow the command for good.
pub(super) fn rule_remedy(step: &Step<'_, '_>) -> String {
    remedy(command(step))
}

pub(super) fn remedy(permit: Option<Permit>) -> String {
    permit.map_or_else(|| "approve it".into(), |permit| format!("add `{permit}` to `allow` under [rules]"))
}
