//! Commands that run outside the sandbox. The host's `docker` is a stand-in that leaves a mark in the home directory.

use serde_json::json;
use toprope_gate::{Request, Verdict};

use crate::approve;
use crate::common::Outcome;
use crate::support::*;

const DECLARED: &str = "[host_commands.services]\nargv = ['docker', 'compose', 'up', '-d']\nreads = ['deploy']";
const UP: &str = "docker compose up -d";

fn desk(policy: &str) -> Desk {
    let desk = Desk::new(policy);
    desk.write_program(desk.root.join("bin/docker"), "#!/bin/sh\necho \"$* in $PWD\" >>~/calls; echo started; exit 3");
    desk.write("compose.yaml", "services:\n  db:\n    image: postgres\n");
    desk.write(".env", "DB_PASSWORD=hunter2\n");
    desk
}

fn up(desk: &Desk) -> Outcome {
    desk.cli(&["run", "-c", UP])
}

#[test]
fn it_is_asked_about_at_first_and_whenever_its_files_change() {
    let desk = desk(DECLARED);
    let shown = approve(&desk, &up(&desk).exits(126).says(&["outside the sandbox", "first use"]));
    assert!(shown.contains("+    image: postgres") && !desk.exists(desk.home.join("calls")), "{shown}");
    for _ in 0..2 {
        assert_eq!(up(&desk).exits(3).quiet().stdout, "started\n");
    }
    assert_eq!(desk.read(desk.home.join("calls")), format!("compose up -d in {}\n", desk.ws.display()).repeat(2));
    assert_eq!(desk.audit().last().unwrap()["uncontained"], true);

    for (change, line) in [
        ("echo '    privileged: true' >>compose.yaml", "+    privileged: true"),
        ("echo 'services: {}' >compose.override.yml", "+++ b/compose.override.yml"),
        ("mkdir -p deploy/db; echo 'select 1' >deploy/db/init.sql", "+select 1"),
        ("echo DB_PASSWORD=hunter3 >.env", "what changed is masked"),
        ("echo hunter4 >../outside/key; ln -s ../../outside/key deploy/key", "is not shown"),
    ] {
        desk.host(change);
        let shown = approve(&desk, &up(&desk).exits(126).says(&["has changed"]));
        assert!(shown.contains(line) && !shown.contains("hunter") && !shown.contains("+services:\n"), "{shown}");
        up(&desk).exits(3);
    }
}

#[test]
fn what_it_reads_in_a_directory_that_it_names_is_pinned() {
    for (line, file) in [
        ("docker build deploy", "deploy/Dockerfile"),
        ("docker compose -f deploy/stack.yaml up", "deploy/.env"),
        ("docker compose -fdeploy/stack.yaml up", "deploy/stack.yaml"),
        ("docker compose --project-directory=deploy up", "deploy/compose.yaml"),
    ] {
        let desk = desk(&format!("[host_commands.own]\nargv = {:?}", line.split(' ').collect::<Vec<_>>()));
        desk.write("deploy/stack.yaml", "services: {}\n");
        let run = || desk.cli(&["run", "-c", line]);
        approve(&desk, &run());
        run().exits(3);
        desk.write("deploy/notes.md", "unread");
        run().exits(3);
        desk.write(file, "# changed\n");
        assert!(approve(&desk, &run().exits(126).says(&["has changed"])).contains(file));
    }
}

#[test]
fn an_approval_is_for_the_files_that_were_shown() {
    let desk = desk(DECLARED);
    approve(&desk, &up(&desk));
    desk.write("compose.yaml", "services: {}\n");
    up(&desk).exits(126);
    desk.cli(&["run", "--mode", "bypass", "-c", UP]).exits(126);
    assert!(!desk.exists(desk.home.join("calls")));
}

#[test]
fn only_the_exact_words_at_the_root_leave_the_sandbox() {
    let desk = desk(DECLARED);
    desk.mkdir("sub");
    let leaves = |request| !desk.decide(&[], request)["grant"]["access"]["host_command"].is_null();
    assert!(leaves(shell(UP)) && leaves(shell("docker  'compose' up -d 2>&1")));
    for line in [
        "docker compose up -d db",
        "docker compose up -d; id",
        "COMPOSE_FILE=x docker compose up -d",
        "docker compose up -d >x",
    ] {
        assert!(!leaves(shell(line)), "{line}");
    }
    assert!(
        !leaves(with(shell(UP), json!({"cwd": "sub"})))
            && !leaves(with(shell(UP), json!({"side_effect": "read_only"})))
    );
    desk.lines(&["--mode", "plan"], &[(DENY, UP)]);
    desk.policy(&format!("rules.deny = ['Bash(docker compose:*)']\n{DECLARED}"));
    desk.lines(&[], &[(DENY, UP)]);
    desk.policy("[host_commands.own]\nargv = ['./up.sh']");
    desk.write_program("up.sh", "#!/bin/sh\n");
    desk.lines(&[], &[(DENY, "./up.sh")]);
}

#[test]
fn a_project_cannot_declare_one_and_an_administrator_can_forbid_them() {
    let desk = desk("");
    let leaves =
        || desk.gate().decide(&Request::shell(UP)).grant.is_some_and(|scope| scope.access.host_command.is_some());
    desk.write("toprope.toml", DECLARED);
    desk.cli(&["trust"]).ok();
    assert!(!leaves());
    desk.policy(DECLARED);
    assert!(leaves());
    desk.write(desk.options().managed, "forbid = ['host_commands']");
    assert!(!leaves());
    desk.write(desk.options().managed, "boundary.minimum = 'jail'");
    assert_eq!(desk.gate().decide(&Request::shell(UP)).verdict, Verdict::Deny);
}
