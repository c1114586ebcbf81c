#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

use std::process::Command;

use toprope_secrets::{FileKind, mask, strip_credentials};

const KEY: &str = "-----BEGIN PRIVATE KEY-----\nhunter2AAAABBBBCCCCDDDDEEEEFFFFGGGGHHHH\n-----END PRIVATE KEY-----\n";
const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

fn masked(name: &str, content: &str) -> Option<String> {
    Some(String::from_utf8(mask(FileKind::of(name)?, content.as_bytes())?.content).unwrap())
}

/// The assignments of a masked env file.
fn env(content: &str) -> String {
    masked(".env", content).unwrap().split_once('\n').unwrap().1.trim_end().replace("toprope-masked", "X")
}

#[test]
fn names() {
    for name in [".env", ".ENV", ".env.local", "prod.env", ".envrc", ".env.example.bak"] {
        assert_eq!(FileKind::of(name), Some(FileKind::Env), "{name}");
    }
    for name in ["id_rsa", "ID_ED25519.bak", "a.PEM", "deploy_key", "a.p12", ".npmrc", ".netrc", "credentials.json"] {
        assert!(FileKind::of(name).is_some(), "{name}");
    }
    for name in ["", "env", ".env.example", ".env.local.Sample", "example.env", "id_rsa.pub", "key.rs", "package.json"]
    {
        assert_eq!(FileKind::of(name), None, "{name}");
    }
}

#[test]
fn plain_settings_stay() {
    for line in [
        "PORT=3000",
        "BIND=0.0.0.0:8080",
        "export HOST=0.0.0.0",
        "NODE_ENV=production",
        "AUTH_ENABLED=true",
        "RETRY=3",
        "EMPTY=",
        "TOKEN_TTL=86400000",
        "JWT_EXPIRES_IN=7d",
        "APP_NAME=\"My App\"",
        "AWS_REGION=us-east-1",
        "A=${PORT}",
        "NEXTAUTH_URL=http://localhost:${PORT}/api/v1",
        "DATABASE_URL=file:./dev.db",
        "DB=sqlite:///data/app.db",
        "REDIS_URL=\"redis://[::1]:6379/0\"",
        "KEY_FILE=./certs/a.pem",
        "DB_USER='postgres'",
    ] {
        assert_eq!(env(line), line);
    }
}

#[test]
fn other_values_are_masked() {
    for (line, expected) in [
        ("ANYTHING=hunter2", "ANYTHING=X"),
        ("BASIC_USER=admin:hunter2", "BASIC_USER=X"),
        ("PIN=1234", "PIN=X"),
        ("ACCOUNT=123456", "ACCOUNT=X"),
        ("DB_PASSWORD=test", "DB_PASSWORD=X"),
        ("TOKEN_NAME=hunter2", "TOKEN_NAME=X"),
        ("HOST=$(hunter2)", "HOST=X"),
        ("APP_NAME=a8f3k2m9x7q1", "APP_NAME=X"),
        ("U=postgres://app:hunter2@db:5432/app?sslmode=disable", "U=\"postgres://app:X@db:5432/app?sslmode=disable\""),
        ("ADMIN=ada@corp.test", "ADMIN=X@example.com"),
        ("PASSWORD=hun@ter.2", "PASSWORD=X"),
        ("U=redis://:hun@ter2@cache", "U=redis://:X@cache"),
        ("U=postgres://app:12/hunter2@db/app", "U=postgres://X"),
        ("U=https://hunter@h.test/1", "U=https://X@h.test/1"),
        ("U=https://h.test/T0A/x9y8z7?a=hunter2&hunter2#hunter2", "U=\"https://h.test/X/X?a=X&X\""),
        ("U=jdbc:sqlserver://db;password=hunter2", "U=jdbc:sqlserver://X"),
        ("WEBHOOK_URL=https://h.test/hunter", "WEBHOOK_URL=https://h.test/X"),
    ] {
        assert_eq!(env(line), expected);
        let value = expected.split_once('=').unwrap().1.trim_matches('"');
        assert!(!value.contains("://") || url::Url::parse(value).is_ok(), "{value}");
    }
}

#[test]
fn files_as_people_save_them_give_the_same_result() {
    for content in [
        "PORT=1234\nTOKEN=hunter2\n",
        "\u{feff}PORT=1234\r\nTOKEN=hunter2\r\n",
        "PORT=1234\rTOKEN=hunter2",
        "  PORT = 1234  # hunter2\n\n\tTOKEN =\thunter2 \n",
        "# OLD=hunter2\nPORT=\"1234\" # hunter2\nhunter2\nnote: hunter2\nTOKEN=\"a\\\"\nHOST=hunter2\n\"\n",
        "PORT: 1234\nTOKEN=a\\\nHOST=hunter2\n",
        "PORT=1234\nTOKEN=-----BEGIN KEY-----\nhunter2=\n-----END KEY-----\n",
        "PORT=1234\nTOKEN=\"aGVsbG8\naHVudGVy==\nSHVudGVy=\n",
    ] {
        assert_eq!(env(content), "PORT=1234\nTOKEN=X", "{content:?}");
        assert_eq!(mask(FileKind::Env, content.as_bytes()).unwrap().keys, ["TOKEN"]);
    }
}

