//! Approvals through `run`: at a real terminal, and later when nobody could be asked.

use serde_json::Value;

use crate::common::{Run, Running, Terminal};
use crate::support::*;

const NEIGHBOUR: [&str; 2] = ["cat", "../outside/note"];

fn desk() -> Desk {
    let desk = Desk::new("");
    desk.write("../outside/note", "the note\n");
    desk.write("../outside/other", "another\n");
    desk
}

fn json_lines(desk: &Desk, args: &[&str]) -> Vec<Value> {
    desk.cli(args).ok().stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Runs the command with nobody to ask, and returns the id that its refusal gives.
fn refused(desk: &Desk, options: &[&str], argv: &[&str]) -> String {
    let outcome = desk.run(options, argv).finish().exits(126);
    assert_eq!(outcome.stdout, "");
    outcome.stderr.split("toprope approve ").nth(1).unwrap().split('`').next().unwrap().to_owned()
}

fn prompted(desk: &Desk, options: &[&str], argv: &[&str]) -> (Terminal, Running) {
    let (terminal, mut run) = Terminal::start(desk, &[&["toprope", "run"], options, &["--"], argv].concat());
    run.expect("Allow? ");
    run.expect("deny) ");
    (terminal, run)
}

fn answered(desk: &Desk, options: &[&str], keys: &str) -> crate::common::Outcome {
    let (_terminal, mut run) = prompted(desk, options, &NEIGHBOUR);
    run.send(keys);
    run.finish()
}

#[test]
fn an_approved_request_passes_once_and_only_as_it_was() {
    let desk = desk();
    let id = refused(&desk, &["--call", "first"], &NEIGHBOUR);
    assert_eq!(refused(&desk, &["--call", "second"], &NEIGHBOUR), id);
    let listed = desk.cli(&["approvals"]).ok().stdout;
    assert!(
        listed.starts_with(&id) && listed.contains(&format!("Read {}/note; changes nothing", desk.outside.display())),
        "{listed}"
    );

    desk.cli(&["approve", &id]).ok();
    desk.cli(&["approve", &id]).exits(2);
    refused(&desk, &[], &["cat", "../outside/other"]);
    refused(&desk, &["--actor", "someone-else"], &NEIGHBOUR);
    desk.cli(&["check", "--", "cat", "../outside/note"]).ok();
    assert_eq!(desk.run(&[], &NEIGHBOUR).finish().ok().quiet().stdout, "the note\n");
    assert_ne!(refused(&desk, &[], &NEIGHBOUR), id);
    assert_eq!(desk.audit().iter().filter(|record| record["approvedFor"] == "once").count(), 1);
}

#[test]
fn what_is_approved_then_works() {
    let desk = desk();
    desk.policy("[filesystem]\nread = ['~/absent']\nwrite = ['~/absent/too']");
    let table = [
        ("echo a > ../outside/new", "test -s ../outside/new"),
        ("echo b >> ../outside/note", "grep -x b ../outside/note"),
        ("mkdir -p ../outside/x/y", "test -d ../outside/x/y"),
        ("cp README.md .git/hooks/pre-commit", "test -s .git/hooks/pre-commit"),
        ("echo a > .envrc", "test -s .envrc"),
        ("sed -i s/a/b/ .envrc", "grep -x b .envrc"),
        ("rm .envrc", "test ! -e .envrc"),
    ];
    for (line, proof) in table {
        desk.cli(&["approve", &refused(&desk, &[], &["sh", "-c", line])]).ok();
        desk.run(&[], &["sh", "-c", line]).finish().ok();
        desk.host(proof);
    }
}

#[test]
fn a_denied_request_stays_refused() {
    let desk = desk();
    let id = refused(&desk, &[], &NEIGHBOUR);
    desk.cli(&["approve", "--session", &id]).exits(2);
    desk.cli(&["deny", &id]).ok();
    assert!(json_lines(&desk, &["approvals", "--json"]).is_empty());
    desk.cli(&["approve", &id]).exits(2);
    refused(&desk, &[], &NEIGHBOUR);
}

#[test]
fn grants_can_be_listed_and_revoked() {
    let desk = desk();
    let id = refused(&desk, &["--actor", "bot"], &NEIGHBOUR);
    desk.cli(&["approve", "--always", &id]).ok();
    for _ in 0..2 {
        assert_eq!(desk.run(&["--actor", "bot"], &["head", "../outside/note"]).finish().ok().stdout, "the note\n");
    }
    let grant = json_lines(&desk, &["grants", "list", "--json"]).remove(0);
    let target = desk.outside.join("note");
    assert_eq!(
        [&grant["actor"], &grant["operation"], &grant["target"], &grant["duration"]],
        ["bot", "fs.read", target.to_str().unwrap(), "always"]
    );
    desk.cli(&["grants", "revoke", "no-such-id"]).exits(2);
    desk.cli(&["grants", "revoke", grant["id"].as_str().unwrap()]).ok();
    refused(&desk, &["--actor", "bot"], &NEIGHBOUR);
}

#[test]
fn nothing_inside_a_sandbox_can_approve() {
    let desk = desk();
    let id = refused(&desk, &[], &NEIGHBOUR);
    let script = format!("unset TOPROPE_SANDBOX; toprope --version && toprope approve {id}");
    let inside = desk.jailed(&[], &script).finish();
    assert!(inside.stdout.starts_with("toprope ") && !inside.success(), "{inside}");
    assert_eq!(refused(&desk, &[], &NEIGHBOUR), id);
    desk.control(&script).finish().ok();
    desk.run(&[], &NEIGHBOUR).finish().ok();
}

#[test]
fn a_false_claim_fails_in_the_sandbox() {
    let desk = desk();
    desk.write_program("tool", "#!/bin/sh\ntouch a b\n");
    let run = |claim| desk.feed(&["run", "--request", "-"], with(shell("./tool"), claim).to_string());
    run(serde_json::json!({"side_effect": "read_only"})).exits(1);
    assert!(!desk.exists("a"));
    run(serde_json::json!({"paths": ["a"]})).exits(1);
    assert!(desk.exists("a") && !desk.exists("b"));
    run(serde_json::json!({})).ok();
}

#[test]
fn a_plan_can_be_written_in_plan_mode() {
    let desk = Desk::new("mode = 'plan'");
    desk.cli(&["run", "-c", "mkdir -p .toprope/plans && git status --short > .toprope/plans/a.md"]).ok().quiet();
    desk.cli(&["run", "-c", "echo step > .toprope/plans/a.md"]).ok().quiet();
    assert_eq!(desk.read(".toprope/plans/a.md"), "step\n");
}

#[test]
fn a_dry_run_needs_no_approval_for_what_it_only_shows() {
    let desk = desk();
    desk.write("README.md", "edited\n");
    let line = "git reset -q --hard && echo x > .envrc";
    desk.cli(&["run", "-c", line]).exits(126);
    assert!(desk.cli(&["run", "--dry-run", "-c", line]).ok().stdout.contains(".envrc"));
    assert!(desk.read("README.md") == "edited\n" && !desk.exists(".envrc"));
    desk.run(&["--dry-run"], &NEIGHBOUR).finish().exits(126);
}

#[test]
fn the_prompt_shows_who_asks_and_each_consequence() {
    let desk = desk();
    let (_terminal, mut run) =
        prompted(&desk, &["--actor", "bot\x1b[2J"], &["sh", "-c", "cat ../outside/note > .envrc"]);
    run.send("o\n");
    let screen = run.finish().ok().stdout;
    let (read, create) = (
        format!("Read {}/note; changes nothing", desk.outside.display()),
        format!("Create {}/.envrc; can be undone", desk.ws.display()),
    );
    assert!(
        screen.contains("bot\\u{1b}[2J asks")
            && !screen.contains('\x1b')
            && screen.contains(&read)
            && screen.contains(&create),
        "{screen}"
    );
    assert_eq!(desk.read(".envrc"), "the note\n");
    assert!(json_lines(&desk, &["grants", "list", "--json"]).is_empty());
}

#[test]
fn only_a_yes_at_the_prompt_runs_anything() {
    let desk = desk();
    for keys in ["d\n", "\n", "cancel\n", "\x03", "o\x03", "\x04", "what?\ns\nd\n"] {
        let screen = answered(&desk, &[], keys).exits(126).stdout;
        assert!(!screen.contains("the note"), "{keys:?}: {screen}");
        assert_eq!(desk.audit().last().unwrap()["decision"], "deny");
    }
    assert!(answered(&desk, &[], " Once \n").ok().stdout.contains("the note"));
}

#[test]
fn session_and_always_are_remembered() {
    let desk = desk();
    answered(&desk, &["--session", "one"], "s\n").ok();
    desk.run(&["--session", "one"], &NEIGHBOUR).finish().ok();
    answered(&desk, &["--session", "two"], "a\n").ok();
    desk.run(&[], &NEIGHBOUR).finish().ok();
}

#[test]
fn an_ask_rule_is_asked_each_time() {
    let desk = desk();
    desk.policy("[rules]\nask = ['Bash(cat:*)']");
    let screen = answered(&desk, &["--session", "one"], "a\nd\n").exits(126).stdout;
    assert!(
        screen.contains("policy.toml:2") && !screen.contains("[a]lways") && !screen.contains("[s]ession"),
        "{screen}"
    );
}

#[test]
fn the_prompt_ignores_what_was_typed_ahead_and_leaves_input_and_terminal_alone() {
    let desk = desk();
    let line = "read -r go; echo piped | toprope run -- cat - ../outside/note";
    let (terminal, mut run) = Terminal::start(&desk, &["bash", "-c", line]);
    let modes = terminal.modes();
    run.send("go\ndeny\n");
    run.expect("deny) ");
    run.send("once\n");
    run.expect("piped");
    run.expect("the note");
    run.finish().ok();
    assert_eq!(terminal.modes(), modes);
}

#[test]
fn nobody_is_asked_when_the_output_is_captured() {
    let desk = desk();
    let (_terminal, run) = Terminal::start(&desk, &["bash", "-c", "toprope run -- cat ../outside/note 2>&1 | cat"]);
    assert!(run.finish().stdout.contains("toprope approve "));
}
