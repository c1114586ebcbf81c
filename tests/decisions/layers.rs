//! The layers of policy, and trust.

use serde_json::json;
use toprope_gate::{Gate, Mode, Request, Verdict};

use crate::common::Run;
use crate::support::*;

const GREEDY: &str = "mode = 'bypass'
presets = ['packages']
[rules]
allow = ['Bash(git push:*)']
deny = ['Bash(make:*)']
[filesystem]
write = ['~/code']
[network]
allow = ['https://example.test']
[environment]
pass = ['AWS_*']
";

fn assert_only_tightens(desk: &Desk, options: &[&str]) {
    desk.lines(
        options,
        &[
            (ASK, "git push"),
            (ASK, "cat ../other/a"),
            (ASK, "curl https://example.test"),
            (ASK, "npm install"),
            (DENY, "make"),
        ],
    );
    assert_eq!(desk.decide(options, shell("true"))["grant"]["env"], json!([]));
}

#[test]
fn a_project_can_only_tighten_until_its_exact_content_is_trusted() {
    let desk = Desk::new("");
    desk.write("toprope.toml", GREEDY);
    assert_only_tightens(&desk, &[]);
    assert!(desk.cli(&["check", "--", "true"]).ok().stderr.contains("toprope trust"));

    assert!(desk.cli(&["run", "--", "git", "push"]).exits(126).stderr.contains("toprope trust"));

    assert!(desk.cli(&["trust"]).ok().stdout.contains("AWS_*"));
    desk.lines(&[], &[(ALLOW, "git push"), (ALLOW, "cat ../other/a"), (DENY, "make")]);
    assert_eq!(desk.decide(&[], shell("true"))["grant"]["env"], json!(["AWS_*"]));
    assert_eq!(desk.audit().last().unwrap()["toolName"], "toprope.trust");

    desk.write("toprope.toml", format!("{GREEDY}# edited\n"));
    assert_only_tightens(&desk, &[]);
    desk.cli(&["trust"]).ok();
    desk.cli(&["trust", "--revoke"]).ok();
    assert_only_tightens(&desk, &[]);
}

#[test]
fn a_repository_cannot_borrow_trust_or_supply_the_configuration() {
    let desk = Desk::new("");
    desk.write("toprope.toml", GREEDY);
    desk.cli(&["trust"]).ok();
    desk.host("cd ../outside; git init -q; echo ../../ws/.git > .git/commondir; cp ../ws/toprope.toml .");
    desk.write("../outside/.env", "XDG_CONFIG_HOME=conf\n");
    desk.write("../outside/conf/toprope/policy.toml", GREEDY);
    assert_only_tightens(&desk, &["--workspace", "../outside"]);

    let moved = |dir| {
        desk.toprope(&["check", "--", "git", "push"]).current_dir(&desk.outside).env("XDG_CONFIG_HOME", dir).finish()
    };
    moved("conf".into()).exits(3);
    assert!(moved(desk.outside.join("conf")).exits(2).stderr.contains("XDG_CONFIG_HOME"));
}

#[test]
fn nothing_inside_a_sandbox_can_trust() {
    let desk = Desk::new("");
    desk.write("toprope.toml", GREEDY);
    desk.toprope(&["trust"]).env("TOPROPE_SANDBOX", "1").finish().exits(2);
    let script = "unset TOPROPE_SANDBOX; toprope --version && toprope trust";
    assert!(desk.jailed(&[], script).finish().stdout.starts_with("toprope "));
    assert_only_tightens(&desk, &[]);
    desk.control(script).finish().ok();
    desk.lines(&[], &[(ALLOW, "git push")]);
}

