//! Seeing and taking back runs, turns and sessions.

use std::process::Stdio;

use crate::common::{Place, Run, World};
use crate::{jailed, json, policy, repository, run, snapshot, toprope};

#[test]
fn every_kind_of_change_is_undone_and_redone() {
    for place in [Place::Home, Place::Tmp] {
        let world = World::new(place);
        world.host(
            "mkdir -p dir/deep empty; for f in over append cut gone mode moved hard sed dir/deep/f; do echo $f >$f; done
             ln hard twin; ln -s over link; head -c 200000 /dev/urandom >large; cp large replaced",
        );
        let before = snapshot(&world);
        let script = "echo x >over; echo x >>append; truncate -s 1 cut; rm gone large; chmod 700 mode dir
            mv moved there; mv dir elsewhere; echo x >>elsewhere/deep/f; rmdir empty; echo x >hard; ln -sfn cut link
            sed -i s/e/x/ sed; mkdir -p new/er; echo x >new/er/f; mv there replaced; ln mode mode2; mkfifo fifo";
        run(&world, &[], script).quiet();
        let after = snapshot(&world);
        for expected in [&before, &after, &before] {
            toprope(&world, "undo").ok();
            assert_eq!(&snapshot(&world), expected);
        }
    }
}

#[test]
fn taking_away_permissions_does_not_stop_undo() {
    let world = repository();
    world.host("mkdir -p a/b fixed; echo 1 >a/b/f; echo 2 >hidden; echo 3 >fixed/f; chmod 555 fixed");
    let before = snapshot(&world);
    let script = "chmod 0 hidden; rm -f hidden; echo x >a/b/f; chmod 0 a/b/f a/b a
        chmod u+w fixed; rm fixed/f; chmod u-w fixed; mkdir -p new/dir; echo x >new/dir/f; chmod -R a-w new";
    run(&world, &[], script);
    assert!(toprope(&world, "diff").ok().stdout.contains("-2"));
    toprope(&world, "undo").ok();
    assert_eq!(snapshot(&world), before);
}

#[test]
fn other_granted_directories_are_covered() {
    let world = repository();
    let file = world.write(world.outside.join("notes/file"), "old\n");
    let notes = file.parent().unwrap().to_str().unwrap();
    run(&world, &["--write", notes], &format!("echo new >{notes}/file"));
    assert_eq!(json(&world, "diff")["files"][0]["path"], file.to_str().unwrap());
    toprope(&world, "undo").ok();
    assert_eq!(world.read(&file), "old\n");
}

#[test]
fn the_journal_is_out_of_the_sandboxes_reach() {
    let world = repository();
    run(&world, &[], "echo x >README.md");
    let list = format!("ls {}/journal/*/log", world.state.display());
    world.host(&list);
    assert!(!jailed(&world, &[], &list).finish().success());
    let open = run(&world, &[], "echo y >README.md; ls -l /proc/self/fd/").stdout;
    assert!(!open.contains("journal") && !open.contains("-> /\n"), "{open}");
}

