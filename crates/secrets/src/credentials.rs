//! Taking credentials out of a tool's settings, line by line, whether INI, TOML, YAML or yarn's own format.

use bstr::ByteSlice;

use crate::names::{is_boolean, is_reference, is_secret_key, looks_random, trailing_name};
use crate::{Masked, find_token, strip_url_credentials};

/// The settings without their credentials, or `None` if they have none.
///
/// A credential that only names a variable goes too, because some tools stop when that variable is missing.
pub fn strip_credentials(content: &[u8]) -> Option<Vec<u8>> {
    Some(strip(content).content).filter(|stripped| stripped != content)
}

/// `keys` names what held a real credential.
pub fn strip(content: &[u8]) -> Masked {
    let mut stripped = Masked::default();
    let mut lines = content.lines_with_terminator().peekable();
    while let Some(original) = lines.next() {
        let line = strip_url_credentials(original);
        let text = line.to_str_lossy();
        let text = text.trim_start_matches('\u{feff}').trim();
        let first_name = || trailing_name(text.split(['=', ' ']).next().unwrap_or(text).trim_end_matches([':', '"']));
        if text.starts_with(['#', ';']) {
            if *line != *original || is_telling(text) {
                stripped.add_key("a comment");
            } else {
                stripped.content.extend(original);
            }
        } else if let Some((name, value)) = credential(text).or_else(|| is_unnamed(text).then(|| (first_name(), text)))
        {
            if !is_reference(value.trim_matches(['"', '\''])) {
                stripped.add_key(if looks_random(name) { "a token" } else { name });
            }
            let mut open = Open::default();
            open.read(original);
            // A YAML list or an INI value goes on in the lines that are indented further.
            let continues = continuation_of(original);
            while let Some(next) = lines.next_if(|next| open.is_open() || continues(next)) {
                open.read(next);
            }
        } else {
            if *line != *original {
                stripped.add_key(first_name());
            }
            stripped.content.extend(&*line);
        }
    }
    stripped
}

/// The first secret name that the line gives a value to, and the rest of the line.
fn credential(line: &str) -> Option<(&str, &str)> {
    let first_space = line.find([' ', '\t']);
    let has_equals = line.contains('=');
    line.match_indices(['=', ':', ' ', '\t']).find_map(|(at, separator)| {
        let rest = &line[at + 1..];
        let assigns = match separator {
            "=" => true,
            ":" => !rest.starts_with(|c: char| c.is_alphanumeric() || c == '/') || !has_equals,
            _ => Some(at) == first_space,
        };
        if !assigns {
            return None;
        }
        let name = trailing_name(line[..at].trim_end().trim_end_matches(['"', '\'', ']', '[']));
        let is_host = || line[..at].strip_suffix(name).is_some_and(|before| before.ends_with(['/', '@']));
        let value = || rest.trim_start_matches([' ', '\t', '=']);
        // Yarn's `npmAuthIdent` and the like are caught by their words; a host or scope named `auth` is not one.
        (is_secret_key(name) && !is_host() && !is_boolean(value())).then(|| (name, value()))
    })
}

/// A credential that no name announces: a known token, a header, or a proxy's `user:password@host`.
fn is_unnamed(line: &str) -> bool {
    let lower = line.to_ascii_lowercase();
    find_token(line).is_some()
        || line.contains("PRIVATE KEY")
        || lower.contains("bearer ")
        || (lower.split(['=', ':']).next().is_some_and(|name| name.contains("proxy")) && line.contains('@'))
}

/// People keep their old credentials in comments.
fn is_telling(comment: &str) -> bool {
    credential(comment.trim_start_matches(['#', ';', ' '])).is_some() || is_unnamed(comment) || looks_random(comment)
}

/// Tells the lines that go on with the value in `first`, which is read once however many they are.
fn continuation_of(first: &[u8]) -> impl Fn(&[u8]) -> bool {
    let indent = |line: &[u8]| line.find_not_byteset(b" \t").unwrap_or(0);
    let (depth, has_equals, opens_list) = (indent(first), first.contains(&b'='), first.trim_ascii().ends_with(b":"));
    move |next| {
        // TOML and npm let any line be indented, so one that assigns is a setting of its own. Base64 only ends in `=`.
        let assigns = has_equals && next.trim_ascii().trim_end_with(|c| c == '=').contains(&b'=');
        let is_item = opens_list && next.trim_ascii().starts_with(b"- ") && indent(next) == depth;
        (indent(next) > depth && !assigns) || is_item
    }
}

/// What a value has opened and not yet closed.
#[derive(Default)]
struct Open {
    started: bool,
    long_string: bool,
    pem: bool,
    brackets: usize,
}

impl Open {
    fn read(&mut self, line: &[u8]) {
        let count = |needle: &str| line.find_iter(needle).count();
        self.long_string ^= (count("\"\"\"") + count("'''")) % 2 == 1;
        self.pem = (self.pem || count("-----BEGIN") > 0) && count("-----END") == 0;
        // A bracket inside a password opens nothing.
        let value = line.split_once_str("=").map_or(line, |(_, value)| value).trim_ascii();
        let opens = matches!(value, [b'[' | b'{'] | [b'[' | b'{', b' ' | b'"' | b'\'' | b'[' | b'{', ..]);
        if self.brackets > 0 || (!self.started && opens) {
            self.brackets = (self.brackets + count("[") + count("{")).saturating_sub(count("]") + count("}"));
        }
        self.started = true;
    }

    fn is_open(&self) -> bool {
        self.long_string || self.pem || self.brackets > 0
    }
}
