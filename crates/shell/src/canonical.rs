//! A spelling-independent form of a command, for deny and ask rules.

use crate::word::{Word, wildcard};

/// A command with its options normalised. Make one for the rule and one for the command, then use [`Self::meets`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Canonical {
    /// The program's base name, then its subcommands with aliases resolved: `["git", "push"]`.
    pub path: Vec<String>,
    /// Each option under its main name, with clusters split and abbreviations completed, and its value.
    pub options: Vec<(String, Option<Word>)>,
    pub operands: Vec<Word>,
}

/// Whether a command meets a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    No,
    /// It depends on a word that is known only at run time, or on an option that the catalogue lacks.
    Maybe,
    Yes,
}

impl Canonical {
    /// Whether this command is `rule` with any further arguments: it has the rule's program and subcommands, all its
    /// options in any order, and its operands in order. A `*` in a rule's word matches any text.
    pub fn meets(&self, rule: &Self) -> Match {
        let options = rule.options.iter().map(|(name, value)| self.has_option(name, value.as_ref()));
        options.fold(self.has_words(rule), Match::min)
    }

    fn has_words(&self, rule: &Self) -> Match {
        let mut wanted = rule.path.iter().map(String::as_str).chain(rule.operands.iter().map(Word::text)).peekable();
        for name in &self.path {
            if wanted.next().is_some_and(|pattern| !wildcard(pattern, name)) {
                return Match::No;
            }
        }
        let mut met = Match::Yes;
        for operand in &self.operands {
            let Some(pattern) = wanted.peek() else { break };
            match word_meets(operand, pattern) {
                // It may be the value of an option that the catalogue lacks, or one target among several.
                Match::No => met = Match::Maybe,
                Match::Maybe if matches!(operand, Word::Unknown(word) if word.splits) => return Match::Maybe,
                found => {
                    met = met.min(found);
                    wanted.next();
                }
            }
        }
        if wanted.all(|pattern| pattern == "*") { met } else { Match::No }
    }

    fn has_option(&self, wanted: &str, wanted_value: Option<&Word>) -> Match {
        let found = self.options.iter().map(|(name, value)| {
            let name_met = if wildcard(wanted, name) {
                Match::Yes
            } else if may_spell(name, wanted) {
                Match::Maybe
            } else {
                Match::No
            };
            name_met.min(match (wanted_value, value) {
                (None, _) => Match::Yes,
                (Some(pattern), Some(value)) => word_meets(value, pattern.text()),
                (Some(pattern), None) => {
                    let apart = self.operands.iter().map(|operand| word_meets(operand, pattern.text()));
                    apart.max().unwrap_or(Match::No).min(Match::Maybe)
                }
            })
        });
        let hidden = self.operands.iter().any(|word| word.may_be_option() || word.prefix().starts_with('-'));
        found.fold(if hidden { Match::Maybe } else { Match::No }, Match::max)
    }

    /// The words in order: program, subcommands, options (`--name` or `--name=value`), operands.
    pub fn words(&self) -> Vec<String> {
        let options = self.options.iter().map(|(name, value)| match value {
            Some(value) => format!("{name}={value}"),
            None => name.clone(),
        });
        self.path.iter().cloned().chain(options).chain(self.operands.iter().map(Word::to_string)).collect()
    }
}

fn word_meets(word: &Word, pattern: &str) -> Match {
    let (known, fixed) = (word.prefix(), pattern.split('*').next().unwrap_or_default());
    if wildcard(pattern, word.text()) {
        Match::Yes
    } else if word.literal().is_none() && (fixed.starts_with(known) || (fixed != pattern && known.starts_with(fixed))) {
        Match::Maybe
    } else {
        Match::No
    }
}

/// Whether an option that the catalogue lacks may be an abbreviation of `wanted`, or a cluster that holds it.
fn may_spell(name: &str, wanted: &str) -> bool {
    match (name.strip_prefix("--"), wanted.strip_prefix("--")) {
        (Some(name), Some(wanted)) => wanted.starts_with(name),
        (None, None) => name.len() > 2 && wanted.chars().all(|letter| name.contains(letter)),
        _ => false,
    }
}
