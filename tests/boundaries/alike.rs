//! What must be the same under both as in the jail.

use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::common::{Run, Terminal, eventually};
use crate::lab::{Lab, TOKEN, WITH_SECRET};
use crate::{policy, world};

macro_rules! under_both {
    ($($name:ident),*) => {
        mod container { $(#[test] fn $name() { super::$name("container") })* }
        mod microvm { $(#[test] fn $name() { super::$name("microvm") })* }
    };
}

under_both!(files, dry_run, egress, endings, terminal);

/// Protected files, secret files, undo, the exit status and the log.
fn files(boundary: &str) {
    let world = world(boundary);
    world.write(world.home.join("private/key"), "canary");
    world.write(".env", "API_KEY=canary7Q2x9Zk4\n");
    world.write(".mcp.json", "{}\n");
    world.write("old", "old\n");
    let config = world.read(".git/config");
    let script = "echo $TOPROPE_SANDBOX; cat .env ~/private/key; echo new >new; echo changed >README.md; rm old
                  echo planted >.mcp.json && echo planted >.git/hooks/pre-commit && echo written
                  printf '[core]\\nfsmonitor = x\\n' >.git/config; echo x >../outside/x; exit 7";
    let outcome = world.jailed(&[], script).finish().exits(7).says(&["held", ".mcp.json"]);
    assert!(outcome.stdout.starts_with(boundary) && outcome.stdout.ends_with("written\n"), "{outcome}");
    assert!(!outcome.stdout.contains("canary"), "{outcome}");
    assert_eq!([world.read("new"), world.read(".mcp.json"), world.read(".git/config")], ["new\n", "{}\n", &config]);
    assert!(!world.exists(".git/hooks/pre-commit") && !world.exists("../outside/x") && !world.exists("old"));
    let audit = world.audit();
    assert!(audit.iter().all(|record| record["boundary"] == boundary));
    let record = audit.last().unwrap();
    assert_eq!((&record["exitStatus"], record["held"].as_array().unwrap().len()), (&7.into(), 2));

    world.toprope(&["undo"]).finish().ok();
    assert_eq!([world.read("README.md"), world.read("old")], ["hi\n", "old\n"]);
    assert!(!world.exists("new"));
    world.toprope(&["approve", record["heldId"].as_str().unwrap()]).finish().ok();
    assert_eq!([world.read(".mcp.json"), world.read(".git/hooks/pre-commit")], ["planted\n"; 2]);
}

fn dry_run(boundary: &str) {
    let world = world(boundary);
    let outcome = world.jailed(&["--dry-run", "--output", "1MiB"], "echo changed >README.md").finish().ok();
    assert!(outcome.stdout.contains("+changed"), "{outcome}");
    assert_eq!(world.read("README.md"), "hi\n");
}

/// Origins, an injected secret, and the record of connections.
fn egress(boundary: &str) {
    let lab = Lab::new(&policy(boundary, WITH_SECRET));
    let script = r#"curl -fsSH "Authorization: Bearer $TOKEN" https://{a,b}.example.test/; env
                    ! curl -fsS https://c.example.test/"#;
    lab.world.write_program("fetch", format!("#!/bin/bash -e\n{script}\n"));
    // Podman does not start in the lab's user namespace, so root leads toprope into the other two.
    let _resident = lab.host("echo $$ >../resident; exec sleep 600").start();
    eventually("a process is in the lab", || {
        lab.world.exists("../resident") && lab.world.read("../resident").ends_with('\n')
    });
    let mut command = Command::new("nsenter");
    command.args([
        "--net",
        "--mount",
        "--setuid=65534",
        "--setgid=65534",
        "--target",
        lab.world.read("../resident").trim(),
    ]);
    command.args(["env", "-C"]).arg(&lab.world.ws).args(["toprope", "run", "--secret", "token", "--", "./fetch"]);
    let ordinary = lab.host("");
    command.env_clear().envs(ordinary.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let outcome = command.stdin(Stdio::null()).finish();
    let outcome = outcome.ok().says(&["c.example.test"]);
    let heard = lab.heard();
    assert!(heard.contains(&format!("GET a.example.test/ Bearer {TOKEN}")), "{heard}");
    assert!(heard.contains("GET b.example.test/") && !heard.contains("c.example.test"), "{heard}");
    assert_eq!([heard, outcome.stdout].map(|text| text.matches(TOKEN).count()), [1, 0]);
    assert_eq!(lab.recorded("https://a.example.test", "closed")[0]["secrets"][0], "token");
}

fn endings(boundary: &str) {
    let world = world(boundary);
    world.jailed(&["--timeout", "1s"], "setsid sleep 90 & wait").finish().exits(124).says(&["time limit"]);
    let mut running = world.jailed(&[], "echo ready; exec sleep 90").start();
    running.expect("ready");
    running.signal(Signal::TERM);
    running.finish().exits(128 + 15);
    world.write_program("orphan", "#!/no/such/shell\n");
    world.run(&[], &["./orphan"]).finish().exits(127);
}

fn terminal(boundary: &str) {
    let world = world(boundary);
    world.write_program("ask", "#!/bin/sh\nstty size; read word; echo \"got $word\"; exec sleep 90\n");
    let (terminal, mut shell) = Terminal::shell(&world);
    let modes = terminal.modes();
    shell.send("toprope run -- ./ask\n");
    shell.expect("24 80");
    shell.send("word\n");
    shell.expect("got word");
    shell.send("\x03");
    shell.expect("prompt> ");
    shell.send("echo status $?\n");
    shell.expect("status 130");
    assert_eq!(terminal.modes(), modes);
}
