//! Text with places for inputs, and the places in an argv where none may stand.

use serde_json::{Map, Value};

use super::is_list;
use crate::rule::base_name;

/// Their first operand, and the value of an option such as `-c`, is a program's text or name. Each has its names, the
/// options whose value is not that operand, and those that bring code even after it.
const INTERPRETERS: [(&str, &str, &str); 9] = [
    ("sh ash bash dash zsh ksh csh tcsh fish pwsh", "-o -O --rcfile --init-file", ""),
    ("python pypy", "-W -X", ""),
    (
        "node nodejs deno bun tsx ts-node",
        "-r -C --require --import --loader --conditions --env-file --config --cwd",
        "",
    ),
    ("perl", "-I", ""),
    ("ruby", "-I -r -C -E", ""),
    ("php", "-d -c", ""),
    ("lua luajit", "-l", ""),
    ("awk gawk mawk nawk", "-F -v --field-separator --assign", "-f --file --source"),
    ("sed gsed", "-l --line-length", "-f --file --expression"),
];
/// They hand all of their operands to a shell.
const JOINERS: [&str; 5] = ["ssh", "su", "eval", "watch", "parallel"];

#[derive(Debug, Clone, PartialEq, Eq)]
enum Piece {
    Text(String),
    Input(String),
}

/// `{name}` stands for an input. Any other brace is text.
#[derive(Debug, Clone)]
pub(crate) struct Template(Vec<Piece>);

impl Template {
    pub fn parse(mut text: &str, inputs: &Map<String, Value>) -> Result<Self, String> {
        let is_name = |name: &&str| {
            name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
        };
        let (mut pieces, mut plain) = (Vec::new(), String::new());
        while let Some((before, rest)) = text.split_once('{') {
            plain.push_str(before);
            match rest.split_once('}').filter(|(name, _)| is_name(name)) {
                Some((name, after)) if inputs.contains_key(name) => {
                    pieces.extend([Piece::Text(std::mem::take(&mut plain)), Piece::Input(name.into())]);
                    text = after;
                }
                // `${HOME}` and `%{http_code}` are some other program's.
                Some((name, _)) if !before.ends_with(['$', '%', '@', '^']) => {
                    return Err(format!("the tool has no input `{name}`"));
                }
                _ => {
                    plain.push('{');
                    text = rest;
                }
            }
        }
        pieces.push(Piece::Text(plain + text));
        pieces.retain(|piece| *piece != Piece::Text(String::new()));
        Ok(Self(pieces))
    }

    pub fn inputs(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Input(name) => Some(name.as_str()),
            Piece::Text(_) => None,
        })
    }

    /// The text before its first input.
    pub fn start(&self) -> &str {
        match self.0.first() {
            Some(Piece::Text(text)) => text,
            _ => "",
        }
    }

    /// The input that it consists of, if it is no more than that.
    pub fn sole_input(&self) -> Option<&str> {
        self.inputs().next().filter(|_| self.0.len() == 1)
    }

    pub fn fill(&self, value: impl Fn(&str) -> String) -> String {
        let text = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Input(name) => value(name),
        };
        self.0.iter().map(text).collect()
    }
}

/// Whether `word` is one of these options, or a cluster such as `-euo` that ends in one.
fn is_among(options: &str, word: &str) -> bool {
    let ends_in = |option: &str| option.len() == 2 && !word.starts_with("--") && word.ends_with(&option[1..]);
    word.starts_with(['-', '+']) && options.split_whitespace().any(|option| option == word || ends_in(option))
}

/// The first word in which an input would be more than data, and why.
pub(crate) fn misplaced(argv: &[Template], inputs: &Map<String, Value>) -> Option<(usize, &'static str)> {
    let (mut joined, mut interpreted, mut code_is_next, mut follows_code) = (false, false, false, false);
    let (mut with_values, mut with_code, mut previous) = ("", "", "");
    for (at, word) in argv.iter().enumerate() {
        let (start, has_input) = (word.start(), word.inputs().next().is_some());
        let is_option = start.starts_with(['-', '+']);
        let why = match () {
            _ if !has_input => "",
            _ if at == 0 => "an input cannot choose the program",
            _ if is_option && !start.contains('=') => "an input here could choose an option",
            _ if joined || code_is_next || start.split_once('=').is_some_and(|(name, _)| is_among(with_code, name)) => {
                "an input here would be read as code"
            }
            _ if word.sole_input().is_none() && word.inputs().any(|name| is_list(&inputs[name])) => {
                "a list must be a word of its own"
            }
            _ => "",
        };
        if !why.is_empty() {
            return Some((at, why));
        }
        let program = base_name(start).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        // In `sh -c LINE sh`, the last word only names the line.
        let interpreter = INTERPRETERS.iter().find(|(names, ..)| names.split(' ').any(|name| name == program));
        let interpreter = interpreter.filter(|_| !has_input && !follows_code);
        let is_interpreter = interpreter.is_some();
        let is_subcommand = matches!((base_name(previous), start), ("deno" | "bun", "run" | "x" | "exec" | "task"));
        let precedes_code = code_is_next && (is_option || is_subcommand || is_among(with_values, previous));
        follows_code = code_is_next && !precedes_code;
        let takes_code = matches!(start, "--eval" | "--command" | "--print" | "--expression")
            || is_among(with_code, start)
            || (!start.starts_with("--") && start.ends_with(['c', 'e']));
        // After `sh -c LINE --` or `python script.py`, the rest is the script's.
        code_is_next = is_interpreter || precedes_code || (is_option && interpreted && takes_code);
        if let Some((_, values, code)) = interpreter {
            (with_values, with_code) = (values, code);
        }
        previous = start;
        interpreted |= is_interpreter;
        joined |= !has_input && JOINERS.contains(&program);
    }
    None
}
