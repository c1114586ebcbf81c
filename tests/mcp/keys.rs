//! Idempotency keys.

use rustix::process::Signal;
use serde_json::json;

use crate::common::{Run, World, eventually};
use crate::peer::{approve, world};

/// Its tool adds a line to `acts`, and ends once `go` exists.
fn sending() -> World {
    let world = world(
        "rules.allow = ['send']\n[tools.send]\nargv = ['./send', '{to}']\ninput.to = {}\ngrant.write = ['.']\nexternal = true",
    );
    world.write_program(
        "send",
        "#!/bin/sh\necho \"$1\" >>acts\nuntil [ -e go ]; do sleep 0.05; done\necho sent $(wc -l <acts)\n[ $1 != bad ]",
    );
    world
}

fn send(world: &World, to: &str, key: &str) -> std::process::Command {
    world.toprope(&["call", "send", &format!("to={to}"), "--key", key])
}

#[test]
fn of_attempts_that_race_one_acts_and_all_get_its_result() {
    let world = sending();
    let attempts = [(); 4].map(|()| send(&world, "ann", "k").start());
    eventually("one has begun", || world.exists("acts"));
    world.write("go", "");
    let outcomes = attempts.map(|attempt| attempt.finish().ok());
    assert!(outcomes.iter().all(|outcome| outcome.stdout == "sent 1\n"));
    assert_eq!(outcomes.iter().filter(|outcome| outcome.stderr.contains("nothing ran")).count(), 3);
    send(&world, "bob", "k").finish().exits(2).says(&["belongs to another request"]);
    assert_eq!(send(&world, "ann", "other").finish().ok().stdout, "sent 2\n");
    for _ in 0..2 {
        assert_eq!(send(&world, "bad", "third").finish().exits(1).stdout, "sent 3\n");
    }
    world.write("toprope.toml", "rules.deny = ['send']");
    send(&world, "ann", "k").finish().exits(126);
}

#[test]
fn after_a_crash_midway_a_person_is_asked_whatever_the_rules_allow() {
    let world = sending();
    let attempt = send(&world, "ann", "k").start();
    eventually("it has begun", || world.exists("acts") && world.read("acts") == "ann\n");
    attempt.signal(Signal::KILL);
    attempt.finish();
    world.write("go", "");
    let refusal = send(&world, "ann", "k").args(["--mode", "bypass"]).finish().exits(126).says(&["was cut off"]).stderr;
    assert_eq!(world.read("acts"), "ann\n");
    approve(&world, &refusal, &[]);
    for _ in 0..2 {
        assert_eq!(send(&world, "ann", "k").finish().ok().stdout, "sent 2\n");
    }
}

#[test]
fn an_attempt_that_never_started_leaves_its_key_free() {
    let world = sending();
    world.write("go", "");
    world.host("chmod -x send");
    send(&world, "ann", "k").finish().exits(126);
    world.host("chmod +x send");
    assert_eq!(send(&world, "ann", "k").finish().ok().stdout, "sent 1\n");
}

#[test]
fn a_structured_request_with_an_external_effect_needs_a_key() {
    let world = world("mode = 'bypass'");
    let mut request =
        json!({"capability": "process.run", "command": "echo 1 >>acts; echo done", "side_effect": "external"});
    let run = || world.toprope(&["run", "--request", "request.json", "--report", "report.json"]).finish();
    world.write("request.json", request.to_string());
    run().exits(126).says(&["idempotency_key"]);
    request["idempotency_key"] = "k".into();
    world.write("request.json", request.to_string());
    assert_eq!(run().ok().quiet().stdout, "done\n");
    let report = world.read("report.json");
    assert_eq!(run().ok().says(&["nothing ran"]).stdout, "done\n");
    assert_eq!((world.read("acts"), world.read("report.json")), ("1\n".into(), report));
}
