//! Builtins that change the shell itself, and commands whose output is known.

use std::slice;

use crate::{
    Access, Effect, Role, Word,
    syntax::is_name_char,
    variables::Steering,
    walker::{Input, Walker},
};

impl Walker<'_> {
    /// Walks a command that the shell runs, which may be a builtin or a function.
    pub fn run_in_shell(&mut self, words: Vec<Word>) {
        let at = self.commands.len();
        let is_function = words.first().is_some_and(|name| self.state.functions.contains(name.text()));
        let output = self.known_output(&words).filter(|_| !is_function && self.state.steered.is_none());
        if words.first().and_then(Word::literal).is_some_and(is_builtin) {
            self.push(Vec::new(), Role::Known, Vec::new());
            let parent = self.parent.replace(at);
            let effects = self.nested(|walker| walker.builtin(at, &words)).unwrap_or_default();
            self.parent = parent;
            self.output = None;
            (self.commands[at].words, self.commands[at].effects) = (words, effects);
        } else {
            self.run(words);
        }
        if output.as_ref().is_some_and(|output| self.spend(output.text().len())) {
            self.output = output;
        }
        if let Some(command) = self.commands.get_mut(at).filter(|_| is_function) {
            (command.role, command.is_shadowed) = (Role::Unknown, true);
            command.effects.push(Effect::RunsCode);
        }
    }

    fn known_output(&self, words: &[Word]) -> Option<Word> {
        if !matches!(words.first()?.text(), "echo" | "printf" | "cat" | "pwd" | "mktemp") {
            return None;
        }
        let words = words.iter().map(Word::literal).collect::<Option<Vec<_>>>()?;
        match (words.as_slice(), &self.input) {
            (["echo", rest @ ..], _) if !rest.iter().any(|word| word.contains('\\')) => {
                let is_flag = |word: &&str| {
                    word.strip_prefix('-')
                        .is_some_and(|flags| !flags.is_empty() && flags.chars().all(|c| "neE".contains(c)))
                };
                Some(Word::Literal(rest.iter().copied().skip_while(is_flag).collect::<Vec<_>>().join(" ")))
            }
            (["printf", "%s" | "%s\\n", text], _) => Some((*text).into()),
            (["printf", text], _) if !text.contains(['%', '\\']) && !text.starts_with('-') => Some((*text).into()),
            (["cat"], Input::Text(text)) => Some(Word::clone(text)),
            (["pwd"], _) => self.state.dir.as_ref()?.to_str().map(Word::from),
            // The real name differs only in its random letters.
            (["mktemp"] | ["mktemp", "-d"], _) if !self.state.variables.contains_key("TMPDIR") => {
                Some("/tmp/tmp.XXXXXXXXXX".into())
            }
            _ => None,
        }
    }

    fn builtin(&mut self, at: usize, words: &[Word]) -> Vec<Effect> {
        let (name, arguments) = (words[0].text(), &words[1..]);
        let is_flag = |word: &&Word| word.literal().is_some_and(|text| text.len() > 1 && text.starts_with('-'));
        let (flags, operands) = arguments.split_at(arguments.iter().take_while(is_flag).count());
        let has = |letters: &[char]| flags.iter().any(|flag| flag.text().contains(letters));
        let mut effects = Vec::new();
        match name {
            "cd" | "pushd" | "popd" => {
                self.cd(name, operands.first());
                if self.state.dir.is_some() {
                    self.touch(&".".into(), Access::Read, false, &mut effects);
                }
            }
            "command" if has(&['v', 'V']) => {}
            "command" | "builtin" | "exec" => {
                let inner = operands.get(usize::from(name == "exec" && has(&['a']))..).unwrap_or_default();
                self.commands[at].role = Role::Dressing;
                if !inner.is_empty() {
                    self.run_in_shell(inner.to_vec());
                } else if name == "exec" {
                    effects.push(Effect::Poisons("redirect the shell's own streams".into()));
                }
            }
            "eval" => {
                self.commands[at].role = Role::Dressing;
                self.shell_word(&crate::program::joined(operands));
            }
            "source" | "." => {
                self.script_file(operands.first().unwrap_or(&"-".into()), true, &mut effects);
                self.state.forget_variables();
                effects.push(Effect::Poisons("run a file in the shell itself".into()));
            }
            "trap" if operands.len() > 1 => {
                let before = self.state.clone();
                // It runs later, but a clean-up's variables are as a rule set before it.
                self.shell_word(&operands[0]);
                self.state.merge_branch(&before);
                self.state.volatile |= self.state.variables != before.variables;
                effects.push(Effect::Poisons("set a trap".into()));
            }
            "alias" | "hash" | "enable" if !operands.is_empty() && (name != "hash" || has(&['p'])) => {
                self.not_understood(&format!("`{name}` changes what a command's name means"));
                effects.push(Effect::Poisons(format!("redefine a command with {name}")));
            }
            "set" | "shopt" => effects.extend(self.shell_options(name, arguments)),
            "export" | "declare" | "typeset" | "local" | "readonly" => {
                let exported = name == "export" || has(&['x']);
                // References, numbers and case conversion make later values differ from what is written.
                self.state.volatile |= name != "export" && (has(&['n', 'i', 'l', 'u', 'c', 'r']) || name == "readonly");
                if name != "export" && has(&['n']) {
                    self.not_understood("it makes one variable stand for another");
                }
                for operand in operands {
                    let (variable, value) = match operand.assignment() {
                        Some((variable, value)) => (variable.into(), Some(value)),
                        None => (operand.clone(), self.value(operand.text()).filter(|_| name == "export")),
                    };
                    if has(&['a', 'A']) && value.as_ref().is_some_and(|value| value.prefix().starts_with('(')) {
                        self.not_understood("it expands a quoted array again");
                    }
                    effects.extend(self.assign_named(&variable, value, exported));
                }
            }
            "let" => arguments.iter().for_each(|word| {
                self.check_subscript(word);
                self.forget_named(word.text());
            }),
            "printf" => {
                let variable = match arguments {
                    [flag, variable, ..] if flag.text() == "-v" => Some(variable.clone()),
                    [flag, ..] if flag.prefix().starts_with("-v") => Some(flag.after(2)),
                    _ => None,
                };
                if let Some(variable) = variable {
                    arguments.iter().for_each(|word| self.check_subscript(word));
                    effects.extend(self.assign_named(&variable, None, false));
                }
            }
            "test" | "[" => {
                for pair in arguments.windows(2) {
                    match pair[0].text() {
                        "-v" | "-R" => self.check_subscript(&pair[1]),
                        "-e" | "-f" | "-d" | "-r" | "-s" | "-x" => {
                            self.guess(slice::from_ref(&pair[1]), Access::Read, &mut effects)
                        }
                        _ => {}
                    }
                }
            }
            "mapfile" | "readarray"
                if arguments.iter().any(|word| word.prefix().starts_with('-') && word.text().contains('C')) =>
            {
                self.not_understood("it runs a callback");
            }
            "read" | "mapfile" | "readarray" | "getopts" | "unset" | "wait" => {
                let is_name =
                    matches!(&self.input, Input::Text(text) if !text.may_be_option() && !text.text().contains('-'));
                if let Input::Text(text) = self.input.clone() {
                    self.check_subscript(&text);
                }
                for word in arguments {
                    self.check_subscript(word);
                    if word.literal().is_none() && name != "wait" {
                        self.state.forget_variables();
                    } else if !word.text().is_empty() && word.text().chars().all(is_name_char) {
                        let value = Word::unknown(&format!("${word}"), is_name);
                        effects.extend(self.assign(word.text(), (name != "unset").then_some(value), false));
                    }
                }
            }
            _ => {}
        }
        effects
    }

    fn cd(&mut self, name: &str, operand: Option<&Word>) {
        let variable = |name| self.value(name).unwrap_or_else(|| Word::unknown("", true));
        let to = match operand {
            None if name == "cd" => variable("HOME"),
            Some(word) if word.text() == "-" => variable("OLDPWD"),
            Some(word)
                if name != "popd" && !word.text().starts_with('+') && !self.state.variables.contains_key("CDPATH") =>
            {
                word.clone()
            }
            _ => Word::unknown("", true),
        };
        self.state.set("OLDPWD", self.value("PWD"));
        self.state.change_dir(&to);
        std::rc::Rc::make_mut(&mut self.state.variables).remove("PWD");
    }

    fn assign_named(&mut self, variable: &Word, value: Option<Word>, exported: bool) -> Option<Effect> {
        match variable.literal().filter(|name| name.chars().all(is_name_char)) {
            Some(name) => self.assign(name, value, exported),
            None => {
                self.not_understood("it sets a variable whose name is known only at run time");
                self.state.forget_variables();
                Some(Effect::Poisons(format!("set {variable}")))
            }
        }
    }

    /// `set -euo pipefail` and the like are harmless. Other options change how later words are read or exported.
    fn shell_options(&mut self, name: &str, arguments: &[Word]) -> Option<Effect> {
        const HARMLESS: &[&str] =
            &["errexit", "nounset", "pipefail", "xtrace", "verbose", "errtrace", "nullglob", "globstar", "failglob"];
        let harmless = |word: &Word| match word.text().strip_prefix(['-', '+']) {
            Some(letters) => letters.chars().all(|letter| "euxvoEsqp".contains(letter)),
            None => HARMLESS.contains(&word.text()),
        };
        let odd = arguments.iter().take_while(|word| word.text() != "--").find(|word| !harmless(word))?;
        let cause = format!("{name} {odd}");
        self.state.volatile = true;
        self.state.steer(Steering::Known, &cause);
        Some(Effect::Poisons(cause))
    }
}

fn is_builtin(name: &str) -> bool {
    matches!(
        name,
        "cd" | "pushd"
            | "popd"
            | "command"
            | "builtin"
            | "exec"
            | "eval"
            | "source"
            | "."
            | "trap"
            | "alias"
            | "hash"
            | "enable"
            | "set"
            | "shopt"
            | "export"
            | "declare"
            | "typeset"
            | "local"
            | "readonly"
            | "let"
            | "printf"
            | "test"
            | "["
            | "read"
            | "mapfile"
            | "readarray"
            | "getopts"
            | "unset"
            | "wait"
    )
}
