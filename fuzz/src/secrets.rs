//! Masking and redaction. The first byte 1 of an input marks where a secret is planted.

use bstr::ByteSlice;
use toprope_git::config;
use toprope_secrets::{FileKind, REDACTED, StreamRedactor, find_token, mask, redact, redact_certain};

use crate::{Target, git_credentials, parts, pieces, seeds, text};

pub const ALL: &[Target] = &[
    Target { name: "env", run: env, seeds: || seeds(ENV) },
    Target { name: "secret-files", run: files, seeds: || seeds(FILES) },
    Target { name: "settings", run: settings, seeds: || seeds(&FILES[3..]) },
    Target { name: "git-settings", run: git_settings, seeds: || seeds(GIT_SETTINGS) },
    Target { name: "redact", run: redaction, seeds: || seeds(TEXTS) },
    Target { name: "redact-stream", run: stream, seeds: || seeds(["abab-1/a\x02axyz\x02abab abab-1/axyz abab-1%2Fa"]) },
];

const ENV: [&str; 3] = [
    "# a\nexport A=\"b\\\"\n\x01\" # c\r\nPORT=80\nDB_URL=postgres://u:p@h:5/d?e=f&g=h\nB: c\n",
    "\u{feff}K=-----BEGIN A-----\nb=\n-----END A-----\nHOST=a.test,\x01\\\nc\nD='${E}' \nF=`g`",
    "use flake\nLOG_DIR=/a/b\nAPI_URL=https://a.test/\x01\nUSER_NAME=a@b.test",
];

const FILES: [&str; 6] = [
    "{\"\x01\": 1, \"a\": 2, \"a\": 3}",
    r#"{"a": [{"b": "\u0041 \u0001"}, 1.5, null], "private_key": "c", "url": "https://u:p@a.test"}"#,
    "{\"a\": \"\x01\", \"b\": {\"Password\": \"Your password\"}}",
    "[a]\n; b\n//r.test/:_authToken=\x01\nurl = https://u:p@a.test\npassword = [\n 'c',\n]\ntoken = \"\"\"\nd\n\"\"\"\n",
    "a:\n  token:\n  - b\n  proxy: u:p@c\nmachine a login b password \x01\n",
    "-----BEGIN CERTIFICATE-----\nabc\n-----END CERTIFICATE-----\n\x01\nssh-rsa AAAA",
];

const GIT_SETTINGS: [&str; 2] = [
    "[remote \"a\"]\nurl = https://u:p@a.test/b\npushurl = \x01\n[http]\nextraHeader = c\n[alias]\npass = d\n",
    "[url \"https://\x01@a.test/\"]\ninsteadOf = a:\n[credential]\nhelper = !echo password=b\n[a \"b\"]\nc\n",
];

const TEXTS: [&str; 2] = [
    "A_TOKEN='b c' curl -u d:e -H \"Authorization: Bearer f\" --password g https://h:i/j@k.test?l=\x01 $(m)",
    "{\"api_key\": \"a\\\"\"} X-Auth-Token: b ssh://c@d %20\x01 -----BEGIN PRIVATE KEY-----\nabc",
];

/// What must not be shown, of a token and of a private key.
const BODY: &str = "Zq8Lw3Xv7Kp2Rt9Ym4Bn6Hs1Jd5Fg0CaUe7T";

pub fn token() -> String {
    format!("ghp_{BODY}")
}

/// `data` with a token, if that is recognised where it stands.
pub fn planted(data: &[u8]) -> Option<String> {
    let text = text(data);
    let (before, after) = text.split_once('\x01')?;
    let is_apart = !before.ends_with(|c: char| c.is_alphanumeric() || c == '\\') && !text.contains(&BODY[..8]);
    is_apart.then(|| [before, &token(), after].concat())
}

fn assert_hidden(kind: FileKind, content: &str) {
    let copy = mask(kind, content.as_bytes());
    let shown = copy.as_ref().map_or(content.as_bytes(), |copy| &copy.content);
    assert!(!shown.contains_str(BODY), "{kind:?} shows {:?}", shown.as_bstr());
    assert!(copy.iter().flat_map(|copy| &copy.keys).all(|key| !key.contains(BODY)), "{kind:?} names it");
}

