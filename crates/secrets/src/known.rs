//! The values of the user's own secrets, which no table of formats could recognise.

use std::ops::Range;
use std::sync::{PoisonError, RwLock};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Token, find_token};

/// A shorter text turns up by chance, and hiding it there would say what it is.
const SHORTEST: usize = 6;
/// A shorter value in lower case may be an ordinary word.
const SHORTEST_FOLDED: usize = 12;

/// One list for the process, so that no message, record or report can be written without it.
static KNOWN: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// Has [`redact`](crate::redact) and [`find_secret`] recognise this value from now on.
pub fn remember(value: &str) {
    let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
    for spelling in spellings(value).into_iter().filter(|_| value.len() >= SHORTEST) {
        if !known.contains(&spelling) {
            known.push(spelling);
        }
    }
}

/// A value as it is, and as it stands in a URL, in JSON, in base64, and in the name of a host or a header.
pub fn spellings(value: &str) -> Vec<String> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    let json = serde_json::Value::from(value).to_string();
    let json = &json[1..json.len() - 1];
    let mut all =
        vec![value.to_owned(), utf8_percent_encode(value, RESERVED).to_string(), json.replace('/', "\\/"), json.into()];
    all.extend((value.len() >= SHORTEST_FOLDED).then(|| value.to_ascii_lowercase()));
    // Wherever it starts in the encoded bytes, the characters that depend on it alone.
    for (engine, shift) in
        [STANDARD_NO_PAD, URL_SAFE_NO_PAD].iter().flat_map(|engine| (0..3).map(move |shift| (engine, shift)))
    {
        let text = engine.encode([&[0; 2][..shift], value.as_bytes()].concat());
        let own = text.get((shift * 8).div_ceil(6)..(shift + value.len()) * 8 / 6);
        all.extend(own.filter(|own| own.len() >= SHORTEST).map(str::to_owned));
    }
    all.sort();
    all.dedup();
    all
}

/// Every place where a known value stands, in no order.
pub(crate) fn spans(text: &str) -> Vec<Range<usize>> {
    let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner);
    known.iter().flat_map(|value| memmem::find_iter(text.as_bytes(), value).map(|at| at..at + value.len())).collect()
}

/// A known value in `text`, or else a credential of a well-known format.
pub fn find_secret(text: &str) -> Option<Token> {
    find_known(text).or_else(|| find_token(text))
}

/// A known value in `text`.
pub fn find_known(text: &str) -> Option<Token> {
    spans(text).into_iter().min_by_key(|span| span.start).map(|span| Token { kind: "one of your own", span })
}

/// Looks for known values in a stream, wherever it is cut.
#[derive(Clone)]
pub struct Lookout {
    values: Vec<memmem::Finder<'static>>,
    /// As much of the stream's end as could be the start of a value.
    tail: Vec<u8>,
}

impl Lookout {
    /// For all but the `permitted` values, and those so short that a large body could hold them by chance.
    pub fn except<'a>(permitted: impl IntoIterator<Item = &'a str>) -> Self {
        let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner);
        let permitted: Vec<_> = permitted.into_iter().flat_map(spellings).collect();
        let sought = known.iter().filter(|value| value.len() >= SHORTEST_FOLDED && !permitted.contains(value));
        Self { values: sought.map(|value| memmem::Finder::new(value).into_owned()).collect(), tail: Vec::new() }
    }

    pub fn holds(&self, text: &[u8]) -> bool {
        self.values.iter().any(|value| value.find(text).is_some())
    }

    /// Whether a value ends in the stream's next piece.
    pub fn sees(&mut self, piece: &[u8]) -> bool {
        let longest = self.values.iter().map(|value| value.needle().len()).max().unwrap_or(0);
        self.tail.extend(&piece[..piece.len().min(longest)]);
        let seen = self.holds(&self.tail) || self.holds(piece);
        if piece.len() > longest {
            piece[piece.len() - longest..].clone_into(&mut self.tail);
        }
        self.tail.drain(..self.tail.len().saturating_sub(longest));
        seen
    }
}
