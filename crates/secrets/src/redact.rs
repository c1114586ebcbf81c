//! Taking secrets out of text that is about to be stored or shown.

use std::borrow::Cow;
use std::ops::Range;

use crate::names::{is_boolean, is_name_char, is_secret_key, trailing_name};
use crate::{find_token, known, url};

/// What stands in place of a secret.
pub const REDACTED: &str = "[redacted]";

/// `text` without known values, well-known tokens, URL passwords, authorization headers, or values given to secret names.
///
/// Shell syntax is never taken for a value, so a command cannot hide in a record behind `TOKEN=`.
pub fn redact(text: &str) -> Cow<'_, str> {
    without(text, tokens(text).chain(url_passwords(text)).chain(named_values(text)).chain(known::spans(text)).collect())
}

/// `text` without known values and well-known tokens. It is for a tool's result, where `password=x` may be source code.
pub fn redact_certain(text: &str) -> Cow<'_, str> {
    without(text, tokens(text).chain(known::spans(text)).collect())
}

fn without(text: &str, mut spans: Vec<Range<usize>>) -> Cow<'_, str> {
    if spans.is_empty() {
        return Cow::Borrowed(text);
    }
    spans.sort_by_key(|span| span.start);
    let mut redacted = String::with_capacity(text.len());
    let mut copied = 0;
    for span in spans {
        if span.start >= copied {
            redacted.extend([&text[copied..span.start], REDACTED]);
        }
        copied = copied.max(span.end);
    }
    Cow::Owned(redacted + &text[copied..])
}

fn tokens(text: &str) -> impl Iterator<Item = Range<usize>> {
    const OVERLAP: usize = 128;
    let mut from = 0;
    std::iter::from_fn(move || {
        let found = find_token(&text[from..])?.span;
        let span = from + found.start..from + found.end;
        // A token's end may have swallowed the start of the next.
        from = span.end.saturating_sub(OVERLAP).max(span.start + 1);
        Some(span)
    })
}

/// A user name with no password is usually a token.
fn url_passwords(text: &str) -> impl Iterator<Item = Range<usize>> {
    let password = |span: Range<usize>| span.start + text[span.clone()].find(':').map_or(0, |at| at + 1)..span.end;
    url::user_infos(text.as_bytes()).map(password).filter(|span| is_literal(&text[span.clone()]))
}

/// The values in `NAME=value`, `--name value`, `"name": "value"` and `Header-Name: value`.
fn named_values(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut done = 0;
    memchr::memchr3_iter(b'=', b':', b' ', text.as_bytes()).filter_map(move |at| {
        if at < done {
            return None;
        }
        let span = value_after(text, at)?;
        let value = &text[span.clone()];
        done = span.end;
        (is_literal(value) && !is_boolean(value)).then_some(span)
    })
}

/// The span of the value after the separator at `at`, if the name before it is a secret's.
fn value_after(text: &str, at: usize) -> Option<Range<usize>> {
    let before = text[..at].strip_suffix(['"', '\'']).unwrap_or(&text[..at]);
    let is_quoted = before.len() < at;
    let name = trailing_name(before);
    let skip_spaces = |from: usize| text.len() - text[from..].trim_start_matches(' ').len();
    match text.as_bytes()[at] {
        b'=' => is_secret_key(name).then(|| word(text, at + 1)),
        b':' if is_quoted => is_secret_key(name).then(|| word(text, skip_spaces(at + 1))),
        b':' if is_header(name) => {
            let first = word(text, skip_spaces(at + 1));
            let is_scheme = ["basic", "bearer", "token"].iter().any(|s| text[first.clone()].eq_ignore_ascii_case(s));
            Some(if is_scheme { word(text, skip_spaces(first.end)) } else { first })
        }
        b' ' if matches!(name, "-u" | "--user") => {
            let login = word(text, skip_spaces(at));
            let (user, password) = text[login.clone()].split_once(':')?;
            let is_other = password.starts_with("//") || password.bytes().all(|byte| byte.is_ascii_digit());
            (!is_other).then_some(login.start + user.len() + 1..login.end)
        }
        // toprope's own advice names a secret, and does not give one.
        b' ' if before.ends_with("run again with --secret") => None,
        b' ' if is_secret_option(name) => {
            Some(word(text, skip_spaces(at))).filter(|span| !text[span.clone()].starts_with('-'))
        }
        _ => None,
    }
}

fn is_header(name: &str) -> bool {
    name.eq_ignore_ascii_case("authorization")
        || name.eq_ignore_ascii_case("cookie")
        || (name.contains('-') && name.starts_with(char::is_alphabetic) && is_secret_key(name))
}

/// Only the last word counts here, as an option such as `--private` or `--no-auth` takes no value.
fn is_secret_option(name: &str) -> bool {
    let last = name.rsplit('-').next().unwrap_or(name);
    name.starts_with("--") && !name.starts_with("--no-") && last != "private" && is_secret_key(last)
}

/// The word at `start`, or the inside of the quotes there.
fn word(text: &str, start: usize) -> Range<usize> {
    let rest = &text[start..];
    if let Some(quote) = rest.chars().next().filter(|c| matches!(c, '"' | '\''))
        // After `"NAME=` a quote closes a string. Taken to open one, it would hide the commands that follow.
        && !rest[1..].starts_with([' ', ';', '&', '|', ')', '\n'])
        && let Some(len) = closing(&rest[1..], quote)
    {
        return start + 1..start + 1 + len;
    }
    let is_end = |c: char| !is_name_char(c) && (c.is_whitespace() || "\"'`;&|<>()".contains(c));
    let len = rest.find(is_end).unwrap_or(rest.len());
    start..start + rest[..len].trim_end_matches('$').len()
}

fn closing(text: &str, quote: char) -> Option<usize> {
    text.match_indices(quote).map(|(at, _)| at).find(|&at| quote == '\'' || !text[..at].ends_with('\\'))
}

/// Whether a value is given here, and not taken from a variable or a command.
fn is_literal(value: &str) -> bool {
    let variable = value.strip_prefix('$').map(|name| name.trim_matches(['{', '}']));
    let is_variable = variable.is_some_and(|name| name.bytes().all(|b| b.is_ascii_uppercase() || b == b'_'));
    !value.is_empty() && !is_variable && !value.contains("$(") && !value.contains('`')
}
