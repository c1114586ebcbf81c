//! Turns the pieces of a word into arguments: braces, tildes, field splitting and globs.

use std::mem;

use super::scan::{Piece, Place};
use crate::{Unknown, Word, walker::Walker};

/// A longer `{1..n}` counts as one unknown word.
const MAX_SEQUENCE: u64 = 256;

impl Walker<'_> {
    /// Adds the arguments that a word becomes.
    pub(super) fn expand(&mut self, text: &str, words: &mut Vec<Word>) {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./=:,+@%^".contains(&byte);
        if !self.spend(text.len()) {
        } else if text.bytes().all(plain) {
            words.push(text.into());
        } else {
            let mut pending = vec![self.pieces(text, Place::Word)];
            while let Some(pieces) = pending.pop() {
                let Some((open, close, choices)) = braces(&pieces) else {
                    // Bash passes over a `}` that comes before the first comma, as in `{a},b}`.
                    let mut rest = pieces.iter();
                    if ["{", ",", "}"]
                        .into_iter()
                        .all(|mark| rest.any(|piece| matches!(piece, Piece::Bare(text) if *text == mark)))
                    {
                        self.not_understood("it is unclear which braces pair up");
                    }
                    self.fields(&pieces, true, words);
                    continue;
                };
                for choice in choices.iter().rev() {
                    if !self.spend(64 * pieces.len() + pieces.iter().map(Piece::len).sum::<usize>()) {
                        return;
                    }
                    pending.push([&pieces[..open], choice, &pieces[close + 1..]].concat());
                }
            }
        }
    }

    /// The value of text that is neither split nor matched against files.
    pub(super) fn expand_whole(&mut self, text: &str, place: Place) -> Word {
        let (pieces, mut words) = (self.pieces(text, place), Vec::new());
        self.spend(text.len());
        self.fields(&pieces, false, &mut words);
        words.pop().unwrap_or_else(|| "".into())
    }

    fn fields(&self, pieces: &[Piece<'_>], active: bool, words: &mut Vec<Word>) {
        let mut field = Field::default();
        for (at, piece) in pieces.iter().enumerate() {
            match piece {
                Piece::Bare(text) if at == 0 => {
                    let (before, home, after) = self.tilde(text, pieces.len() == 1);
                    field.text(before, active);
                    home.iter().for_each(|home| field.value(home));
                    field.text(after, active);
                }
                Piece::Bare(text) => field.text(text, active),
                Piece::Quoted(text) => field.text(text, false),
                Piece::Value { value, quoted } if *quoted || !active => field.value(value),
                Piece::Value { value: Word::Literal(text), .. } if !self.state.variables.contains_key("IFS") => {
                    for (at, part) in text.split([' ', '\t', '\n']).enumerate() {
                        if at > 0 {
                            words.extend(mem::take(&mut field).finish());
                        }
                        if !part.is_empty() {
                            field.text(part, true);
                        }
                    }
                }
                Piece::Value { value, .. } => {
                    match value {
                        Word::Literal(text) => field.value(&Word::unknown(text, false)),
                        _ => field.value(value),
                    }
                    field.splits = true;
                }
            }
        }
        words.extend(field.finish());
    }

    /// Splits the start of a word around a tilde that expands, as in `~/x` and `of=~/x`.
    fn tilde<'s>(&self, text: &'s str, whole: bool) -> (&'s str, Option<Word>, &'s str) {
        let start = text.find("=~").filter(|&at| at > 0 && text[..at].chars().all(crate::syntax::is_name_char));
        let (before, rest) = text.split_at(start.map_or(0, |at| at + 1));
        let end = rest.find('/').or(whole.then_some(rest.len())).filter(|_| rest.starts_with('~'));
        let Some((tilde, after)) = end.map(|end| rest.split_at(end)) else { return (text, None, "") };
        let is_me = self.home.file_name().is_some_and(|user| user == &tilde[1..]);
        let value =
            if tilde == "~+" { self.value("PWD") } else { self.value("HOME").filter(|_| tilde == "~" || is_me) };
        (before, Some(value.unwrap_or_else(|| Word::unknown(tilde, true))), after)
    }
}

impl Piece<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Bare(text) => text.len(),
            Self::Quoted(text) => text.len(),
            Self::Value { value, .. } => value.text().len(),
        }
    }
}

