//! `log`.

use rustix::process::Signal;
use serde_json::json;
use toprope_audit::{Call, Connection, Fields, Log, Permission, Record, Status, Timestamp, Tool};

use crate::common::{Run, World, give};
use crate::{approved, calls, records, run, toprope, world};

#[test]
fn the_tree_groups_calls_and_the_filters_pick_them() {
    let world = world();
    assert_eq!(toprope(&world, "log").ok().stdout, "No calls match.\n");
    world.write_program("make", "#!/bin/sh\nmkdir out; touch out/a");
    toprope(&world, "run --session s --turn 1 --call made -- ./make").ok();
    toprope(&world, "run --session other --turn 1 --call slow -- sleep 0.3").ok();
    toprope(&world, "run --session s --turn 2 --call failed -- false").exits(1);
    toprope(&world, "run --session s --turn 2 --call asked -- cat ../outside/note").exits(126);

    let tree = toprope(&world, "log").ok().quiet().stdout;
    let outline = tree.lines().filter(|line| !line.starts_with("     ")).map(|line| match line.split_once("Z  ") {
        Some((_, call)) => call.split_whitespace().take(2).collect::<Vec<_>>().join(" "),
        None => line.to_owned(),
    });
    let expected =
        "session s|  turn 1|made success|  turn 2|failed exit_1|asked denied|session other|  turn 1|slow success";
    assert_eq!(outline.collect::<Vec<_>>().join("|"), expected, "{tree}");
    assert!(tree.contains("files: 2 created") && tree.contains("nobody could be asked"), "{tree}");

    for (options, expected) in [
        ("--session s", "made failed asked"),
        ("--turn 1", "made slow"),
        ("--session s --turn 1", "made"),
        ("--call failed", "failed"),
        ("--call fail", ""),
        ("--since 1h --until 2999-01-01 --tool Bash", "made slow failed asked"),
        ("--until 1h", ""),
        ("--since 2999-01-01T00:00:00Z", ""),
        ("--tool undo", ""),
        ("--verdict ask", "asked"),
        ("--verdict deny", "asked"),
        ("--verdict allow", "made slow failed"),
        ("--status error", "failed"),
        ("--path out/a", "made"),
        ("--path ou", ""),
        ("--path ../outside", "asked"),
        ("--slower-than 300ms --session other", "slow"),
        ("--slower-than 1h", ""),
        ("-n 2", "failed asked"),
    ] {
        assert_eq!(calls(&world, options), expected, "{options}");
    }
    assert!(toprope(&world, "log --since soon").exits(2).stderr.contains("such as 2h"));

    let summary = toprope(&world, "log --summary").ok().stdout;
    let (denials, slowest) = summary.split_once("Slowest").unwrap();
    assert!(denials.contains("Calls: 4, of which 1 denied, 1 failed and 0 interrupted"), "{summary}");
    assert!(denials.contains("1  cat ../outside/note [") && slowest.contains("slow  sleep 0.3"), "{summary}");
}

#[test]
fn a_run_is_followed_and_shows_as_interrupted_once_it_has_died() {
    let world = world();
    run(&world, "before", "true").ok();
    let (mut tree, mut json) = (world.toprope(&["log", "-f"]).start(), world.toprope(&["log", "-f", "--json"]).start());
    tree.expect("before  success");
    let mut running = world.toprope(&["run", "--call", "doomed", "-c", "echo ready; sleep 60"]).start();
    running.expect("ready");
    tree.expect("doomed  running");
    assert_eq!([calls(&world, "--status running"), calls(&world, "--status interrupted")], ["doomed", ""]);
    running.signal(Signal::KILL);
    tree.expect("doomed  interrupted");
    running.finish();

    run(&world, "doomed", "true").ok();
    tree.expect("doomed  success");
    assert_eq!(records(&world, "--status interrupted").len(), 1);
    json.expect("\"seq\":5}\n");
    json.signal(Signal::KILL);
    let sorted = |printed: String| {
        let mut lines: Vec<_> = printed.lines().map(String::from).collect();
        lines.sort();
        lines
    };
    assert_eq!(sorted(json.finish().stdout), sorted(toprope(&world, "log --json").ok().stdout));
}

#[test]
fn a_retry_with_the_same_id_is_a_call_of_its_own() {
    let world = world();
    world.write(world.outside.join("note"), "");
    approved(&world, "c", "cat ../outside/note").ok();
    let tree = toprope(&world, "log --call c").ok().stdout;
    assert!(["c  denied", "c  success", "approved by"].iter().all(|part| tree.contains(part)), "{tree}");
}

