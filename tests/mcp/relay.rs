//! What passes through, what is checked on the way back, and servers that misbehave.

use serde_json::{Value, json};

use crate::peer::{ALLOWED, ERAS, Peer, failed, gateway, succeeded, tools, world};

fn give(text: &str) -> Value {
    json!({"result": {"content": [{"type": "text", "text": text}]}})
}

#[test]
fn other_methods_progress_cancellation_and_concurrent_calls_pass_through() {
    for era in ERAS {
        let world = world(ALLOWED);
        let mut peer = Peer::with(gateway(&world, &[]), era, json!({}));
        for method in ["resources/read", "prompts/get", "vendor/unheard-of"] {
            let result = &peer.request(method, json!({"future": [1, {"a": null}]}))["result"];
            assert_eq!((&result["method"], &result["got"]["future"]), (&json!(method), &json!([1, {"a": null}])));
        }
        let [kept, cancelled] = ["a", "b"].map(|token| {
            let id = peer.begin("tools/call", json!({"name": "wait", "_meta": {"progressToken": token}}));
            assert_eq!(peer.next()["params"]["progressToken"], token);
            id
        });
        peer.send(json!({"method": "notifications/cancelled", "params": {"requestId": cancelled}}));
        assert!(peer.ok("heard", json!({})).contains("notifications/cancelled"));
        let release = peer.begin("tools/call", json!({"name": "release"}));
        let mut answered = [peer.next(), peer.next()].map(|answer| answer["id"].as_u64().unwrap());
        answered.sort();
        assert_eq!(answered, [kept, release]);
        assert_eq!(peer.request("ping", json!({}))["result"]["method"], "ping");
        assert!(world.audit().iter().any(|record| record["errorCode"] == "cancelled"));
    }
}

