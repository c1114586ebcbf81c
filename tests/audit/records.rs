//! What the records say, and when they reach the disk.

use serde_json::json;

use crate::common::Run;
use crate::{records, run, toprope, world};

#[test]
fn a_decision_names_its_policy_grant_and_boundary() {
    let world = world();
    let hash = |call| {
        run(&world, call, "touch a").ok();
        records(&world, &format!("--call {call}"))[0]["policyHash"].as_str().unwrap().to_owned()
    };
    let bare = hash("bare");
    assert_eq!(hash("again"), bare);
    world.write("toprope.toml", "rules.deny = ['Bash(make:*)']");
    let untrusted = hash("untrusted");
    toprope(&world, "trust").ok();
    let trusted = hash("trusted");
    assert!(bare != untrusted && untrusted != trusted && trusted != bare);

    let [permission, tool] = &records(&world, "--call bare")[..] else { panic!("a run has two records") };
    assert_eq!(permission["boundary"], "jail");
    assert_eq!(permission["grant"]["workspace"], json!(world.ws));
    assert_eq!(permission["effects"][0]["target"], json!(world.ws.join("a")));
    assert_eq!(tool["files"], json!([world.ws.join("a")]));

    run(&world, "denied", "make").exits(126);
    let denied = records(&world, "--call denied").remove(0);
    assert_eq!(
        [&denied["policyHash"], &denied["grant"], &denied["boundary"]],
        [&json!(trusted), &json!(null), &json!(null)]
    );
    assert!(denied["source"].as_str().unwrap().ends_with("toprope.toml:1"));
}

#[test]
fn an_approved_or_external_action_is_synced_first_and_no_other() {
    let world = world();
    let syncs = |line: &str| {
        let trace = ["-y", "-e", "trace=fdatasync", "-o", "../trace", "toprope", "run", "-c", line];
        let outcome = world.command("strace").args(trace).finish();
        assert!(outcome.code() < 125 || outcome.code() == 128, "{outcome}");
        world.read("../trace").matches("current.jsonl").count()
    };
    assert_eq!(syncs("true"), 0);

    world.write(world.outside.join("note"), "");
    run(&world, "asked", "cat ../outside/note").exits(126);
    toprope(&world, &format!("approve {}", world.audit().last().unwrap()["approvalId"].as_str().unwrap())).ok();
    assert_eq!(syncs("cat ../outside/note"), 1);

    // There is no repository, so git stops at once.
    world.write(world.config.join("policy.toml"), "rules.allow = ['Bash(git push:*)']");
    assert_eq!(syncs("git push"), 1);
}
