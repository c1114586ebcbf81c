//! Finds the registries, remotes and ports that a project's files name. Nothing is run.

use std::collections::BTreeSet;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use regex_lite::Regex;
use toprope_gate::policy::EffectKind;
use toprope_gate::policy::origin::Address;
use toprope_gate::{Gate, Request, Verdict, read_text};

/// Directories of a monorepo that are looked at, and offers of one kind.
const MOST_DIRS: usize = 200;
const MOST_OFFERS: usize = 8;
const MANIFESTS: [&str; 8] = [
    "package.json",
    "Cargo.toml",
    "pyproject.toml",
    "requirements.txt",
    "go.mod",
    "pom.xml",
    "build.gradle",
    "Gemfile",
];
const REGISTRY_FILES: [&str; 7] =
    [".npmrc", ".yarnrc.yml", "pyproject.toml", "uv.toml", "requirements.txt", "pip.conf", ".cargo/config.toml"];
const REGISTRY: &str = r#"(?im)(?:registry|registryserver|index|index[-_]url|\[\[(?:tool\.uv\.index|index|tool\.poetry\.source)\]\][^\[]*?url)"?\s*[=: ]\s*["']?(?:sparse\+)?(https?://[^\s"']+)"#;
const SERVICE_FILES: [&str; 7] =
    [".env", ".env.local", ".env.example", "compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"];
/// A database's address on this machine, or the host's side of a container's port.
const SERVICE: &str = r#"(?m)(?:postgres|mysql|mariadb|redis|mongodb|amqp)[\w+]*://(?:\S*@)?(?:localhost|127\.0\.0\.1):(\d+)|^\s*-\s*["']?(?:127\.0\.0\.1:)?(\d+):\d+["']?\s*$"#;
/// Development servers, each with the port that it takes by default.
const SERVERS: [(&str, u16); 6] = [
    ("next dev", 3000),
    ("nuxt dev", 3000),
    ("react-scripts start", 3000),
    ("astro dev", 4321),
    ("ng serve", 4200),
    ("vite", 5173),
];

/// A key of an env file whose value is the address of a database on this machine.
const LOCAL_LOGIN: &str = r#"(?m)^\W*(?:export\s+)?(\w+)\s*=\s*["']?(?:postgres|mysql|mariadb|redis|mongodb|amqp)[\w+]*://[^\s@/]*@(?:localhost|127\.0\.0\.1)[:/][^\s@,]*\s*$"#;

/// The key that such an address takes its password from.
const LOCAL_PASSWORD: &str =
    r"(?:postgres|mysql|mariadb|redis|mongodb|amqp)[\w+]*://[^\s@/]*:\$\{?(\w+)\}?@(?:localhost|127\.0\.0\.1)[:/]";

/// An entry for a list of the policy, or a setting.
pub struct Offer {
    /// It serves every project, so it goes in the user's own policy.
    pub is_own: bool,
    pub is_setting: bool,
    pub table: Option<&'static str>,
    pub key: &'static str,
    pub value: toml_edit::Value,
    pub what: String,
}

pub fn survey(gate: &Gate) -> Vec<Offer> {
    let dirs = directories(gate.policy().workspace());
    let texts = |names: &[&str]| -> Vec<String> {
        let paths = dirs.iter().flat_map(|dir| names.iter().map(move |name| dir.join(name)));
        paths.filter(|path| !path.is_symlink()).filter_map(|path| read_text(&path).ok()).collect()
    };
    let preset = |name: &str, what: &str| Offer {
        is_own: true,
        is_setting: false,
        table: None,
        key: "presets",
        value: name.into(),
        what: what.into(),
    };
    let network = |key, value: toml_edit::Value, what| Offer {
        is_own: false,
        is_setting: false,
        table: Some("network"),
        key,
        value,
        what,
    };
    let mut offers = Vec::new();
    if dirs.iter().any(|dir| MANIFESTS.iter().any(|name| dir.join(name).is_file())) {
        offers.push(preset("packages", "downloads from package registries (the preset `packages`)"));
    }

    let origin = |url: &String| {
        let url = String::from_utf8(toprope_secrets::strip_url_credentials(url.as_bytes()).to_vec()).ok()?;
        Some(Address::parse(&url).ok()?.origin).filter(|origin| !origin.is_loopback()).map(|origin| origin.to_string())
    };
    let registries: BTreeSet<_> = captures(REGISTRY, &texts(&REGISTRY_FILES)).iter().filter_map(origin).collect();
    for origin in registries.into_iter().take(MOST_OFFERS) {
        offers.push(network(
            "allow",
            origin.as_str().into(),
            format!("connections to the project's registry, {origin}"),
        ));
    }
    for origin in remotes(gate) {
        if origin.ends_with("://github.com") && !offers.iter().any(|offer| offer.value.as_str() == Some("github")) {
            offers
                .push(preset("github", "reading from GitHub with your login (the preset `github`); changes are asked"));
        }
        if origin != "https://github.com" {
            offers.push(network(
                "allow",
                origin.as_str().into(),
                format!("fetching from {origin}; a push is still asked"),
            ));
        }
    }

    let ports = |found: Vec<String>| {
        let ports: BTreeSet<_> = found.iter().filter_map(|port| port.parse::<NonZeroU16>().ok()).collect();
        ports.into_iter().take(MOST_OFFERS).map(|port| i64::from(port.get()))
    };
    for port in ports(captures(SERVICE, &texts(&SERVICE_FILES))) {
        offers.push(network("host_ports", port.into(), format!("connections to the service on your port {port}")));
    }
    for port in ports(texts(&["package.json"]).iter().flat_map(|text| served(text)).collect()) {
        offers.push(network(
            "publish",
            port.into(),
            format!("opening the development server on port {port} from outside"),
        ));
    }
    offers.extend(logins(gate.policy().workspace(), &dirs).take(MOST_OFFERS));
    let commit = gate.decide_afresh(&Request::argv(["git", "commit"])).approvals;
    if commit.iter().any(|asked| asked.kind == EffectKind::Credential) {
        let what = "signing commits and tags with your key, which stays outside".into();
        offers.push(Offer {
            is_own: true,
            is_setting: true,
            table: Some("git"),
            key: "signing",
            value: "allow".into(),
            what,
        });
    }
    offers
}

