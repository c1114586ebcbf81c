//! What the runs of a session share, and what they do not.

use crate::common::{Place, Run, eventually};
use crate::support::{GET, SERVE, command, end, host_server, processes, run, world};

#[test]
fn a_session_shares_tmp_and_loopback_and_nobody_else_sees_them() {
    for place in Place::ALL {
        let world = world(place);
        run(&world, "a", &format!("echo note >/tmp/note; {SERVE}")).ok().quiet();
        assert_eq!(run(&world, "a", &format!("cat /tmp/note; {GET}")).ok().quiet().stdout, "note\ninside\n");
        for line in ["cat /tmp/note", GET] {
            assert!(!run(&world, "b", line).success());
            assert!(!world.toprope(&["run", "-c", line]).finish().success());
        }
        end(&world, "a");
        assert!(!run(&world, "a", "cat /tmp/note").success());
        assert!(!run(&world, "a", GET).success());
    }
}

#[test]
fn each_run_keeps_its_own_grant_and_home() {
    let world = world(Place::Tmp);
    let other = world.write(world.outside.join("data"), "theirs\n");
    let read = format!("cat {}", other.display());
    world.write_program("read.sh", format!("{read} && touch ~/.x /tmp/x"));
    let granted = ["--read", world.outside.to_str().unwrap()];
    assert_eq!(command(&world, "a", &granted, "./read.sh").finish().ok().stdout, "theirs\n");
    assert!(!run(&world, "a", "./read.sh").success());
    world.jailed(&["--session", "a"], "test -e /tmp/x && ! test -e ~/.x").finish().ok();
}

#[test]
fn a_run_that_is_granted_a_file_in_the_hosts_tmp_gets_it() {
    let world = world(Place::Home);
    let file = tempfile::Builder::new().tempfile_in("/tmp").unwrap();
    let path = world.write(file.path(), "host's\n");
    let (path, line) = (path.to_str().unwrap(), format!("cat {}", path.display()));
    assert_eq!(command(&world, "a", &["--read", path], &line).finish().ok().stdout, "host's\n");
    assert_eq!(run(&world, "a", "ls /tmp").ok().stdout, "");
}

#[test]
fn a_secret_or_a_one_off_approval_keeps_a_run_off_the_loopback() {
    let world = world(Place::Home);
    let secret = "[secrets.t]\nvalue = '${T}'\nenv = 'T'\norigins = ['https://tracker.example.test']\n";
    world.write(world.config.join("policy.toml"), "[rules]\nask = ['Bash(./asked.sh)']\n");
    let policy = world.write(world.root.join("secret.toml"), secret);
    world.write_program("asked.sh", format!("cat /tmp/note; sleep 600 >/dev/null 2>&1 & {GET}"));
    run(&world, "a", &format!("echo note >/tmp/note; {SERVE}")).ok();
    assert_eq!(run(&world, "a", "sh ./asked.sh").ok().stdout, "note\ninside\n");

    let options = ["--policy", policy.to_str().unwrap(), "--secret", "t"];
    let with_secret = command(&world, "a", &options, "sh ./asked.sh").env("T", "FAKE-TRACKER-TOKEN").finish();
    assert_eq!(with_secret.exits(1).says(&["left behind were ended"]).stdout, "note\n");

    run(&world, "a", "./asked.sh").exits(126);
    let id = world.audit().last().unwrap()["approvalId"].as_str().unwrap().to_owned();
    world.toprope(&["approve", &id]).finish().ok();
    assert_eq!(run(&world, "a", "./asked.sh").exits(1).says(&["left behind were ended"]).stdout, "note\n");
}

#[test]
fn egress_is_judged_by_the_run_that_connects() {
    let (world, port) = (world(Place::Home), host_server());
    let dial = format!("python3 net.py get localhost {port}");
    let later = format!("{dial}; (until [ -e /tmp/go ]; do sleep .01; done; {dial} >got; sleep 600) >/dev/null 2>&1 &");
    assert_eq!(command(&world, "a", &["--host-port", &port], &later).finish().ok().stdout, "host\n");

    assert!(!run(&world, "a", &dial).success());
    // The first run's way out is a listener on the loopback that they share.
    world.write_program(
        "door.sh",
        "python3 net.py get 127.77.0.1 $((0x$(grep -o '01004D7F:.... 0*:0000 0A' /proc/net/tcp | cut -c10-13)))",
    );
    let at_the_door = run(&world, "a", "./door.sh");
    assert!(at_the_door.stdout.is_empty() && at_the_door.stderr.contains("ConnectionResetError"), "{at_the_door}");

    run(&world, "a", "touch /tmp/go").ok();
    eventually("the first run's process has connected", || world.exists("got") && world.read("got") == "host\n");
    end(&world, "a");
    let opened = |record: &&serde_json::Value| record["event"] == "opened";
    let calls: Vec<_> = world.audit().iter().filter(opened).map(|record| record["toolCallId"].clone()).collect();
    assert_eq!(calls, [world.audit()[0]["toolCallId"].clone(), world.audit()[0]["toolCallId"].clone()]);
}

#[test]
fn runs_that_overlap_resolve_names_by_their_own_grants() {
    let world = world(Place::Home);
    let online = ["--net", "https://a.example.test"];
    run(&world, "a", SERVE).ok();
    command(&world, "a", &online, "getent hosts a.example.test").finish().ok();
    world.write_program("look.sh", "getent hosts a.example.test");
    run(&world, "a", "./look.sh").exits(2).says(&["refused to look up a.example.test"]);
}

#[test]
fn a_run_with_no_session_leaves_nothing_running() {
    let world = world(Place::Home);
    world.toprope(&["run", "-c", SERVE]).finish().ok().quiet();
    eventually("its processes are gone", || processes(&world) == 0);
    assert!(!world.state.join("sessions").exists());
    world.toprope(&["session", "end", "a"]).finish().ok().says(&["no session `a` is open"]);
}

#[test]
fn first_runs_that_start_together_share_one_session() {
    let world = world(Place::Home);
    let runs: Vec<_> = (0..6).map(|n| command(&world, "a", &[], &format!("touch /tmp/{n}")).start()).collect();
    runs.into_iter().for_each(|run| drop(run.finish().ok()));
    assert_eq!(run(&world, "a", "ls /tmp").ok().stdout, "0\n1\n2\n3\n4\n5\n");
}
