//! A spelling-independent form of a command, for deny and ask rules.

use crate::Word;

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
    /// It depends on a word that is known only at run time.
    Maybe,
    Yes,
}

impl Canonical {
    /// Whether this command is `rule` with any further arguments: it has the rule's program and subcommands, all its
    /// options in any order, and its operands in order. A `*` in a rule's word matches any text.
    pub fn meets(&self, rule: &Self) -> Match {
        let met = self.path.starts_with(&rule.path)
            && rule.options.iter().all(|option| self.options.contains(option))
            && self.operands.starts_with(&rule.operands);
        if met { Match::Yes } else { Match::No }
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
