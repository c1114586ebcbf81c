//! Git's configuration files: reading, writing, and judging a change.

mod change;
mod harmless;
mod parse;

use bstr::{BString, ByteSlice};

pub use change::{Harm, check_change};
pub use harmless::boolean;
pub use parse::{ParseError, parse};

/// The largest configuration file that is read, in bytes.
pub const SIZE_LIMIT: usize = 4 << 20;

/// The settings that have git sign what it makes, and fail without the key.
pub const SIGNS: [&str; 3] = ["commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated"];

/// One setting, as `git config --list` shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// `section.name` or `section.subsection.name`. Only the subsection keeps its letter case.
    pub key: BString,
    /// `None` for a name with no `=`, which means true.
    pub value: Option<BString>,
}

impl Entry {
    pub fn new(key: impl Into<BString>, value: impl Into<BString>) -> Self {
        Self { key: key.into(), value: Some(value.into()) }
    }

    pub fn section(&self) -> &[u8] {
        self.header().split_once_str(".").map_or(self.header(), |(section, _)| section)
    }

    pub fn subsection(&self) -> Option<&[u8]> {
        self.header().split_once_str(".").map(|(_, subsection)| subsection)
    }

    pub fn name(&self) -> &[u8] {
        self.key.rsplit_once_str(".").map_or(&self.key, |(_, name)| name)
    }

    /// The section with its subsection.
    fn header(&self) -> &[u8] {
        self.key.rsplit_once_str(".").map_or(&[], |(header, _)| header)
    }
}

/// A file that git reads as `entries`. An entry whose key git could not be asked for is left out.
pub fn render(entries: &[Entry]) -> Vec<u8> {
    let is_word = |word: &[u8]| word.iter().all(|&byte| parse::is_key_byte(byte));
    let is_valid = |entry: &&Entry| {
        !entry.header().is_empty()
            && is_word(entry.section())
            && is_word(entry.name())
            && entry.name().first().is_some_and(u8::is_ascii_alphabetic)
            && entry.key.find_byteset(b"\n\0").is_none()
    };
    let mut out = Vec::new();
    let mut header = None;
    for entry in entries.iter().filter(is_valid) {
        if header.replace(entry.header()) != Some(entry.header()) {
            out.push(b'[');
            out.extend(entry.section());
            if let Some(subsection) = entry.subsection() {
                out.push(b' ');
                push_quoted(&mut out, subsection);
            }
            out.extend(b"]\n");
        }
        out.push(b'\t');
        out.extend(entry.name());
        if let Some(value) = &entry.value {
            out.extend(b" = ");
            push_quoted(&mut out, value);
        }
        out.push(b'\n');
    }
    out
}

fn push_quoted(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    for &byte in text {
        match byte {
            b'"' | b'\\' => out.extend([b'\\', byte]),
            b'\n' => out.extend(b"\\n"),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
}
