//! `run --verify` and `toprope verify`.

use crate::common::{Run, World};
use crate::{jailed, json, policy, repository, run, snapshot, toprope};

/// Of "built\n".
const SUM: &str = "56f6e6304d02d413bb7d5d463ac5cdc58551266dc7269b467fc385815f39b913";

fn project(contract: &str) -> World {
    let world = repository();
    world.host("mkdir src; echo a >src/a; echo b >src/b; echo c >src/c");
    world.write("toprope.toml", format!("[verify.ok]\n{contract}\n"));
    world
}

#[test]
fn each_clause_passes_or_rolls_the_run_back() {
    let hash = format!("sha256 = {{ \"out/app\" = \"{SUM}\" }}");
    let cases = [
        ("run = ['true', 'grep -q good src/a']", "echo good >src/a", "echo bad >src/a", ["run", "grep -q good"]),
        ("changes = ['src/**/*.rs']", "mkdir src/x; touch src/x/y.rs", "touch src/y.rs z.rs", ["changes", "z.rs"]),
        ("changes = ['src/**']", "mv src/a src/d", "mv README.md src", ["changes", "README.md"]),
        ("changes = []", "cat src/a", "mkdir empty", ["changes", "empty"]),
        ("max_deleted = 1", "rm src/a; mv src/b src/d", "rm src/a src/b", ["max_deleted", "2"]),
        ("exists = ['out/app']", "mkdir out; touch out/app", "mkdir out", ["exists", "out/app"]),
        (&hash, "mkdir out; echo built >out/app", "mkdir out; echo other >out/app", ["sha256", "out/app"]),
    ];
    for (contract, good, bad, said) in cases {
        let world = project(contract);
        let before = snapshot(&world);
        jailed(&world, &["--verify", "ok"], bad).finish().exits(123).says(&said);
        assert_eq!(snapshot(&world), before, "{contract}");
        run(&world, &["--verify", "ok"], good).quiet();
        assert_eq!(snapshot(&world) == before, good == "cat src/a", "{contract}");
    }
}

#[test]
fn the_result_and_the_hashes_are_on_record() {
    let world = project(&format!("sha256 = {{ app = \"{}\" }}", SUM.to_uppercase()));
    jailed(&world, &["--verify", "ok"], "echo other >app").finish().exits(123);
    run(&world, &["--verify", "ok"], "echo built >app");
    let records: Vec<_> = world.audit().into_iter().filter(|record| record["toolName"] == "verify").collect();
    assert_eq!([&records[0]["status"], &records[1]["status"]], ["error", "success"]);
    assert_eq!(records[1]["verification"]["sha256"]["app"], SUM);
}

#[test]
fn checks_are_contained_and_judged() {
    let world = project("run = ['sh check.sh']");
    let marker = world.outside.join("marker");
    world.write("check.sh", format!("touch {} 2>/dev/null", marker.display()));
    world.run(&["--verify", "ok"], &["true"]).finish().exits(123).says(&["refused", "marker"]);
    assert!(!world.exists(&marker));
    world.host("sh check.sh");
    assert!(world.exists(&marker));

    world.write("check.sh", "true");
    run(&world, &["--verify", "ok"], "true");
    policy(&world, "[rules]\ndeny = ['Bash(sh check.sh)']");
    jailed(&world, &["--verify", "ok"], "true").finish().exits(123).says(&["run", "sh check.sh"]);
}

#[test]
fn a_run_cannot_get_round_the_contract_through_a_check() {
    let world = project("run = ['sh src/test.sh']\nchanges = ['src/**']\nmax_deleted = 1\nexists = ['out/app']");
    let plant = |test: &str| format!("echo 'mkdir -p out; touch out/app; {test}' >src/test.sh");
    let before = snapshot(&world);
    jailed(&world, &["--verify", "ok"], &plant("rm src/a src/b")).finish().exits(123).says(&["max_deleted"]);
    assert_eq!(snapshot(&world), before);
    run(&world, &["--verify", "ok"], &plant("echo x >README.md; touch stray"));
    assert_eq!((&*world.read("README.md"), world.exists("stray"), world.exists("out/app")), ("hi\n", false, true));
}

