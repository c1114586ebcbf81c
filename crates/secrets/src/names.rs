//! What the name of a variable or setting says about its value.

/// Words that mark a secret.
#[rustfmt::skip]
const SECRET_WORDS: &[&str] = &[
    "auth", "authorization", "bearer", "cookie", "cred", "creds", "cvc", "cvv", "dsn", "jwt", "key", "keys",
    "mnemonic", "otp", "pass", "passcode", "pat", "pepper", "pin", "private", "psk", "pw", "salt", "seed", "sig",
    "signature", "sk", "totp", "webhook",
];

/// These also mark a secret at the end of a longer word, as in `PGPASSWORD`.
#[rustfmt::skip]
const SECRET_ENDINGS: &[&str] = &[
    "accesskey", "apikey", "authkey", "credential", "credentials", "passphrase", "passwd", "password", "passwords",
    "privatekey", "pwd", "secret", "secretkey", "secrets", "token",
];

/// Last words of a name whose value is a quantity, even beside a secret word: `TOKEN_TTL`.
#[rustfmt::skip]
const QUANTITIES: &[&str] = &[
    "age", "bytes", "concurrency", "count", "days", "delay", "duration", "expiration", "expires", "expiry", "hours",
    "in", "interval", "length", "lifetime", "limit", "max", "min", "minutes", "ms", "port", "retries", "rounds",
    "seconds", "size", "threads", "timeout", "ttl", "workers",
];

/// Last words of a name whose value is a plain setting.
#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    "adapter", "addr", "address", "algorithm", "backend", "bind", "branch", "bucket", "channel", "charset",
    "connection", "currency", "database", "db", "dbname", "debug", "dialect", "dir", "directory", "disk", "domain",
    "driver", "enabled", "encoding", "engine", "env", "environment", "file", "folder", "format", "host", "hostname",
    "hosts", "lang", "language", "level", "locale", "log", "mailer", "method", "mode", "model", "module", "name",
    "namespace", "origin", "origins", "path", "prefix", "profile", "protocol", "provider", "pythonpath", "region",
    "root", "schema", "scheme", "sock", "socket", "sslmode", "stage", "stdin", "theme", "timezone", "title", "type",
    "tz", "user", "username", "version", "zone",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    Secret,
    Quantity,
    Setting,
    /// About a secret without being one, as `TOKEN_FILE` and `AUTH_URL` are.
    NearSecret,
    Unknown,
}

pub fn meaning(name: &str) -> Meaning {
    let words = words(name);
    let last = words.last().map_or("", String::as_str);
    let is_secret = |word: &String| {
        let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
        word != "auth0" && (SECRET_WORDS.contains(&stem) || SECRET_ENDINGS.iter().any(|end| stem.ends_with(end)))
    };
    let names_secret = !matches!(name, "PWD" | "OLDPWD") && words.iter().any(is_secret);
    let is_setting = SETTINGS.contains(&last);
    // The address of a webhook is all that it takes to use it.
    let is_address = matches!(last, "url" | "uri" | "endpoint")
        && !words.iter().any(|word| matches!(word.as_str(), "webhook" | "secret" | "private"));
    match names_secret {
        _ if QUANTITIES.contains(&last) => Meaning::Quantity,
        true if is_setting || is_address => Meaning::NearSecret,
        true => Meaning::Secret,
        false if is_setting => Meaning::Setting,
        false => Meaning::Unknown,
    }
}

/// Whether a variable, option or setting of this name holds a secret: `API_KEY`, `_authToken`, `--password`.
pub fn is_secret_key(name: &str) -> bool {
    meaning(name) == Meaning::Secret
}

/// The lower-case words of a name in snake, kebab or camel case.
fn words(name: &str) -> Vec<String> {
    let is_same_word = |a: &u8, b: &u8| !(a.is_ascii_lowercase() && b.is_ascii_uppercase());
    let parts = name.as_bytes().split(|byte| !byte.is_ascii_alphanumeric());
    parts.flat_map(|part| part.chunk_by(is_same_word)).map(|w| String::from_utf8_lossy(w).to_lowercase()).collect()
}

pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')
}

/// The name that `text` ends with.
pub fn trailing_name(text: &str) -> &str {
    &text[text.trim_end_matches(is_name_char).len()..]
}

/// Whether some part of `text` reads as generated, and not as words with the odd number.
pub fn looks_random(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric()).any(|part| {
        let pairs = || part.as_bytes().windows(2);
        let digit_edges = pairs().filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit()).count();
        let humps = pairs().filter(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()).count();
        let digits = part.bytes().filter(u8::is_ascii_digit).count();
        part.len() > 30
            || digits > 8
            || (part.len() >= 8 && (digit_edges > 3 || (digit_edges + humps) * 4 > part.len()))
    })
}

pub fn is_boolean(value: &str) -> bool {
    ["true", "false", "yes", "no", "on", "off", "0", "1"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// Whether `value` only names a variable: `${NAME}`.
pub fn is_reference(value: &str) -> bool {
    let name = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(|name| name.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_'))
}
