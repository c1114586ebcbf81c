//! Processes that outlive their command.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;

use rustix::process::Signal;

use crate::common::{Place, Run, Terminal, eventually};
use crate::support::{GET, SERVE, command, end, processes, run, world};

const LATER: &str = "until [ -e /tmp/go ]; do sleep .01; done";

#[test]
fn they_are_brokered_journalled_and_logged() {
    let world = world(Place::Home);
    let job = "echo x >.git/hooks/pre-commit; echo late >README.md; echo more; touch /tmp/done; sleep 600";
    world.write_program("start.sh", format!("echo early >early; ({LATER}; {job}) >log 2>/dev/null &"));
    command(&world, "a", &["--turn", "t"], "./start.sh").finish().ok().quiet();
    assert!(world.toprope(&["diff"]).finish().ok().stdout.contains("+early"));
    run(&world, "a", "touch /tmp/go; until [ -e /tmp/done ]; do sleep .01; done").ok();
    assert_eq!((world.read("README.md"), world.read("log")), ("late\n".into(), "more\n".into()));
    assert!(world.toprope(&["log"]).finish().ok().stdout.contains("in the background: ./start.sh"));
    assert!(world.audit().iter().any(|record| record["rule"] == "session" && record["policyHash"].is_string()));

    end(&world, "a");
    assert!(!world.exists(".git/hooks/pre-commit"));
    assert_eq!(
        world.audit().last().unwrap()["files"],
        serde_json::json!([world.ws.join("log"), world.ws.join("README.md")])
    );
    world.toprope(&["undo", "--turn", "t"]).finish().ok();
    assert!(world.read("README.md") == "hi\n" && !world.exists("early") && !world.exists("log"));
    world.toprope(&["audit", "verify"]).finish().ok();
    eventually("nothing is left", || processes(&world) == 0);
}

#[test]
fn a_protected_file_that_one_holds_open_stays_off_the_disk() {
    let world = world(Place::Home);
    world.write_program(
        "start.sh",
        format!("exec 3>.mcp.json; ({LATER}; echo x >&3; touch /tmp/done) >/dev/null 2>&1 &"),
    );
    run(&world, "a", "./start.sh").ok();
    run(&world, "a", "touch /tmp/go; until [ -e /tmp/done ]; do sleep .01; done").ok();
    end(&world, "a");
    assert!(!world.exists(".mcp.json"));
    assert!(world.toprope(&["approvals"]).finish().ok().stdout.contains(".mcp.json"));
}

#[test]
fn they_end_when_the_session_is_idle() {
    let world = world(Place::Home);
    command(&world, "a", &["--idle", "200ms"], &format!("{SERVE}; sleep .5; {GET}")).finish().ok();
    eventually("nothing is left", || processes(&world) == 0);
    assert!(!run(&world, "a", GET).success());
}

#[test]
fn they_end_with_a_command_that_is_killed() {
    for signal in [Signal::TERM, Signal::KILL] {
        let world = world(Place::Home);
        let mut running = command(&world, "a", &[], &format!("{SERVE}; echo up; sleep 600")).start();
        running.expect("up");
        run(&world, "a", GET).ok();
        running.signal(signal);
        running.finish();
        eventually("the server is gone", || !run(&world, "a", GET).success());
    }
}

#[test]
fn a_published_port_stays_published() {
    let world = world(Place::Home);
    let started = command(&world, "a", &["--publish", "3000"], SERVE).finish().ok();
    let address = started.stderr.trim().rsplit_once("http://").unwrap().1;
    let answer = BufReader::new(TcpStream::connect(address).unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(answer, "inside");
    end(&world, "a");
    eventually("the port is closed", || TcpStream::connect(address).is_err());
}

#[test]
fn a_job_cannot_read_the_terminal_through_its_output() {
    let world = world(Place::Home);
    for (runner, expected) in [("sh", "read: typed"), ("toprope run --session a", "read: \r")] {
        let (_terminal, mut shell) = Terminal::shell(&world);
        shell.send(&format!("{runner} -c '(echo wait$((1+1)); read line <&2; echo \"read:\"\" $line\") & wait'\n"));
        shell.expect("wait2");
        shell.send("typed\n");
        shell.expect(expected);
    }
    end(&world, "a");
}

#[test]
fn a_job_started_at_a_terminal_stays_and_cannot_read_it() {
    let world = world(Place::Home);
    let (_terminal, mut shell) = Terminal::shell(&world);
    shell.send(&format!(
        "toprope run --session a -c '{SERVE}; (: </dev/stdout || : </dev/tty || echo closed$((1+1))) 2>/dev/null'\n"
    ));
    shell.expect("closed2");
    shell.expect("prompt> ");
    run(&world, "a", GET).ok();

    shell.send("toprope run --session a -c 'sleep 1 & echo slee$((1+1)); sleep 600'; echo status $?\n");
    shell.expect("slee2");
    shell.send("\x1a");
    shell.expect("Stopped");
    shell.send("fg\n");
    shell.expect("sleep 600");
    shell.send("\x03");
    shell.expect("prompt> ");
}

#[test]
fn a_command_that_reads_the_terminal_leaves_nothing_behind() {
    let world = world(Place::Home);
    world.write_program("start.sh", format!("echo name?; read name </dev/tty; echo hello $name; {SERVE}"));
    let (_terminal, mut shell) = Terminal::shell(&world);
    shell.send("toprope run --session a ./start.sh\n");
    shell.expect("name?");
    shell.send("you\n");
    shell.expect("hello you");
    shell.expect("could have read the terminal");
    assert!(!run(&world, "a", GET).success());
}

#[test]
fn a_later_command_is_told_how_to_stop_a_server_and_can() {
    let world = world(Place::Home);
    ["a", "b"].iter().for_each(|session| drop(run(&world, session, &format!("{SERVE}; echo $! >/tmp/pid")).ok()));
    run(&world, "a", "kill -0 $(cat /tmp/pid); true").ok().says(&["toprope session stop"]);
    run(&world, "a", "python3 net.py serve 3000").exits(1).says(&["port 3000", "toprope session stop"]);
    run(&world, "a", &format!("toprope session stop; rm /tmp/ready; {SERVE}")).ok().quiet();
    run(&world, "b", GET).ok();

    world.jailed(&["--session", "a"], "toprope session stop b").finish().exits(2);
    world.toprope(&["run", "toprope", "session", "stop"]).finish().exits(125);
    world.toprope(&["session", "stop", "a"]).finish().ok().quiet();
    assert!(!run(&world, "a", GET).success());
    run(&world, "a", "test -e /tmp/pid").ok();
}