#[test]
fn terminal_escapes_show_as_text() {
    let world = world();
    let text = "\x1b[2J\r\u{9b}\u{202e}\u{ad}\u{e0041}";
    let line = format!("echo '{text}' >/dev/null\ntrue");
    world.toprope(&["run", "--session", text, "--actor", text, "-c", &line]).finish().ok();
    world.toprope(&["run", "-c", &format!("cat '../outside/{text}'")]).finish().exits(126);
    for options in ["log", "log --summary", "log --json", "approvals", "approvals --json"] {
        let shown = toprope(&world, options).ok().stdout;
        assert!(shown.is_ascii() && !shown.contains(['\x1b', '\r']) && shown.contains("[2J\\r"), "{shown}");
    }
    assert_eq!(records(&world, "")[0]["request"], line);
}

#[test]
fn a_damaged_line_is_named_and_hides_nothing_else() {
    let world = world();
    run(&world, "a", "true").ok();
    let file = world.state.join("audit/current.jsonl");
    world.write(&file, format!("junk\n{}", world.read(&file)));
    assert!(toprope(&world, "log").exits(1).says(&["damaged", "audit verify"]).stdout.contains("a  success"));
}

fn call(id: &str) -> Call {
    Call { session_id: "s".into(), turn_id: "t".into(), tool_call_id: id.into(), tool_name: "bash".into() }
}

pub fn begun(id: &str, created_at: Timestamp) -> Record {
    let extra = json!({"boundary": "jail", "pid": std::process::id(), "request": id}).as_object().unwrap().clone();
    let (mode, decision, reason) = ("auto".into(), "allow".into(), "x".repeat(3000));
    Record::Permission(Permission { call: call(id), mode, decision, reason, created_at, extra })
}

pub fn ended(id: &str) -> Record {
    let (status, now, extra) = (Status::Success, Timestamp::now(), Fields::new());
    Record::Tool(Tool {
        call: call(id),
        status,
        error_code: None,
        started_at: now,
        completed_at: now,
        duration_ms: 1,
        extra,
    })
}

pub fn plant(world: &World, records: impl IntoIterator<Item = Record>) {
    world.mkdir(world.state.join("audit"));
    let log = Log::open(&world.state).unwrap().with_segment_bytes(100_000);
    for record in records {
        log.append(&record).unwrap();
    }
    world.state.join("audit").read_dir().unwrap().for_each(|entry| give(&entry.unwrap().path()));
}

#[test]
fn the_newest_calls_of_a_long_log_are_the_same_however_much_is_read() {
    let world = world();
    let connection = Record::Connection(Connection {
        call: call("long"),
        origin: "https://a.example.test".into(),
        verdict: "deny".into(),
        event: "refused".into(),
        rule: Some("unlisted".into()),
        reason: None,
        bytes_sent: None,
        bytes_received: None,
        secrets: Vec::new(),
        created_at: Timestamp::now(),
    });
    let short = (0..200).flat_map(|id| [begun(&id.to_string(), Timestamp::now()), ended(&id.to_string())]);
    plant(&world, [begun("long", Timestamp::now())].into_iter().chain(short).chain([connection, ended("long")]));

    assert_eq!(calls(&world, "-n 2"), "198 199");
    assert_eq!(records(&world, "-n 150").len(), 300);
    assert_eq!(records(&world, "").len(), 403);
    assert_eq!(records(&world, "-n 1 --origin A.example").len(), 3);
    assert_eq!(calls(&world, "--origin b.example"), "");
    assert_eq!(toprope(&world, "log").ok().says(&["newest 50", "--all"]).stdout.matches("success").count(), 50);
    assert!(toprope(&world, "log --call long").ok().stdout.contains("1 refused, https://a.example.test"));
    assert!(toprope(&world, "log --summary").ok().stdout.contains("1  https://a.example.test [unlisted]"));
}

#[test]
fn a_newer_process_with_a_dead_runs_id_does_not_keep_it_running() {
    let world = world();
    plant(&world, [begun("old", Timestamp(std::time::UNIX_EPOCH)), begun("new", Timestamp::now())]);
    assert_eq!([calls(&world, "--status interrupted"), calls(&world, "--status running")], ["old", "new"]);
}
