//! Env files. The copy is written afresh from the assignments, so comments and stray lines cannot pass.

use super::{MASK, Masked, value};
use crate::find_token;
use crate::names::{is_name_char, looks_random};

struct Assignment<'a> {
    exported: bool,
    key: &'a str,
    quote: Option<char>,
    /// `None` if parsers would disagree about it.
    value: Option<&'a str>,
}

pub fn mask(text: &str, revealed: &[String]) -> Masked {
    let mut masked = Masked::notice();
    let mut rest = text;
    while !rest.is_empty() {
        let Some(Assignment { exported, key, quote, value }) = next_assignment(&mut rest) else { continue };
        let export = if exported { "export " } else { "" };
        if let Some(value) = value.filter(|value| revealed.iter().any(|name| name == key) && !value.ends_with('\\')) {
            let quote = quote.map(String::from).unwrap_or_default();
            masked.content.extend(format!("{export}{key}={quote}{value}{quote}\n").bytes());
            continue;
        }
        let shown = value.map_or(MASK.into(), |value| value::mask(key, value));
        if Some(&*shown) != value {
            masked.add_key(key);
        }
        let quote = match quote {
            Some('\'') => "'",
            _ if shown.contains([' ', '&', '*', '?', '[']) => "\"",
            _ => "",
        };
        masked.content.extend(format!("{export}{key}={quote}{shown}{quote}\n").bytes());
    }
    masked
}

/// Whether an `.envrc` has only direnv's own commands, with plain arguments, and settings that need no mask.
pub fn is_plain_envrc(content: &[u8]) -> bool {
    const COMMANDS: [&str; 9] = [
        "use",
        "layout",
        "dotenv",
        "dotenv_if_exists",
        "source_env",
        "source_env_if_exists",
        "source_up",
        "watch_file",
        "PATH_add",
    ];
    let is_plain = |line: &str| {
        let is_command = line.split_whitespace().next().is_none_or(|word| COMMANDS.contains(&word));
        let is_words = line.chars().all(|c| c.is_ascii_alphanumeric() || " \t._/#-".contains(c));
        let is_setting = || !line.contains('#') && mask(line, &[]).content.ends_with(format!("\n{line}\n").as_bytes());
        (is_command && is_words && !looks_random(line) && find_token(line).is_none()) || is_setting()
    };
    str::from_utf8(content).is_ok_and(|text| text.trim_start_matches('\u{feff}').lines().map(str::trim).all(is_plain))
}

/// Takes one line off `rest`, or as many as its value spans.
fn next_assignment<'a>(rest: &mut &'a str) -> Option<Assignment<'a>> {
    let start = rest.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    *rest = start;
    let line = take_line(rest);
    let unexported = line.strip_prefix("export").filter(|after| after.starts_with([' ', '\t']));
    let named = unexported.unwrap_or(line).trim_start();
    let (key, after) = named.split_at(named.find(|c| !is_name_char(c)).unwrap_or(named.len()));
    // Some parsers also take `KEY: value`, but so does prose.
    let is_upper = !key.contains(|c: char| c.is_ascii_lowercase());
    let raw = after.trim_start().strip_prefix('=').or_else(|| after.strip_prefix(": ").filter(|_| is_upper));
    let Some(raw) = raw.map(str::trim_start) else {
        skip_continuation(line, rest);
        return None;
    };

    let quote = raw.chars().next().filter(|c| matches!(c, '"' | '\'' | '`'));
    let value = if let Some(quote) = quote {
        let inside = &start[line.len() - raw.len() + 1..];
        closing(inside, quote).and_then(|end| {
            *rest = &inside[end + 1..];
            let trailer = take_line(rest).trim_start();
            (trailer.is_empty() || trailer.starts_with('#')).then_some(&inside[..end])
        })
    } else {
        skip_continuation(line, rest);
        let is_comment = |&(at, _): &(usize, &str)| raw[..at].ends_with([' ', '\t']);
        let is_blank = raw.starts_with('#') && after.contains("= ");
        let end = if is_blank { 0 } else { raw.match_indices('#').find(is_comment).map_or(raw.len(), |(at, _)| at) };
        Some(raw[..end].trim_end())
    };
    is_key(key, raw).then_some(Assignment { exported: unexported.is_some(), key, quote, value })
}

/// The last line of a pasted key or token, with its padding, looks like an assignment.
fn is_key(key: &str, raw_value: &str) -> bool {
    let is_mixed_case = key.contains(char::is_lowercase) && key.contains(char::is_uppercase);
    let is_padding = raw_value.trim_matches(['=', '"', '\'', ' ']).is_empty() && !matches!(raw_value, "\"\"" | "''");
    key.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && !looks_random(key)
        && find_token(key).is_none()
        && !(is_padding && (is_mixed_case || raw_value.starts_with('=')))
}

fn take_line<'a>(rest: &mut &'a str) -> &'a str {
    let (line, after) = rest.split_once(['\n', '\r']).unwrap_or((rest, ""));
    *rest = after.strip_prefix('\n').unwrap_or(after);
    line
}

/// Skips the rest of an unquoted PEM block, or of a line that a backslash continues.
fn skip_continuation<'a>(mut line: &'a str, rest: &mut &'a str) {
    if line.starts_with('#') {
        return;
    }
    if line.contains("-----BEGIN") {
        // Base64 has no underscore, and a value after its `=`, so a block that was cut short ends at an assignment.
        let assigns = |text: &str| {
            let next = text.split(['\n', '\r']).next().and_then(|line| line.split_once('='));
            next.is_some_and(|(key, value)| key.contains('_') || value.contains(char::is_alphanumeric))
        };
        while !line.contains("-----END") && !rest.is_empty() && !assigns(rest) {
            line = take_line(rest);
        }
    }
    while line.ends_with('\\') {
        line = take_line(rest);
    }
}

fn closing(inside: &str, quote: char) -> Option<usize> {
    let is_escaped = |at: usize| inside[..at].bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1;
    inside.match_indices(quote).map(|(at, _)| at).find(|&at| quote == '\'' || !is_escaped(at))
}
