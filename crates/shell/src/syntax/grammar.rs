//! Lists, pipelines and commands.

use super::{Body, List, Node, Parsed, Parser, Pipeline, Statement, arithmetic_extent, assignment, is_name_char};

fn ends_block(word: &str) -> bool {
    matches!(word, "then" | "elif" | "else" | "fi" | "do" | "done" | "esac" | "}")
}

pub(super) fn is_keyword(word: &str) -> bool {
    ends_block(word)
        || matches!(word, "if" | "while" | "until" | "for" | "case" | "function" | "{" | "[[")
        || matches!(word, "!" | "time" | "select" | "coproc" | "in" | "]]")
}

impl<'s> Parser<'s> {
    /// Parses lists until something comes that cannot start one.
    pub(super) fn lists(&mut self, body: &mut Body<'s>) -> Parsed<()> {
        self.nested(|parser| {
            loop {
                parser.line_breaks()?;
                if parser.rest.is_empty() || parser.rest.starts_with([')', ';']) || ends_block(parser.peek()) {
                    return Ok(());
                }
                let pipelines = parser.pipelines()?;
                let background = parser.operator("&")?;
                body.push(List { pipelines, background });
                let ends_branch = parser.rest.starts_with(";;") || parser.rest.starts_with(";&");
                if parser.drops_semicolons && !ends_branch && parser.rest.starts_with(';') {
                    return Err("a `;` follows a here-document in a substitution");
                }
                if !background && (ends_branch || !(parser.operator(";")? || parser.rest.starts_with('\n'))) {
                    return Ok(());
                }
            }
        })
    }

