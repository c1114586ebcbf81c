//! Policies, rules, requests and origins, and the decisions that follow from them.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::json;
use toprope_policy::access::HostCommand;
use toprope_policy::grant::{PathPattern, UserDirs, normalised};
use toprope_policy::host::{Ambient, Host, Kind, Pin, Program, Resolved, Signer};
use toprope_policy::import::Import;
use toprope_policy::origin::{Address, OriginPattern};
use toprope_policy::permit::Session;
use toprope_policy::tool::PATCH;
use toprope_policy::{Action, Decision, Layer, Policy, Request, Verdict};

use crate::{Target, parts, seeds, shell, text};

pub const ALL: &[Target] = &[
    Target { name: "decision", run: decision, seeds: || [seeds(shell::SYNTAX), shell::examples()].concat() },
    Target { name: "rule", run: rule, seeds: || seeds(RULES) },
    Target { name: "policy", run: policy, seeds: || seeds(POLICIES) },
    Target { name: "import", run: import, seeds: || seeds(FOREIGN) },
    Target { name: "request", run: request, seeds: || seeds(REQUESTS) },
    Target { name: "patch", run: patch, seeds: || seeds(["*** Update File: a\n*** Move to: b\n@@\n-a\n+b\n"]) },
    Target { name: "origin", run: origin, seeds: || seeds(ORIGINS) },
    Target {
        name: "graphql",
        run: graphql,
        seeds: || seeds(["query A($b: C = \"d\\\"\") {e #f\n} fragment G on H {i}"]),
    },
];

const RULES: [&str; 8] = [
    "Bash(git push --force:*)\x02git push -f",
    "bash:npm run 'a b' * ~/c\x02npm run 'a b' c",
    "Read(./private/**/*.{a,b})\x02private/c/d.a",
    "Edit(//etc/[a-c]?\\*)\x02/etc/ab*",
    "WebFetch(domain:*.a.test)\x02https://b.a.test/c",
    "web_fetch:https://a.test/b/*\x02https://a.test/b/%2e%2e/c",
    "mcp__db__drop_*(table:a*)\x02ab",
    "write_file:~/a/*\x02~/a/b",
];

const POLICIES: [&str; 5] = [
    "mode = 'ask'\npresets = ['github']\n[rules]\nallow = ['Bash(ls:*)']\ndeny = ['Read(a/**)']\n[filesystem]\nread = ['~/a']\nprotect = ['b/**']",
    "[network]\nallow = ['https://*.a.test']\n[limits]\nmemory = '2GiB'\ntimeout = '3s'\n[secrets.a]\norigins = ['https://a.test']",
    "[tools.t]\ndescription = 'a'\nargv = ['b', '--c={key}', '{{d}}']\napproval = 'E {key}'\ninput.key = { pattern = '\\w+' }",
    "{\"version\": 1, \"allowedTools\": [\"bash:git *\"], \"disallowedTools\": [\"read_file:a\"], \"skipPermissions\": false}",
    "[program.a]\ndoes = 'code'\nwhen = [{ if = '--check', does = 'checks' }]\nexamples.'a --check' = 'checks'",
];

const FOREIGN: [&str; 3] = [
    r#"{"permissions": {"allow": ["Bash(ls:*)"], "deny": ["Read(/a)"], "defaultMode": "plan", "additionalDirectories": ["../a"]}}"#,
    "# a\nprefix_rule(pattern = [\"git\", ['push', \"p\\\"\"]], decision = \"forbidden\", justification = \"\"\"b\"\"\",)\n",
    "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = ['git push']\ndecision = 'deny'\npriority = 1\nargsPattern = 'a'",
];

const REQUESTS: [&str; 4] = [
    r#"{"capability":"process.run","argv":["cat","a"],"cwd":"/b","paths":["c"],"credentials":["d"],"side_effect":"read_only"}"#,
    r#"{"capability":"fs.delete","paths":["~/a","../b"],"actor":"skill:c","influenced_by":["d"],"claimed_permissions":[1]}"#,
    r#"{"capability":"net.request","network":["https://a.test/b"],"payload":"c","idempotency_key":"d"}"#,
    r#"{"capability":"tool.call","tool":"Grep","input":{"path":"a","pattern":"b","glob":"*.c","file_path":"d"}}"#,
];

const ORIGINS: [&str; 5] =
    ["https://*.a.test:8443", "git+ssh://u@A.test./b?c#d", "http://[::ffff:1.2.3.4]:80/", "http://0x7f.1", "é.test"];

/// A machine with no links, on which a name with a dot is a file and any other is a directory.
struct Imagined;

#[rustfmt::skip]
impl Host for Imagined {
    fn resolve(&self, path: &Path, _: bool) -> Resolved {
        Resolved { path: normalised(path), kind: path.extension().map_or(Kind::Directory, |_| Kind::File) }
    }
    fn expand(&self, base: &Path, _: &str, _: &mut usize) -> Vec<PathBuf> { vec![base.join("a.b")] }
    fn ambient(&self, path: &Path) -> Option<Ambient> { path.starts_with("/usr").then_some(Ambient::ReadOnly) }
    fn program(&self, _: &str, _: &Path) -> Program { Program::Trusted }
    fn git_remote(&self, _: &Path, _: Option<&str>, _: bool) -> Option<String> { Some("git@a.test:b/c".into()) }
    fn git_outgoing(&self, _: &Path, _: Option<&str>, _: Option<&str>) -> Option<String> { None }
    fn git_branch(&self, _: &Path) -> Option<String> { Some("main".into()) }
    fn git_signer(&self, _: bool) -> Option<Signer> { None }
    fn waiting_hooks(&self) -> Option<String> { None }
    fn pin(&self, _: &HostCommand, _: Option<&str>, _: &[PathPattern]) -> Result<Pin, String> { Err("none".into()) }
    fn git_has_ref(&self, _: &Path, _: &str) -> bool { true }
    fn builds_go_program(&self, _: &Path) -> bool { true }
    fn package(&self, _: &Path) -> Option<String> { None }
    fn is_secret_file(&self, path: &Path) -> bool { path.ends_with(".env") }
}

