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
    /// It comes from a program that prints names or numbers, so it is taken not to be an option.
    pub is_name: bool,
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

    /// Whether it may turn out to be an option that the text does not show.
    pub(crate) fn may_be_option(&self) -> bool {
        matches!(self, Self::Unknown(word) if !word.is_name && word.known == 0)
    }

    /// A word of which nothing is known.
    pub(crate) fn unknown(text: &str, is_name: bool) -> Self {
        Self::Unknown(Unknown { text: text.to_owned(), known: 0, splits: false, is_name })
    }

    /// The word without the first `bytes` of its prefix.
    pub(crate) fn after(&self, bytes: usize) -> Self {
        let text = self.text()[bytes..].to_owned();
        match self {
            Self::Literal(_) => Self::Literal(text),
            Self::Glob(_) => Self::Glob(text),
            Self::Unknown(word) => Self::Unknown(Unknown { text, known: word.known - bytes, ..*word }),
        }
    }

    /// The two sides of `name=value`.
    pub(crate) fn assignment(&self) -> Option<(&str, Self)> {
        let (name, _) = self.prefix().split_once('=')?;
        Some((name, self.after(name.len() + 1)))
    }
}

/// Whether `text` matches `pattern`, in which `*` stands for any text.
pub(crate) fn wildcard(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    inner.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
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
