//! Codex's `.rules` files. They are Starlark programs: calls with literal arguments are read, and nothing is run.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::Import;
use crate::Verdict;
use crate::diagnostic::{Diagnostic, Source};
use crate::rule::quoted;

/// The most rules that one pattern's alternatives may become.
const ALTERNATIVES: usize = 1000;

pub fn read(import: &mut Import, source: &Arc<Source>) -> Result<(), Diagnostic> {
    let statements = statements(source.text()).map_err(|at| source.at(at..at + 1).error("this is never closed"))?;
    for Statement { start, json } in statements {
        let line = source.at(start..start).line();
        let arguments =
            json.strip_prefix(r#""prefix_rule"{"#).and_then(|rest| serde_json::from_str(&format!("{{{rest}")).ok());
        if let Err(why) = arguments
            .ok_or("only `prefix_rule` with literal arguments is read")
            .and_then(|arguments| rule(import, arguments, line))
        {
            let first = source.text()[start..].lines().next().unwrap_or_default();
            import.lose(format!("line {line}, `{}`: {why}", first.trim()));
        }
    }
    Ok(())
}

fn rule(import: &mut Import, mut arguments: Map<String, Value>, line: usize) -> Result<(), &'static str> {
    let verdict = match arguments.remove("decision").as_ref().map_or(Some("allow"), Value::as_str) {
        Some("allow") => Verdict::Allow,
        Some("prompt") => Verdict::Ask,
        Some("forbidden") => Verdict::Deny,
        _ => return Err("its decision is unknown"),
    };
    let pattern = arguments.remove("pattern");
    let mut prefixes = vec![Vec::new()];
    for position in
        pattern.as_ref().and_then(Value::as_array).filter(|words| !words.is_empty()).ok_or("it has no pattern")?
    {
        let choices = position.as_array().map_or(std::slice::from_ref(position), Vec::as_slice);
        let choices: Vec<&str> =
            choices.iter().map(Value::as_str).collect::<Option<_>>().ok_or("its pattern is not made of words")?;
        if verdict == Verdict::Allow && choices.iter().any(|word| word.contains('*')) {
            return Err("its `*` would become a wildcard");
        }
        if prefixes.len() * choices.len() > ALTERNATIVES {
            return Err("it has too many alternatives");
        }
        prefixes = prefixes
            .iter()
            .flat_map(|prefix| choices.iter().map(move |word| [prefix, &[*word][..]].concat()))
            .collect();
    }
    prefixes.into_iter().for_each(|words| import.rule(verdict, format!("Bash({}:*)", quoted(words))));
    if !arguments.is_empty() {
        let keys: Vec<_> = arguments.keys().map(|key| format!("`{key}`")).collect();
        import.lose(format!("{} on line {line}; the rule itself carried over", keys.join(", ")));
    }
    Ok(())
}

/// A top-level statement, respelt so that a call's keyword arguments read as a JSON object.
struct Statement {
    start: usize,
    json: String,
}

/// Splits a file into statements, or gives the position of a quote or bracket that is never closed.
fn statements(text: &str) -> Result<Vec<Statement>, usize> {
    let mut done = Vec::new();
    let mut current: Option<Statement> = None;
    let mut open = Vec::new();
    let mut at = 0;
    while let Some(c) = text[at..].chars().next() {
        let rest = &text[at..];
        let is_name = |c: char| c.is_alphanumeric() || c == '_';
        let (length, token) = match c {
            '#' => (rest.find('\n').unwrap_or(rest.len()), String::new()),
            '\'' | '"' => string(rest).ok_or(at)?,
            '(' | '[' | '{' => {
                open.push(at);
                (1, if c == '[' { "[" } else { "{" }.into())
            }
            ')' | ']' | '}' => {
                open.pop();
                if let Some(statement) = current.as_mut().filter(|statement| statement.json.ends_with(',')) {
                    statement.json.pop();
                }
                (1, if c == ']' { "]" } else { "}" }.into())
            }
            '=' => (1, ":".into()),
            // An indented line belongs to the loop or function above it.
            '\n' if open.is_empty() && !rest[1..].starts_with([' ', '\t', '\r', '\n', '#']) => {
                done.extend(current.take());
                (1, String::new())
            }
            _ if c.is_whitespace() => (c.len_utf8(), String::new()),
            _ if is_name(c) => {
                let (name, after) = rest.split_at(rest.find(|c| !is_name(c)).unwrap_or(rest.len()));
                // A variable stays bare, which is no JSON.
                let is_label = after.trim_start().starts_with(['=', '(']);
                (name.len(), if is_label { format!("\"{name}\"") } else { format!("?{name}") })
            }
            _ => (c.len_utf8(), c.into()),
        };
        if !token.is_empty() {
            current.get_or_insert(Statement { start: at, json: String::new() }).json.push_str(&token);
        }
        at += length;
    }
    done.extend(current);
    open.first().map_or(Ok(done), |at| Err(*at))
}

/// The length of the string literal that `text` starts with, and its JSON.
fn string(text: &str) -> Option<(usize, String)> {
    let quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| text.starts_with(quote))?;
    let mut json = String::from('"');
    let mut characters = text.char_indices().skip(quote.len());
    while let Some((at, c)) = characters.next() {
        match c {
            _ if text[at..].starts_with(quote) => return Some((at + quote.len(), json + "\"")),
            '\\' => match characters.next()?.1 {
                '\'' => json.push('\''),
                escaped => json.extend(['\\', escaped]),
            },
            '"' | '\n' | '\r' | '\t' => json.extend(c.escape_default()),
            _ => json.push(c),
        }
    }
    None
}