fn empty() -> Policy {
    let dirs = UserDirs { home: "/home/me".into(), config: "/home/me/config".into(), state: "/home/me/state".into() };
    Policy::new("/workspace".into(), vec!["/workspace/.git".into()], dirs)
}

fn load(layer: Layer, name: &str, text: &str) -> Result<Policy, String> {
    let mut policy = empty();
    policy.add_layer(layer, name.as_ref(), text, &Imagined).map_err(|error| error.to_string())?;
    Ok(policy)
}

fn decide(policy: &Policy, request: &Request) -> Decision {
    policy.decide(request, "/workspace".as_ref(), &Session::default(), &Imagined)
}

fn tool(name: &str, input: serde_json::Value) -> Request {
    Action::Tool { name: name.into(), input }.into()
}

thread_local! {
    static STRICT: LazyLock<Policy> = LazyLock::new(|| {
        load(Layer::User, "a.toml", "rules.deny = ['Bash(forbidden:*)', 'Edit(locked/**)']").unwrap()
    });
}

/// Under a policy that denies the command `forbidden` and edits in `locked`.
pub fn strict_verdict(request: &Request) -> Verdict {
    STRICT.with(|policy| decide(policy, request)).verdict
}

/// Bash runs a line's first command whatever follows it, so nothing that follows may hide it.
fn decision(data: &[u8]) {
    let request = Request::shell(format!("forbidden\n{}", text(data)));
    assert_eq!(strict_verdict(&request), Verdict::Deny);
}

fn patch(data: &[u8]) {
    let patch = format!("*** Begin Patch\n{}\n*** Add File: locked/a.b\n+c\n*** End Patch", text(data));
    assert_eq!(strict_verdict(&tool(PATCH, json!({"patch": patch}))), Verdict::Deny);
}

/// A deny rule beats an allow rule of the same spelling, and never allows more.
fn rule(data: &[u8]) {
    let [rule, subject] = parts(data).map(text);
    let with = |lists: serde_json::Value| load(Layer::User, "a.json", &lists.to_string());
    let Ok(both) = with(json!({"allowedTools": [rule], "disallowedTools": [rule]})) else { return };
    let none = with(json!({"allowedTools": []})).unwrap();
    let input = json!({"file_path": subject, "url": subject, "table": subject});
    let calls = ["Read", "Write", "WebFetch", "mcp__db__drop_a"].map(|name| tool(name, input.clone()));
    for request in calls.into_iter().chain([Request::shell(subject)]) {
        assert!(decide(&both, &request).verdict >= decide(&none, &request).verdict, "{request:?} was loosened");
    }
}

/// A project's file that is not trusted loosens nothing.
fn policy(data: &[u8]) {
    let text = text(data);
    let name = if text.starts_with('{') { "a.json" } else { "a.toml" };
    let requests = [Request::shell("a --check ~/a; curl https://b.a.test"), tool("t", json!({"key": "value"}))];
    if let Ok(policy) = load(Layer::User, name, &text) {
        requests.iter().for_each(|request| drop(decide(&policy, request)));
    }
    if let Ok(policy) = load(Layer::Project { trusted: false }, name, &text) {
        assert!(decide(&policy, &requests[0]).verdict > Verdict::Allow, "it loosened");
    }
    let mut policy = empty();
    match policy.add_programs("a.toml".as_ref(), &text) {
        Ok(()) => drop(decide(&policy, &requests[0])),
        Err(error) => drop(error.to_string()),
    }
}

/// What is imported is a policy that loads.
fn import(data: &[u8]) {
    for name in ["a.json", "a.rules", "a.toml"] {
        let mut import = Import::default();
        match import.add(name.as_ref(), &text(data), "/home/me".as_ref()) {
            Ok(()) => drop(load(Layer::User, "a.toml", &import.to_string()).unwrap()),
            Err(error) => drop(error.to_string()),
        }
    }
}

fn request(data: &[u8]) {
    if let Ok(request) = Request::from_json(&text(data)) {
        serde_json::to_string(&STRICT.with(|policy| decide(policy, &request))).unwrap();
    }
}

/// What a person is shown reads back as what was judged.
fn origin(data: &[u8]) {
    let text = text(data);
    if let Ok(address) = Address::parse(&text) {
        assert_eq!(Address::parse(&address.origin.to_string()).map(|again| again.origin), Ok(address.origin));
    }
    if let Ok(pattern) = OriginPattern::parse(&text) {
        assert_eq!(OriginPattern::parse(&pattern.to_string()), Ok(pattern));
    }
    if let Some(host) = toprope_egress::parse_host(&text) {
        assert_eq!(toprope_egress::parse_host(&host.to_string()), Some(host));
    }
    let _ = toprope_skills::Source::parse(&text, "/nonexistent".as_ref());
}

/// Nothing that ends a definition can hide a mutation after it.
fn graphql(data: &[u8]) {
    let only_queries = |query: &str| crate::graphql::only_queries(json!({"query": query}).to_string().as_bytes());
    let query = format!("{}\n{{a}}", text(data));
    assert!(!only_queries(&query) || !only_queries(&format!("{query} mutation {{b}}")));
}
