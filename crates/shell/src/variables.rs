//! What setting a variable does to the commands that see it.

use crate::{Effect, Word, walker::Walker, word::wildcard};

/// How far a variable or option may change what a command does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Steering {
    /// No catalogued program heeds it, but another may: allow rules stop matching.
    Possible,
    /// The command may also run unknown code.
    Known,
}

/// A search of the list, in bytes of work.
const LOOK_UP_COST: usize = 256;

fn section(name: &str) -> Option<&'static str> {
    let lines = include_str!("../data/variables.txt").lines().filter(|line| !line.starts_with('#'));
    let mut section = "";
    for word in lines.flat_map(str::split_ascii_whitespace) {
        match word.as_bytes()[0] {
            b'[' => section = word,
            first if (first == b'*' || name.as_bytes().first() == Some(&first)) && wildcard(word, name) => {
                return Some(section);
            }
            _ => {}
        }
    }
    None
}

impl Walker<'_> {
    /// Notes that commands may see `name`, and says whether it steers them. A variable that the line does not
    /// export counts if it is a well-known one, since the shell may have inherited it as exported.
    pub fn expose(&mut self, name: &str, value: Option<&Word>, exported: bool) -> bool {
        if !self.spend(LOOK_UP_COST) {
            return false;
        }
        let literal = value.and_then(Word::literal);
        let is_token = |text: &str| {
            !text.starts_with(['-', '.']) && text.chars().all(|c| c.is_alphanumeric() || "-_.,:@".contains(c))
        };
        let steering = match section(name) {
            Some("[harmless]") => return false,
            Some("[command]") if matches!(literal, Some("" | "cat" | "true" | ":")) => return false,
            Some("[command]") => {
                if let Some(value) = value {
                    self.apart(|walker| walker.shell_word(value));
                }
                Steering::Known
            }
            Some("[hidden]") if name == "ENV" && literal.is_some_and(is_token) => Steering::Possible,
            Some("[hidden]") => {
                self.not_understood(&format!("`{name}` can hold commands"));
                Steering::Known
            }
            Some(_) => Steering::Known,
            None if !exported || literal.is_some_and(is_token) => return false,
            None => Steering::Possible,
        };
        self.state.steer(steering, name);
        true
    }

    /// Sets a variable for the rest of the line, and for later lines in a shell that lasts.
    pub fn assign(&mut self, name: &str, value: Option<Word>, exported: bool) -> Option<Effect> {
        let steers = self.expose(name, value.as_ref(), exported);
        if let Some(value) = &value {
            self.check_subscript(value);
        }
        self.remember(name, value);
        steers.then(|| Effect::Poisons(format!("set {name}")))
    }

    /// Bash runs the substitution in `a[$(cmd)]` whenever such text is used as a name or a number, quoted or not.
    pub fn check_subscript(&mut self, word: &Word) {
        let hides = |(_, rest): (&str, &str)| rest.contains("$(") || rest.contains('`');
        if self.spend(word.text().len() / 8) && word.text().split_once('[').is_some_and(hides) {
            self.not_understood("a subscript holds a command that arithmetic would run");
        }
    }

    /// The value of a variable, where the line shows it.
    pub fn value(&self, name: &str) -> Option<Word> {
        match (self.state.variables.get(name), name) {
            // Bash sets these by itself.
            (_, "_" | "REPLY" | "OPTARG" | "MAPFILE" | "BASH_REMATCH" | "BASH_COMMAND") => None,
            (Some(value), _) => value.clone().filter(|_| !self.state.volatile),
            (None, "HOME") => self.home.to_str().map(Word::from),
            (None, "PWD") => self.state.dir.as_ref()?.to_str().map(Word::from),
            _ => None,
        }
    }
}
