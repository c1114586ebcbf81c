//! Removes secrets from a stream, wherever it is cut. Lengths stay the same.

use std::sync::Arc;

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::HeaderValue;
use memchr::memmem::Finder;
use toprope_secrets::spellings;

const MASK: u8 = b'*';

#[derive(Clone)]
pub struct Scrubber {
    spellings: Arc<[Finder<'static>]>,
    /// The end of the stream so far, if it could be the start of a secret. Not yet masked.
    held: Vec<u8>,
    /// How many bytes at the start of `held` belong to a secret that was found already.
    masked: usize,
}

impl Scrubber {
    /// `None` if there is nothing to remove.
    pub fn new<'a>(secrets: impl Iterator<Item = &'a str>) -> Option<Self> {
        let mut all: Vec<String> = secrets.flat_map(spellings).filter(|text| !text.is_empty()).collect();
        all.sort();
        all.dedup();
        let spellings = all.iter().map(|text| Finder::new(text).into_owned()).collect();
        (!all.is_empty()).then_some(Self { spellings, held: Vec::new(), masked: 0 })
    }

    /// What can be passed on now that `chunk` has come.
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        let text: Bytes = if self.held.is_empty() { chunk } else { [&self.held, &chunk[..]].concat().into() };
        let started = |secret: &[u8]| {
            let tail = &text[text.len().saturating_sub(secret.len() - 1)..];
            let start = memchr::memchr_iter(secret[0], tail).find(|&at| secret.starts_with(&tail[at..]));
            start.map_or(0, |at| tail.len() - at)
        };
        let cut = text.len() - self.spellings.iter().map(|finder| started(finder.needle())).max().unwrap_or(0);
        let mut found = self.find(&text);
        found.extend((self.masked > 0).then_some(0..self.masked));
        self.masked =
            found.iter().filter(|span| span.start <= cut).map(|span| span.end.saturating_sub(cut)).max().unwrap_or(0);
        self.held = text[cut..].to_vec();
        mask(text, &found).slice(..cut)
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// What was held back, at the end of the stream.
    pub fn finish(&mut self) -> Bytes {
        let text = std::mem::take(&mut self.held);
        let mut found = self.find(&text);
        found.push(0..std::mem::take(&mut self.masked));
        mask(text.into(), &found)
    }

    pub fn whole(&self, text: &[u8]) -> Bytes {
        mask(Bytes::copy_from_slice(text), &self.find(text))
    }

    pub fn headers(&self, headers: &mut HeaderMap) {
        // A name has lost its case here, and gets it back on the way out.
        let holds = |name: &str| {
            let is_in =
                |secret: &[u8]| name.as_bytes().windows(secret.len()).any(|part| part.eq_ignore_ascii_case(secret));
            self.spellings.iter().map(Finder::needle).any(is_in)
        };
        let named: Vec<_> = headers.keys().filter(|name| holds(name.as_str())).cloned().collect();
        named.iter().for_each(|name| drop(headers.remove(name)));
        for value in headers.values_mut().filter(|value| !self.find(value.as_bytes()).is_empty()) {
            *value =
                HeaderValue::from_maybe_shared(self.whole(value.as_bytes())).unwrap_or(HeaderValue::from_static(""));
        }
    }

    fn find(&self, text: &[u8]) -> Vec<std::ops::Range<usize>> {
        // A secret may overlap itself, and where the stream is cut must not decide which of the two goes.
        let spans = self.spellings.iter().flat_map(|finder| {
            let next = move |at: &usize| Some(at + 1 + finder.find(&text[at + 1..])?);
            std::iter::successors(finder.find(text), next).map(|at| at..at + finder.needle().len())
        });
        spans.collect()
    }
}

fn mask(text: Bytes, spans: &[std::ops::Range<usize>]) -> Bytes {
    if spans.is_empty() {
        return text;
    }
    let mut text = Vec::from(text);
    spans.iter().for_each(|span| text[span.clone()].fill(MASK));
    text.into()
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD_NO_PAD;

    use super::*;

    fn scrubbed(secrets: &[&str], text: &str, size: usize) -> String {
        let mut scrubber = Scrubber::new(secrets.iter().copied()).expect("secrets");
        let mut output: Vec<u8> =
            text.as_bytes().chunks(size).flat_map(|chunk| scrubber.push(chunk.to_vec().into())).collect();
        output.extend(scrubber.finish());
        String::from_utf8(output).expect("text")
    }

    #[test]
    fn secrets_go_wherever_the_stream_is_cut() {
        let text = "abab abab-1/a abab-1%2Fa abab-1\\/a abab-1/axyz abab-1/a";
        for size in 1..=text.len() {
            let expected = "abab ******** ********** ********* *********** ********";
            assert_eq!(scrubbed(&["abab-1/a", "axyz"], text, size), expected, "{size}");
        }
    }

    #[test]
    fn a_secret_that_overlaps_itself_goes_twice() {
        assert!((1..=10).all(|size| scrubbed(&["ab-ab"], " ab-ab-ab ", size) == " ******** "));
        // The end of one stays masked while it could still be the start of another.
        assert!((1..=6).all(|size| scrubbed(&["abc", "cdef"], "abcde ", size) == "***de "));
    }

    #[test]
    fn a_secret_goes_from_basic_credentials_of_any_user() {
        for user in ["a", "ab", "abc"] {
            let output = scrubbed(&["FAKE-TOKEN-1"], &STANDARD_NO_PAD.encode(format!("{user}:FAKE-TOKEN-1")), 5);
            assert!(output.matches('*').count() >= 15, "{output}");
        }
    }

    #[test]
    fn what_cannot_start_a_secret_is_not_held_back() {
        let mut scrubber = Scrubber::new(["FAKE-TOKEN-1"].into_iter()).expect("secrets");
        assert_eq!(scrubber.push("data: FAKE\n\n".into()), "data: FAKE\n\n");
    }
}
