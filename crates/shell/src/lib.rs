//! Turns a shell line or an argument vector into its commands and their effects.
//!
//! Nothing here touches the file system: the caller resolves paths and programs.
//!
//! ```
//! use toprope_shell::{Catalogue, Context};
//!
//! let context = Context { cwd: "/work".as_ref(), home: "/home/me".as_ref() };
//! let catalogue = Catalogue::new();
//! assert!(catalogue.analyse_line("git log | head", context).is_read_only());
//! assert!(!catalogue.analyse_line("git log > notes", context).is_read_only());
//! ```

mod analysis;
mod canonical;
mod catalogue;
mod effect;
mod line;
mod program;
mod state;
mod syntax;
mod variables;
mod walker;
mod word;

use std::path::Path;

pub use analysis::{Analysis, Command, Role};
pub use canonical::{Canonical, Match};
pub use catalogue::{Catalogue, CatalogueError};
pub use effect::{Access, Effect, External, ExternalKind, FileEffect, Network, Target};
use walker::Walker;
pub use walker::{MAX_BYTES, MAX_COMMANDS, MAX_DEPTH};
pub use word::{Unknown, Word};

/// Where a line starts. Both paths are absolute.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub cwd: &'a Path,
    pub home: &'a Path,
}

impl Catalogue {
    /// Analyses a line as `bash -c` would run it. What cannot be analysed becomes [`Effect::NotUnderstood`].
    pub fn analyse_line(&self, line: &str, context: Context<'_>) -> Analysis {
        let mut walker = Walker::new(self, context);
        if walker.admits(line.len()) {
            walker.script(line);
        }
        if walker.commands.is_empty() && !line.trim_matches([' ', '\t', '\n']).is_empty() {
            walker.not_understood("it holds no command");
        }
        walker.finish()
    }

    /// Analyses a program and its arguments, run with no shell.
    pub fn analyse_argv(&self, argv: &[impl AsRef<str>], context: Context<'_>) -> Analysis {
        let mut walker = Walker::new(self, context);
        if walker.admits(argv.iter().map(|word| word.as_ref().len() + 1).sum()) {
            walker.run(argv.iter().map(|word| word.as_ref().into()).collect());
        }
        walker.finish()
    }

    /// The canonical form of a command's words, of a tail of them, or of a rule's words.
    pub fn canonical(&self, words: &[Word]) -> Canonical {
        program::canonical(self, words)
    }
}

/// Whether a line, or a group in it, puts a job in the background with `&`.
pub fn starts_job(line: &str) -> bool {
    fn any(body: &[syntax::List]) -> bool {
        let statements = body.iter().flat_map(|list| &list.pipelines).flat_map(|pipeline| &pipeline.statements);
        let mut groups = statements.filter_map(|statement| match &statement.node {
            syntax::Node::Subshell(body) | syntax::Node::Group(body) | syntax::Node::For { body, .. } => Some(body),
            _ => None,
        });
        body.iter().any(|list| list.background) || groups.any(|body| any(body))
    }
    line.len() <= MAX_BYTES && line.contains('&') && any(&syntax::script(line).0)
}
