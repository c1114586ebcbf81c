//! Collects the commands of a line, within limits.

use std::{mem, path::Path};

use crate::{Access, Analysis, Catalogue, Command, Context, Effect, FileEffect, Network, Role, Target, Word, state};
use state::State;

/// The longest line or argument vector that is analysed.
pub const MAX_BYTES: usize = 1 << 20;
/// The deepest nesting of groups, substitutions and wrappers.
pub const MAX_DEPTH: usize = 32;
pub(crate) const TOO_DEEP: &str = "it is nested more than 32 deep";
/// The most commands in one line, counting each pass of a loop over a written list.
pub const MAX_COMMANDS: usize = 4096;
/// The most bytes that parsing nested text and expanding words may handle in all.
const MAX_WORK: usize = 8 * MAX_BYTES;
const MAX_VARIABLES: usize = 128;

/// What a command finds on its standard input.
#[derive(Clone, Default)]
pub(crate) enum Input {
    /// A file, or whatever the line was given.
    #[default]
    Outside,
    /// Text from a here-document or a pipe, as far as it is known.
    Text(std::rc::Rc<Word>),
}

pub(crate) struct Walker<'a> {
    pub catalogue: &'a Catalogue,
    pub home: &'a Path,
    pub commands: Vec<Command>,
    pub state: State,
    pub parent: Option<usize>,
    pub input: Input,
    /// What the last simple command prints, if anything is known of it.
    pub output: Option<Word>,
    depth: usize,
    work: usize,
    /// The limit that ended the analysis.
    exceeded: Option<String>,
}

impl<'a> Walker<'a> {
    pub fn new(catalogue: &'a Catalogue, context: Context<'a>) -> Self {
        Self {
            catalogue,
            home: context.home,
            commands: Vec::new(),
            state: State { dir: Some(context.cwd.into()), ..State::default() },
            parent: None,
            input: Input::Outside,
            output: None,
            depth: 0,
            work: 0,
            exceeded: None,
        }
    }

    pub fn finish(mut self) -> Analysis {
        if let Some(limit) = self.exceeded.take() {
            self.not_understood(&limit);
        }
        Analysis { commands: self.commands }
    }

    fn within(&mut self, holds: bool, limit: impl FnOnce() -> String) -> bool {
        if !holds {
            self.exceeded.get_or_insert_with(limit);
        }
        self.exceeded.is_none()
    }

    pub fn admits(&mut self, bytes: usize) -> bool {
        self.within(bytes <= MAX_BYTES, || format!("it is longer than {MAX_BYTES} bytes"))
    }

    /// Counts work, and says whether to go on.
    pub fn spend(&mut self, bytes: usize) -> bool {
        self.work += bytes;
        self.within(self.work <= MAX_WORK, || format!("it expands to more than {MAX_WORK} bytes"))
            && self.within(self.commands.len() <= MAX_COMMANDS, || format!("it has more than {MAX_COMMANDS} commands"))
    }

    /// Goes one level deeper, unless that passes a limit.
    pub fn nested<T>(&mut self, walk: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if !self.within(self.depth < MAX_DEPTH, || TOO_DEEP.into()) {
            return None;
        }
        self.depth += 1;
        let result = walk(self);
        self.depth -= 1;
        Some(result)
    }

    /// Walks something that runs in another process, so that its `cd` and variables end with it.
    pub fn apart(&mut self, walk: impl FnOnce(&mut Self)) {
        let saved = (self.state.clone(), self.input.clone(), self.parent, self.commands.len());
        walk(self);
        for command in &mut self.commands[saved.3..] {
            command.effects.retain(|effect| !matches!(effect, Effect::Poisons(_)));
        }
        (self.state, self.input, self.parent, _) = saved;
    }

    pub fn remember(&mut self, name: &str, value: Option<Word>) {
        let size = |value: &Option<Word>| value.as_ref().map_or(0, |value| value.text().len());
        // Branches copy the table.
        self.spend(self.state.variables.values().map(|value| 32 + size(value)).sum::<usize>() / 4);
        if self.state.variables.len() < MAX_VARIABLES || matches!(name, "HOME" | "PWD" | "IFS") {
            self.state.set(name, value);
        } else {
            self.state.volatile = true;
        }
    }

    /// Adds a command, and gives its index.
    pub fn push(&mut self, words: Vec<Word>, role: Role, effects: Vec<Effect>) -> usize {
        self.commands.push(Command {
            words,
            role,
            parent: self.parent,
            dir: self.state.dir.as_deref().map(Path::to_owned),
            is_shadowed: false,
            steered_by: self.state.steered.as_ref().map(|(_, cause)| cause.to_string()),
            effects,
        });
        self.commands.len() - 1
    }

    pub fn not_understood(&mut self, reason: &str) {
        if self.exceeded.is_none() {
            self.push(Vec::new(), Role::Syntax, vec![Effect::NotUnderstood(reason.to_owned())]);
        }
    }

    /// Walks a word that a shell will run. What is known of it is walked even if the rest is not.
    pub fn shell_word(&mut self, word: &Word) {
        if word.literal().is_none() {
            self.not_understood("it runs shell code that is known only at run time");
        }
        self.script(word.text());
    }

    /// Takes the text on standard input, so that commands found in it do not find it again.
    pub fn take_input(&mut self) -> Option<std::rc::Rc<Word>> {
        match mem::take(&mut self.input) {
            Input::Text(text) => Some(text),
            Input::Outside => None,
        }
    }

    /// The effects of using the path that `word` names.
    pub fn touch(&self, word: &Word, access: Access, recursive: bool, effects: &mut Vec<Effect>) {
        let target = state::target(self.state.dir.as_deref(), word);
        let device = match &target {
            Target::Path(path) => path.strip_prefix("/dev").ok().and_then(Path::to_str),
            Target::Glob { base, pattern } if base == Path::new("/dev") => Some(pattern.as_str()),
            _ => None,
        };
        match device.filter(|device| !device.contains("..")) {
            Some("null" | "zero" | "full" | "random" | "urandom" | "tty" | "stdin" | "stdout" | "stderr")
                if access != Access::Delete => {}
            Some(device) if device.starts_with("fd/") => {}
            Some(device) if device.starts_with("tcp/") || device.starts_with("udp/") => {
                let url = device.replacen('/', ":", 2).replacen(':', "://", 1);
                effects.extend([Effect::Network(Network::Url(url)), Effect::RunsCode]);
            }
            Some(device) if access != Access::Read && !device.starts_with("shm") && !device.starts_with("pts/") => {
                effects.push(Effect::Wrecks(format!("Write to the device /dev/{device}")));
            }
            _ => {
                let file =
                    |target| Effect::File(FileEffect { access, target, recursive, certain: true, redirect: false });
                effects.push(file(target));
                // Deleting in the wrong directory after a `cd` that never ran is a classic accident.
                if access == Access::Delete && !word.prefix().starts_with('/') {
                    effects.extend(self.state.other_dirs.iter().map(|dir| file(state::target(Some(dir), word))));
                }
            }
        }
    }
}
