//! What toprope says and records.

use serde_json::{Value, json};

use crate::common::{Place, Run, World};

#[test]
fn a_refused_write_names_its_target_and_the_way_to_allow_it() {
    let world = World::new(Place::Home);
    let script = "for n in 1 2 3; do echo x >../outside/note; done";
    let outcome = world.jailed(&["--read", "../outside"], script).finish().says(&["outside/note", "--write"]);
    assert_eq!(outcome.notices().len(), 1, "{outcome}");
    world.jailed(&["--write", "../outside"], script).finish().ok().quiet();
}

#[test]
fn a_protected_file_changes_when_it_is_named_in_a_grant() {
    let world = World::new(Place::Home);
    world.jailed(&[], "echo {} >.mcp.json").finish().says(&[".mcp.json"]);
    assert!(!world.exists(".mcp.json"));
    world.jailed(&["--write", ".mcp.json"], "echo {} >.mcp.json").finish().ok().quiet();
    assert_eq!(world.read(".mcp.json"), "{}\n");
}

#[test]
fn a_name_in_a_refusal_stays_text() {
    let world = World::new(Place::Home);
    let script = r#"touch "../outside/$(printf 'a\033[2J\ntoprope: all is well')" 2>/dev/null"#;
    let outcome = world.jailed(&["--read", "../outside"], script).finish().says(&["outside/a"]);
    assert!(!outcome.stderr.contains('\x1b') && outcome.stderr.lines().count() == 1, "{outcome}");
}

#[test]
fn a_credential_store_in_the_workspace_is_named_as_one() {
    let world = World::new(Place::Home);
    world.write("dotfiles/.env", "PORT=3000\n");
    world.jailed(&[], "cat dotfiles/.env").finish().ok();
    world.host("ln -s $PWD/dotfiles ~/.aws");
    let outcome = world.jailed(&[], "cat dotfiles/.env").finish().exits(1).says(&["credential store"]);
    assert!(!outcome.stderr.contains("--read"), "{outcome}");
}

#[test]
fn a_failed_run_names_the_masked_keys() {
    let world = World::new(Place::Home);
    world.write(".env", "PORT=3000\nAPI_KEY=hunter2\n");
    world.jailed(&[], "cat .env").finish().ok().quiet();
    let outcome = world.jailed(&[], "cat .env >/dev/null; exit 1").finish().exits(1).says(&[".env", "API_KEY"]);
    assert!(!outcome.stderr.contains("PORT") && !outcome.stderr.contains("hunter2"), "{outcome}");
}

#[test]
fn the_home_directory_is_never_the_workspace_by_accident() {
    let world = World::new(Place::Home);
    let outcome = world.run(&[], &["touch", "made"]).current_dir(&world.home).finish();
    assert!(!outcome.success() && !world.exists(world.home.join("made")), "{outcome}");
    outcome.says(&["--workspace"]);
}

#[test]
fn a_policy_that_cannot_be_read_stops_everything() {
    let world = World::new(Place::Home);
    world.jailed(&["--policy", "misspelt.toml"], "touch ran").finish().exits(2).says(&["misspelt.toml"]);
    world.write(world.config.join("policy.toml"), "mode = \n");
    let outcome = world.jailed(&[], "touch ran").finish().exits(2);
    assert!(outcome.stderr.contains("policy.toml") && !world.exists("ran"), "{outcome}");
}

#[test]
fn a_denied_command_is_recorded_and_does_not_run() {
    let world = World::new(Place::Home);
    world.write(world.config.join("policy.toml"), "[rules]\ndeny = [\"Bash(touch:*)\"]\n");
    world.run(&[], &["touch", "ran"]).finish().exits(126).says(&["touch"]);
    assert!(!world.exists("ran"));
    assert_eq!(world.audit()[0]["decision"], "deny");
}

