//! One value: it stays only if it is plainly harmless.

use std::borrow::Cow;

use super::MASK;
use crate::find_token;
use crate::names::{Meaning, is_boolean, is_reference, looks_random, meaning};

/// Values that say nothing under any name but a secret's.
#[rustfmt::skip]
const COMMON: &[&str] = &[
    "*", "0.0.0.0", "127.0.0.1", "auto", "debug", "default", "dev", "development", "disabled", "enabled", "error",
    "info", "json", "local", "localhost", "none", "null", "prod", "production", "staging", "test", "trace", "warn",
];
const UNITS: &[&str] = &["", "ms", "s", "m", "h", "d", "w", "y", "k", "kb", "mb", "g", "gb"];

/// `value`, a URL with its secret parts masked, or the mask. The result holds no quote, backslash or command.
pub fn mask<'a>(key: &str, value: &'a str) -> Cow<'a, str> {
    let meaning = meaning(key);
    if let Some((scheme, rest)) = value.split_once("://") {
        return mask_url(scheme, rest, meaning).map_or(MASK.into(), Cow::Owned);
    }
    match value {
        _ if is_harmless(meaning, value) => value.into(),
        // Programs check an address as they start, and some refuse the domains that are reserved for tests.
        _ if meaning != Meaning::Secret && is_email(value) => format!("{MASK}@example.com").into(),
        _ => MASK.into(),
    }
}

fn is_email(value: &str) -> bool {
    value
        .split_once('@')
        .is_some_and(|(user, domain)| is_plain(user, "-_.+") && is_plain(domain, "-.") && domain.contains('.'))
}

fn is_harmless(meaning: Meaning, value: &str) -> bool {
    let is_common = || COMMON.iter().any(|common| value.eq_ignore_ascii_case(common));
    let is_local_file = || value.strip_prefix("file:").is_some_and(is_path);
    // A colon comes before a port or a path. Anything else after one may be a password.
    let is_login = || {
        value.split(':').skip(1).any(|after| !is_number(after.split(',').next().unwrap_or(after), 5) && !is_path(after))
    };
    value.is_empty()
        || is_boolean(value)
        || is_reference(value)
        || match meaning {
            Meaning::Secret => false,
            Meaning::NearSecret => is_common() || is_path(value),
            Meaning::Quantity => is_number(value, 12) || is_common(),
            Meaning::Setting => (is_plain(value, "-_./:, ") && !is_login()) || is_common(),
            Meaning::Unknown => is_number(value, 5) || is_common() || is_local_file(),
        }
}

fn is_number(value: &str, most_digits: usize) -> bool {
    let unsigned = value.strip_prefix('-').unwrap_or(value);
    let number = unsigned.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    (1..=most_digits).contains(&number.len())
        && number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
        && UNITS.iter().any(|unit| unsigned[number.len()..].eq_ignore_ascii_case(unit))
}

fn is_path(value: &str) -> bool {
    (value.starts_with('/') || value.starts_with("./") || value.starts_with("../")) && is_plain(value, "-_./")
}

/// Short, and made of words and `punctuation`.
fn is_plain(text: &str, punctuation: &str) -> bool {
    text.len() <= 100
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
        && !looks_random(text)
        && find_token(text).is_none()
}

/// Keeps the scheme, host and port, so that the URL still parses and a local service can still be found.
fn mask_url(scheme: &str, rest: &str, meaning: Meaning) -> Option<String> {
    if !scheme.starts_with(|c: char| c.is_ascii_lowercase()) || scheme.len() > 30 || !is_plain(scheme, "+:") {
        return None;
    }
    let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if rest.contains('@') {
        // A password with a bare `/`, `?` or `#` in it: no part can be told from the password.
        return Some(format!("{scheme}://{MASK}"));
    }
    let (login, hosts) = authority.rsplit_once('@').map_or((None, authority), |(login, hosts)| (Some(login), hosts));
    let login = match login.map(|login| login.split_once(':')) {
        None => String::new(),
        Some(None) if !scheme.starts_with("http") => format!("{}@", word(login?)),
        Some(Some((user, password))) if !password.is_empty() => {
            format!("{}:{}@", word(user), if is_reference(password) { password } else { MASK })
        }
        Some(_) => format!("{MASK}@"),
    };
    let hosts = join(hosts, ",", host);
    let rest = rest.split('#').next()?;
    let (path, query) = rest.split_once('?').map_or((rest, None), |(path, query)| (path, Some(query)));
    let path = join(path, "/", |part| if meaning == Meaning::Secret && !part.is_empty() { MASK } else { word(part) });
    let query = query.map(|query| format!("?{}", join(query, "&", parameter))).unwrap_or_default();
    Some(format!("{scheme}://{login}{hosts}{path}{query}"))
}

fn join<'a, T: Into<Cow<'a, str>>>(text: &'a str, separator: &str, each: impl Fn(&'a str) -> T) -> String {
    text.split(separator).map(|part| each(part).into()).collect::<Vec<_>>().join(separator)
}

fn host(host: &str) -> String {
    let is_port = |port: &str| port.parse::<u16>().is_ok() || is_reference(port);
    let (name, port) = host.split_at(host.rfind(':').filter(|&at| is_port(&host[at + 1..])).unwrap_or(host.len()));
    let is_ipv6 = name.trim_matches(['[', ']']).parse::<std::net::Ipv6Addr>().is_ok();
    if is_ipv6 || is_reference(name) {
        return host.to_owned();
    }
    if !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        return MASK.to_owned();
    }
    join(name, ".", |label| if is_plain(label, "-_") { label } else { MASK }) + port
}

/// A user name or a segment of a path. Only a short lower-case word stays, as a token can hide in either.
fn word(text: &str) -> &str {
    let is_word = text.len() <= 24
        && is_plain(text, "-_.")
        && !text.contains(|c: char| c.is_ascii_uppercase())
        && text.bytes().filter(u8::is_ascii_digit).count() <= 2;
    if is_word || is_reference(text) || text == ":memory:" { text } else { MASK }
}

fn parameter(parameter: &str) -> Cow<'_, str> {
    match parameter.split_once('=') {
        Some((key, value)) if is_plain(key, "-_.") => {
            if is_harmless(meaning(key), value) {
                parameter.into()
            } else {
                format!("{key}={MASK}").into()
            }
        }
        _ => MASK.into(),
    }
}
