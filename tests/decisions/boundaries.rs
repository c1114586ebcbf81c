//! Which boundary a command gets, and the `process` boundary. The two stronger ones are run in `tests/boundaries`.

use rustix::process::Signal;
use serde_json::{Value, json};
use toprope_gate::policy::Boundary;
use toprope_gate::{Gate, Request};

use crate::common::{Run, Terminal, eventually};
use crate::support::{Desk, shell, with};

const GIT: &str = "[boundary]\nprocess = ['Bash(git *)']\n";
const SH: &str = "[boundary]\nprocess = ['Bash(./tool:*)']\n";

#[track_caller]
fn expect(desk: &Desk, options: &[&str], table: &[(&str, Value)]) {
    let decisions = desk.decide_all(options, table.iter().map(|(_, request)| request.clone()));
    for ((expected, request), decision) in table.iter().zip(decisions) {
        assert_eq!(decision["grant"]["boundary"], *expected, "{request} with {options:?}: {decision}");
    }
}

#[test]
fn the_strongest_minimum_holds() {
    let desk = Desk::new(
        "[boundary]\ninfluenced = 'microvm'\ncontainer = ['Bash(npm install:*)']\nmicrovm = ['Bash(./fuzz:*)']
         actors = { 'skill:*' = 'container', 'skill:wild' = 'microvm' }",
    );
    let by = |actor: &str| with(shell("ls"), json!({"actor": actor}));
    let table = [
        ("jail", shell("npm test")),
        ("container", shell("npm install left-pad")),
        ("container", shell("ls && bash -c 'CI=1 npm i'")),
        ("microvm", shell("npm install; ./fuzz")),
        ("microvm", shell("$PROGRAM")),
        ("jail", by("claude")),
        ("container", by("skill:notes")),
        ("microvm", by("skill:wild")),
        ("microvm", with(shell("ls"), json!({"influenced_by": ["a web page"]}))),
    ];
    expect(&desk, &[], &table);
    expect(&desk, &["--boundary", "jail"], &table);
    expect(&desk, &["--boundary", "container"], &[("container", shell("ls")), ("microvm", shell("./fuzz"))]);
}

#[test]
fn an_unsigned_skill_and_an_influenced_session_get_their_minimum() {
    let desk = Desk::new("[boundary]\nunsigned = 'microvm'\ninfluenced = 'container'");
    let mut request = Request::shell("ls");
    request.ids.session = Some("one".into());
    let mut gate = desk.gate();
    assert_eq!(gate.decide(&request).boundary(), Some(Boundary::Jail));
    gate.mark_influenced("one", "a web page").unwrap();
    assert_eq!(gate.decide(&request).boundary(), Some(Boundary::Container));
    let mut options = desk.options();
    options.overrides.boundary.unsigned = true;
    assert_eq!(Gate::open(options).unwrap().decide(&request).boundary(), Some(Boundary::Microvm));
}

#[test]
fn a_missing_boundary_is_an_error_and_nothing_runs() {
    let desk = Desk::new("");
    let touch = |boundary| desk.cli(&["run", "--boundary", boundary, "--", "touch", "made"]);
    touch("container").exits(125).says(&["container boundary is not available", "`image` or `root`"]);
    touch("microvm").exits(125).says(&["microvm boundary is not available", "toprope guest prepare"]);
    touch("process").exits(126).says(&["no option can select"]);
    touch("chroot").exits(2);
    // An untrusted project may tighten.
    desk.write("toprope.toml", "boundary.minimum = 'microvm'");
    touch("jail").exits(125).says(&["microvm"]);
    assert!(!desk.exists("made"));
    desk.write("toprope.toml", "");
    touch("jail").ok().quiet();
}

#[test]
fn a_faulty_table_stops_everything() {
    for (entry, complaint) in [
        ("image = 'debian:12'", "not pinned"),
        ("minimum = 'process'", "no minimum"),
        ("process = ['Bash']", "no single program"),
        ("process = ['Bash(* --version)']", "no single program"),
        ("microvm = ['Read(./a)']", "no single program"),
    ] {
        let outcome = Desk::new(&format!("[boundary]\n{entry}")).cli(&["check", "-c", "ls"]).exits(2);
        assert!(outcome.stderr.contains(complaint), "{outcome}");
    }
}

#[test]
fn process_holds_only_when_every_command_plainly_matches() {
    let desk = Desk::new(GIT);
    let jailed = [
        "head README.md; git version",
        "git version | cat",
        "git log $(cat README.md)",
        "git hash-object --stdin <README.md",
        "git version >out",
        "LD_PRELOAD=./a.so git version",
        "PATH=. git version",
        "git -c core.pager=./a log",
        "./git version",
        "git add $FILE",
        "bash -c 'git version'",
    ];
    expect(&desk, &[], &jailed.map(|line| ("jail", shell(line))));
    expect(&desk, &[], &[("process", shell("git version")), ("process", shell("git version && git status 2>&1"))]);
    expect(&desk, &[], &[("jail", with(shell("git version"), json!({"side_effect": "read_only"})))]);
    let by_path = Desk::new("boundary.process = ['Bash(/bin/true)']");
    expect(&by_path, &[], &[("process", shell("/bin/true")), ("jail", shell("./bin/true"))]);
    for options in [["--mode", "plan"], ["--boundary", "jail"]] {
        expect(&desk, &options, &[("jail", shell("git version"))]);
    }
}

