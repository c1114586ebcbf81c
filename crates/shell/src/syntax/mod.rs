//! A parser for bash's grammar. Words stay as they were written.
//!
//! It is our own because a guard must not crash or stall on any input: this one recurses to a fixed depth and never
//! backtracks. Where bash is obscure it gives an error, and the line counts as not understood.

mod grammar;
mod lexer;

use std::{cell::OnceCell, rc::Rc};

use lexer::Parser;
pub(crate) use lexer::{arithmetic_extent, assignment, is_name_char};

/// A result, or the reason why text was not understood.
pub(crate) type Parsed<T> = Result<T, &'static str>;

pub(crate) const UNCLOSED: &str = "a quote, a substitution or a block is not closed";

pub(crate) type Body<'s> = Vec<List<'s>>;

/// Pipelines joined by `&&` and `||`.
pub(crate) struct List<'s> {
    pub pipelines: Vec<Pipeline<'s>>,
    pub background: bool,
}

pub(crate) struct Pipeline<'s> {
    /// It follows `||`.
    pub on_failure: bool,
    pub statements: Vec<Statement<'s>>,
}

pub(crate) struct Statement<'s> {
    pub node: Node<'s>,
    pub redirects: Vec<Redirect<'s>>,
}

pub(crate) enum Node<'s> {
    Simple {
        prefixes: Vec<&'s str>,
        words: Vec<&'s str>,
    },
    Subshell(Body<'s>),
    Group(Body<'s>),
    /// The first condition, then each later condition and branch.
    If(Body<'s>, Vec<Body<'s>>),
    /// The subject and the patterns, then the branches.
    Case(Vec<&'s str>, Vec<Body<'s>>),
    For {
        name: &'s str,
        words: Vec<&'s str>,
        body: Body<'s>,
    },
    /// `while`, `until`, or `for ((header))`. A condition is part of the body.
    Loop {
        header: &'s str,
        body: Body<'s>,
    },
    Arithmetic(&'s str),
    Test(&'s str),
    Function {
        name: &'s str,
        body: Box<Statement<'s>>,
        text: &'s str,
    },
}

pub(crate) struct Redirect<'s> {
    /// The number or `{name}` before the operator, if any.
    pub descriptor: &'s str,
    pub operator: &'static str,
    pub target: &'s str,
    /// The text of a here-document, which comes later in the source.
    pub document: Option<Rc<OnceCell<String>>>,
}

/// The statements of a script up to its first error, and that error.
pub(crate) fn script(source: &str) -> (Body<'_>, Parsed<()>) {
    let (mut parser, mut body) = (Parser::new(source), Vec::new());
    let result =
        parser.lists(&mut body).and_then(|()| if parser.rest.is_empty() { Ok(()) } else { Err(parser.unexpected()) });
    (body, result)
}

/// The statements of a substitution, given the text after its `(`, and the text after its `)`.
pub(crate) fn substitution(text: &str) -> Parsed<(Body<'_>, &str)> {
    let mut parser = Parser::new(text);
    Ok((parser.substitution()?, parser.rest))
}