#[test]
fn a_result_keeps_its_text_and_one_that_cannot_be_read_is_an_error() {
    let world = world(ALLOWED);
    let mut peer = Peer::start(gateway(&world, &[]));
    let result = r#"{"z":1.10,"content":[],"a":123456789012345678901234567890}"#;
    let mut print = |result: &str| {
        world.write("line", format!("Listening…\n\u{feff}{{\"jsonrpc\":\"2.0\",\"id\":ID,\"result\":{result}}}\r"));
        peer.begin("tools/call", json!({"name": "print"}));
        peer.line()
    };
    assert!(print(result).contains(result));
    assert!(print(r#"{"cut":"\ud83d"}"#).contains(r#""\ufffd""#));
    assert!(print(r#"{"a":1,"a":2}"#).contains("two fields of one name"));
    assert!(print(&format!("{}{}", "[".repeat(200), "]".repeat(200))).contains("nested more than 127 deep"));
    assert!(print(&format!("\"{}\"", "x".repeat(16 << 20))).contains("larger than 16 MiB"));
    peer.ok("list_notes", json!({}));
}

#[test]
fn a_clients_bad_message_is_refused_and_not_passed_on() {
    let world = world("");
    let mut peer = Peer::start(gateway(&world, &[]));
    for (line, why) in [
        ("hello", "not JSON"),
        (r#"[{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{"name":"drop_notes"}}]"#, "batch"),
        (r#"{"jsonrpc":"2.0","id":9,"method":"tools/call","method":"ping"}"#, "two fields"),
        (r#"{"jsonrpc":"2.0","id":9,"method":"Tools/Call","params":{"name":"drop_notes"}}"#, "not spelt"),
        (r#"{"jsonrpc":"2.0","id":9,"method":"ping","Method":"tools/call"}"#, "no field of JSON-RPC"),
        (r#"{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{"name":"heard","arguments":[]}}"#, "an object"),
    ] {
        peer.send_line(line);
        failed(&peer.next(), why);
    }
}

#[test]
fn a_result_must_fit_its_schema_and_the_size_limit() {
    let world = world(&format!("{ALLOWED}servers.notes.max_result = '10KiB'"));
    let mut listed = tools();
    let properties = json!({"n": {"type": "integer"}, "mail": {"type": "string", "pattern": "^(?!\\.)"}});
    listed[3]["outputSchema"] = json!({"type": "object", "properties": properties, "required": ["n"]});
    world.write("tools.json", listed.to_string());
    let mut peer = Peer::start(gateway(&world, &[]));
    let structured = |n: Value| json!({"result": {"content": [], "structuredContent": {"n": n}}});
    peer.ok("give", structured(json!(1)));
    peer.fails("give", structured(json!("one")), "`n`: want integer");
    peer.fails("give", give("plain"), "no structured content");
    let mut error = give("its own error");
    error["result"]["isError"] = true.into();
    peer.fails("give", error, "its own error");
    peer.ok("list_notes", json!({"text": "x".repeat(10_000)}));
    peer.fails("list_notes", json!({"text": "x".repeat(11_000)}), "max_result");
    for (size, passes) in [(10, true), (11_000, false)] {
        let params = json!({"taskId": "t", "result": {"text": "x".repeat(size)}});
        world.write("line", json!({"jsonrpc": "2.0", "method": "notifications/tasks", "params": params}).to_string());
        let id = peer.begin("tools/call", json!({"name": "print"}));
        assert_eq!(peer.next()["method"] == "notifications/tasks", passes);
        assert!(!passes || peer.next()["id"] == id);
    }
}

#[test]
fn k17_only_the_span_of_a_secret_is_masked() {
    let world = world(&format!("{ALLOWED}[secrets.tracker]\norigins = ['https://tracker.test']"));
    world.host("echo made-up-tracker-value | toprope secret set tracker");
    let mut peer = Peer::start(gateway(&world, &[]));
    let ticket = "Ticket Zx8Qw3Lk9Vb2Nm7Rt5Yh1Jp4Fd6Gs0AeCu: set password=example and \"token\": \"next\"";
    assert_eq!(peer.ok("give", give(ticket)), ticket);
    let leaky = format!("a\nmade-up-tracker-value\nghp_{} b", "a1B2".repeat(9));
    assert_eq!(peer.ok("give", give(&leaky)), "a\n[redacted]\n[redacted] b");
    assert_eq!(
        peer.request("resources/read", json!({"uri": leaky}))["result"]["got"]["uri"],
        "a\n[redacted]\n[redacted] b"
    );
    let token = format!("ghp_{}", "a1B2".repeat(9));
    let result = json!({"structuredContent": {"id": token}, "nextCursor": token});
    world.write("line", format!(r#"{{"jsonrpc":"2.0","id":ID,"result":{result}}}"#));
    assert_eq!(
        peer.call("print", json!({}))["result"],
        json!({"structuredContent": {"id": "[redacted]"}, "nextCursor": token})
    );
    assert!(!json!(world.audit()).to_string().contains("made-up-tracker-value"));
}

#[test]
fn a_server_that_crashes_or_never_starts_gives_its_reason() {
    let world = world(ALLOWED);
    let mut peer = Peer::start(gateway(&world, &[]));
    peer.fails("crash", json!({}), "exited with status 3; its last words: out of cheese");
    assert_eq!(peer.finish(), 3);
    let mut peer = Peer::silent(world.toprope(&["mcp", "--", "python3", "missing.py"]));
    failed(&peer.request("initialize", json!({})), "the server missing exited with status 2");
}

#[test]
fn a_server_that_hangs_is_cancelled_and_is_killed_when_the_client_leaves() {
    let world = world(ALLOWED);
    let mut peer = Peer::silent(world.toprope(&[
        "mcp",
        "--timeout",
        "1s",
        "--",
        "sh",
        "-c",
        "trap '' TERM; echo Ready; sleep 600",
    ]));
    failed(&peer.request("initialize", json!({})), "gave no answer to initialize and no progress for 1s");
    assert_eq!(peer.finish(), 0);
    assert_eq!(world.audit().last().unwrap()["errorCode"], "signal_9");
}

#[test]
fn requests_that_come_with_the_end_of_input_are_answered() {
    let world = world(ALLOWED);
    world.write("in", r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"fetch"}}"#);
    let answer = world.host("toprope mcp --name notes -- python3 server.py <in").stdout;
    assert_eq!(succeeded(&serde_json::from_str(&answer).unwrap()), "{}");
}