fn env(data: &[u8]) {
    mask(FileKind::Env, data);
    toprope_secrets::is_plain_envrc(data);
    if let Some(content) = planted(data) {
        assert_hidden(FileKind::Env, &content);
        assert!(!toprope_secrets::is_plain_envrc(content.as_bytes()));
    }
    // A value that only its name gives away.
    let named = format!("{}\nDB_PASSWORD=opensesame\n", text(data).replace("sesame", ""));
    assert!(!mask(FileKind::Env, named.as_bytes()).unwrap().content.contains_str("opensesame"));
}

fn files(data: &[u8]) {
    FileKind::of(&*text(data));
    let Some(content) = planted(data).filter(|content| !content.starts_with(['\x7f', '#'])) else { return };
    assert_hidden(FileKind::Json, &content);
    assert_hidden(FileKind::PossibleJson, &content);
    assert_hidden(FileKind::ToolConfig, &content);
    let key = content.replace(&token(), &format!("\n-----BEGIN PRIVATE KEY-----\n{BODY}\n-----END PRIVATE KEY-----\n"));
    [FileKind::Key, FileKind::PossibleKey, FileKind::ToolConfig].into_iter().for_each(|kind| assert_hidden(kind, &key));
}

/// A tool's settings lose a token wherever it stands, and a password that only its name or its URL gives away.
fn settings(data: &[u8]) {
    let shown = |content: String| toprope_secrets::strip_credentials(content.as_bytes()).unwrap_or(content.into());
    assert!(planted(data).is_none_or(|content| !shown(content).contains_str(BODY)));
    let around = text(data).replace("sesame", "");
    for line in ["//a.test/:_password=opensesame", "index-url = https://u:opensesame@a.test"] {
        assert!(!shown(format!("{around}\n{line}\n{around}")).contains_str("sesame"));
    }
}

/// Git's settings lose a token too, and one that git writes back unchanged has all that it had.
fn git_settings(data: &[u8]) {
    let content = planted(data).unwrap_or_else(|| text(data).replace(BODY, ""));
    let Some(real) = config::parse(content.as_bytes()).ok().filter(|_| !data.contains(&0)) else { return };
    let shown = git_credentials::without(&real).unwrap_or_else(|| config::render(&real));
    assert!(find_token(&shown.to_str_lossy()).is_none() || !shown.contains_str(BODY), "{:?}", shown.as_bstr());
    let restored = config::parse(&git_credentials::restored(&config::parse(&shown).unwrap(), &real)).unwrap();
    let real = config::parse(&config::render(&real)).unwrap();
    assert!(real.iter().all(|entry| restored.contains(entry)), "{real:?} became {restored:?}");
}

fn redaction(data: &[u8]) {
    toprope_secrets::strip_url_credentials(data);
    let content = planted(data).unwrap_or_else(|| text(data).replace(BODY, ""));
    assert!(!redact(&content).contains(BODY) && !redact_certain(&content).contains(BODY));
    assert!(find_token(&content).is_none_or(|token| content.get(token.span).is_some()));
}

/// The output holds no value, and is the same however the stream is cut.
fn stream(data: &[u8]) {
    let [first, second, output] = parts(data);
    let values = [first, second].map(|value| text(&value[..value.len().min(256)]));
    let shown = |pieces: Vec<&[u8]>| {
        let mut redactor = StreamRedactor::new(values.iter().map(|value| &**value));
        let pieces = pieces.into_iter().filter(|piece| !piece.is_empty()).chain([&[][..]]);
        pieces.flat_map(|piece| redactor.push(piece)).collect::<Vec<_>>()
    };
    let whole = shown(vec![output]);
    assert_eq!(whole.as_bstr(), shown(pieces(output).collect()).as_bstr());
    for value in values.iter().filter(|value| !value.is_empty()) {
        assert!(whole.split_str(REDACTED).all(|part| !part.contains_str(&**value)));
    }
}
