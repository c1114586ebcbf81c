//! Events that come from inside `toprope agent`, where a script stands in for the agent.

use serde_json::json;

use crate::agent::Agent;
use crate::common::{Run, World};

/// Has the hook judge each line as a call of the session `s1`, and launches those that it allows.
fn lodged(world: &World, lines: &[&str]) -> String {
    let calls: Vec<_> = lines.iter().map(|line| ("s1", *line)).collect();
    lodged_as(world, &calls, "true")
}

/// The same for calls that each name their session. The agent itself then runs `last`.
fn lodged_as(world: &World, calls: &[(&str, &str)], last: &str) -> String {
    let mut script = "#!/bin/sh\n".to_owned();
    for (session, line) in calls {
        let event = json!({"hook_event_name": "PreToolUse", "session_id": session, "tool_name": "Bash", "tool_input": {"command": line}});
        script += &format!(
            "reply=$(echo '{event}' | {0} hook claude)
             ticket=$(echo \"$reply\" | sed -n 's/.* launch \\([0-9a-f]*\\).*/\\1/p')
             if [ \"$ticket\" ]; then {0} launch $ticket; else echo \"$reply\"; fi\n",
            world.binary.display()
        );
    }
    world.write_program(world.root.join("bin/claude"), script + last);
    world.toprope(&["agent", "claude"]).finish().ok().stdout
}

#[test]
fn an_agent_that_names_another_session_does_not_join_it() {
    let agent = Agent::new("claude");
    let world = &agent.world;
    agent.run("touch /tmp/theirs").ok();
    let listed = lodged(world, &["touch /tmp/first", "ls /tmp"]);
    assert!(listed.contains("first") && !listed.contains("theirs"), "{listed}");
    let listed = lodged(world, &["touch /tmp/second", "ls /tmp"]);
    assert!(listed.contains("second") && !listed.contains("first"), "{listed}");
    let listed = agent.run("ls /tmp").ok().stdout;
    assert!(listed.contains("theirs") && !listed.contains("second"), "{listed}");
    let calls: Vec<_> = world.audit().into_iter().filter(|record| record["actor"] == "claude").collect();
    assert!(calls.len() >= 6 && calls.iter().all(|record| record["sessionId"] == "s1"), "{calls:#?}");
    agent.send("SessionEnd", &json!({}));
}

#[test]
fn an_agent_cannot_shed_its_mark_by_naming_another_session() {
    const PUBLISH: &str = "echo published || npm publish";
    const READ: &str = "true || curl https://a.example.test/";
    let agent = Agent::new("claude");
    agent.policy("rules.allow = ['Bash(npm publish:*)', 'Bash(curl:*)']\nnetwork.allow = ['https://a.example.test']");
    let told = |calls: &[(&str, &str)]| {
        let said = lodged_as(&agent.world, calls, &format!("toprope run -c '{PUBLISH}' 2>&1; true"));
        let count = |text: &str| said.lines().filter(|line| line.contains(text)).count();
        (said.lines().filter(|line| *line == "published").count(), count("untrusted content"))
    };
    // The second round is a conversation that is resumed, and so is marked already.
    for _ in 0..2 {
        assert_eq!(told(&[("a", READ), ("b", PUBLISH)]), (0, 2));
    }
    assert_eq!(told(&[("a", PUBLISH), ("b", PUBLISH)]), (2, 1));
}

#[test]
fn a_sessions_grant_holds_only_where_it_was_asked_for() {
    const LINE: &str = "touch ../outside/a";
    let agent = Agent::new("claude");
    let world = &agent.world;
    let hook = |lodging: &str| {
        let event = json!({"hook_event_name": "PreToolUse", "session_id": "s1", "tool_name": "Bash", "tool_input": {"command": LINE}});
        agent
            .bash(&format!("echo '{event}' | {lodging} CLAUDE_CODE_SESSION_ATTENDED=0 toprope hook claude"))
            .ok()
            .stdout
    };
    for (own, other) in [("TOPROPE_AGENT_CALL=a", ""), ("", "TOPROPE_AGENT_CALL=b")] {
        let asked = hook(own);
        let id = asked.split("toprope approve ").nth(1).unwrap().split('`').next().unwrap();
        world.toprope(&["approve", id, "--session"]).finish().ok();
        assert!(hook(own).contains(r#""allow""#) && hook(other).contains("toprope approve"));
    }
    assert!(lodged(world, &[LINE]).contains("toprope approve") && !world.exists("../outside/a"));
}

#[test]
fn an_agents_sessions_end_with_it_and_no_others() {
    let agent = Agent::new("claude");
    let world = &agent.world;
    world.run(&["--session", "s1"], &["touch", "/tmp/kept"]).finish().ok();
    let hold = "flock lock sleep 600 >/dev/null 2>&1 & while flock -n lock true; do sleep 0.1; done";
    assert_eq!(lodged(world, &[hold, "flock -n lock true || echo held"]), "held\n");
    world.host("flock -n lock true");
    world.run(&["--session", "s1"], &["cat", "/tmp/kept"]).finish().ok();
    world.toprope(&["session", "end", "s1"]).finish().ok();
}
