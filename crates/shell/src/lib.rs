//! Turns a shell line or an argument vector into its commands and their effects.
//!
//! Nothing here touches the file system: the caller resolves paths and programs.

mod analysis;
mod canonical;
mod effect;
mod word;

use std::path::Path;

pub use analysis::{Analysis, Command, Role};
pub use canonical::{Canonical, Match};
pub use effect::{Access, Effect, External, ExternalKind, FileEffect, Network, Target};
pub use word::{Unknown, Word};

/// Where a line starts. Both paths are absolute.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub cwd: &'a Path,
    pub home: &'a Path,
}

/// What programs do: the built-in knowledge, and any files of the user's.
#[derive(Debug, Default)]
pub struct Catalogue {}

/// A program file that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct CatalogueError {
    pub message: String,
    /// The bytes of the file that are at fault, where known.
    pub span: Option<std::ops::Range<usize>>,
}

impl Catalogue {
    /// The built-in catalogue. This costs nothing: a program is loaded when a line first names it.
    pub fn new() -> Self {
        Self {}
    }

    /// Adds the programs of a user's TOML file.
    pub fn extend(&mut self, _toml: &str) -> Result<(), CatalogueError> {
        Err(CatalogueError { message: "program files are not supported yet".into(), span: None })
    }

    /// Analyses a line as `bash -c` would run it. What cannot be analysed becomes [`Effect::NotUnderstood`].
    pub fn analyse_line(&self, line: &str, context: Context<'_>) -> Analysis {
        let plain = |c: char| c.is_alphanumeric() || " -_./:,+@".contains(c);
        let argv: Vec<_> = line.split_whitespace().collect();
        let mut analysis = self.analyse_argv(&argv, context);
        if let Some(command) = analysis.commands.first_mut().filter(|_| !line.chars().all(plain)) {
            command.effects.push(Effect::NotUnderstood("it uses shell syntax".into()));
        }
        analysis
    }

    /// Analyses a program and its arguments, run with no shell.
    pub fn analyse_argv(&self, argv: &[impl AsRef<str>], context: Context<'_>) -> Analysis {
        let command = (!argv.is_empty()).then(|| Command {
            words: argv.iter().map(|word| word.as_ref().into()).collect(),
            role: Role::Unknown,
            parent: None,
            dir: Some(context.cwd.to_owned()),
            steered_by: None,
            effects: vec![Effect::RunsCode],
        });
        Analysis { commands: command.into_iter().collect() }
    }

    /// The canonical form of a command's words, of a tail of them, or of a rule's words.
    pub fn canonical(&self, words: &[Word]) -> Canonical {
        let Some((program, rest)) = words.split_first() else { return Canonical::default() };
        let (options, operands): (Vec<_>, Vec<_>) = rest.iter().cloned().partition(|w| w.prefix().starts_with('-'));
        Canonical {
            path: program.text().rsplit('/').take(1).map(str::to_owned).collect(),
            options: options.iter().map(|option| (option.to_string(), None)).collect(),
            operands,
        }
    }
}
