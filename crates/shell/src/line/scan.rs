//! Reads quotes and expansions from source text, and walks every command substitution in it.

use std::borrow::Cow;

use crate::{
    Word,
    syntax::{self, Parsed, UNCLOSED, arithmetic_extent, is_name_char},
    walker::{Input, Walker},
};

/// A run of a word's text.
#[derive(Clone)]
pub(super) enum Piece<'a> {
    /// Unquoted. A brace or a comma is a piece of its own.
    Bare(&'a str),
    Quoted(Cow<'a, str>),
    Value {
        value: Word,
        quoted: bool,
    },
}

/// Where text stands, which decides what is special in it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Word,
    /// Text that is no argument, such as a test or a pattern, and may hold spaces and operators.
    Loose,
    DoubleQuotes,
    HereDocument,
    /// Between `${` and `}`.
    Parameter {
        quoted: bool,
    },
}

const TOO_MUCH: &str = "it passes a limit";

impl Walker<'_> {
    /// The pieces of `text`. If it cannot be read, that is reported and it counts as unknown.
    pub(super) fn pieces<'s>(&mut self, text: &'s str, place: Place) -> Vec<Piece<'s>> {
        let mut pieces = Vec::new();
        if let Err(reason) = self.scan(text, place, &mut pieces) {
            self.not_understood(reason);
            return vec![Piece::Value { value: Word::unknown(text, false), quoted: false }];
        }
        pieces
    }

    /// Walks the substitutions of text that is no argument.
    pub(super) fn loose(&mut self, text: &str) {
        self.spend(text.len());
        let pieces = self.pieces(text, Place::Loose);
        self.check_evaluated(&pieces);
    }

    pub(super) fn arithmetic(&mut self, text: &str) {
        // Quotes do not stop a substitution here.
        self.spend(text.len());
        let pieces = self.pieces(text, Place::HereDocument);
        self.check_evaluated(&pieces);
        if text.contains('=') || text.contains("++") || text.contains("--") {
            self.forget_named(text);
        }
    }

    pub(super) fn forget_named(&mut self, text: &str) {
        for name in text.split(|c: char| !is_name_char(c)).filter(|name| name.starts_with(|c: char| !c.is_numeric())) {
            self.loop_variable(name, Some(Word::unknown(&format!("${name}"), true)));
        }
    }

    fn check_evaluated(&mut self, pieces: &[Piece<'_>]) {
        let known = pieces.iter().map(|piece| match piece {
            Piece::Bare(text) => *text,
            Piece::Quoted(text) => text,
            Piece::Value { value, .. } => value.prefix(),
        });
        self.check_subscript(&Word::Literal(known.collect()));
    }

    /// Reads to the end of `place`, and gives the text after it.
    fn scan<'s>(&mut self, mut rest: &'s str, place: Place, pieces: &mut Vec<Piece<'s>>) -> Parsed<&'s str> {
        let quoted = matches!(place, Place::DoubleQuotes | Place::HereDocument | Place::Parameter { quoted: true });
        let plain = |text| if quoted { Piece::Quoted(Cow::Borrowed(text)) } else { Piece::Bare(text) };
        let special = |byte: u8| match byte {
            b'\\' | b'$' | b'`' => true,
            b'"' => place != Place::HereDocument,
            b'\'' | b'}' => !matches!(place, Place::DoubleQuotes | Place::HereDocument),
            b'<' | b'>' => !quoted,
            b'{' | b',' | b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' => place == Place::Word,
            b'#' => place == Place::Loose,
            _ => false,
        };
        loop {
            let (run, tail) = rest.split_at(rest.bytes().position(special).unwrap_or(rest.len()));
            if !run.is_empty() {
                pieces.push(plain(run));
            }
            let Some(first) = tail.bytes().next() else {
                return if matches!(place, Place::DoubleQuotes | Place::Parameter { .. }) {
                    Err(UNCLOSED)
                } else {
                    Ok("")
                };
            };
            let after = &tail[1..];
            rest = match first {
                b'"' if place == Place::DoubleQuotes => return Ok(after),
                b'}' if matches!(place, Place::Parameter { .. }) => return Ok(after),
                b'"' => {
                    pieces.push(Piece::Quoted("".into()));
                    self.nested(|walker| walker.scan(after, Place::DoubleQuotes, pieces)).ok_or(TOO_MUCH)??
                }
                b'\'' => {
                    let (inner, after) = after.split_once('\'').ok_or(UNCLOSED)?;
                    // In "${x:-'…'}" the quotes hide a brace, but not a substitution.
                    if quoted {
                        self.nested(|walker| walker.scan(inner, Place::HereDocument, pieces)).ok_or(TOO_MUCH)??;
                    } else {
                        pieces.push(Piece::Quoted(inner.into()));
                    }
                    after
                }
                b'\\' => {
                    let (escaped, after) = after.split_at(after.chars().next().map_or(0, char::len_utf8));
                    let removed = match escaped {
                        "" => false,
                        "$" | "`" | "\\" => true,
                        "\"" => place != Place::HereDocument,
                        _ => !quoted,
                    };
                    let joins = |piece: &Piece<'_>| matches!(piece, Piece::Bare(text) if text.contains(['{', '~']));
                    if escaped == "\n" && place == Place::Word && pieces.iter().rev().take(2).any(joins) {
                        return Err("a line break splits an expansion");
                    } else if escaped != "\n" {
                        pieces.push(Piece::Quoted(if removed { escaped } else { &tail[..=escaped.len()] }.into()));
                    }
                    after
                }
                b'`' => self.backticks(tail, place == Place::DoubleQuotes, quoted, pieces)?,
                b'$' => self.nested(|walker| walker.dollar(tail, place, quoted, pieces)).ok_or(TOO_MUCH)??,
                b'<' | b'>' if after.starts_with('(') => {
                    pieces.push(Piece::Quoted("/dev/fd/63".into()));
                    self.substitution(tail)?.1
                }
                b'<' | b'>' if after.starts_with("\\\n") => return Err("a line break splits an operator"),
                b'#' if run.ends_with([' ', '\t', '\n']) => return Err("a comment stands inside a test or an array"),
                _ if place != Place::Word || b"{},".contains(&first) => {
                    pieces.push(plain(&tail[..1]));
                    after
                }
                _ => return Err("a word holds an unquoted space or operator"),
            };
        }
    }

    /// Reads what starts with `$`.
    fn dollar<'s>(
        &mut self,
        text: &'s str,
        place: Place,
        quoted: bool,
        pieces: &mut Vec<Piece<'s>>,
    ) -> Parsed<&'s str> {
        let after = &text[1..];
        let written = |rest: &str| &text[..text.len() - rest.len()];
        let (value, rest) = match after.bytes().next() {
            Some(b'(') => match arithmetic_extent(after) {
                Some((inner, rest)) => {
                    self.arithmetic(inner);
                    (Some(Word::unknown(written(rest), true)), rest)
                }
                None => self.substitution(text)?,
            },
            Some(b'{') => {
                let mut inner = Vec::new();
                let rest = self.scan(&after[1..], Place::Parameter { quoted }, &mut inner)?;
                self.check_evaluated(&inner);
                (self.parameter(&text[2..written(rest).len() - 1])?, rest)
            }
            Some(b'[') => return Err("it uses the old `$[…]` arithmetic"),
            Some(b'\\') if after.starts_with("\\\n") => return Err("a line break splits an expansion"),
            Some(b'\'') if !quoted => return ansi_c(&after[1..], pieces),
            Some(b'\'') if matches!(place, Place::Parameter { .. }) => return Err("`$'…'` stands inside \"${…}\""),
            Some(b'"') if !quoted => return Ok(after),
            Some(b',' | b'}') if place == Place::Word => return Err("braces may complete an expansion"),
            Some(b'?' | b'$' | b'!' | b'#') => (Some(Word::unknown(&text[..2], true)), &after[1..]),
            Some(b'0'..=b'9' | b'@' | b'*' | b'-') => (None, &after[1..]),
            Some(first) if is_name_char(first.into()) => {
                let (name, rest) = after.split_at(after.find(|c| !is_name_char(c)).unwrap_or(after.len()));
                if rest.starts_with("\\\n") && rest[2..].starts_with(|c| is_name_char(c) || c == '\\') {
                    return Err("a line break splits an expansion");
                }
                // Braces expand first, and may lengthen the name.
                (self.value(name).filter(|_| quoted || !rest.starts_with(['{', ',', '}'])), rest)
            }
            _ => {
                pieces.push(Piece::Quoted("$".into()));
                return Ok(after);
            }
        };
        let mut value = value.unwrap_or_else(|| Word::unknown(written(rest), false));
        if let Word::Unknown(word) = &mut value {
            word.splits = word.text == "$@" || (word.text.starts_with("${") && word.text.contains('@'));
        }
        self.spend(value.text().len()).then_some(()).ok_or(TOO_MUCH)?;
        pieces.push(Piece::Value { value, quoted });
        Ok(rest)
    }

    /// The value of `${body}`, where it is known.
    fn parameter(&mut self, body: &str) -> Parsed<Option<Word>> {
        let (name, operation) = body.split_at(body.find(|c| !is_name_char(c)).unwrap_or(body.len()));
        if body.starts_with([' ', '\t', '\n', '|'])
            || operation.ends_with("@P")
            || body.contains("$\"")
            || name.is_empty() && body.starts_with('\\')
            || operation.starts_with('\\')
        {
            return Err("a parameter expansion may run commands");
        }
        // A subscript and an offset are arithmetic, in which single quotes hide nothing.
        let is_offset = operation.strip_prefix(':').is_some_and(|rest| !rest.starts_with(['-', '=', '?', '+']));
        if (is_offset || operation.contains('[')) && operation.contains('\'') && operation.contains(['$', '`']) {
            return Err("a parameter expansion may run commands");
        }
        if operation.starts_with('=') || operation.starts_with(":=") {
            self.loop_variable(name, None);
        }
        Ok(self.value(name).filter(|_| operation.is_empty()))
    }

    /// Walks the `$(…)`, `<(…)` or `>(…)` that `text` starts with, and gives its output and the text after it.
    fn substitution<'s>(&mut self, text: &'s str) -> Parsed<(Option<Word>, &'s str)> {
        let (body, rest) = syntax::substitution(&text[2..])?;
        let written = &text[..text.len() - rest.len()];
        self.spend(written.len()).then_some(()).ok_or(TOO_MUCH)?;
        self.apart(|walker| {
            if written.starts_with('>') {
                walker.input = Input::Text(Word::unknown("", false).into());
            }
            walker.sequence(&body);
        });
        Ok((self.captured(written), rest))
    }

    fn backticks<'s>(
        &mut self,
        text: &'s str,
        in_quotes: bool,
        quoted: bool,
        pieces: &mut Vec<Piece<'s>>,
    ) -> Parsed<&'s str> {
        let (mut source, mut chars) = (String::new(), text[1..].chars());
        loop {
            match chars.next().ok_or(UNCLOSED)? {
                '`' => break,
                '\\' => match chars.next().ok_or(UNCLOSED)? {
                    '\n' => {}
                    escaped @ ('$' | '`' | '\\') => source.push(escaped),
                    '"' if in_quotes => source.push('"'),
                    other => source.extend(['\\', other]),
                },
                other => source.push(other),
            }
        }
        // Bash loses track of the quotes here, and expands such braces in the outer word.
        if in_quotes && source.contains('"') && source.replace("${", "").contains('{') {
            self.not_understood("braces stand between quotes in quoted backticks");
        }
        self.apart(|walker| walker.script(&source));
        let written = &text[..text.len() - chars.as_str().len()];
        let value = self.captured(written).unwrap_or_else(|| Word::unknown(written, false));
        pieces.push(Piece::Value { value, quoted });
        Ok(chars.as_str())
    }

    fn captured(&mut self, written: &str) -> Option<Word> {
        Some(match self.output.take()? {
            Word::Literal(text) => text.trim_end_matches('\n').into(),
            other => Word::unknown(written, !other.may_be_option() && !other.prefix().starts_with('-')),
        })
    }
}

