//! Simple commands: their words, variable prefixes and redirections.

use shuck_ast::{
    ArrayElem, Assignment, AssignmentValue, BuiltinCommand, Command as Node, DeclOperand, Heredoc, Redirect,
    RedirectKind, RedirectTarget,
};

use super::{scan::Place, text};
use crate::{
    Access, Effect, Role, Unknown, Word,
    walker::{Input, Walker},
};

impl Walker<'_> {
    /// Walks a simple command, to which `effects` (those of its redirections) belong.
    pub(super) fn simple(&mut self, node: &Node, source: &str, mut effects: Vec<Effect>) {
        let (words, prefixes) = self.words(node, source);
        if words.is_empty() {
            for prefix in prefixes {
                let value = self.assigned_value(prefix, source);
                effects.extend(self.assign(&prefix.target.name, Some(value), false));
            }
            self.push(words, Role::Syntax, effects);
            self.output = None;
            return;
        }
        // A prefix lasts for one command.
        let before = (!prefixes.is_empty()).then(|| self.state.clone());
        for prefix in prefixes {
            let (name, value) = (prefix.target.name.as_str(), self.assigned_value(prefix, source));
            if name != "IFS" || words[0].literal() != Some("read") {
                self.assign(name, Some(value), true);
            }
        }
        let (at, steered) = (self.commands.len(), self.state.steered.clone());
        self.run_in_shell(words);
        if let Some(command) = self.commands.get_mut(at) {
            command.effects.extend(effects);
        }
        if let Some(before) = before {
            if self.state.steered == steered {
                self.state.steered.clone_from(&before.steered);
            }
            for name in prefixes.iter().map(|prefix| prefix.target.name.as_str()) {
                self.state.set(name, None);
                if !before.variables.contains_key(name) {
                    std::rc::Rc::make_mut(&mut self.state.variables).remove(name);
                }
            }
        }
    }

    fn words<'n>(&mut self, node: &'n Node, source: &str) -> (Vec<Word>, &'n [Assignment]) {
        let mut words = Vec::new();
        let (name, first, rest, prefixes) = match node {
            Node::Simple(node) => {
                let name = Some(&node.name).filter(|name| name.span.start != name.span.end);
                (None, name, &node.args, &node.assignments)
            }
            Node::Builtin(BuiltinCommand::Break(n)) => (Some("break"), n.depth.as_ref(), &n.extra_args, &n.assignments),
            Node::Builtin(BuiltinCommand::Continue(n)) => {
                (Some("continue"), n.depth.as_ref(), &n.extra_args, &n.assignments)
            }
            Node::Builtin(BuiltinCommand::Return(n)) => {
                (Some("return"), n.code.as_ref(), &n.extra_args, &n.assignments)
            }
            Node::Builtin(BuiltinCommand::Exit(n)) => (Some("exit"), n.code.as_ref(), &n.extra_args, &n.assignments),
            Node::Decl(node) => {
                words.push(node.variant.as_str().into());
                node.operands.iter().for_each(|operand| self.declared(operand, source, &mut words));
                return (words, &node.assignments);
            }
            _ => return (words, &[]),
        };
        words.reserve(rest.len() + 1);
        words.extend(name.map(Word::from));
        first.into_iter().chain(rest).for_each(|word| self.expand(text(source, word.span), &mut words));
        (words, prefixes)
    }

    /// Adds an operand of `export` or the like.
    fn declared(&mut self, operand: &DeclOperand, source: &str, words: &mut Vec<Word>) {
        match operand {
            DeclOperand::Flag(word) | DeclOperand::Dynamic(word) => self.expand(text(source, word.span), words),
            DeclOperand::Name(name) => self.expand(text(source, name.span), words),
            DeclOperand::Assignment(assignment) => {
                let (name, value) = (&assignment.target.name, self.assigned_value(assignment, source));
                let text = format!("{name}={value}");
                words.push(match value {
                    Word::Literal(_) => Word::Literal(text),
                    Word::Glob(_) => Word::Glob(text),
                    Word::Unknown(word) => Word::Unknown(Unknown { text, known: name.len() + 1 + word.known, ..word }),
                });
            }
        }
    }

    fn assigned_value(&mut self, assignment: &Assignment, source: &str) -> Word {
        let target = &assignment.target;
        let unknown = || Word::unknown(&format!("${}", target.name), false);
        if let Some(subscript) = &target.subscript {
            self.arithmetic(subscript.syntax_text(source));
        }
        let array = match &assignment.value {
            AssignmentValue::Scalar(word) => {
                let value = self.expand_whole(text(source, word.span), Place::Word);
                if !assignment.append && target.subscript.is_none() {
                    return value;
                }
                self.check_subscript(&value);
                return unknown();
            }
            AssignmentValue::Compound(array) => array,
        };
        for element in &array.elements {
            let (ArrayElem::Sequential(value) | ArrayElem::Keyed { value, .. } | ArrayElem::KeyedAppend { value, .. }) =
                element;
            if let ArrayElem::Keyed { key, .. } | ArrayElem::KeyedAppend { key, .. } = element {
                self.arithmetic(key.syntax_text(source));
            }
            let value = self.expand_whole(text(source, value.word.span), Place::Word);
            self.check_subscript(&value);
        }
        unknown()
    }

    /// The effects of redirections. Sets the standard input that they give.
    pub(super) fn redirections(&mut self, redirects: &[Redirect], source: &str) -> Vec<Effect> {
        let mut effects = Vec::new();
        for redirect in redirects {
            if let Some(name) = &redirect.fd_var {
                self.loop_variable(name, None);
            }
            let written = match &redirect.target {
                RedirectTarget::Word(word) => text(source, word.span),
                RedirectTarget::Heredoc(document) => {
                    let body = self.here_document(document, source);
                    self.feed(redirect, body);
                    continue;
                }
            };
            let access = match redirect.kind {
                RedirectKind::HereString | RedirectKind::HereDoc | RedirectKind::HereDocStrip => {
                    let body = self.expand_whole(written, Place::Word);
                    self.feed(redirect, body);
                    continue;
                }
                RedirectKind::DupInput | RedirectKind::DupOutput
                    if written.trim_end_matches('-').bytes().all(|byte| byte.is_ascii_digit()) =>
                {
                    if redirect.kind == RedirectKind::DupInput {
                        self.feed(redirect, Word::unknown("", false));
                    }
                    continue;
                }
                RedirectKind::Input | RedirectKind::DupInput => Access::Read,
                RedirectKind::Append => Access::Append,
                _ => Access::Write,
            };
            let mut targets = Vec::new();
            self.expand(written, &mut targets);
            for target in &targets {
                self.touch(target, access, false, &mut effects);
                if redirect.kind == RedirectKind::ReadWrite {
                    self.touch(target, Access::Read, false, &mut effects);
                }
                if access == Access::Read && redirect.fd.unwrap_or(0) == 0 {
                    let is_stream = target.prefix().starts_with("/dev/") && target.text() != "/dev/null";
                    self.input = if is_stream { Input::Text(Word::unknown("", false).into()) } else { Input::Outside };
                }
            }
        }
        for effect in &mut effects {
            if let Effect::File(file) = effect {
                file.redirect = true;
            }
        }
        effects
    }

    fn feed(&mut self, redirect: &Redirect, body: Word) {
        if redirect.fd.unwrap_or(0) == 0 {
            self.input = Input::Text(body.into());
        }
    }

    fn here_document(&mut self, document: &Heredoc, source: &str) -> Word {
        let (delimiter, mut body) = (&document.delimiter, text(source, document.body.span));
        let stripped: String;
        if delimiter.strip_tabs {
            stripped = body.split_inclusive('\n').map(|line| line.trim_start_matches('\t')).collect();
            body = &stripped;
        }
        let written = text(source, delimiter.span);
        let quoted = written.contains(['\'', '"', '\\']);
        // Bash joins continued lines before it looks for the end, and the parser does not.
        let ends_elsewhere = !quoted
            && body.contains("\\\n")
            && (body.ends_with("\\\n")
                || body.replace("\\\n", "").lines().any(|line| line.trim_start_matches('\t') == delimiter.cooked));
        if ends_elsewhere || written.contains(['$', '`', '\n']) {
            self.not_understood("the end of a here-document is unclear");
        }
        if quoted && self.spend(body.len()) { body.into() } else { self.expand_whole(body, Place::HereDocument) }
    }
}

pub(super) fn moves_output(redirect: &Redirect) -> bool {
    let reads = matches!(redirect.kind, RedirectKind::HereDoc | RedirectKind::HereDocStrip | RedirectKind::HereString);
    redirect.fd.map_or(!reads, |fd| fd == 1)
}
