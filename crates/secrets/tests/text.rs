use std::borrow::Cow;

use toprope_secrets::{Token, find_token, is_secret_key, redact, strip_credentials, strip_url_credentials};

#[test]
fn secret_names() {
    for name in ["API_KEY", "_authToken", "PGPASSWORD", "client-secret", "MYSQL_PWD", "KEY2", "SENTRY_DSN"] {
        assert!(is_secret_key(name), "{name}");
    }
    for name in ["", "PWD", "PATH", "GIT_AUTHOR_NAME", "KEYBOARD", "MAX_TOKENS", "TOKEN_FILE", "SSH_AUTH_SOCK"] {
        assert!(!is_secret_key(name), "{name}");
    }
}

#[test]
fn tokens_are_found_by_their_format() {
    let body = "a1".repeat(18);
    for (prefix, kind) in [("ghp_", "GitHub token"), ("sk-ant-", "Anthropic API key"), ("npm_", "npm token")] {
        let span = 4..4 + prefix.len() + body.len();
        assert_eq!(find_token(&format!("é: {prefix}{body}, and")), Some(Token { kind, span }));
        assert_eq!(find_token(&format!("{prefix}short x{prefix}{body}")), None);
    }
    let key = format!("-----BEGIN RSA PRIVATE KEY-----\n{body}\n-----END RSA PRIVATE KEY-----");
    assert_eq!(redact(&key), "[redacted]-----END RSA PRIVATE KEY-----");
}

#[test]
fn a_token_goes_when_another_runs_into_it() {
    let body = "a1".repeat(18);
    for before in ["-----BEGIN PRIVATE KEY-----\nBODY\n", "xoxb-BODY-"] {
        assert_eq!(redact(&format!("{}ghp_{body} b", before.replace("BODY", &body))), "[redacted] b");
    }
}

#[test]
fn secrets_are_redacted() {
    for (text, expected) in [
        ("API_KEY=abc make", "API_KEY=X make"),
        ("TOKEN='a b';ls", "TOKEN='X';ls"),
        ("db --password abc --api-key=\"d\\\"e\" -v", "db --password X --api-key=\"X\" -v"),
        (
            "curl -H 'Authorization: Bearer abc' -H \"X-Api-Key: d\"",
            "curl -H 'Authorization: Bearer X' -H \"X-Api-Key: X\"",
        ),
        ("curl -u me:abc https://h.test/?token=abc&a=1", "curl -u me:X https://h.test/?token=X&a=1"),
        ("git clone https://me:a@b@h.test/r https://abc@h.test", "git clone https://me:X@h.test/r https://X@h.test"),
        (r#"{"password": "é", "user": "me"}"#, r#"{"password": "X", "user": "me"}"#),
    ] {
        assert_eq!(redact(text).replace("[redacted]", "X"), expected);
    }
}

#[test]
fn ordinary_text_and_commands_are_left_alone() {
    for text in [
        "cargo test -p auth -- --nocapture",
        "git clone ssh://git@h.test/r https://h.test:8443/@scope/p",
        "docker run -u 1000:1000 --password-stdin image",
        "grep -r 'BEGIN PRIVATE KEY' . # invalid token: expected",
        "TOKEN=$OTHER KEY=\"$(rm -r x)\" SECRET=$(rm -r y) AUTH=true",
        "echo \"TOKEN=\"; rm -r x; echo \"done\"",
    ] {
        assert!(matches!(redact(text), Cow::Borrowed(_)), "{}", redact(text));
    }
}

#[test]
fn urls_lose_their_credentials() {
    assert_eq!(*strip_url_credentials(b"http://u:p@h.test:1 ssh://git@h.test"), *b"http://h.test:1 ssh://git@h.test");
}

#[test]
fn no_text_causes_a_panic() {
    const PARTS: [&str; 17] =
        ["key", "--token", "-u", "cookie", "=", ":", " ", "\"", "'", "\\", "$", "://", "@", "/", "é", "\n", "a"];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..50_000 {
        let text: String = (0..rng.usize(..10)).map(|_| PARTS[rng.usize(..PARTS.len())]).collect();
        assert!(redact(&text).is_empty() == text.is_empty());
        assert!(strip_credentials(text.as_bytes()).is_none_or(|stripped| stripped.len() < text.len()));
    }
}
