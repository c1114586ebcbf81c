//! `toprope mcp serve`.

use serde_json::json;

use crate::common::{Run, World, eventually};
use crate::peer::{ERAS, Peer, succeeded, yes};

const TOOL: &str =
    "[tools.announce]\nargv = ['echo', '{text}']\ninput.text = {}\nexternal = true\napproval = 'Announce {text}'\n";

/// toprope is the file tools' program, so other worlds must not move its change time.
fn world(policy: &str) -> World {
    let world = crate::peer::world(policy);
    world.unshare_binary();
    world
}

#[test]
fn a_typed_tool_is_asked_about_once_and_its_retry_gets_the_result() {
    for era in ERAS {
        let world = world(TOOL);
        let mut peer = Peer::with(world.toprope(&["mcp", "serve"]), era, json!({"elicitation": {}}));
        assert_eq!(peer.names(), ["announce", "bash", "read_file", "write_file", "edit_file"]);
        peer.fails("announce", json!({"text": "hi"}), "idempotency_key");
        peer.fails("announce", json!({"text": "-n", "idempotency_key": "k"}), "cannot start with");
        let input = json!({"text": "hi", "idempotency_key": "k"});
        let (question, answer) = peer.asked("announce", input.clone(), yes());
        assert!(question.contains("Announce hi; "), "{question}");
        assert_eq!(succeeded(&answer), "hi\n");
        assert!(peer.ok("announce", input).starts_with("hi\n\ntoprope: nothing ran"));
        world.toprope(&["call", "announce", "text=hi", "--key", "k"]).finish().ok().says(&["nothing ran"]);
    }
}

#[test]
fn what_is_denied_is_not_listed_and_is_refused() {
    let world = world(&format!("rules.deny = ['Bash', 'mcp__toprope__edit_file']\n{TOOL}"));
    let mut peer = Peer::start(world.toprope(&["mcp", "serve"]));
    assert_eq!(peer.names(), ["announce", "read_file", "write_file"]);
    peer.fails("bash", json!({"command": "true"}), "denied");
    peer.fails("edit_file", json!({"file_path": "server.py", "old_string": "a", "new_string": "b"}), "denied");
    peer.ok("read_file", json!({"file_path": "server.py"}));
    let mut peer = Peer::start(world.toprope(&["mcp", "serve", "--typed-only"]));
    assert_eq!(peer.names(), ["announce"]);
    peer.fails("read_file", json!({"file_path": "server.py"}), "no tool");
}

#[test]
fn the_shell_and_the_file_tools_are_contained_and_can_be_undone() {
    let world = world("");
    world.write(world.outside.join("theirs"), "theirs");
    world.write(".env", "API_TOKEN=made-up-value\n");
    let mut peer = Peer::start(world.toprope(&["mcp", "serve"]));
    peer.ok("write_file", json!({"file_path": "a/b/c.txt", "content": "one\r\ntwo\r\ntwo\r\n"}));
    peer.fails(
        "edit_file",
        json!({"file_path": "a/b/c.txt", "old_string": "two", "new_string": "2"}),
        "occurs 2 times",
    );
    peer.ok("edit_file", json!({"file_path": "a/b/c.txt", "old_string": "one\ntwo", "new_string": "1\n2"}));
    assert_eq!(peer.ok("read_file", json!({"file_path": "a/b/c.txt", "offset": 2, "limit": 1})), "2\r\n");
    world.toprope(&["undo"]).finish().ok();
    assert_eq!(peer.ok("bash", json!({"command": "head -1 a/b/c.txt"})), "one\r\n");

    peer.fails("read_file", json!({"file_path": "../outside/theirs"}), "needs approval");
    peer.fails("read_file", json!({"file_path": ".env"}), "holds secrets");
    peer.fails("write_file", json!({"file_path": ".git/hooks/pre-commit", "content": "x"}), "protected");
    peer.fails("bash", json!({"command": "python3 -c 'open(\"../outside/theirs\")'"}), "the exit status is 1");
    let long = peer.ok("bash", json!({"command": "seq 1000000"}));
    assert!(long.len() < 1_100_000 && long.contains("bytes are left out") && long.ends_with("\n1000000\n"));
}

#[test]
fn calls_run_side_by_side_and_one_that_is_cancelled_is_killed() {
    let world = world("");
    let mut peer = Peer::start(world.toprope(&["mcp", "serve"]));
    let slow = peer.begin("tools/call", json!({"name": "bash", "arguments": {"command": "touch begun; sleep 600"}}));
    eventually("it has begun", || world.exists("begun"));
    assert_eq!(peer.ok("bash", json!({"command": "echo quick"})), "quick\n");
    peer.send(json!({"method": "notifications/cancelled", "params": {"requestId": slow}}));
    assert_eq!(peer.finish(), 0);
    assert_eq!(world.audit().last().unwrap()["errorCode"], "signal_9");
}

#[test]
fn an_uncontained_call_that_is_cancelled_is_killed() {
    let world = world("[boundary]\nprocess = ['Bash(./tool:*)']");
    world.write_program("tool", "#!/bin/sh\ntrap '' TERM; touch begun; sleep 600\n");
    let mut peer = Peer::start(world.toprope(&["mcp", "serve"]));
    let slow = peer.begin("tools/call", json!({"name": "bash", "arguments": {"command": "./tool"}}));
    eventually("it has begun", || world.exists("begun"));
    peer.send(json!({"method": "notifications/cancelled", "params": {"requestId": slow}}));
    assert_eq!(peer.finish(), 0);
    let last = world.audit().pop().unwrap();
    assert_eq!((&last["boundary"], &last["errorCode"]), (&json!("process"), &json!("signal_9")));
}
