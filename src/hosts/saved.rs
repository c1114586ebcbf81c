//! Edits a person's settings, and leaves the file in the form that they saved it in.

use std::fmt;

use toml_edit::{DocumentMut, TomlError};

/// A text's byte order mark, if it has one, and the rest.
pub fn split_mark(text: &str) -> (&str, &str) {
    text.split_at(text.len() - text.trim_start_matches('\u{feff}').len())
}

/// A TOML file. It prints with the mark and the line ends that it had, which the parser drops.
pub struct Toml<'a> {
    pub document: DocumentMut,
    text: &'a str,
    unedited: String,
}

impl<'a> Toml<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        let document: DocumentMut =
            split_mark(text).1.parse().map_err(|error: TomlError| error.message().to_owned())?;
        Ok(Self { unedited: document.to_string(), document, text })
    }
}

impl fmt::Display for Toml<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let new = self.document.to_string();
        if new == self.unedited {
            return f.write_str(self.text);
        }
        let ending = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
        f.write_str(split_mark(self.text).0)?;
        new.lines().try_for_each(|line| write!(f, "{line}{ending}"))
    }
}