/// The keys that tests need in order to log in to a local database.
fn logins(workspace: &Path, dirs: &[PathBuf]) -> impl Iterator<Item = Offer> {
    let files = dirs.iter().flat_map(|dir| [".env", ".env.local", ".env.test"].map(|name| dir.join(name)));
    files.filter(|path| !path.is_symlink()).filter_map(move |path| {
        let text = [read_text(&path).ok()?];
        let keys = [captures(LOCAL_LOGIN, &text), captures(LOCAL_PASSWORD, &text)].concat();
        let file =
            path.strip_prefix(workspace).ok()?.to_str().filter(|file| !keys.is_empty() && !file.contains('*'))?;
        let what = format!("reading the local database's password: {} in {file}", keys.join(", "));
        let entry = [("file", file.into()), ("keys", toml_edit::Value::from_iter(keys))];
        Some(Offer {
            is_own: false,
            is_setting: false,
            table: None,
            key: "reveal",
            value: entry.into_iter().collect(),
            what,
        })
    })
}

/// The workspace and the directories up to two levels beneath it.
fn directories(workspace: &Path) -> Vec<PathBuf> {
    let inside = |dir: &PathBuf| {
        let entries = dir.read_dir().into_iter().flatten().flatten();
        let is_source =
            |name: &str| !name.starts_with('.') && !["node_modules", "target", "vendor", "venv"].contains(&name);
        let dirs = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        dirs.filter(move |entry| entry.file_name().to_str().is_some_and(is_source)).map(|entry| entry.path())
    };
    let first: Vec<_> = inside(&workspace.to_owned()).take(MOST_DIRS).collect();
    let second: Vec<_> = first.iter().flat_map(inside).take(MOST_DIRS).collect();
    [vec![workspace.to_owned()], first, second].concat()
}

/// The first group of each match.
fn captures(pattern: &str, texts: &[String]) -> Vec<String> {
    let Ok(regex) = Regex::new(pattern) else { return Vec::new() };
    let matches = texts.iter().flat_map(|text| regex.captures_iter(text));
    matches.filter_map(|groups| Some(groups.iter().skip(1).flatten().next()?.as_str().to_owned())).collect()
}

/// The origins that fetching from each remote would be asked about.
fn remotes(gate: &Gate) -> BTreeSet<String> {
    let config =
        toprope_git::Repository::at(gate.policy().workspace()).map(|repository| repository.common_dir.join("config"));
    let names = captures(r#"\[remote "([^"]+)"\]"#, config.and_then(|path| read_text(&path).ok()).as_slice());
    let effects = names
        .iter()
        .take(MOST_OFFERS)
        .flat_map(|name| gate.decide_afresh(&Request::argv(["git", "fetch", name])).effects);
    let asked = effects.filter(|effect| effect.kind == EffectKind::Network && effect.verdict == Verdict::Ask);
    asked.map(|effect| effect.target).filter(|target| Address::parse(target).is_ok()).collect()
}

/// The ports of the development servers in a `package.json`.
fn served(text: &str) -> Vec<String> {
    let manifest: serde_json::Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
    let port = |script: &str| {
        let named = captures(r"(?:--port[= ]|-p |\bPORT=)(\d+)", &[script.to_owned()]).pop();
        named.or_else(|| SERVERS.iter().find(|(server, _)| script.contains(server)).map(|(_, port)| port.to_string()))
    };
    ["dev", "start", "serve"].iter().filter_map(|name| port(manifest["scripts"][name].as_str()?)).collect()
}
