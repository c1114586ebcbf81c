//! One argument of a command, as far as it is known before anything runs.

use std::fmt;

/// An argument after quote removal and after the expansions whose result is known (`~`, braces, plain variables).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Word {
    /// Exactly this text.
    Literal(String),
    /// The file names that match this pattern. Characters that were quoted are bracketed, as in `[*]`.
    Glob(String),
    /// Known only at run time.
    Unknown(Unknown),
}

/// A word that holds a variable, a substitution or a value that a wrapper such as `xargs` fills in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unknown {
    /// The word without its quotes, with each expansion as it was written.
    pub text: String,
    /// How many bytes at the start of `text` are literal.
    pub known: usize,
    /// It is unquoted, so it may become any number of words.
    pub splits: bool,
}

impl Word {
    /// The text to show, and to match a rule's wildcards against.
    pub fn text(&self) -> &str {
        match self {
            Self::Literal(text) | Self::Glob(text) | Self::Unknown(Unknown { text, .. }) => text,
        }
    }

    /// The text, if it is exactly what the program will get.
    pub fn literal(&self) -> Option<&str> {
        match self {
            Self::Literal(text) => Some(text),
            _ => None,
        }
    }

    /// What the argument certainly starts with.
    pub fn prefix(&self) -> &str {
        match self {
            Self::Literal(text) => text,
            Self::Glob(text) => &text[..text.find(['*', '?', '[']).unwrap_or(text.len())],
            Self::Unknown(word) => &word.text[..word.known],
        }
    }
}

impl From<&str> for Word {
    fn from(text: &str) -> Self {
        Self::Literal(text.to_owned())
    }
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}