/// Reads the rest of `$'…'`.
fn ansi_c<'s>(text: &'s str, pieces: &mut Vec<Piece<'s>>) -> Parsed<&'s str> {
    let (mut value, mut chars) = (String::new(), text.chars());
    loop {
        let next = chars.next().ok_or(UNCLOSED)?;
        if next == '\'' {
            pieces.push(Piece::Quoted(value.into()));
            return Ok(chars.as_str());
        } else if next != '\\' {
            value.push(next);
            continue;
        }
        let rest = chars.as_str();
        let escape = chars.next().ok_or(UNCLOSED)?;
        let (digits, radix, most) = match escape {
            '0'..='7' => (rest, 8, 3),
            'x' => (chars.as_str(), 16, 2),
            'u' => (chars.as_str(), 16, 4),
            'U' => (chars.as_str(), 16, 8),
            'c' => return Err("it spells a control character as `\\c`"),
            _ => {
                match "abeEfnrtv\\'\"?".find(escape) {
                    Some(at) => value.push(b"\x07\x08\x1b\x1b\x0c\n\r\t\x0b\\'\"?"[at].into()),
                    None => value.extend(['\\', escape]),
                }
                continue;
            }
        };
        let length = digits.chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let code =
            u32::from_str_radix(&digits[..length], radix).ok().filter(|&code| code > 0 && (code < 128 || most > 3));
        value.push(code.and_then(char::from_u32).ok_or("it spells bytes that are not text")?);
        chars = digits[length..].chars();
    }
}
