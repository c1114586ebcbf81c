//! Simple commands: their words, variable prefixes and redirections.

use std::rc::Rc;

use super::scan::Place;
use crate::{
    Access, Effect, Role, Unknown, Word,
    syntax::{Redirect, assignment},
    walker::{Input, Walker},
};

impl Walker<'_> {
    /// Walks a simple command, to which `effects` (those of its redirections) belong.
    pub(super) fn simple(&mut self, prefixes: &[&str], written: &[&str], mut effects: Vec<Effect>) {
        let words = self.words(written);
        let prefixes = prefixes.iter().filter_map(|prefix| assignment(prefix));
        if words.is_empty() {
            for (name, index, value) in prefixes {
                let value = self.assigned_value(name, index, value);
                effects.extend(self.assign(name, Some(value), false));
            }
            self.push(words, Role::Syntax, effects);
            self.output = None;
            return;
        }
        let before = prefixes.clone().next().map(|_| self.state.clone());
        for (name, index, value) in prefixes.clone() {
            let value = self.assigned_value(name, index, value);
            if name != "IFS" || words[0].literal() != Some("read") {
                self.assign(name, Some(value), true);
            }
        }
        let (at, steered) = (self.commands.len(), self.state.steered.clone());
        self.run_in_shell(words);
        if let Some(command) = self.commands.get_mut(at) {
            command.effects.extend(effects);
        }
        // A prefix lasts for one command.
        if let Some(before) = before {
            if self.state.steered == steered {
                self.state.steered.clone_from(&before.steered);
            }
            for (name, ..) in prefixes {
                self.state.set(name, None);
                if !before.variables.contains_key(name) {
                    Rc::make_mut(&mut self.state.variables).remove(name);
                }
            }
        }
    }

    fn words(&mut self, written: &[&str]) -> Vec<Word> {
        let declares = matches!(written.first(), Some(&("export" | "declare" | "typeset" | "local" | "readonly")));
        let mut words = Vec::with_capacity(written.len());
        for word in written {
            // The value in `export a=$b` is not split, but braces expand in it.
            match declares.then(|| assignment(word)).flatten() {
                Some((name, index, written)) => {
                    let mut value = self.assigned_value(name, index, written);
                    if written.replace("${", "").contains('{') {
                        self.check_subscript(&value);
                        value = Word::unknown(value.text(), false);
                    }
                    let text = format!("{name}={value}");
                    words.push(match value {
                        Word::Literal(_) => Word::Literal(text),
                        Word::Glob(_) => Word::Glob(text),
                        Word::Unknown(word) => {
                            Word::Unknown(Unknown { text, known: name.len() + 1 + word.known, ..word })
                        }
                    });
                }
                None => self.expand(word, &mut words),
            }
        }
        words
    }

    /// What `name` holds after an assignment. `index` is a subscript, a `+`, both or nothing.
    fn assigned_value(&mut self, name: &str, index: &str, value: &str) -> Word {
        self.arithmetic(index);
        if value.starts_with('(') {
            self.loose(value);
        } else {
            // A tilde expands after each colon of an assignment.
            let has_tildes = value.contains(":~") || value.contains("=~");
            let value = self.expand_whole(value, Place::Word);
            if index.is_empty() && !has_tildes {
                return value;
            }
            self.check_subscript(&value);
        }
        Word::unknown(&format!("${name}"), false)
    }

    /// The effects of redirections. Sets the standard input that they give.
    pub(super) fn redirections(&mut self, redirects: &[Redirect<'_>]) -> Vec<Effect> {
        let mut effects = Vec::new();
        for redirect in redirects {
            if let Some(name) = redirect.descriptor.strip_prefix('{') {
                self.loop_variable(name.trim_end_matches('}'), None);
            }
            let input = self.redirection(redirect, &mut effects);
            if redirect.operator.starts_with('<') && matches!(redirect.descriptor, "" | "0") {
                self.input = input.map_or(Input::Outside, |text| Input::Text(text.into()));
            }
        }
        for effect in &mut effects {
            if let Effect::File(file) = effect {
                file.redirect = true;
            }
        }
        effects
    }

    /// Adds the effects of a redirection, and gives the text that it supplies unless that is a file's.
    fn redirection(&mut self, redirect: &Redirect<'_>, effects: &mut Vec<Effect>) -> Option<Word> {
        let written = redirect.target;
        if let Some(document) = &redirect.document {
            let text = document.get().map_or("", String::as_str);
            let is_literal = written.contains(['\'', '"', '\\']) && self.spend(text.len());
            return Some(if is_literal { text.into() } else { self.expand_whole(text, Place::HereDocument) });
        }
        let accesses: &[Access] = match redirect.operator {
            "<<<" => return Some(self.expand_whole(written, Place::Word)),
            "<&" | ">&" if written.trim_end_matches('-').bytes().all(|byte| byte.is_ascii_digit()) => {
                return Some(Word::unknown("", false));
            }
            "<" | "<&" => &[Access::Read],
            "<>" => &[Access::Write, Access::Read],
            ">>" | "&>>" => &[Access::Append],
            _ => &[Access::Write],
        };
        let mut targets = Vec::new();
        self.expand(written, &mut targets);
        for target in &targets {
            // Bash expands the file name of `>&` a second time.
            if redirect.operator == ">&" && target.prefix().contains(['$', '`', '(']) {
                self.not_understood("the target of `>&` is expanded twice");
            }
            accesses.iter().for_each(|access| self.touch(target, *access, false, effects));
        }
        let is_stream = |target: &Word| target.prefix().starts_with("/dev/") && target.text() != "/dev/null";
        targets.iter().any(is_stream).then(|| Word::unknown("", false))
    }
}

pub(super) fn moves_output(redirect: &Redirect<'_>) -> bool {
    if redirect.descriptor.is_empty() { !redirect.operator.starts_with('<') } else { redirect.descriptor != "2" }
}
