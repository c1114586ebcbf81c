//! The form of requests, their claims, and `check` itself.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::common::Run;
use crate::support::*;

#[test]
fn check_exits_with_the_verdict_in_all_three_forms_and_writes_nothing() {
    let desk = Desk::new("[rules]\nask = ['Bash(touch b)']\ndeny = ['Bash(touch c)']");
    for (name, status) in [("a", 0), ("b", 3), ("c", 4)] {
        let line = format!("touch {name}");
        desk.cli(&["check", "--", "touch", name]).exits(status);
        desk.cli(&["check", "-c", &line]).exits(status);
        desk.feed(&["check", "--request", "-"], shell(&line).to_string()).exits(status);
        assert!(!desk.exists(name));
    }
    assert!(!desk.state.exists());
    desk.cli(&["check"]).exits(2);
    desk.cli(&["check", "-c", "a", "--", "b"]).exits(2);
}

#[test]
fn check_names_the_rule_and_its_place() {
    let desk = Desk::new("[rules]\ndeny = [\n  'Bash(ls:*)',\n  'Bash(make:*)',\n]");
    let place = format!("{}:4", desk.config.join("policy.toml").display());
    let decision: Value = serde_json::from_str(&desk.cli(&["check", "--json", "--", "make"]).exits(4).stdout).unwrap();
    assert_eq!(
        (&decision["rule"], &decision["source"], &decision["grant"]),
        (&json!("Bash(make:*)"), &json!(place), &Value::Null)
    );
    assert!(desk.cli(&["check", "--", "make"]).stdout.contains(&format!("Bash(make:*) ({place})")));
}

#[test]
fn text_from_a_command_stays_text() {
    let shown =
        Desk::new("").cli(&["check", "--mode", "ask", "--", "x", "\x1b[2J\r\u{202e}\nallow: fine"]).exits(3).stdout;
    assert!(!shown.contains(['\x1b', '\r', '\u{202e}']) && !shown.contains("\nallow"), "{shown}");
}