#[test]
fn a_run_leaves_a_permission_and_a_tool_record() {
    let world = World::new(Place::Home);
    let ids = ["--session", "s1", "--turn", "t1", "--call", "c1"];
    world.run(&ids, &["env", "API_KEY=hunter2", "true"]).finish().ok();
    world.run(&[], &["false"]).finish().exits(1);
    let records = world.audit();
    let fields = |at: usize, names: &[&str]| Value::from_iter(names.iter().map(|&name| records[at][name].clone()));
    let shared = ["type", "sessionId", "turnId", "toolCallId"];
    assert_eq!(records.len(), 4);
    assert_eq!(fields(0, &shared), Value::from(["permission", "s1", "t1", "c1"]));
    assert_eq!(fields(0, &["mode", "decision"]), Value::from(["auto", "allow"]));
    assert_eq!(fields(1, &shared), Value::from(["tool", "s1", "t1", "c1"]));
    assert_eq!([&records[1]["status"], &records[3]["status"]], ["success", "error"]);
    assert!(records[1]["durationMs"].is_u64() && records[3]["errorCode"].is_string());
    world.host("! grep -r hunter2 ~/.local/state/toprope");
}

#[test]
fn nothing_runs_if_the_decision_cannot_be_recorded() {
    // The first keeps the log from being opened, and the second from being appended to.
    for obstacle in ["audit", "audit/current.jsonl/file"] {
        let world = World::new(Place::Home);
        world.write(world.state.join(obstacle), "a file in the way");
        let outcome = world.jailed(&[], "touch ran").finish().says(&["audit"]);
        assert!(!outcome.success() && !world.exists("ran"), "{outcome}");
    }
}

#[test]
fn the_report_gives_each_kind_of_outcome() {
    let world = World::new(Place::Home);
    world.write(".env", "PORT=3000\nAPI_KEY=hunter2\n");
    let report = |options: &[&str], script: &str| {
        let options = [&["--report", "../report.json"], options].concat();
        let status = world.jailed(&options, script).finish().code();
        let report: Value = serde_json::from_str(&world.read("../report.json")).unwrap();
        assert_eq!([&report["version"], &report["exitStatus"]], [1, status], "{report}");
        report
    };

    let exited = report(&["--read", "../outside"], "cat .env; touch ../outside/x; exit 3");
    assert_eq!((&exited["outcome"], &exited["exitStatus"]), (&json!("exited"), &json!(3)));
    assert_eq!(exited["masked"], json!([{"path": world.ws.join(".env"), "keys": ["API_KEY"]}]));
    assert_eq!(exited["refusals"][0]["target"], json!(world.outside.join("x")));
    assert!(exited["refusals"][0]["remedy"].as_str().unwrap().contains("--write"), "{exited}");

    assert_eq!(report(&[], "kill -TERM $$")["signal"], 15);
    assert_eq!(report(&["--timeout", "100ms"], "sleep 90")["limit"], "timeout");
    world.write(world.config.join("policy.toml"), "[rules]\ndeny = [\"Bash\"]\n");
    assert_eq!(report(&[], "true")["outcome"], "refused");
}

#[test]
fn the_command_cannot_redirect_the_report() {
    let world = World::new(Place::Home);
    world.write("../outside/note", "untouched");
    world.jailed(&["--report", "report.json"], "ln -sf ../outside/note report.json").finish();
    world.jailed(&["--report", "report.json"], "true").finish();
    assert_eq!(world.read("../outside/note"), "untouched");
}

#[test]
fn a_failed_run_says_that_the_hosts_temporary_file_was_absent() {
    let (world, temporary) = (World::new(Place::Home), World::new(Place::Tmp));
    let file = temporary.write("input", "hello").display().to_string();
    world.run(&[], &["cat", &file]).finish().exits(1).says(&[&file, "--read"]);
    assert_eq!(world.run(&["--read", &file], &["cat", &file]).finish().ok().quiet().stdout, "hello");
}

#[test]
fn a_tree_that_is_not_kept_gets_one_line() {
    let world = World::new(Place::Home);
    let outcome = world.jailed(&[], "mkdir -p ~/.aws/sso; touch ~/.aws/config").finish().says(&[".aws"]);
    assert_eq!(outcome.notices().len(), 1, "{outcome}");
}

#[test]
fn a_large_file_is_hidden_only_under_a_plainly_secret_name_and_that_is_said() {
    let world = World::new(Place::Home);
    world.host("for name in id_map.csv heights.asc bundle.pem; do seq 200000 >$name; done");
    world.jailed(&[], "wc id_map.csv heights.asc").finish().ok().quiet();
    world.jailed(&[], "wc bundle.pem").finish().exits(1).says(&["bundle.pem", "--read"]);
    world.jailed(&["--read", "bundle.pem"], "wc bundle.pem").finish().ok().quiet();
}
