//! The allowlist in `data/harmless.txt`.

use bstr::ByteSlice;

use super::Entry;

const LIST: &str = include_str!("../../data/harmless.txt");
const SCHEMES: [&str; 7] = ["https", "http", "ssh", "git", "file", "git+ssh", "ssh+git"];

/// The allowlist, split into its fields.
pub struct Harmless(Vec<Rule>);

struct Rule {
    section: &'static str,
    has_subsection: bool,
    name: &'static str,
    values: &'static str,
}

impl Harmless {
    pub fn load() -> Self {
        let rule = |line: &'static str| {
            let (key, values) = line.split_once(' ')?;
            let (section, rest) = key.split_once('.')?;
            let name = rest.strip_prefix("*.");
            Some(Rule { section, has_subsection: name.is_some(), name: name.unwrap_or(rest), values })
        };
        Self(LIST.lines().filter(|line| !line.starts_with('#')).filter_map(rule).collect())
    }

    pub fn lists_key(&self, entry: &Entry) -> bool {
        self.rule(entry).is_some()
    }

    pub fn allows(&self, entry: &Entry) -> bool {
        let value = entry.value.as_ref().map_or(&b"true"[..], |value| value);
        self.rule(entry).is_some_and(|rule| rule.values.split('|').any(|form| fits(form, value)))
    }

    /// Whether the entry describes one named thing, such as a remote, that git removes as a whole.
    pub fn is_in_named_section(&self, entry: &Entry) -> bool {
        entry.subsection().is_some()
            && self.0.iter().any(|rule| rule.has_subsection && rule.section.as_bytes() == entry.section())
    }

    fn rule(&self, entry: &Entry) -> Option<&Rule> {
        let (section, subsection, name) = (entry.section(), entry.subsection(), entry.name());
        // A remote with no URL is fetched by its name, and a submodule's name is a path under `.git/modules`.
        if subsection.is_some_and(|name| !is_url(name) || name.split(|b| b"/\\".contains(b)).any(|part| part == b".."))
        {
            return None;
        }
        self.0.iter().find(|rule| {
            rule.section.as_bytes() == section
                && rule.has_subsection == subsection.is_some()
                && (rule.name == "*" || rule.name.as_bytes() == name)
        })
    }
}

fn fits(form: &str, value: &[u8]) -> bool {
    match form {
        "<bool>" => boolean(value).is_some(),
        "<int>" => value.to_str().is_ok_and(|text| text.trim_end_matches(['k', 'm', 'g']).parse::<i64>().is_ok()),
        "<word>" => is_word(value),
        "<url>" => is_url(value),
        "<text>" => value.iter().all(|byte| !byte.is_ascii_control() || b"\n\t".contains(byte)),
        literal => value.eq_ignore_ascii_case(literal.as_bytes()),
    }
}

pub fn boolean(value: &[u8]) -> Option<bool> {
    match value.to_ascii_lowercase().as_slice() {
        b"true" | b"yes" | b"on" | b"1" => Some(true),
        b"false" | b"no" | b"off" | b"0" | b"" => Some(false),
        _ => None,
    }
}

fn is_word(value: &[u8]) -> bool {
    !value.starts_with(b"-") && !value.iter().any(u8::is_ascii_control)
}

/// `helper::address` and an unknown scheme both run `git-remote-helper`, and a host is passed to ssh.
fn is_url(value: &[u8]) -> bool {
    let Some(colon) = value.find_byteset(b":/").filter(|&at| value[at] == b':') else { return is_word(value) };
    let (before, after) = value.split_at(colon);
    let authority = match after.strip_prefix(b"://") {
        Some(rest) if SCHEMES.iter().any(|scheme| scheme.as_bytes() == before) => {
            &rest[..rest.find_byte(b'/').unwrap_or(rest.len())]
        }
        Some(_) => return false,
        None if after.starts_with(b"::") && !before.contains(&b'[') => return false,
        None => before,
    };
    // Only http leaves its user name and password undecoded, and out of any command line.
    let is_http = before.starts_with(b"http") && after.starts_with(b"://");
    let checked = if is_http { authority.rsplit_str("@").next().unwrap_or(authority) } else { authority };
    is_word(value)
        && checked.iter().all(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b".-_+@:[]".contains(byte))
        && !checked.split(|byte| b"@[".contains(byte)).any(|part| part.starts_with(b"-"))
        && !after.starts_with(b":-")
}
