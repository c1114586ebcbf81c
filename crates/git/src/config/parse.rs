//! The syntax of a configuration file. It must agree with git on every input, odd ones above all.

use bstr::{BString, ByteSlice};

use super::{Entry, SIZE_LIMIT};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("line {0} is not valid git configuration")]
    Syntax(usize),
    #[error("it holds more than {SIZE_LIMIT} bytes of git configuration")]
    TooLarge,
}

/// The entries of a configuration file, in order. Includes are entries like any other, and are not followed.
pub fn parse(content: &[u8]) -> Result<Vec<Entry>, ParseError> {
    if content.len() > SIZE_LIMIT {
        return Err(ParseError::TooLarge);
    }
    let mut source = Source(content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(content));
    let mut entries = Vec::new();
    let mut header = Vec::new();
    // Each key repeats its header, so a small file can still hold a great deal.
    let mut key_bytes = 0;
    while !source.0.is_empty() {
        let read = &content[..content.len() - source.0.len()];
        let invalid = || ParseError::Syntax(read.find_iter("\n").count() + 1);
        match source.next() {
            b'#' | b';' => source.skip_line(),
            b'[' => header = source.header().ok_or_else(invalid)?,
            first if first.is_ascii_alphabetic() => {
                key_bytes += header.len();
                if key_bytes > SIZE_LIMIT {
                    return Err(ParseError::TooLarge);
                }
                entries.push(source.entry(header.clone(), first).ok_or_else(invalid)?);
            }
            byte if is_space(byte) => {}
            _ => return Err(invalid()),
        }
    }
    Ok(entries)
}

pub(super) fn is_key_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

/// Unlike C's, git's spaces do not include form feed and vertical tab.
fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

/// Git hands keys and values on as C strings, so a NUL ends them.
fn until_nul(mut text: Vec<u8>) -> BString {
    text.truncate(text.find_byte(0).unwrap_or(text.len()));
    text.into()
}

struct Source<'a>(&'a [u8]);

impl Source<'_> {
    /// The next byte. CRLF and the end of the file both read as a newline.
    fn next(&mut self) -> u8 {
        let (byte, rest) = match self.0 {
            [b'\r', b'\n', rest @ ..] => (b'\n', rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => (b'\n', self.0),
        };
        self.0 = rest;
        byte
    }

    fn next_on_line(&mut self) -> Option<u8> {
        Some(self.next()).filter(|&byte| byte != b'\n')
    }

    fn skip_line(&mut self) {
        while self.next_on_line().is_some() {}
    }

    /// What follows `[`, as the start of a key.
    fn header(&mut self) -> Option<Vec<u8>> {
        let mut header = Vec::new();
        loop {
            match self.next_on_line()? {
                b']' if !header.is_empty() => break,
                byte if is_space(byte) => break self.subsection(&mut header)?,
                byte if is_key_byte(byte) || byte == b'.' => header.push(byte.to_ascii_lowercase()),
                _ => return None,
            }
        }
        header.push(b'.');
        Some(header)
    }

    fn subsection(&mut self, header: &mut Vec<u8>) -> Option<()> {
        std::iter::from_fn(|| self.next_on_line()).find(|&byte| !is_space(byte)).filter(|&byte| byte == b'"')?;
        header.push(b'.');
        loop {
            match self.next_on_line()? {
                b'"' => return (self.next() == b']').then_some(()),
                b'\\' => header.push(self.next_on_line()?),
                byte => header.push(byte),
            }
        }
    }

    fn entry(&mut self, mut key: Vec<u8>, mut byte: u8) -> Option<Entry> {
        while is_key_byte(byte) {
            key.push(byte.to_ascii_lowercase());
            byte = self.next();
        }
        while matches!(byte, b' ' | b'\t') {
            byte = self.next();
        }
        let value = match byte {
            b'\n' => None,
            b'=' => Some(until_nul(self.value()?)),
            _ => return None,
        };
        Some(Entry { key: until_nul(key), value })
    }

    fn value(&mut self) -> Option<Vec<u8>> {
        let mut value = Vec::new();
        let mut quoted = false;
        // The length without the unquoted spaces at the end.
        let mut kept = 0;
        while let Some(byte) = self.next_on_line() {
            match byte {
                b'#' | b';' if !quoted => {
                    self.skip_line();
                    break;
                }
                _ if !quoted && is_space(byte) => {
                    value.extend((!value.is_empty()).then_some(byte));
                    continue;
                }
                b'"' => quoted = !quoted,
                b'\\' => match self.next() {
                    b'\n' => {}
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    b'n' => value.push(b'\n'),
                    escaped @ (b'\\' | b'"') => value.push(escaped),
                    _ => return None,
                },
                _ => value.push(byte),
            }
            kept = value.len();
        }
        value.truncate(kept);
        (!quoted).then_some(value)
    }
}
