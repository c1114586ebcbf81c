//! Taking values out of output as it flows, wherever its pieces are cut.

use crate::REDACTED;
use crate::known::spellings;

/// Holds back only what may turn out to be the start of a value.
#[derive(Clone)]
pub struct StreamRedactor {
    /// The longest first, so that one value inside another hides no less.
    values: Vec<Vec<u8>>,
    starts: [bool; 256],
    held: Vec<u8>,
}

impl StreamRedactor {
    pub fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        // A terminal or a log may change the line ends of a value that has several lines.
        let with_lines = |value: &'a str| value.lines().map(str::trim).filter(|line| line.len() >= 16).chain([value]);
        let all = values.into_iter().flat_map(with_lines).flat_map(spellings);
        let mut values: Vec<_> = all.filter(|value| !value.is_empty()).map(String::into_bytes).collect();
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        let mut starts = [false; 256];
        values.iter().for_each(|value| starts[usize::from(value[0])] = true);
        Self { values, starts, held: Vec::new() }
    }

    /// What can be shown, now that `piece` has come. An empty piece ends the stream.
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        self.held.extend(piece);
        let (mut shown, mut rest) = (Vec::with_capacity(self.held.len()), self.held.as_slice());
        while let Some(&first) = rest.first() {
            let fits = |value: &&Vec<u8>| rest.starts_with(value) || (!piece.is_empty() && value.starts_with(rest));
            match self.starts[usize::from(first)].then(|| self.values.iter().find(fits)).flatten() {
                Some(value) if value.len() > rest.len() => break,
                Some(value) => {
                    shown.extend(REDACTED.as_bytes());
                    rest = &rest[value.len()..];
                }
                None => {
                    shown.push(first);
                    rest = &rest[1..];
                }
            }
        }
        self.held = rest.to_vec();
        shown
    }
}
