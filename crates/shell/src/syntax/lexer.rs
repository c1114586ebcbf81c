//! Finds where words, operators and here-documents end.

use std::{cell::OnceCell, mem, rc::Rc};

use super::{Body, Parsed, Redirect, UNCLOSED};
use crate::walker::{MAX_DEPTH, TOO_DEEP};

const REDIRECTIONS: [&str; 12] = ["<<<", "<<-", "<<", "<>", "<&", "<", ">>", ">&", ">|", ">", "&>>", "&>"];
const SPLIT: &str = "a line break splits a keyword, a name or an operator";

pub(super) struct Parser<'s> {
    pub rest: &'s str,
    depth: usize,
    /// Here-documents whose text starts after the next line break.
    pending: Vec<Pending>,
    in_substitution: bool,
    /// Some versions of bash drop a `;` that follows a here-document in a substitution.
    pub drops_semicolons: bool,
}

struct Pending {
    delimiter: String,
    quoted: bool,
    strips_tabs: bool,
    text: Rc<OnceCell<String>>,
}

pub(crate) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn ends_word(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'<' | b'>' | b'(' | b')')
}

/// Splits `name[subscript]+=value` into the name, what stands between it and `=`, and the value.
pub(crate) fn assignment(word: &str) -> Option<(&str, &str, &str)> {
    let (name, rest) = word.split_at(word.find(|c| !is_name_char(c))?);
    let end = match rest.as_bytes() {
        _ if name.is_empty() || name.as_bytes()[0].is_ascii_digit() => return None,
        [b'=', ..] => 0,
        [b'+', b'=', ..] => 1,
        [b'[', ..] => {
            [rest.find("]=").map(|at| at + 1), rest.find("]+=").map(|at| at + 2)].into_iter().flatten().min()?
        }
        _ => return None,
    };
    Some((name, &rest[..end], &rest[end + 1..]))
}

/// Splits `((inner))rest`. Gives `None` for `((a) | b)`, which bash takes for commands.
pub(crate) fn arithmetic_extent(text: &str) -> Option<(&str, &str)> {
    let inner = text.strip_prefix("((")?;
    let (mut depth, mut quote, mut escaped) = (1, None, false);
    let end = inner.bytes().position(|byte| {
        match (byte, quote) {
            _ if mem::take(&mut escaped) => {}
            (b'\\', None | Some(b'"' | b'`')) => escaped = true,
            (_, Some(open)) => quote = quote.filter(|_| byte != open),
            (b'\'' | b'"' | b'`', _) => quote = Some(byte),
            (b'(', _) => depth += 1,
            (b')', _) => depth -= 1,
            _ => {}
        }
        depth == 0
    })?;
    Some((&inner[..end], inner[end..].strip_prefix("))")?))
}

