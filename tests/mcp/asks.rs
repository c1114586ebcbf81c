//! Who is asked about a call, and what a result does to its session.

use std::process::Stdio;

use serde_json::json;

use crate::common::{Run, eventually};
use crate::peer::{ALLOWED, ERAS, Era, Peer, approve, failed, gateway, succeeded, world, yes};

#[test]
fn a_client_that_can_elicit_is_asked_and_only_a_plain_yes_counts() {
    for era in ERAS {
        let world = world("");
        let mut peer = Peer::with(gateway(&world, &[]), era, json!({"elicitation": {"form": {}}}));
        let input = json!({"n": 1});
        let (question, answer) = peer.asked("drop_notes", input.clone(), yes());
        assert!(question.contains("mcp__notes__drop_notes {\"n\":1}"), "{question}");
        assert_eq!(succeeded(&answer), "{\"n\": 1}");
        for (answer, why) in [
            (json!({"action": "decline"}), "denied at the prompt"),
            (json!({"action": "accept", "content": {"approve": false}}), "denied at the prompt"),
            (json!({"action": "accept", "content": {}}), "toprope approve"),
            (json!({"action": "cancel"}), "toprope approve"),
        ] {
            failed(&peer.asked("drop_notes", input.clone(), answer).1, why);
        }
        let lasting = json!({"action": "accept", "content": {"approve": true, "remember": "session"}});
        assert_eq!(succeeded(&peer.asked("heard", json!({}), lasting).1).matches("drop_notes").count(), 1);
        peer.ok("heard", json!({}));
    }
}

#[test]
fn an_answer_is_good_for_one_call_with_the_input_that_was_shown() {
    let world = world("");
    let mut peer = Peer::with(gateway(&world, &[]), Era::Modern, json!({"elicitation": {}}));
    let first = peer.call("drop_notes", json!({"n": 1}));
    let state = first["result"]["requestState"].as_str().unwrap();
    let retry = |n| json!({"name": "drop_notes", "arguments": {"n": n}, "requestState": state, "inputResponses": {state: yes()}});
    failed(&peer.request("tools/call", retry(2)), "not approved");
    assert_eq!(peer.request("tools/call", retry(1))["result"]["resultType"], "input_required");
}

#[test]
fn a_call_that_crosses_the_gateway_several_times_is_asked_and_recorded_once() {
    let world = world("");
    let mut peer = Peer::with(gateway(&world, &[]), Era::Modern, json!({"elicitation": {}}));
    assert_eq!(peer.asked("more", json!({}), yes()).1["result"]["requestState"], "step 1");
    let retry = json!({"name": "more", "requestState": "step 1", "inputResponses": {"where": {"roots": []}}});
    assert_eq!(succeeded(&peer.request("tools/call", retry.clone())), r#"["step 1", {"where": {"roots": []}}]"#);
    assert_eq!(world.audit().iter().filter(|record| record["toolName"] == "mcp__notes__more").count(), 2);
    assert_ne!(peer.request("tools/call", retry)["result"]["requestState"], json!(null), "its leave is used up");
}

#[test]
fn with_no_elicitation_the_console_is_asked_or_else_the_refusal_says_how_to_approve() {
    let world = world("");
    let mut peer = Peer::start(gateway(&world, &[]));
    approve(&world, &peer.fails("drop_notes", json!({}), "nobody can be asked"), &[]);
    peer.ok("drop_notes", json!({}));
    peer.fails("drop_notes", json!({}), "nobody can be asked");

    let mut console = world.toprope(&["ui"]).stdin(Stdio::null()).start();
    console.expect("http://");
    let id = peer.begin("tools/call", json!({"name": "list_notes"}));
    assert_eq!(peer.request("ping", json!({}))["result"]["method"], "ping", "the wait holds nothing else up");
    let mut waiting = None;
    eventually("the call waits", || {
        let listed = world.toprope(&["approvals", "--json"]).finish().ok().stdout;
        waiting = listed.lines().find(|line| line.contains("list_notes")).map(str::to_owned);
        waiting.is_some()
    });
    let waiting: serde_json::Value = serde_json::from_str(&waiting.unwrap()).unwrap();
    world.toprope(&["approve", waiting["id"].as_str().unwrap()]).finish().ok();
    let answer = peer.next();
    assert_eq!((&answer["id"], &*succeeded(&answer)), (&json!(id), "{}"));
}

#[test]
fn a_result_marks_the_session_against_all_but_its_own_server() {
    let world = world("rules.allow = ['mcp__notes', 'mcp__mail', 'Bash(npm publish:*)']\nnetwork.policy = 'audited'");
    let publish = || world.toprope(&["check", "--session", "s", "-c", "npm publish"]).finish();
    let options = ["--session", "s", "--net", "https://notes.test"];
    let mut notes = Peer::start(gateway(&world, &options));
    notes.names();
    publish().ok();
    notes.ok("list_notes", json!({}));
    assert!(publish().exits(3).stdout.contains("the MCP server notes"));
    notes.ok("drop_notes", json!({}));

    let mail = |options: &[&str]| {
        Peer::start(world.toprope(&[&["mcp", "--name", "mail"], options, &["--", "python3", "server.py"]].concat()))
    };
    mail(&options).fails("drop_notes", json!({}), "untrusted content");
    // With no network, undo covers all that it can do.
    mail(&options[..2]).ok("drop_notes", json!({}));
    notes.fails("drop_notes", json!({}), "untrusted content from the MCP server mail");
}

#[test]
fn a_call_is_recorded_under_the_clients_ids() {
    let world = world(ALLOWED);
    let mut peer = Peer::start(gateway(&world, &[]));
    let meta = json!({"callId": "c1", "sessionId": "s1", "x-codex-turn-metadata": {"turn_id": "t1"}});
    succeeded(&peer.request("tools/call", json!({"name": "list_notes", "_meta": meta})));
    let records =
        world.toprope(&["log", "--session", "s1", "--turn", "t1", "--call", "c1", "--json"]).finish().ok().stdout;
    assert!(records.lines().count() == 2 && records.contains(r#""status":"success""#), "{records}");
}