/// The positions of a pair of braces that expands, and its choices.
fn braces<'s>(pieces: &[Piece<'s>]) -> Option<(usize, usize, Vec<Vec<Piece<'s>>>)> {
    let (mut open, mut found) = (Vec::<Vec<usize>>::new(), None);
    for (at, piece) in pieces.iter().enumerate() {
        match piece {
            Piece::Bare("{") => open.push(vec![at]),
            Piece::Bare(",") => open.last_mut().into_iter().for_each(|marks| marks.push(at)),
            Piece::Bare("}") => {
                let Some(mut marks) = open.pop() else { continue };
                marks.push(at);
                let expands = marks.len() > 2
                    || matches!(&pieces[marks[0] + 1..at], [Piece::Bare(text)] if range(text).is_some());
                // The outermost pair goes first.
                if expands && found.as_ref().is_none_or(|first: &Vec<usize>| marks[0] < first[0]) {
                    found = Some(marks);
                }
            }
            _ => {}
        }
    }
    let marks = found?;
    let choices = match &pieces[marks[0] + 1] {
        Piece::Bare(text) if marks.len() == 2 => sequence(text),
        _ => marks.windows(2).map(|pair| pieces[pair[0] + 1..pair[1]].to_vec()).collect(),
    };
    Some((marks[0], *marks.last()?, choices))
}

/// The ends of `1..3` or `a..c`, and whether they are letters.
fn range(text: &str) -> Option<(i64, i64, bool)> {
    let mut ends = text.split("..");
    let (first, last) = (ends.next()?, ends.next()?);
    match (first.as_bytes(), last.as_bytes()) {
        (&[a], &[b]) if a.is_ascii_alphabetic() && b.is_ascii_alphabetic() => Some((a.into(), b.into(), true)),
        _ => Some((first.parse().ok()?, last.parse().ok()?, false)),
    }
}

fn sequence<'s>(text: &str) -> Vec<Vec<Piece<'s>>> {
    let plain =
        text.matches("..").count() == 1 && !text.split("..").any(|end| end.len() > 1 && end.starts_with(['0', '-']));
    match range(text) {
        Some((first, last, letters)) if plain && first <= last && first.abs_diff(last) < MAX_SEQUENCE => {
            let item = |n: i64| if letters { char::from(n as u8).to_string() } else { n.to_string() };
            (first..=last).map(|n| vec![Piece::Quoted(item(n).into())]).collect()
        }
        _ => vec![vec![Piece::Value { value: Word::unknown(&format!("{{{text}}}"), true), quoted: false }]],
    }
}

/// An argument being put together.
#[derive(Default)]
struct Field {
    text: String,
    /// Where `text` has pattern characters that were not quoted.
    wild: Vec<usize>,
    /// Where the first unknown part starts, and whether that part is a name.
    unknown: Option<(usize, bool)>,
    splits: bool,
    started: bool,
}

impl Field {
    fn text(&mut self, text: &str, active: bool) {
        if active {
            self.wild.extend(text.match_indices(['*', '?', '[']).map(|(at, _)| self.text.len() + at));
        }
        self.text.push_str(text);
        self.started = true;
    }

    fn value(&mut self, value: &Word) {
        if let Word::Unknown(word) = value {
            self.unknown.get_or_insert((self.text.len() + word.known, word.is_name));
            self.splits |= word.splits;
        }
        self.text(value.text(), matches!(value, Word::Glob(_)));
    }

    fn finish(mut self) -> Option<Word> {
        if !self.wild.is_empty() {
            let last_bracket = self.text.rfind(']');
            self.wild.retain(|&at| self.text.as_bytes()[at] != b'[' || last_bracket > Some(at + 1));
        }
        let Self { text, wild, unknown, splits, started } = self;
        started.then(|| match unknown {
            Some((at, is_name)) => {
                Word::Unknown(Unknown { known: wild.first().map_or(at, |&wild| wild.min(at)), text, splits, is_name })
            }
            None if wild.is_empty() => Word::Literal(text),
            None => Word::Glob(text.char_indices().fold(String::new(), |mut pattern, (at, c)| {
                match c {
                    '*' | '?' | '[' if wild.binary_search(&at).is_err() => pattern.extend(['[', c, ']']),
                    _ => pattern.push(c),
                }
                pattern
            })),
        })
    }
}