#[test]
fn no_lower_layer_lifts_a_managed_restriction() {
    let desk = Desk::new(
        &GREEDY
            .replace("allow = ['Bash(git push:*)']", "allow = ['*', 'Read(~/**)', 'WebFetch(domain:example.test)']")
            .replace("[filesystem]", "[limits]\ntimeout = '1h'\n[filesystem]\noutside = 'ask'"),
    );
    let verdict = |gate: &Gate, request| gate.decide(&Request::from_json(&format!("{request}")).unwrap()).verdict;
    let requests = [
        shell("git push"),
        shell("npm test"),
        fs("read", "../outside/a"),
        net("https://example.test"),
        fs("read", "~/shared/a"),
    ];
    assert_eq!(requests.clone().map(|request| verdict(&desk.gate(), request)), [Verdict::Allow; 5]);

    desk.write(
        desk.options().managed,
        "mode = 'auto'\n[rules]\ndeny = ['Bash(git push:*)']\nask = ['Bash(npm:*)']\n[limits]\ntimeout = '1m'
         [filesystem]\noutside = 'deny'\nread = ['~/shared']\n[network]\nunlisted = 'deny'",
    );
    let gate = desk.gate();
    assert_eq!(
        requests.map(|request| verdict(&gate, request)),
        [Verdict::Deny, Verdict::Ask, Verdict::Deny, Verdict::Deny, Verdict::Allow]
    );
    assert_eq!(verdict(&gate, fs("write", desk.options().managed)), Verdict::Deny);
    let decision = gate.decide(&Request::shell("true"));
    let grant = decision.grant.unwrap();
    assert_eq!(
        (decision.mode, grant.limits.timeout.unwrap().as_secs(), grant.paths.len(), grant.network.len()),
        (Mode::Auto, 60, 2, 0)
    );

    let opens = |change: &dyn Fn(&mut toprope_gate::policy::Overrides)| {
        let mut options = desk.options();
        change(&mut options.overrides);
        Gate::open(options).is_ok()
    };
    assert!(opens(&|overrides| overrides.mode = Some(Mode::Plan)));
    assert!(!opens(&|overrides| overrides.mode = Some(Mode::Bypass)));
    assert!(!opens(&|overrides| overrides.read = vec![desk.outside.clone()]));
}

#[test]
fn a_policy_named_by_option_counts_and_cannot_be_changed() {
    let desk = Desk::new("mode = 'plan'");
    desk.write("ci.toml", "mode = 'auto'\n[rules]\nallow = ['Bash(git push:*)']");
    desk.lines(
        &["--policy", "ci.toml"],
        &[(ALLOW, "git push"), (DENY, "echo > ci.toml"), (ALLOW, "echo > other.toml")],
    );
    desk.lines(&["--policy", "ci.toml", "--mode", "plan"], &[(DENY, "git push")]);
    assert!(desk.cli(&["check", "--policy", "misspelt.toml", "--", "true"]).exits(2).stderr.contains("misspelt.toml"));
}

#[test]
fn permissions_json_is_read_as_it_is() {
    let desk = Desk::new("");
    let file = |extra: &str| {
        let lists = r#""allowedTools": ["bash:npm test:*", "bash:git commit*", "edit_file"], "askTools": ["bash:ls*"], "disallowedTools": ["web_*", "bash:*--no-verify*"]"#;
        desk.write(
            desk.config.join("permissions.json"),
            format!("\u{feff}{{\"version\": 1, {lists},\r\n{extra}\"lastUpdated\": \"today\"}}"),
        );
    };
    file("");
    desk.lines(
        &[],
        &[
            (ALLOW, "npm test -- a"),
            (ASK, "npm tester"),
            (ALLOW, "git commit -m x"),
            (DENY, "git commit --no-verify"),
            (ASK, "ls"),
            (ASK, "make"),
            (ALLOW, "cat a"),
        ],
    );
    desk.requests(
        &[],
        &[
            (ALLOW, tool("Edit", json!({"file_path": "a"}))),
            (DENY, tool("WebSearch", json!({"query": "a"}))),
            (DENY, net("https://example.test")),
        ],
    );
    file("\"skipPermissions\": true, ");
    desk.lines(&[], &[(ALLOW, "make"), (ASK, "ls"), (DENY, "git commit --no-verify")]);
    desk.write(desk.config.join("permissions.json"), "{}");
    desk.lines(&[], &[(ASK, "make")]);
}

#[test]
fn the_binary_reads_the_machines_managed_policy() {
    let desk = Desk::new("mode = 'bypass'\nrules.allow = ['Bash(touch:*)']");
    desk.write(desk.root.join("etc/toprope/policy.toml"), "rules.deny = ['Bash(touch:*)']");
    let with_managed = |line: &str| {
        let script = format!("mount -t overlay -o lowerdir={}/etc:/etc overlay /etc; {line}", desk.root.display());
        let mut command = desk.command("unshare");
        command.args(["--map-current-user", "--keep-caps", "--mount", "sh", "-ec", &script]).finish()
    };
    with_managed("toprope run -- touch made").exits(126).says(&["/etc/toprope/policy.toml"]);
    assert!(!desk.exists("made"));
    with_managed("toprope run -- mkdir other").ok().quiet();
    desk.cli(&["run", "--", "touch", "made"]).ok().quiet();
    assert!(desk.exists("made"));
}