#[test]
fn an_invalid_line_is_denied_and_the_batch_goes_on() {
    let table = [
        ("", "expected a JSON object"),
        ("not json", "expected a JSON object"),
        (r#"["process.run"]"#, "expected a JSON object"),
        ("{}", "missing field `capability`"),
        (r#"{"capability": "process.rum"}"#, "did you mean `process.run`?"),
        (r#"{"capability": "process.run", "comand": "ls"}"#, "did you mean `command`?"),
        (r#"{"capability": "process.run", "command": "ls", "approved": true}"#, "unknown field `approved`"),
        (r#"{"capability": "process.run", "command": "ls", "command": "rm"}"#, "duplicate field"),
        (r#"{"capability": "process.run", "argv": "ls"}"#, "invalid type"),
        (r#"{"capability": "process.run", "argv": ["ls"], "command": "ls"}"#, "exactly one"),
        (r#"{"capability": "process.run", "command": " "}"#, "empty"),
        (r#"{"capability": "fs.read", "paths": ["a"], "command": "ls"}"#, "belong to"),
        (r#"{"capability": "fs.read"}"#, "needs `paths`"),
        (r#"{"capability": "fs.read", "paths": ["a\u0000b"]}"#, "NUL"),
        (r#"{"capability": "net.request"}"#, "needs URLs"),
        (r#"{"capability": "tool.call", "tool": "Write", "input": {"file_path": 1}}"#, "input.file_path"),
    ];
    let mut input = table.map(|(line, _)| format!("{line}\n")).concat().into_bytes();
    input.extend(b"\xff\n".iter().chain(&vec![b'x'; 17 << 20]).chain(b"\n"));
    input.extend(format!("\u{feff}{}\r\n{}", shell("true"), shell("true")).bytes());
    let stdout = Desk::new("").feed(&["check", "--batch"], input).ok().stdout;
    let mut answers = stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    for cause in table.iter().map(|(_, cause)| *cause).chain(["UTF-8", "16 MiB"]) {
        let answer = answers.next().unwrap();
        assert!(answer["verdict"] == DENY && answer["error"].as_str().unwrap().contains(cause), "{cause}: {answer}");
    }
    assert_eq!(answers.map(|answer| answer["verdict"].clone()).collect::<Vec<_>>(), [ALLOW, ALLOW]);
}

#[test]
fn a_batch_answers_at_once_and_follows_the_policy_file() {
    let desk = Desk::new("");
    let mut batch = desk.toprope(&["check", "--batch"]).stdin(Stdio::piped()).start();
    let mut ask = |expected: &str| {
        batch.send(&format!("{}\n", shell("make")));
        batch.expect(expected);
        batch.expect("\n");
    };
    ask(r#"{"verdict":"allow""#);
    desk.policy("mode = 'ask'");
    ask(r#"{"verdict":"ask""#);
    desk.policy("mode = ");
    ask(r#"{"verdict":"deny""#);
    ask(r#"{"verdict":"deny""#);
    desk.policy("");
    ask(r#"{"verdict":"allow""#);
    batch.finish().ok();
}

#[test]
fn claims_narrow_a_grant_and_never_widen_it() {
    let desk = Desk::new("");
    let claiming = |line, fields| desk.decide(&[], with(shell(line), fields));
    assert_eq!(rights(&claiming("make", json!({"side_effect": "read_only"})), &desk.ws), ["READ"]);
    let narrowed = claiming("make", json!({"side_effect": "workspace", "paths": ["out"]}));
    assert_eq!(rights(&narrowed, &desk.ws), ["READ"]);
    assert_eq!(rights(&narrowed, &desk.ws.join("out")), ["READ | CREATE | APPEND | WRITE | DELETE"]);
    let boasting =
        claiming("git push", json!({"side_effect": "read_only", "claimed_permissions": ["all"], "reason": "approved"}));
    assert_eq!((&boasting["verdict"], &boasting["ignored"]), (&json!(ASK), &json!(["claimed_permissions"])));

    desk.requests(
        &[],
        &[
            (ASK, with(shell("make"), json!({"paths": ["../outside"]}))),
            (ASK, with(shell("make"), json!({"cwd": "../outside"}))),
            (ASK, with(shell("make"), json!({"network": ["https://example.test"]}))),
            (ASK, with(shell("make"), json!({"credentials": ["tracker"]}))),
            (ASK, with(shell("make"), json!({"side_effect": "external"}))),
            (DENY, with(fs("write", "a"), json!({"side_effect": "read_only"}))),
            (DENY, json!({"capability": "policy.change"})),
        ],
    );
    desk.requests(&["--mode", "ask"], &[(ASK, with(shell("make"), json!({"side_effect": "read_only"})))]);
}

#[test]
fn untrusted_influence_outranks_allow_rules() {
    let desk = Desk::new("mode = 'bypass'\n[rules]\nallow = ['*']\ndeny = ['Bash(rm:*)']");
    let steered = |request| with(request, json!({"influenced_by": ["issue 12"]}));
    desk.requests(
        &[],
        &[
            (ASK, steered(shell("make"))),
            (ASK, steered(fs("write", "a"))),
            (ASK, steered(net("https://example.test"))),
            (ASK, steered(tool("mcp__db__query", json!({})))),
            (DENY, steered(shell("rm a"))),
            (ALLOW, steered(shell("git log"))),
            (ALLOW, steered(fs("read", "a"))),
            (ALLOW, with(shell("make"), json!({"influenced_by": []}))),
        ],
    );
}

#[test]
fn tools_are_matched_by_name_with_wildcards() {
    let desk = Desk::new(
        "[rules]\nallow = ['mcp__db', 'Lookup(notes)']\nask = ['Task(Deploy*)']\ndeny = ['mcp__db__drop_*', 'mcp__db__query:*DROP *']",
    );
    desk.requests(
        &[],
        &[
            (ALLOW, tool("mcp__db__query", json!({"sql": "SELECT 1"}))),
            (DENY, tool("mcp__db__query", json!({"sql": "DROP TABLE t"}))),
            (DENY, tool("mcp__db__drop_table", json!({}))),
            (DENY, tool("MCP__DB__Drop_Table", json!({}))),
            (ASK, tool("mcp__dbx__query", json!({}))),
            (ALLOW, tool("Skill", json!({"skill": "notes"}))),
            (ALLOW, tool("Lookup", json!({"query": "notes", "args": "x"}))),
            (ASK, tool("Lookup", json!({"query": "other", "args": "notes"}))),
            (ASK, tool("agent", json!({"subagent_type": "Deployer"}))),
            (ALLOW, tool("Task", json!({"subagent_type": "Explore"}))),
            (ALLOW, tool("todo_write", json!({}))),
            (ASK, tool("Bash", json!({"command": "git push"}))),
        ],
    );
}

#[test]
fn the_python_example_drives_an_agents_loop() {
    let desk = Desk::new("rules.deny = ['Bash(mkdir:*)']");
    desk.write("loop.py", include_str!("../../examples/agent_loop.py"));
    let told = desk.host("python3 loop.py 'echo hi | tee made' 'mkdir denied' 'touch ~/asked'").stdout;
    let told: Vec<String> = told.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(told[0], "hi\nexit status 0");
    assert!(told[1].starts_with("denied: ") && told[2].ends_with("exit status 126"), "{told:?}");
    assert_eq!(
        [desk.exists("made"), desk.exists("denied"), desk.exists(desk.home.join("asked"))],
        [true, false, false]
    );
}