impl<'s> Parser<'s> {
    pub fn new(source: &'s str) -> Self {
        Self { rest: source, depth: 0, pending: Vec::new(), in_substitution: false, drops_semicolons: false }
    }

    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    pub fn unexpected(&self) -> &'static str {
        if self.rest.is_empty() { UNCLOSED } else { "it is not valid bash" }
    }

    /// The text from `start` to here.
    pub fn since(&self, start: &'s str) -> &'s str {
        &start[..start.len() - self.rest.len()]
    }

    pub fn advance(&mut self, bytes: usize) {
        self.rest = &self.rest[bytes..];
    }

    /// Skips spaces, continued lines and a comment.
    pub fn blanks(&mut self) {
        loop {
            match self.rest.as_bytes() {
                [b' ' | b'\t', ..] => self.advance(1),
                [b'\\', b'\n', ..] => self.advance(2),
                [b'#', ..] => self.advance(self.rest.find('\n').unwrap_or(self.rest.len())),
                _ => return,
            }
        }
    }

    /// Skips blanks and line breaks, and reads the here-documents that start there.
    pub fn line_breaks(&mut self) -> Parsed<()> {
        self.blanks();
        while self.rest.starts_with('\n') {
            self.advance(1);
            mem::take(&mut self.pending).into_iter().try_for_each(|pending| self.here_document(&pending))?;
            self.blanks();
        }
        Ok(())
    }

    /// Takes `operator` if it comes next.
    pub fn operator(&mut self, operator: &str) -> Parsed<bool> {
        self.blanks();
        let Some(rest) = self.rest.strip_prefix(operator) else { return Ok(false) };
        let continued = rest.trim_start_matches("\\\n");
        if continued.len() < rest.len() && continued.starts_with(['<', '>', '&', '|', '(', '-', ';']) {
            return Err(SPLIT);
        }
        self.rest = rest;
        Ok(true)
    }

    /// The next word if it is short enough to be a keyword, without taking it.
    pub fn peek(&mut self) -> &'s str {
        self.blanks();
        let end = self.rest.bytes().take(9).position(ends_word).or((self.rest.len() < 9).then_some(self.rest.len()));
        &self.rest[..end.unwrap_or(0)]
    }

    /// Takes `keyword` if it comes next.
    pub fn keyword(&mut self, keyword: &str) -> bool {
        let found = self.peek() == keyword;
        if found {
            self.advance(keyword.len());
        }
        found
    }

    /// Takes the next word, unless an operator or the end comes first.
    pub fn word(&mut self) -> Parsed<Option<&'s str>> {
        self.blanks();
        let start = self.rest;
        loop {
            let special = |byte| ends_word(byte) || matches!(byte, b'\\' | b'\'' | b'"' | b'`' | b'$');
            self.advance(self.rest.bytes().position(special).unwrap_or(self.rest.len()));
            match self.rest.as_bytes() {
                [b'<' | b'>', b'(', ..] | [b'\\' | b'\'' | b'"' | b'`' | b'$', ..] => self.quoting(false)?,
                [b'(', ..] if assignment(self.since(start)).is_some_and(|(.., value)| value.is_empty()) => {
                    self.nested(Self::array)?;
                    if !self.rest.bytes().next().is_none_or(ends_word) {
                        return Err(self.unexpected());
                    }
                }
                _ => return Ok(Some(self.since(start)).filter(|word| !word.is_empty())),
            }
        }
    }

    /// Checks that joining the lines of a word would not make it a keyword, an assignment or a descriptor.
    pub fn check_unsplit(&self, word: &str, is_first: bool) -> Parsed<()> {
        if !word.contains("\\\n") {
            return Ok(());
        }
        let joined = word.replace("\\\n", "");
        let is_descriptor = self.rest.starts_with(['<', '>']);
        let is_special =
            super::grammar::is_keyword(&joined) || assignment(&joined).is_some() != assignment(word).is_some();
        if is_descriptor || (is_first && is_special) { Err(SPLIT) } else { Ok(()) }
    }

    fn array(&mut self) -> Parsed<()> {
        self.advance(1);
        while self.line_breaks().and_then(|()| self.word())?.is_some() {}
        if self.operator(")")? { Ok(()) } else { Err(self.unexpected()) }
    }

    /// Skips the escape, quotation or expansion that starts here, or else one character.
    fn quoting(&mut self, quoted: bool) -> Parsed<()> {
        match self.rest.as_bytes() {
            [b'\\', _, ..] => self.advance(self.rest.ceil_char_boundary(2)),
            [b'\'', ..] => self.advance(self.rest[1..].find('\'').ok_or(UNCLOSED)? + 2),
            [b'`', ..] => self.escaped_until(1, b'`')?,
            [b'$', b'\'', ..] if !quoted => self.escaped_until(2, b'\'')?,
            [b'$', b'$', ..] => self.advance(2),
            [b'"', ..] => self.nested(|parser| parser.enclosed(1, b'"', true))?,
            [b'$', b'{', ..] => self.nested(|parser| parser.enclosed(2, b'}', quoted))?,
            [first @ (b'$' | b'<' | b'>'), b'(', ..] if *first == b'$' || !quoted => {
                match arithmetic_extent(&self.rest[1..]).filter(|_| *first == b'$') {
                    Some((_, rest)) => self.rest = rest,
                    None => {
                        self.advance(2);
                        self.substitution()?;
                    }
                }
            }
            _ => self.advance(1),
        }
        Ok(())
    }

    fn escaped_until(&mut self, open: usize, close: u8) -> Parsed<()> {
        let mut escaped = false;
        let end = self.rest[open..].bytes().position(|byte| {
            let ends = byte == close && !escaped;
            escaped = byte == b'\\' && !escaped;
            ends
        });
        self.advance(open + end.ok_or(UNCLOSED)? + 1);
        Ok(())
    }

    /// Skips `"…"` or `${…}`.
    fn enclosed(&mut self, open: usize, close: u8, quoted: bool) -> Parsed<()> {
        self.advance(open);
        loop {
            let special = |byte| match byte {
                b'\\' | b'$' | b'`' | b'"' => true,
                b'\'' | b'<' | b'>' | b'}' => close == b'}',
                _ => false,
            };
            self.advance(self.rest.bytes().position(special).ok_or(UNCLOSED)?);
            if self.rest.as_bytes()[0] == close {
                self.advance(1);
                return Ok(());
            }
            self.quoting(quoted)?;
        }
    }

    /// Parses up to and including the `)` of a substitution.
    pub fn substitution(&mut self) -> Parsed<Body<'s>> {
        let outer = (mem::take(&mut self.pending), mem::replace(&mut self.in_substitution, true));
        let mut body = Vec::new();
        self.lists(&mut body)?;
        if !self.pending.is_empty() || !self.rest.starts_with(')') {
            return Err(self.unexpected());
        }
        self.advance(1);
        (self.pending, self.in_substitution) = outer;
        self.drops_semicolons &= self.in_substitution;
        Ok(body)
    }

    /// Takes a redirection if one comes next.
    pub fn redirect(&mut self) -> Parsed<Option<Redirect<'s>>> {
        self.blanks();
        let named =
            self.rest.strip_prefix('{').and_then(|rest| rest.trim_start_matches(is_name_char).strip_prefix('}'));
        let after = named.unwrap_or_else(|| self.rest.trim_start_matches(|c: char| c.is_ascii_digit()));
        let descriptor = &self.rest[..self.rest.len() - after.len()];
        let operator = match after.as_bytes() {
            [b'<' | b'>', b'(', ..] => None,
            [b'&', ..] if !descriptor.is_empty() => None,
            [b'<' | b'>' | b'&', ..] if descriptor != "{}" => {
                REDIRECTIONS.into_iter().find(|operator| after.starts_with(operator))
            }
            _ => None,
        };
        let Some(operator) = operator else { return Ok(None) };
        self.rest = after;
        self.operator(operator)?;
        let target = self.word()?.ok_or_else(|| self.unexpected())?;
        // In `>&-a` the dash closes the stream and `a` is a word of the command.
        if operator.ends_with('&') && target.starts_with('-') && target != "-" {
            return Err(self.unexpected());
        }
        let document = matches!(operator, "<<" | "<<-").then(Rc::default);
        if let Some(text) = &document {
            let delimiter = delimiter(target).ok_or("the end of a here-document is unclear")?;
            self.drops_semicolons = self.in_substitution;
            let (quoted, strips_tabs) = (delimiter != target, operator == "<<-");
            self.pending.push(Pending { delimiter: delimiter.into(), quoted, strips_tabs, text: Rc::clone(text) });
        }
        Ok(Some(Redirect { descriptor, operator, target, document }))
    }

    fn here_document(&mut self, pending: &Pending) -> Parsed<()> {
        let mut text = String::new();
        while !self.rest.is_empty() {
            let start = text.len();
            if pending.strips_tabs {
                self.rest = self.rest.trim_start_matches('\t');
            }
            // Continued lines are joined before the comparison.
            loop {
                let (line, rest) = self.rest.split_once('\n').unwrap_or((self.rest, ""));
                self.rest = rest;
                let continues =
                    !pending.quoted && line.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
                text.push_str(&line[..line.len() - usize::from(continues)]);
                if !continues {
                    break;
                }
            }
            let line = if pending.strips_tabs { text[start..].trim_start_matches('\t') } else { &text[start..] };
            if line == pending.delimiter {
                text.truncate(start);
                break;
            } else if self.in_substitution && line.starts_with(&pending.delimiter) && line.contains(')') {
                return Err("the end of a here-document is unclear");
            }
            text.push('\n');
        }
        pending.text.get_or_init(|| text);
        Ok(())
    }
}

/// The delimiter of a here-document, if it is plain, quoted as a whole, or follows a backslash.
fn delimiter(word: &str) -> Option<&str> {
    let unquoted = |quote| word.strip_prefix(quote)?.strip_suffix(quote);
    let text = unquoted('\'').or_else(|| unquoted('"')).or_else(|| word.strip_prefix('\\')).unwrap_or(word);
    (!text.contains(['\'', '"', '\\', '$', '`', '\n', '\t', '('])).then_some(text)
}
