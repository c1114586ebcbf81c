//! Walks the statements of a shell line.

mod builtins;
mod fields;
mod scan;
mod simple;

use std::rc::Rc;

use crate::{
    Command, Effect, Role, Word,
    state::State,
    syntax::{self, Body, List, Node, Statement},
    walker::{Input, Walker},
};

/// A `for` over at most this many words is walked once for each.
const MAX_UNROLLED: usize = 16;

impl Walker<'_> {
    pub fn script(&mut self, source: &str) {
        if !self.spend(source.len() + 16) {
            return;
        }
        let (body, result) = syntax::script(source);
        if let Err(reason) = result {
            self.not_understood(reason);
        } else if source.contains('\0') {
            self.not_understood("it holds a NUL byte");
        }
        // Bash runs the lines before a syntax error.
        self.sequence(&body);
    }

    fn sequence(&mut self, body: &Body<'_>) {
        if body.len() > 1 || body.iter().any(|list| list.pipelines.len() > 1) {
            self.share_input();
        }
        self.nested(|walker| {
            for list in body {
                if list.background { walker.apart(|walker| walker.list(list)) } else { walker.list(list) }
            }
        });
        if body.len() != 1 {
            self.output = None;
        }
    }

    /// When several commands share the input, none knows which part it gets.
    fn share_input(&mut self) {
        if let Input::Text(word) = &self.input
            && let Word::Literal(text) = &**word
        {
            self.input = Input::Text(Rc::new(Word::unknown(text, !text.contains('-'))));
        }
    }

    fn list(&mut self, list: &List<'_>) {
        if let [only] = list.pipelines.as_slice() {
            return self.pipeline(&only.statements);
        }
        // What holds wherever the list may have stopped so far.
        let mut earlier: Option<State> = None;
        for pipeline in &list.pipelines {
            match earlier.as_ref().filter(|_| pipeline.on_failure) {
                Some(earlier) => {
                    self.state.merge(earlier);
                    let before = self.state.clone();
                    self.pipeline(&pipeline.statements);
                    self.state.merge_branch(&before);
                }
                None => self.pipeline(&pipeline.statements),
            }
            earlier.get_or_insert_with(|| self.state.clone()).merge(&self.state);
        }
        if let Some(earlier) = earlier {
            self.state.merge(&earlier);
        }
        self.output = None;
    }

    fn pipeline(&mut self, statements: &[Statement<'_>]) {
        if let [only] = statements {
            return self.statement(only);
        }
        for (at, statement) in statements.iter().enumerate() {
            self.apart(|walker| {
                if at > 0 {
                    walker.input =
                        Input::Text(Rc::new(walker.output.take().unwrap_or_else(|| Word::unknown("", false))));
                }
                walker.statement(statement);
            });
        }
    }

    fn statement(&mut self, statement: &Statement<'_>) {
        if !self.spend(16) {
            return;
        }
        let input = self.input.clone();
        let effects = self.redirections(&statement.redirects);
        if let Node::Simple { prefixes, words } = &statement.node {
            self.simple(prefixes, words, effects);
        } else {
            if !effects.is_empty() {
                self.push(Vec::new(), Role::Syntax, effects);
            }
            self.share_input();
            self.compound(&statement.node);
            self.output = None;
        }
        if statement.redirects.iter().any(simple::moves_output) {
            self.output = None;
        }
        // `exec <<EOF` feeds the commands that follow.
        if self.commands.last().is_none_or(|last| last.program() != Some("exec")) {
            self.input = input;
        }
    }

    fn compound(&mut self, node: &Node<'_>) {
        match node {
            Node::Subshell(body) => self.apart(|walker| walker.sequence(body)),
            Node::Group(body) => self.sequence(body),
            Node::If(condition, branches) => {
                self.sequence(condition);
                branches.iter().for_each(|body| self.branch(body));
            }
            Node::Case(words, branches) => {
                words.iter().for_each(|word| self.loose(word));
                branches.iter().for_each(|body| self.branch(body));
            }
            Node::For { name, words, body } => self.for_loop(name, words, body),
            Node::Loop { header, body } => {
                self.arithmetic(header);
                self.repeat(body);
            }
            Node::Arithmetic(text) => self.arithmetic(text),
            Node::Test(text) => self.loose(text),
            Node::Function { name, body, text } => self.function(name, body, text),
            Node::Simple { .. } => {}
        }
        if matches!(node, Node::Case(..) | Node::Arithmetic(_) | Node::Test(_)) {
            self.push(Vec::new(), Role::Syntax, Vec::new());
        }
    }

    /// Walks statements that may or may not run.
    fn branch(&mut self, body: &Body<'_>) {
        let before = self.state.clone();
        self.sequence(body);
        self.state.merge_branch(&before);
    }

    /// Walks a loop until another pass would start from the same state.
    fn repeat(&mut self, body: &Body<'_>) {
        let start = self.commands.len();
        loop {
            let before = self.state.clone();
            self.sequence(body);
            // A pass that is cut short may leave any value that the body assigns.
            let leaves = |command: &Command| matches!(command.program(), Some("break" | "continue"));
            if !Rc::ptr_eq(&self.state.variables, &before.variables) && self.commands[start..].iter().any(leaves) {
                self.state.forget_variables();
            }
            self.state.merge_branch(&before);
            self.state.other_dirs.clone_from(&before.other_dirs);
            if self.state == before || !self.spend(16) {
                break;
            }
            self.commands.truncate(start);
        }
    }

    fn for_loop(&mut self, name: &str, words: &[&str], body: &Body<'_>) {
        let mut values = Vec::new();
        words.iter().for_each(|word| self.expand(word, &mut values));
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
            self.repeat(body);
        }
        self.state.merge(&before);
    }

    fn loop_variable(&mut self, name: &str, value: Option<Word>) {
        if let Some(effect) = self.assign(name, value, false) {
            self.push(Vec::new(), Role::Syntax, vec![effect]);
        }
    }

    /// Walks the body where it is defined, since a shell that lasts may call it on any later line.
    fn function(&mut self, name: &str, body: &Statement<'_>, text: &str) {
        let (start, before) = (self.commands.len(), self.state.clone());
        self.state.volatile = true;
        self.input = Input::Text(Rc::new(Word::unknown("", false)));
        self.nested(|walker| walker.statement(body));
        self.state.merge_branch(&before);
        self.state.volatile = before.volatile || !Rc::ptr_eq(&self.state.variables, &before.variables);
        self.output = None;

        let calls = self.commands[start..].iter().filter(|command| command.program() == Some(name)).count();
        let mut effects = vec![Effect::Poisons(format!("define the function {name}"))];
        if calls > 1 && text.replace("&&", "").replace("||", "").replace(">&", "").contains(['&', '|']) {
            effects.push(Effect::Wrecks("Start processes without end (a fork bomb)".into()));
        }
        self.spend(32 * self.state.functions.len());
        Rc::make_mut(&mut self.state.functions).insert(name.to_owned());
        self.push(Vec::new(), Role::Syntax, effects);
    }
}