    fn body(&mut self) -> Parsed<Body<'s>> {
        let mut body = Vec::new();
        self.lists(&mut body)?;
        if body.is_empty() { Err(self.unexpected()) } else { Ok(body) }
    }

    fn require(&self, found: bool) -> Parsed<()> {
        if found { Ok(()) } else { Err(self.unexpected()) }
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        let found = if token == ")" { self.operator(token)? } else { self.keyword(token) };
        self.require(found)
    }

    fn body_until(&mut self, end: &str) -> Parsed<Body<'s>> {
        let body = self.body()?;
        self.expect(end)?;
        Ok(body)
    }

    fn required_word(&mut self) -> Parsed<&'s str> {
        self.word()?.ok_or_else(|| self.unexpected())
    }

    fn pipelines(&mut self) -> Parsed<Vec<Pipeline<'s>>> {
        let (mut pipelines, mut on_failure) = (Vec::new(), false);
        loop {
            loop {
                if self.keyword("time") {
                    self.keyword("-p");
                    self.keyword("--");
                } else if !self.keyword("!") {
                    break;
                }
            }
            let mut statements = vec![self.statement()?];
            while !self.rest.starts_with("||") && (self.operator("|&")? || self.operator("|")?) {
                self.line_breaks()?;
                statements.push(self.statement()?);
            }
            pipelines.push(Pipeline { on_failure, statements });
            on_failure = self.operator("||")?;
            if !on_failure && !self.operator("&&")? {
                return Ok(pipelines);
            }
            self.line_breaks()?;
        }
    }

    /// Parses one command and the blanks after it.
    fn statement(&mut self) -> Parsed<Statement<'s>> {
        let Some(node) = self.compound()? else { return self.simple() };
        let mut redirects = Vec::new();
        while let Some(redirect) = self.redirect()? {
            redirects.push(redirect);
        }
        Ok(Statement { node, redirects })
    }

    fn simple(&mut self) -> Parsed<Statement<'s>> {
        let (mut prefixes, mut words, mut redirects) = (Vec::new(), Vec::with_capacity(8), Vec::new());
        loop {
            if let Some(redirect) = self.redirect()? {
                redirects.push(redirect);
                continue;
            }
            let Some(word) = self.word()? else { break };
            self.check_unsplit(word, words.is_empty())?;
            if !words.is_empty() {
                words.push(word);
            } else if assignment(word).is_some() {
                prefixes.push(word);
            } else if word.trim_start_matches(is_name_char).starts_with('[') && word != "[" {
                return Err("a subscript is not closed");
            } else {
                words.push(word);
            }
        }
        let is_bare = prefixes.is_empty() && redirects.is_empty();
        if let ([name], true) = (words.as_slice(), is_bare && self.rest.starts_with('(')) {
            return Ok(Statement { node: self.function(name)?, redirects });
        }
        self.require(!is_bare || !words.is_empty())?;
        Ok(Statement { node: Node::Simple { prefixes, words }, redirects })
    }

    fn function(&mut self, name: &'s str) -> Parsed<Node<'s>> {
        if self.operator("(")? {
            self.expect(")")?;
        }
        self.line_breaks()?;
        let start = self.rest;
        let body = self.nested(Self::statement)?;
        self.require(!matches!(body.node, Node::Simple { .. }))?;
        Ok(Node::Function { name, body: Box::new(body), text: self.since(start) })
    }

    fn compound(&mut self) -> Parsed<Option<Node<'s>>> {
        let keyword = self.peek();
        if let Some((inner, rest)) = arithmetic_extent(self.rest) {
            self.rest = rest;
            return Ok(Some(Node::Arithmetic(inner)));
        } else if self.operator("(")? {
            return Ok(Some(Node::Subshell(self.body_until(")")?)));
        } else if !is_keyword(keyword) || keyword == "time" {
            // After a pipe, `time` is a program.
            return Ok(None);
        }
        self.advance(keyword.len());
        Ok(Some(match keyword {
            "{" => Node::Group(self.body_until("}")?),
            "if" => self.conditional()?,
            "while" | "until" => {
                let mut body = self.body_until("do")?;
                body.extend(self.body_until("done")?);
                Node::Loop { header: "", body }
            }
            "for" => self.for_loop()?,
            "case" => self.case()?,
            "[[" => self.test()?,
            "function" => self.required_word().and_then(|name| self.function(name))?,
            "select" | "coproc" => return Err("it uses `select` or `coproc`"),
            _ => return Err("a keyword is out of place"),
        }))
    }

    fn conditional(&mut self) -> Parsed<Node<'s>> {
        let (condition, mut branches) = (self.body_until("then")?, vec![self.body()?]);
        while self.keyword("elif") {
            branches.extend([self.body_until("then")?, self.body()?]);
        }
        if self.keyword("else") {
            branches.push(self.body()?);
        }
        self.expect("fi")?;
        Ok(Node::If(condition, branches))
    }

    fn for_loop(&mut self) -> Parsed<Node<'s>> {
        self.blanks();
        if let Some((header, rest)) = arithmetic_extent(self.rest) {
            self.rest = rest;
            return Ok(Node::Loop { header, body: self.loop_body()? });
        }
        let (name, mut words) = (self.required_word()?, Vec::new());
        self.require(name.chars().all(is_name_char))?;
        self.line_breaks()?;
        if self.keyword("in") {
            while let Some(word) = self.word()? {
                words.push(word);
            }
        }
        Ok(Node::For { name, words, body: self.loop_body()? })
    }

    fn loop_body(&mut self) -> Parsed<Body<'s>> {
        self.operator(";")?;
        self.line_breaks()?;
        self.expect("do")?;
        self.body_until("done")
    }

    fn case(&mut self) -> Parsed<Node<'s>> {
        let (mut words, mut branches) = (vec![self.required_word()?], Vec::new());
        self.line_breaks()?;
        self.expect("in")?;
        loop {
            self.line_breaks()?;
            if self.keyword("esac") {
                return Ok(Node::Case(words, branches));
            }
            self.operator("(")?;
            words.push(self.required_word()?);
            while self.operator("|")? {
                words.push(self.required_word()?);
            }
            self.expect(")")?;
            let mut branch = Vec::new();
            self.lists(&mut branch)?;
            branches.push(branch);
            let ended = self.operator(";;&")? || self.operator(";;")? || self.operator(";&")? || self.peek() == "esac";
            self.require(ended)?;
        }
    }

    fn test(&mut self) -> Parsed<Node<'s>> {
        let start = self.rest;
        while self.peek() != "]]" {
            if self.word()?.is_none() {
                self.require(self.rest.starts_with(['(', ')', '&', '|', '<', '>', '\n']))?;
                if self.rest.starts_with('\n') { self.line_breaks()? } else { self.advance(1) }
            }
        }
        let text = self.since(start);
        self.advance(2);
        Ok(Node::Test(text))
    }
}