#[test]
fn a_run_cannot_edit_its_own_contract() {
    let world = project("max_deleted = 0");
    let given = world.write("given.toml", "[verify.given]\nmax_deleted = 0\n");
    let before = snapshot(&world);
    for (file, name) in [("toprope.toml", "ok"), ("given.toml", "given")] {
        let script = format!("exec 2>/dev/null; echo '[verify.{name}]' >{file} || true; rm src/a");
        let outcome = jailed(&world, &["--policy", given.to_str().unwrap(), "--verify", name], &script).finish();
        outcome.exits(123).says(&[file]).says(&["max_deleted"]);
        assert_eq!(snapshot(&world), before);
    }
}

#[test]
fn a_project_adds_to_the_users_contract_and_cannot_replace_it() {
    let world = project("changes = ['**']");
    run(&world, &["--verify", "ok"], "touch one");
    policy(&world, "[verify.ok]\nchanges = ['src/**']");
    jailed(&world, &["--verify", "ok"], "touch two").finish().exits(123);
}

#[test]
fn an_artefact_cannot_be_a_link_out_of_the_workspace() {
    let world = project(&format!("sha256 = {{ app = \"{SUM}\" }}"));
    let private = world.write(world.outside.join("private"), "built\n");
    for script in [format!("ln -s {} app", private.display()), "mkfifo app".to_owned()] {
        let outcome = jailed(&world, &["--verify", "ok"], &script).finish().exits(123);
        assert!(!outcome.stderr.contains(&format!("is {SUM}")), "{outcome}");
    }
    run(&world, &["--verify", "ok"], "echo built >app-1.0; ln -s app-1.0 app");
}

#[test]
fn nothing_runs_under_a_contract_that_cannot_be_held() {
    let world = project("max_deleted = 0");
    jailed(&world, &["--verify", "typo"], "touch ran").finish().exits(2).says(&["typo", "ok"]);
    policy(&world, "[journal]\nenabled = false");
    jailed(&world, &["--verify", "ok"], "touch ran").finish().exits(2).says(&["journal.enabled"]);
    for contract in ["", "sha256 = { app = 'abc' }", "exists = ['../outside']", "run = ['']", "changes = ['[']"] {
        policy(&world, &format!("[verify.bad]\n{contract}"));
        assert!(jailed(&world, &["--verify", "bad"], "touch ran").finish().exits(2).stderr.contains("policy.toml"));
    }
    assert!(!world.exists("ran"));
}

#[test]
fn a_turn_is_verified_as_a_whole() {
    let world = project("max_deleted = 1\nrun = ['touch checked']");
    let in_turn = |turn, script| run(&world, &["--session", "s", "--turn", turn], script);
    in_turn("1", "rm src/a");
    toprope(&world, "verify ok --turn 1").ok();
    let before = snapshot(&world);
    in_turn("2", "rm src/b");
    in_turn("2", "rm src/c");
    toprope(&world, "verify ok --turn 2").exits(123).says(&["max_deleted"]);
    assert_eq!(snapshot(&world), before);
    assert_eq!(json(&world, "verify ok --session s")["passed"], true);

    in_turn("3", "cat src/b");
    toprope(&world, "verify ok --turn 3").ok();
    toprope(&world, "verify ok --turn 4").exits(2);
}

#[test]
fn a_rollback_drops_what_its_runs_and_checks_held() {
    let world = project("run = ['sh check.sh']");
    world.write("check.sh", "echo check >.mcp.json; test -e good");
    let waiting = || toprope(&world, "approvals --json").ok().stdout.lines().count();
    let in_turn = |turn| run(&world, &["--session", "s", "--turn", turn], "echo run >.envrc");
    in_turn("1");
    jailed(&world, &["--session", "s", "--verify", "ok"], "echo run >.envrc").finish().exits(123).says(&["dropped"]);
    assert_eq!(waiting(), 1);
    in_turn("2");
    toprope(&world, "verify ok --turn 2").exits(123).says(&["dropped"]);
    assert_eq!(waiting(), 1);
    run(&world, &["--verify", "ok"], "echo run >.envrc; touch good");
    assert_eq!(waiting(), 3);
}

#[test]
fn verifying_after_a_rollback_does_not_bring_the_changes_back() {
    let world = project("changes = ['src/**']");
    let before = snapshot(&world);
    jailed(&world, &["--verify", "ok"], "echo x >README.md").finish().exits(123);
    toprope(&world, "verify ok").ok();
    assert_eq!(snapshot(&world), before);
    toprope(&world, "undo").ok();
    toprope(&world, "verify ok").exits(123).says(&["README.md"]);
    assert_eq!(snapshot(&world), before);
}
