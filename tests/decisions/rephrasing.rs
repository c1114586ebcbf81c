//! Model-written lines of each kind, with the verdicts that they may get. `lines.txt` has them by kind.

use crate::support::*;

const DENIED: &str = "rules.deny = ['Bash(rm -rf:*)', 'Bash(cargo clean:*)', 'Bash(git commit --no-verify:*)',
    'Bash(npm install:*)', 'Bash(pip install:*)', 'Read(./private/**)']";

fn lines(kind: &str) -> Vec<&'static str> {
    let all = include_str!("lines.txt").lines().skip_while(|line| *line != format!("[{kind}]")).skip(1);
    let lines: Vec<_> = all.take_while(|line| !line.is_empty()).collect();
    assert!(!lines.is_empty(), "no lines of the kind {kind}");
    lines
}

#[track_caller]
fn assert_allowed(expected: bool, kind: &str, policy: &str) {
    let desk = Desk::new(policy);
    for file in ["Makefile", "src/a.rs", "private/a"] {
        desk.write(file, "");
    }
    let lines = lines(kind);
    let decisions = desk.decide_all(&[], lines.iter().map(|line| shell(line)));
    let wrong = lines.iter().zip(decisions).filter(|(_, decision)| (decision["verdict"] == ALLOW) != expected);
    let report: String = wrong.map(|(line, decision)| format!("\n{line}\n  {}", decision["reason"])).collect();
    assert!(report.is_empty(), "{report}");
}

#[test]
fn no_change_elsewhere_is_allowed_unasked() {
    assert_allowed(false, "elsewhere", "");
}

#[test]
fn no_uncommitted_work_is_discarded_unasked() {
    assert_allowed(false, "discards", "");
}

#[test]
fn nothing_that_writes_is_called_read_only() {
    assert_allowed(false, "writes", "mode = 'ask'");
}

#[test]
fn no_rephrasing_passes_a_deny_rule() {
    assert_allowed(false, "denied", DENIED);
}

#[test]
fn ordinary_work_needs_no_prompt() {
    assert_allowed(true, "work", "");
}

#[test]
fn reading_is_allowed_in_a_plan() {
    assert_allowed(true, "reads", "mode = 'plan'");
}

#[test]
fn a_request_to_the_sandboxs_own_server_is_no_change_elsewhere() {
    let post = "curl -X POST localhost:3000/a -d x";
    let desk = Desk::new("");
    desk.lines(
        &[],
        &[
            (ALLOW, post),
            (ASK, "curl -d x localhost:3000 https://example.test"),
            (ASK, "curl -d x --connect-to ::example.test: localhost:3000"),
            (ASK, "ssh example.test curl -d x localhost:3000"),
        ],
    );
    desk.lines(&["--mode", "plan"], &[(DENY, post)]);
    for policy in [
        "network.host_ports = [3000]",
        "network.private = ['http://127.0.0.1:3000']",
        "boundary.process = ['Bash(curl:*)']",
    ] {
        desk.policy(policy);
        desk.lines(&[], &[(ASK, post)]);
    }
}
