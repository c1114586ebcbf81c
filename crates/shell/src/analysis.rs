//! The result of analysing a line.

use std::path::PathBuf;

use crate::walker::TOO_DEEP;
use crate::{Context, Effect, Word};

/// Everything that a line may run. Text that is not blank always yields at least one command.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Analysis {
    /// A wrapper comes before the commands that it runs.
    pub commands: Vec<Command>,
}

impl Analysis {
    /// The effects of all commands.
    pub fn effects(&self) -> impl Iterator<Item = &Effect> {
        self.commands.iter().flat_map(|command| &command.effects)
    }

    /// Whether the line is known to work with nothing writable and to change nothing elsewhere.
    /// It may still use the network or a credential.
    pub fn is_read_only(&self) -> bool {
        self.effects().all(Effect::is_read_only)
    }

    /// Why part of the line was not understood, if any was.
    pub fn not_understood(&self) -> Option<&str> {
        self.effects().find_map(|effect| match effect {
            Effect::NotUnderstood(reason) => Some(reason.as_str()),
            _ => None,
        })
    }

    /// Whether it is nested deeper than [`MAX_DEPTH`](crate::MAX_DEPTH).
    pub fn is_too_deep(&self) -> bool {
        self.effects().any(|effect| matches!(effect, Effect::NotUnderstood(reason) if reason.ends_with(TOO_DEEP)))
    }

    /// The distinct effects in the notation of a program file's examples: `read a, write b`, or `nothing`.
    pub fn summary(&self, context: Context<'_>) -> String {
        let mut seen = std::collections::HashSet::new();
        let mut notes: Vec<_> = self.effects().map(|effect| effect.notation(context)).collect();
        notes.retain(|note| seen.insert(note.clone()));
        if notes.is_empty() { "nothing".into() } else { notes.join(", ") }
    }
}

/// One simple command, at one layer of wrapping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// The program as written, then its arguments; no variable prefixes or redirections. Empty for [`Role::Syntax`].
    pub words: Vec<Word>,
    pub role: Role,
    /// The index of the wrapper that runs this command.
    pub parent: Option<usize>,
    /// The directory that it starts in, unless that is known only at run time.
    pub dir: Option<PathBuf>,
    /// The variable or option (`PATH`, `LD_PRELOAD`, `git -c`), here or earlier on the line, that may make it run
    /// another program or configuration. An allow rule that does not spell this out must not match.
    pub steered_by: Option<String>,
    /// A function of its name may have been defined earlier on the line. The effects are still the program's.
    pub is_shadowed: bool,
    /// Its own effects, redirections included. Those of the commands that it wraps are on those commands.
    pub effects: Vec<Effect>,
}

impl Command {
    /// The program as written (`git`, `./run.sh`, `/usr/bin/git`), unless it is known only at run time.
    ///
    /// The catalogue is consulted for a bare name and for a path in a system directory such as `/usr/bin`. Check that
    /// a bare name does not resolve into the workspace.
    pub fn program(&self) -> Option<&str> {
        self.words.first()?.literal()
    }

    /// Whether its own effects change nothing.
    pub fn is_read_only(&self) -> bool {
        self.effects.iter().all(Effect::is_read_only)
    }
}

/// How rules apply to a command. Deny and ask rules apply to every role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A program or builtin in the catalogue. It may also run other commands, as `find -exec` and `uv run` do.
    Known,
    /// A program that the catalogue lacks. It may be a wrapper, so its trailing arguments may be a command.
    Unknown,
    /// A wrapper that only runs its inner commands (`bash -lc`, `env`, `timeout`). It needs no allow rule of its own.
    Dressing,
    /// No program: an assignment, a test in `[[ ]]`, a redirection of a group, or text that was not understood.
    Syntax,
}
