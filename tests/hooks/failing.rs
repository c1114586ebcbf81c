//! Whatever goes wrong, the agent hears a refusal.

use std::process::Stdio;

use serde_json::json;

use crate::agent::{Agent, HOSTS};
use crate::common::Run;

#[test]
fn bad_input_is_refused() {
    for host in HOSTS {
        let agent = Agent::new(host);
        let deep = "[".repeat(10_000);
        let events = [
            "",
            "{",
            "[]",
            &deep,
            r#"{"hook_event_name": "PreToolUse"}"#,
            r#"{"hook_event_name": "X", "session_id": "s"}"#,
        ];
        for event in events {
            assert_eq!(agent.feed(event).exits(2).says(&["no hook event"]).stdout, "");
        }
        agent.before("Bash", json!({"command": ["ls"]})).is("deny", "needs text");
        agent.before("Read", json!({"file_path": 1})).is("deny", "needs text");
        agent.before("", json!({})).is("deny", "empty");
        agent.shell("a\0b").is("deny", "NUL");
        agent.shell("true").is("allow", "");
    }
}

#[test]
fn a_broken_policy_or_log_refuses_every_call() {
    for host in HOSTS {
        let agent = Agent::new(host);
        agent.policy("mode = 'sloppy'");
        agent.shell("true").is("deny", "policy.toml:1");
        agent.before("read_file", json!({"file_path": "README.md"})).is("deny", "policy.toml:1");
        // It must still be able to stop.
        assert!(agent.send("Stop", &json!({"stop_hook_active": true}))["decision"].is_null());
        agent.policy("");
        agent.world.write(agent.world.state.join("audit"), "");
        agent.shell("true").is("deny", "audit log");
    }
}

#[test]
fn unreadable_settings_of_the_agents_own_refuse_a_command() {
    let agent = Agent::new("claude");
    agent.world.write(".claude/settings.json", "{\"permissions\": {\"deny\": [");
    agent.shell("true").is("deny", "settings.json");
    agent.world.write(".claude/settings.json", "\u{feff}{\"permissions\": {\"deny\": [\"Read(./private/**)\"]}}\r\n");
    agent.world.write("private/a", "unseen");
    agent.shell("cat private/a").is("deny", "Read(./private/**)");
    assert_eq!(agent.run("grep -rh -e unseen -e '^hi' --exclude-dir=.git .").stdout, "hi\n");
}

#[test]
fn a_stall_is_refused_before_the_agent_gives_up() {
    let agent = Agent::new("codex");
    // The event never ends.
    let mut command = agent.world.command("bash");
    let mut hook = command.args(["-c", "toprope hook codex 2>&1; echo status $?"]).stdin(Stdio::piped()).start();
    hook.expect("did not finish in time");
    hook.expect("status 2");
}

#[test]
fn text_from_a_call_stays_text() {
    let agent = Agent::new("claude");
    let reply = agent.shell("touch '../outside/\u{1b}[2J\u{202e}'").is("ask", "\\u{1b}");
    assert!(![&reply.reason, reply.command()].iter().any(|text| text.contains(['\u{1b}', '\u{202e}'])));
}

#[test]
fn an_agent_in_the_home_directory_is_told_where_to_start() {
    let mut agent = Agent::new("codex");
    agent.world.ws = agent.world.home.clone();
    agent.shell("true").is("deny", "start Codex in a project's directory");
}