#[test]
fn runs_turns_sessions_and_paths_can_be_chosen() {
    let world = repository();
    for (turn, call) in [("t1", "a"), ("t2", "b"), ("t2", "c"), ("t3", "d")] {
        run(&world, &["--session", "s", "--turn", turn, "--call", call], &format!("touch {call} {call}2"));
    }
    run(&world, &["--session", "s", "--call", "idle"], "cat README.md");
    let paths = |line| {
        let files = json(&world, line)["files"].as_array().unwrap().clone();
        files.iter().map(|file| file["path"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!([paths("diff"), paths("diff a"), paths("diff --turn t2")], ["d d2", "a a2", "b b2 c c2"]);
    assert_eq!(paths("diff idle"), "");
    toprope(&world, "diff --turn t9").exits(2).says(&["t9"]);
    toprope(&world, "undo README.md").exits(2).says(&["-- README.md"]);
    assert_eq!(json(&world, "diff --list")["runs"].as_array().unwrap().len(), 4);

    toprope(&world, "undo --turn t2").ok();
    toprope(&world, "undo a -- a2").ok();
    assert_eq!(paths("diff --session s"), "a d d2");
    toprope(&world, "undo --session s").ok();
    assert_eq!(world.host("ls").stdout, "README.md\n");
    assert_eq!(
        world.audit().iter().filter(|record| record["toolName"] == "undo" && record["status"] == "success").count(),
        3
    );
}

#[test]
fn diff_is_a_patch_with_colour_only_on_a_terminal() {
    let world = repository();
    toprope(&world, "diff").ok().says(&["no run"]);
    run(&world, &[], "echo there >>README.md");
    let plain = toprope(&world, "diff").ok().stdout;
    assert!(plain.contains("--- a/README.md\n+++ b/README.md\n@@ -1 +1,2 @@\n hi\n+there\n"), "{plain}");
    assert!(!plain.contains('\x1b'));
    let (_terminal, mut shown) = crate::common::Terminal::start(&world, &["toprope", "diff"]);
    shown.expect("\x1b[32m+there");
}

#[test]
fn a_diff_cannot_drive_the_terminal() {
    let world = repository();
    run(&world, &[], r#"printf '\033]0;title\007\t\342\200\256\r\n' >"$(printf 'a\033[2J')""#);
    let text = toprope(&world, "diff").ok().stdout;
    assert!(text.contains(r"b/a\u{1b}[2J") && text.contains("+\\u{1b}]0;title\\u{7}\t\\u{202e}\\r\n"), "{text}");
}

#[test]
fn a_conflict_is_named_and_changes_nothing_unless_told_how() {
    let world = repository();
    run(&world, &["--call", "one"], "echo run >README.md; touch new");
    world.write("README.md", "mine\n");
    toprope(&world, "undo").exits(1).says(&["README.md", "changed since"]).says(&["--force", "--skip-conflicts"]);
    assert!(world.exists("new"));
    toprope(&world, "undo --skip-conflicts").ok().says(&["README.md"]);
    assert_eq!((world.exists("new"), &*world.read("README.md")), (false, "mine\n"));
    toprope(&world, "undo one --force").ok();
    assert_eq!(world.read("README.md"), "hi\n");
}

#[test]
fn two_runs_at_once_must_be_named_and_are_undone_apart() {
    let world = repository();
    let before = snapshot(&world);
    let start = |name| {
        let script = format!("exec 3>>{name}.log; mkdir -p out; echo 1 >out/{name}; echo ready; read go; echo 2 >&3");
        let mut running = jailed(&world, &["--session", name, "--call", name], &script).stdin(Stdio::piped()).start();
        running.expect("ready");
        running
    };
    let both = [start("left"), start("right")];
    toprope(&world, "undo left").exits(1).says(&["still going"]);
    for mut running in both {
        running.send("\n");
        running.finish().ok();
    }
    toprope(&world, "undo").exits(2).says(&["left"]).says(&["right"]);
    toprope(&world, "undo right").ok();
    assert_eq!((world.exists("out/right"), &*world.read("left.log")), (false, "2\n"));
    toprope(&world, "undo left").ok();
    assert_eq!(snapshot(&world), before);
}

#[test]
fn a_file_that_a_sandboxed_process_still_writes_is_a_conflict() {
    let world = repository();
    run(&world, &["--call", "one"], "echo x >log");
    let mut writer = jailed(&world, &[], "exec 3>>log; echo ready; read go").stdin(Stdio::piped()).start();
    writer.expect("ready");
    toprope(&world, "undo one").exits(1).says(&["log", "open for writing"]);
    writer.send("\n");
    writer.finish().ok();
    toprope(&world, "undo one").ok();
    assert!(!world.exists("log"));
}

#[test]
fn unsaved_directories_are_named() {
    let world = repository();
    world.write("node_modules/left-pad/index.js", "x");
    let report = world.outside.join("report.json");
    run(&world, &["--report", report.to_str().unwrap()], "rm -r node_modules README.md").quiet();
    assert!(world.read(&report).contains("node_modules"));
    toprope(&world, "undo").ok().says(&["node_modules"]);
    assert_eq!((world.exists("README.md"), world.exists("node_modules")), (true, false));
}

#[test]
fn a_last_run_that_changed_only_unsaved_directories_is_not_passed_over_in_silence() {
    let world = repository();
    run(&world, &[], "mkdir node_modules; touch node_modules/x");
    toprope(&world, "undo").exits(1).says(&["node_modules"]);
    run(&world, &[], "rm README.md");
    run(&world, &[], "rm -r node_modules");
    toprope(&world, "undo").ok().says(&["node_modules"]);
    assert!(world.exists("README.md"));
}

#[test]
fn only_rebuilt_directories_without_tracked_files_go_unsaved() {
    let world = repository();
    let saved = ["data/target/x", "vendored/node_modules/x", "vendored/node_modules/untracked", "lib/node_modules"];
    let unsaved = ["node_modules/x", "target/debug/x"];
    saved.iter().chain(&unsaved).chain(&["Cargo.toml"]).for_each(|path| drop(world.write(path, "old")));
    world.host("git add -f vendored/node_modules/x");
    run(&world, &[], &format!("rm {} {}", saved.join(" "), unsaved.join(" ")));
    assert_eq!(json(&world, "undo")["unsaved"], serde_json::json!(["node_modules", "target"]));
    assert!(saved.iter().all(|path| world.exists(path)) && !unsaved.iter().any(|path| world.exists(path)));

    let before = snapshot(&world);
    run(&world, &[], "rm .git/index; rm -r vendored");
    toprope(&world, "undo").ok();
    assert_eq!(snapshot(&world), before);
}

#[test]
fn a_file_past_the_limit_is_not_lost() {
    let world = repository();
    world.write("large", vec![b'x'; 5000]);
    policy(&world, "[journal]\nmax_file_size = \"4KiB\"");
    for script in ["rm large", ": >large", "mv README.md large"].map(|line| format!("exec 2>/dev/null; {line}")) {
        assert!(!jailed(&world, &[], &script).finish().says(&["large", "journal.max_file_size"]).success());
    }
    assert_eq!(world.read("large").len(), 5000);
    policy(&world, "[journal]\nmax_file_size = \"8KiB\"");
    run(&world, &[], "rm large").quiet();
}

#[test]
fn a_repository_cannot_switch_its_own_journal_off() {
    let world = repository();
    let off = "[journal]\nenabled = false\nunsaved = [\"data\"]\nmax_size = \"1B\"\nmax_age = \"1ns\"";
    world.write("toprope.toml", off);
    world.write("data/file", "old");
    run(&world, &[], "rm data/file");
    toprope(&world, "undo").ok();
    assert_eq!(world.read("data/file"), "old");

    policy(&world, off);
    run(&world, &["--call", "unrecorded"], "rm README.md");
    toprope(&world, "undo unrecorded").says(&["no changes"]);
    assert!(!world.exists("README.md"));
}

/// K16.
#[test]
fn fifty_rewrites_of_a_large_file_stay_under_the_cap() {
    let world = repository();
    policy(&world, "[journal]\nmax_size = \"8MiB\"");
    for number in 0..50 {
        run(&world, &["--session", "s"], &format!("yes {number} | head -c 1000000 >large"));
    }
    let used = world.host(&format!("du -sk {}/journal | cut -f1", world.state.display())).stdout;
    assert!(used.trim().parse::<u64>().unwrap() <= 8 << 10, "{used}");
    assert_eq!(world.host("git status --porcelain --ignored").stdout, "?? large\n");
    toprope(&world, "undo").ok();
    assert!(world.read("large").starts_with("48\n"));
    toprope(&world, "undo --session s").ok().says(&["left out", "journal.max_size"]);
    world.write("toprope.toml", "[verify.ok]\nmax_deleted = 0");
    toprope(&world, "verify ok --session s").exits(1).says(&["dropped"]);
}
