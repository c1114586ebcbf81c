//! Text with places for inputs, and the places in an argv where none may stand.

use serde_json::{Map, Value};

use super::is_list;
use crate::rule::base_name;

/// Their first operand, and the value of an option such as `-c`, is a program's text or name.
const INTERPRETERS: [&str; 21] = [
    "sh", "ash", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish", "pwsh", "python", "node", "deno", "bun", "perl",
    "ruby", "php", "lua", "awk", "gawk", "sed",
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

/// The first word in which an input would be more than data, and why.
pub(crate) fn misplaced(argv: &[Template], inputs: &Map<String, Value>) -> Option<(usize, &'static str)> {
    let (mut joined, mut interpreted, mut code_is_next, mut follows_code) = (false, false, false, false);
    for (at, word) in argv.iter().enumerate() {
        let (start, has_input) = (word.start(), word.inputs().next().is_some());
        let is_option = start.starts_with(['-', '+']);
        let why = match () {
            _ if !has_input => "",
            _ if at == 0 => "an input cannot choose the program",
            _ if is_option && !start.contains('=') => "an input here could choose an option",
            _ if joined || code_is_next => "an input here would be read as code",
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
        let is_interpreter = !has_input && !follows_code && INTERPRETERS.contains(&program);
        follows_code = code_is_next && !is_option;
        let takes_code = matches!(start, "--eval" | "--command" | "--print" | "--expression")
            || (!start.starts_with("--") && start.ends_with(['c', 'e']));
        // After `sh -c LINE --` or `python script.py`, the rest is the script's.
        code_is_next = is_interpreter || (is_option && (code_is_next || (interpreted && takes_code)));
        interpreted |= is_interpreter;
        joined |= !has_input && JOINERS.contains(&program);
    }
    None
}