#[test]
fn random_env_files_leak_nothing_and_load_in_a_shell() {
    const PARTS: [&str; 20] = [
        "\nPORT=",
        "\nHOST=",
        "\nKEY=",
        "\nexport URL=",
        "\n",
        "\r",
        " ",
        "\"",
        "'",
        "`",
        "\\",
        "#",
        "$(",
        "http://",
        "@",
        "/",
        "?",
        ":",
        "é",
        "q7Zx9Kp2Lm4Vb8",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    let all: String = (0..20_000)
        .map(|_| masked(".env", &(0..rng.usize(..12)).map(|_| PARTS[rng.usize(..20)]).collect::<String>()).unwrap())
        .collect();
    assert!(!all.contains("q7Zx") && all.contains("URL=http://"));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, all).unwrap();
    let output = Command::new("sh").arg("-e").arg(file.path()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn content_decides_whether_a_file_is_secret() {
    for (name, content) in [
        ("ca.pem", &*format!("Some authority\n{CERTIFICATE}")),
        ("id_generator", "HEADER = '-----BEGIN PRIVATE KEY-----'\n"),
        ("id_rsa_test.go", KEY),
        ("auth.json", r#"{"password": "Contraseña", "resetToken": "Enter the token"}"#),
        ("make_rsa", "#!/bin/sh\necho\n"),
        ("talk.key", "PK\x03\x04"),
        (".npmrc", "save-exact=true\n//h.test/:_authToken=${NPM_TOKEN}\n"),
        ("credentials.json", r#"{"title": "Log in"}"#),
    ] {
        assert_eq!(masked(name, content), None, "{name}");
    }
    for (name, content, kept) in [
        ("id_work", KEY, ""),
        ("both.pem", &format!("{CERTIFICATE}{KEY}"), CERTIFICATE),
        ("master.key", "hunter2", ""),
        ("api_key", "hunter2hunter2\n", ""),
        ("a.p12", "hunter2", ""),
        ("auth.json", r#"{"http-basic": {"h.test": {"username": "me", "password": "hunter2"}}}"#, "me"),
        (".netrc", "machine h.test password hunter2", ""),
        (".npmrc", "save-exact=true\n//h.test/:_authToken=hunter2\n", "save-exact=true\n"),
        (".pypirc", "[pypi]\nusername = me\npassword: hunter2\n", "username = me"),
        ("service-account.json", r#"{"type": "service_account", "private_key": "hunter2"}"#, "service_account"),
        ("credentials.json", r#"{"token": "hunter2""#, "{}"),
    ] {
        let copy = masked(name, content).unwrap();
        assert!(!copy.contains("hunter2") && copy.contains(kept), "{name}: {copy}");
    }
}

#[test]
fn tool_settings_lose_their_credentials_and_stay_valid() {
    for (content, expected) in [
        ("\u{feff}_auth=aHVudGVy==\r\nalways-auth=true\r\n", "always-auth=true\r\n"),
        ("//h.test/:_password=[x\n  fund=false\n; _authToken=old\n", "  fund=false\n"),
        ("//h.test/:_authToken=${NPM_TOKEN}\n", ""),
        ("\"//h.test/:_authToken\" \"x\"\nregistry \"https://u:p@h.test\"\n", "registry \"https://h.test\"\n"),
        ("npmScopes:\n  a:\n    npmAuthToken: >\n      x\n    b: 1\n", "npmScopes:\n  a:\n    b: 1\n"),
        ("[registry]\ntoken = \"\"\"\nx\n\"\"\"\ndefault = \"a\"\n", "[registry]\ndefault = \"a\"\n"),
        ("[env]\nAPI_KEY = [\n\"x\",\n]\nA = { token = \"x\" }\nB = \"1\"\n", "[env]\nB = \"1\"\n"),
        ("[http]\nproxy = \"u:p@h.test:1\"\n", "[http]\n"),
        ("extra-index-url =\n  https://u:p/w@h.test/a\n", "extra-index-url =\n  https://h.test/a\n"),
        ("GOPROXY=https://u:p@a.test,https://t@b.test,direct\n", "GOPROXY=https://a.test,https://b.test,direct\n"),
    ] {
        assert_eq!(String::from_utf8(strip_credentials(content.as_bytes()).unwrap()).unwrap(), expected);
    }
    for content in [
        "# mirror\n@auth:registry=https://auth.test:8443/@a/\n",
        "[registries.auth]\nindex = \"ssh://git@h.test/i\"\n[target.x86_64-unknown-linux-gnu]\nlinker = \"cc\"\n",
        "GOPRIVATE=h.test\n",
    ] {
        assert_eq!(strip_credentials(content.as_bytes()), None, "{content}");
    }
}

#[test]
fn json_hides_a_secret_in_a_name_or_under_a_repeated_one() {
    let token = format!("ghp_{}", "hunter2".repeat(6));
    for content in [
        format!(r#"{{"{token}": "a"}}"#),
        format!(r#"{{"a": "{token}", "a": "b"}}"#),
        r#"{"password": "hunter2", "password": ""}"#.into(),
    ] {
        assert!(masked("credentials.json", &content).is_some_and(|copy| !copy.contains("hunter2")), "{content}");
    }
    assert_eq!(masked("credentials.json", r#"{"a": "b", "a": "c"}"#), None);
}
