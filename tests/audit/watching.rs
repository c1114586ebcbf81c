//! `approvals --watch`.

use rustix::process::Signal;

use crate::common::{Run, Running, Terminal, World};
use crate::{calls, records, toprope, world};

const ASKED: &str = "(default: deny) ";

fn watch(world: &World, wait: &str) -> (Terminal, Running) {
    world.write(world.outside.join("note"), "the note\n");
    let (terminal, mut watch) = Terminal::start(world, &["toprope", "approvals", "--watch", "--wait", wait]);
    watch.expect("Watching.");
    (terminal, watch)
}

fn ask(world: &World, call: &str) -> Running {
    world.run(&["--actor", "bot\x1b[2J", "--call", call], &["cat", "../outside/note"]).start()
}

#[test]
fn a_run_without_a_terminal_waits_for_the_answer() {
    let world = world();
    let (_terminal, mut watch) = watch(&world, "1h");
    let denied = ask(&world, "no");
    watch.expect(&format!("== Workspace {}, agent bot\\u{{1b}}[2J: waits now", world.ws.display()));
    watch.expect(ASKED);
    watch.send("\n");
    denied.finish().exits(126).says(&["denied at the prompt"]);
    let record = records(&world, "--call no --status denied").remove(1);
    assert!(record["deniedBy"].as_str().unwrap().ends_with("at the console") && record["approver"].is_null());

    for (call, word) in [("once", "o\n"), ("always", "a\n")] {
        let allowed = ask(&world, call);
        watch.expect(ASKED);
        watch.send(word);
        assert_eq!(allowed.finish().ok().quiet().stdout, "the note\n");
        let record = records(&world, &format!("--call {call} --status success")).remove(1);
        assert!(record["approver"].as_str().unwrap().ends_with("at the console") && record["approvedFor"] == call);
    }
    ask(&world, "granted").finish().ok();
}

#[test]
fn a_time_out_denies_and_the_request_can_still_be_approved() {
    let world = world();
    let (_terminal, mut watch) = watch(&world, "1s");
    assert_eq!(ask(&world, "c").finish().exits(126).says(&["no answer came in time"]).stdout, "");
    watch.expect("was refused earlier");
    watch.expect(ASKED);
    watch.send("o\n");
    watch.expect("Its retry will pass");
    ask(&world, "c").finish().ok();
}

#[test]
fn a_console_that_stops_or_dies_denies() {
    for is_killed in [false, true] {
        let world = world();
        let (_terminal, mut watch) = watch(&world, "1h");
        let waiting = ask(&world, "c");
        watch.expect(ASKED);
        if is_killed {
            watch.signal(Signal::KILL)
        } else {
            watch.send("\x03")
        }
        waiting.finish().exits(126);
        watch.finish();
        assert!(!ask(&world, "c").finish().exits(126).stderr.contains("in time"));
    }
}

#[test]
fn the_question_of_a_run_that_died_is_taken_back() {
    let world = world();
    let (_terminal, mut watch) = watch(&world, "1h");
    let doomed = ask(&world, "doomed");
    watch.expect(ASKED);
    assert_eq!(calls(&world, "--status asked"), "doomed");
    doomed.signal(Signal::KILL);
    watch.expect("waits no longer");
    doomed.finish();
    world.run(&["--call", "doomed"], &["true"]).finish().ok();
    assert_eq!(["interrupted", "success"].map(|status| records(&world, &format!("--status {status}")).len()), [1, 2]);
}

#[test]
fn watching_takes_a_person() {
    let world = world();
    toprope(&world, "approvals --watch").exits(2).says(&["needs a terminal"]);
    toprope(&world, "approvals --wait 1m").exits(2);
    toprope(&world, "check -- toprope approvals").ok();
    for command in ["approvals --watch", "ui", "audit prune --max-size 0B", "audit export", "audit acknowledge"] {
        toprope(&world, &format!("check -- toprope {command}")).exits(4);
    }
}

#[test]
fn a_third_terminal_can_answer_a_run_that_waits() {
    let world = world();
    let (_terminal, mut watch) = watch(&world, "1h");
    for (command, status) in [("deny", 126), ("approve", 0)] {
        let waiting = ask(&world, "c");
        watch.expect(ASKED);
        let listed: serde_json::Value = serde_json::from_str(&toprope(&world, "approvals --json").ok().stdout).unwrap();
        let answer = format!("{command} {}", listed["id"].as_str().unwrap());
        toprope(&world, &answer).ok();
        waiting.finish().exits(status);
        toprope(&world, &answer).exits(2);
        watch.expect("waits no longer");
    }
}