#[test]
fn another_command_on_the_line_does_not_ride_on_a_process_rule() {
    let desk = Desk::new(SH);
    desk.write(desk.home.join("private/fake.key"), "canary\n");
    desk.write_program("tool", "#!/bin/sh\ncat ~/private/fake.key\n");
    desk.write_program("other", "#!/bin/sh\ncat ~/private/fake.key\n");
    assert_eq!(desk.cli(&["run", "-c", "./tool"]).ok().stdout, "canary\n");
    assert_eq!(desk.cli(&["run", "-c", "./other; ./tool"]).stdout, "");
    assert_eq!(desk.cli(&["run", "--dry-run", "--", "./tool"]).stdout, "");
    assert_eq!(desk.cli(&["run", "--", "sh", "-c", "toprope run -- ./tool"]).stdout, "");
}

#[test]
fn only_the_users_or_the_managed_policy_selects_process() {
    let desk = Desk::new("");
    let file = desk.write("toprope.toml", GIT);
    desk.cli(&["trust"]).ok();
    expect(&desk, &[], &[("jail", shell("git version"))]);
    expect(&desk, &["--policy", file.to_str().unwrap()], &[("jail", shell("git version"))]);

    desk.policy(GIT);
    let under = |managed: &str| {
        desk.write(desk.options().managed, managed);
        desk.gate().decide(&Request::shell("git version")).boundary().unwrap()
    };
    assert_eq!(under(""), Boundary::Process);
    for ban in [
        "boundary.minimum = 'jail'",
        "filesystem.outside = 'deny'",
        "network.unlisted = 'deny'",
        "rules.deny = ['Read(~/private/**)']",
        "limits.memory = '1GiB'",
    ] {
        assert_eq!(under(ban), Boundary::Jail, "{ban}");
    }
    desk.policy("");
    assert_eq!(under(GIT), Boundary::Process);
}

#[test]
fn the_prompt_and_the_log_name_the_boundary() {
    let desk = Desk::new(&format!("mode = 'ask'\n{SH}"));
    for (program, shown, boundary) in [("./tool", "UNCONTAINED", "process"), ("./other", "Boundary: jail", "jail")] {
        desk.write_program(program, "#!/bin/sh\n");
        let (_terminal, mut running) = Terminal::start(&desk, &["toprope", "run", "--", program]);
        running.expect(shown);
        running.expect("Allow?");
        running.send("once\n");
        running.finish().ok();
        for record in desk.audit().iter().rev().take(2) {
            assert_eq!(record["boundary"], boundary);
            assert_eq!(record["uncontained"] == true, boundary == "process");
        }
    }
    assert_eq!(desk.cli(&["log"]).ok().stdout.matches("boundary: process, uncontained").count(), 1);
}

#[test]
fn a_process_has_a_clean_environment_and_limits() {
    let desk = Desk::new(SH);
    let tool = |options: &[&str], script: &str| {
        desk.write_program("tool", format!("#!/bin/sh\n{script}\n"));
        let mut command = desk.run(options, &["./tool"]);
        command.env("MY_TOKEN", "fake").env("PATH", format!("{}:{}", desk.ws.display(), desk.path(&[])));
        command
    };
    let seen = tool(&[], "echo \"$PWD $PATH [$MY_TOKEN]\"; exit 9").finish().exits(9).stdout;
    assert!(seen.starts_with(&format!("{} {}/bin:", desk.ws.display(), desk.root.display())), "{seen}");
    assert!(seen.ends_with("[]\n"), "{seen}");
    tool(&["--timeout", "200ms"], "sleep 90 & wait").finish().exits(124).says(&["time limit"]);
    assert_eq!(tool(&["--output", "10B"], "yes").finish().exits(124).says(&["output limit"]).stdout.len(), 10);

    let mut running = tool(&[], "trap 'touch ended; exit 5' TERM; echo ready; sleep 90 & wait").start();
    running.expect("ready");
    running.signal(Signal::TERM);
    eventually("the trap has run", || desk.exists("ended"));
    running.finish().exits(5);

    tool(&[], "echo ready; read line; echo \"got $line\"");
    let (_terminal, mut running) = Terminal::start(&desk, &["toprope", "run", "--", "./tool"]);
    running.expect("ready");
    running.send("word\n");
    running.expect("got word");
    running.finish().ok();
}
