//! What decides where a connection may go, and whom it trusts.

use std::sync::LazyLock;

use bstr::ByteSlice;
use toprope_egress::trust::Certificates;
use toprope_policy::origin::Address;

use crate::probe::Probe;
use crate::ssh::Call;
use crate::{Target, seeds, text};

pub const ALL: &[Target] = &[
    Target { name: "ssh", run: ssh, seeds: || seeds(CALLS) },
    Target { name: "indexes", run: indexes, seeds: || seeds(ANSWERS) },
    Target { name: "certificates", run: certificates, seeds: || seeds([format!("{BEGIN}\r\nAQID \nBA==\n{END}\n")]) },
];

const CALLS: [&str; 2] = [
    "version=2\0-o\0SendEnv=GIT_PROTOCOL\0-4\0-p\02222\0git@a.test\0git-upload-pack '~b/c d.git'",
    "\0A.test.\0git-receive-pack '/b'",
];

const ANSWERS: [&str; 3] = [
    "@a:registry = \"https://u:p@a.test:8443/b\" # http://c.test\n# index = 'https://d.test'",
    "global.index-url='http://[::1]/a\\nhttps://b.test'\nhttps://c.test,direct|off\n{\"dl\": \"https://d.test/{a}\"}",
    "sum.a.test+0123 b\nDEBUG /home/me/.cargo/registry/index/index.a.test-0123/b",
];

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

/// `ssh` gets no option of the caller's and dials the host that was judged. The server's shell reads one of git's
/// commands, with the repository that was judged.
fn ssh(data: &[u8]) {
    let words: Vec<_> = text(data).split('\0').map(str::to_owned).collect();
    let Some(call) = Call::parse(&words) else { return };
    let argv = call.argv(Vec::new());
    let [options @ .., dashes, host, command] = &argv[..] else { panic!("{argv:?}") };
    assert!(dashes == "--" && !host.starts_with('-'));
    let is_plain = |word: &str| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-=".contains(&byte));
    assert!(is_plain(host) && call.protocol.as_deref().is_none_or(is_plain));
    let own = &options[6..];
    assert!(own.iter().all(|word| word.len() > 2 && ["-p", "-l"].contains(&&word[..2]) && is_plain(word)), "{own:?}");
    let port = own.iter().find_map(|word| word.strip_prefix("-p")).unwrap_or("22");
    assert_eq!(Address::parse(&format!("ssh://{host}:{port}")).unwrap().origin, call.origin);
    let read = shlex::split(command).unwrap();
    assert!(read[0].starts_with("git-") && read[1..] == [call.path.as_str()] && !call.path.starts_with('-'));
    assert_eq!(call.pushes(), read[0] == "git-receive-pack");
}

/// An index is an origin and no more, and a line that is commented out names none.
fn indexes(data: &[u8]) {
    #[derive(serde::Deserialize)]
    struct Data {
        probes: Vec<Probe>,
    }
    static DATA: LazyLock<Data> =
        LazyLock::new(|| toml::from_str(include_str!("../../crates/gate/data/indexes.toml")).unwrap());
    let answer = text(data);
    let commented = format!("#{}", answer.replace('\n', "\n#"));
    for probe in &DATA.probes {
        for origin in probe.origins(&answer) {
            assert!(!origin.contains('@'), "{origin}");
            assert_eq!(Address::parse(&origin).unwrap().origin.to_string(), origin);
        }
        assert_eq!(probe.origins(&commented), [""; 0]);
    }
}

/// A key among the certificates is not passed on, and what is passed on reads the same again.
fn certificates(data: &[u8]) {
    const KEY: &str = "Zq8Lw3Xv7Kp2";
    let read = |text: &[u8]| {
        let mut found = Certificates::default();
        found.extend(text);
        found
    };
    let (before, after) = data.split_at(data.len() / 2);
    let key = format!("\n-----BEGIN PRIVATE KEY-----\n{KEY}\n-----END PRIVATE KEY-----\n");
    assert!(data.contains_str(KEY) || !read(&[before, key.as_bytes(), after].concat()).pem().contains_str(KEY));
    let found = read(data);
    assert_eq!(read(found.pem()).java_store(), found.java_store());
}
