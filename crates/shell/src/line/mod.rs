//! Walks the statements of a shell line.
//!
//! The parser gives the grammar and the extent of each word. Words are read again from the source (see `scan`),
//! since the tree omits some substitutions and does not say which characters were quoted.

mod builtins;
mod fields;
mod scan;
mod simple;

use std::{mem, rc::Rc};

use shuck_ast::{
    BinaryOp, Command as Node, CompoundCommand, ForCommand, FunctionDef, Span, Stmt, StmtSeq, StmtTerminator,
};
use shuck_parser::parser::{ParseStatus, Parser};

use crate::{
    Effect, Role, Word,
    walker::{Input, Walker},
};

/// A `for` over at most this many words is walked once for each.
const MAX_UNROLLED: usize = 16;

/// The text of a span. One that the parser got wrong gives an open quote, which is then not understood.
fn text(source: &str, span: Span) -> &str {
    source.get(span.start.offset()..span.end.offset()).unwrap_or("'")
}

impl Walker<'_> {
    pub fn script(&mut self, source: &str) {
        if let Some(body) = self.parse(source) {
            self.sequence(&body, source);
        }
    }

    fn parse(&mut self, source: &str) -> Option<StmtSeq> {
        if !self.spend(source.len() + 16) {
            return None;
        }
        let parsed = Parser::new(source).parse();
        if parsed.status != ParseStatus::Clean {
            // Bash runs the lines before a syntax error, so what was parsed still counts.
            self.not_understood(&format!("it is not valid shell: {}", parsed.strict_error()));
        } else if source.contains('\0') {
            self.not_understood("it holds a NUL byte");
        }
        Some(parsed.file.body)
    }

    fn sequence(&mut self, body: &StmtSeq, source: &str) {
        self.nested(|walker| {
            for statement in body.iter() {
                match statement.terminator {
                    Some(StmtTerminator::Background(_)) => walker.apart(|walker| walker.statement(statement, source)),
                    _ => walker.statement(statement, source),
                }
            }
        });
        if body.len() != 1 {
            self.output = None;
        }
    }

    fn statement(&mut self, statement: &Stmt, source: &str) {
        if !self.spend(16) {
            return;
        }
        let input = self.input.clone();
        let mut effects = self.redirections(&statement.redirects, source);
        match &statement.command {
            Node::Binary(binary) if matches!(binary.op, BinaryOp::And | BinaryOp::Or) => self.list(statement, source),
            Node::Binary(_) => self.pipeline(statement, source),
            Node::Compound(compound) => {
                self.compound(compound, source);
                self.output = None;
            }
            Node::Function(function) => self.function(function, source),
            Node::AnonymousFunction(_) => self.not_understood("it is not bash syntax"),
            simple => self.simple(simple, source, mem::take(&mut effects)),
        }
        if !effects.is_empty() {
            self.push(Vec::new(), Role::Syntax, effects);
        }
        if statement.redirects.iter().any(simple::moves_output) {
            self.output = None;
        }
        // `exec <<EOF` feeds the commands that follow.
        if self.commands.last().is_none_or(|last| last.program() != Some("exec")) {
            self.input = input;
        }
    }

    fn list(&mut self, statement: &Stmt, source: &str) {
        let mut earlier: Option<crate::state::State> = None;
        for (operator, part) in chain(statement, [BinaryOp::And, BinaryOp::Or]) {
            let before = self.state.clone();
            if let (Some(BinaryOp::Or), Some(earlier)) = (operator, &earlier) {
                self.state.merge(earlier);
            }
            self.statement(part, source);
            if operator == Some(BinaryOp::Or) {
                self.state.merge_branch(&before);
            }
            earlier.get_or_insert_with(|| self.state.clone()).merge(&self.state);
        }
        if let Some(earlier) = earlier {
            self.state.merge(&earlier);
        }
        self.output = None;
    }

    fn pipeline(&mut self, statement: &Stmt, source: &str) {
        for (operator, part) in chain(statement, [BinaryOp::Pipe, BinaryOp::PipeAll]) {
            if operator.is_some() {
                self.input = Input::Text(Rc::new(self.output.take().unwrap_or_else(|| Word::unknown("", false))));
            }
            self.apart(|walker| walker.statement(part, source));
        }
    }

    fn compound(&mut self, compound: &CompoundCommand, source: &str) {
        // Several commands may share the input, so none knows which part it gets.
        if let Input::Text(word) = &self.input {
            self.input = Input::Text(Rc::new(Word::unknown(word.text(), false)));
        }
        match compound {
            CompoundCommand::Subshell(body) => self.apart(|walker| walker.sequence(body, source)),
            CompoundCommand::BraceGroup(body) => self.sequence(body, source),
            CompoundCommand::If(node) => {
                self.sequence(&node.condition, source);
                self.branch(&node.then_branch, source);
                let others = node.elif_branches.iter().flat_map(|(condition, body)| [condition, body]);
                others.chain(&node.else_branch).for_each(|body| self.branch(body, source));
            }
            CompoundCommand::Case(node) => {
                self.loose(text(source, node.word.span));
                for item in &node.cases {
                    item.patterns.iter().for_each(|pattern| self.loose(text(source, pattern.span)));
                    self.branch(&item.body, source);
                }
                self.push(Vec::new(), Role::Syntax, Vec::new());
            }
            CompoundCommand::For(node) => self.for_loop(node, source),
            CompoundCommand::While(node) => self.repeat(&[&node.condition, &node.body], source),
            CompoundCommand::Until(node) => self.repeat(&[&node.condition, &node.body], source),
            CompoundCommand::Select(node) => {
                node.words.iter().for_each(|word| self.loose(text(source, word.span)));
                self.loop_variable(&node.variable, None);
                self.repeat(&[&node.body], source);
            }
            CompoundCommand::ArithmeticFor(node) => {
                let header = [node.init_span, node.condition_span, node.step_span];
                header.into_iter().flatten().for_each(|span| self.arithmetic(text(source, span)));
                self.repeat(&[&node.body], source);
            }
            CompoundCommand::Arithmetic(node) => {
                node.expr_span.into_iter().for_each(|span| self.arithmetic(text(source, span)));
                self.push(Vec::new(), Role::Syntax, Vec::new());
            }
            CompoundCommand::Conditional(node) => {
                self.loose(text(source, node.left_bracket_span.merge(node.right_bracket_span)));
                self.push(Vec::new(), Role::Syntax, Vec::new());
            }
            CompoundCommand::Time(node) => {
                self.nested(|walker| node.command.iter().for_each(|inner| walker.statement(inner, source)));
            }
            CompoundCommand::Coproc(node) => {
                self.nested(|walker| walker.apart(|walker| walker.statement(&node.body, source)));
                self.not_understood("it starts a coprocess");
            }
            CompoundCommand::Repeat(_) | CompoundCommand::Foreach(_) | CompoundCommand::Always(_) => {
                self.not_understood("it is not bash syntax");
            }
        }
    }

    /// Walks statements that may or may not run.
    fn branch(&mut self, body: &StmtSeq, source: &str) {
        let before = self.state.clone();
        self.sequence(body, source);
        self.state.merge_branch(&before);
    }

    /// Walks a loop until another pass would start from the same state.
    fn repeat(&mut self, bodies: &[&StmtSeq], source: &str) {
        let start = self.commands.len();
        loop {
            let before = self.state.clone();
            bodies.iter().for_each(|body| self.sequence(body, source));
            self.state.merge_branch(&before);
            self.state.other_dirs.clone_from(&before.other_dirs);
            if self.state == before || !self.spend(16) {
                break;
            }
            self.commands.truncate(start);
        }
    }

    fn for_loop(&mut self, node: &ForCommand, source: &str) {
        let mut values = Vec::new();
        node.words.iter().flatten().for_each(|word| self.expand(text(source, word.span), &mut values));
        let [shuck_ast::ForTarget { name: Some(name), .. }] = node.targets.as_slice() else {
            return self.not_understood("a loop has no plain variable");
        };
        if values.is_empty() || values.len() > MAX_UNROLLED {
            values.iter().for_each(|value| self.check_subscript(value));
            let is_name =
                !values.is_empty() && !values.iter().any(|v| v.may_be_option() || v.prefix().starts_with('-'));
            values = vec![Word::unknown(&format!("${name}"), is_name)];
        }
        let before = self.state.clone();
        for mut value in values {
            if let Word::Unknown(word) = &mut value {
                word.splits = false;
            }
            self.loop_variable(name, Some(value));
            self.repeat(&[&node.body], source);
        }
        self.state.merge(&before);
    }

    fn loop_variable(&mut self, name: &str, value: Option<Word>) {
        if let Some(effect) = self.assign(name, value, false) {
            self.push(Vec::new(), Role::Syntax, vec![effect]);
        }
    }

    /// Walks the body where it is defined, since a shell that lasts may call it on any later line.
    fn function(&mut self, function: &FunctionDef, source: &str) {
        let (start, before) = (self.commands.len(), self.state.clone());
        self.state.volatile = true;
        self.input = Input::Text(Rc::new(Word::unknown("", false)));
        self.nested(|walker| walker.statement(&function.body, source));
        self.state.merge_branch(&before);
        self.state.volatile = before.volatile || !Rc::ptr_eq(&self.state.variables, &before.variables);
        self.output = None;

        for entry in &function.header.entries {
            let name = text(source, entry.word.span);
            let calls = self.commands[start..].iter().filter(|command| command.program() == Some(name)).count();
            let body = text(source, function.body.span).replace("&&", "").replace("||", "").replace(">&", "");
            let mut effects = vec![Effect::Poisons(format!("define the function {name}"))];
            if calls > 1 && body.contains(['&', '|']) {
                effects.push(Effect::Wrecks("Start processes without end (a fork bomb)".into()));
            }
            Rc::make_mut(&mut self.state.functions).insert(name.to_owned());
            self.push(Vec::new(), Role::Syntax, effects);
        }
    }
}

/// The parts of a chain of these operators, in order, each with the operator before it.
fn chain(statement: &Stmt, operators: [BinaryOp; 2]) -> Vec<(Option<BinaryOp>, &Stmt)> {
    let (mut parts, mut pending) = (Vec::new(), vec![(None, statement)]);
    while let Some((operator, part)) = pending.pop() {
        let whole = std::ptr::eq(part, statement) || part.redirects.is_empty();
        match &part.command {
            Node::Binary(binary) if whole && operators.contains(&binary.op) => {
                pending.extend([(Some(binary.op), &*binary.right), (operator, &*binary.left)]);
            }
            _ => parts.push((operator, part)),
        }
    }
    parts
}
