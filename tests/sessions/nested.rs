//! A toprope inside a toprope.

use rustix::process::Signal;

use crate::common::{Place, Run, eventually};
use crate::support::{GET, SERVE, end, host_server, processes, run, world};

#[test]
fn the_outer_one_starts_the_command_on_the_inner_ones_streams_directory_and_variables() {
    for place in Place::ALL {
        let world = world(place);
        world.unshare_binary();
        world.write_program("sub/bin/tool", "#!/bin/sh\necho tool $RUST_LOG $OWN $OTHER; cat; exit 7\n");
        let script = "cd sub; export PATH=$PWD/bin:$PATH RUST_LOG=1 OWN=2 OTHER=3
            echo input | toprope run --env OWN --report /tmp/report -- tool; echo $?; grep -o 'exitStatus\":7' /tmp/report
            toprope run -- toprope run -c 'basename $PWD'";
        let outcome = world.jailed(&[], script).finish().ok().quiet();
        assert_eq!(outcome.stdout, "tool 1 2\ninput\n7\nexitStatus\":7\nsub\n");
    }
}

#[test]
fn the_inner_run_is_decided_logged_and_undone_with_the_outer() {
    let world = world(Place::Home);
    world.write(
        world.config.join("policy.toml"),
        "[rules]\ndeny = ['Bash(touch denied)']\nask = ['Bash(touch asked)']\n",
    );
    let script = "echo 1 >>README.md; toprope run -c 'echo 2 >>README.md'; echo 3 >>README.md
        for name in denied asked allowed; do toprope run touch $name; echo $?; done";
    assert_eq!(world.jailed(&[], script).finish().ok().stdout, "126\n126\n0\n");
    assert!(!world.exists("denied") && !world.exists("asked") && world.exists("allowed"));
    let audit = world.audit();
    assert!(audit.iter().any(|record| record["request"] == "touch denied" && record["decision"] == "deny"));
    assert!(audit.iter().all(|record| record["sessionId"] == audit[0]["sessionId"]));
    world.toprope(&["undo"]).finish().ok();
    assert!(world.read("README.md") == "hi\n" && !world.exists("allowed"));
}

#[test]
fn it_may_narrow_the_grant() {
    let world = world(Place::Home);
    world.write_program("change.sh", "touch made");
    world
        .write("request.json", r#"{"capability": "process.run", "argv": ["./change.sh"], "side_effect": "read_only"}"#);
    let script = "toprope run --request request.json; toprope run --mode plan ./change.sh; echo $?
        toprope run --timeout 100ms sleep 600; echo $?";
    assert_eq!(world.jailed(&[], script).finish().ok().says(&["refused to create"]).stdout, "126\n124\n");
    assert!(!world.exists("made"));
    world.jailed(&[], "toprope run ./change.sh").finish().ok();
    assert!(world.exists("made"));
}

#[test]
fn it_may_not_widen_the_grant() {
    let (world, port) = (world(Place::Home), host_server());
    let notes = world.write_program(world.outside.join("bin/notes"), "#!/bin/sh\necho private\n");
    world.write(world.config.join("policy.toml"), format!("[network]\nhost_ports = [{port}]\n"));
    world.write_program(
        "inner.sh",
        format!("touch made; python3 net.py get localhost {port}; cat {}; echo $HOSTS", notes.display()),
    );
    let inner = format!("PATH={}/bin:$PATH toprope run --mode bypass --env HOSTS ./inner.sh", world.outside.display());
    world.write_program("outer.sh", &inner);
    let outer = |fields: &str| {
        let request = format!(r#"{{"capability": "process.run", "argv": ["./outer.sh"]{fields}}}"#);
        let request = world.write(world.root.join("request.json"), request);
        world.toprope(&["run", "--request", request.to_str().unwrap()]).env("HOSTS", "value").finish()
    };
    assert_eq!(outer(r#", "side_effect": "read_only", "network": []"#).stdout, "\n");
    assert!(!world.exists("made"));
    assert_eq!(outer("").stdout, "host\n\n");
    assert!(world.exists("made"));

    for option in [&format!("--read {}", notes.display()), "--net https://a.example.test", "--workspace /"] {
        world.jailed(&[], &format!("toprope run {option} true")).finish().exits(126).says(&["the outer run's"]);
    }
    world.jailed(&["--memory", "1GiB"], "toprope run true").finish().exits(125).says(&["limits"]);
    world.jailed(&["--dry-run"], "toprope run touch real").finish().exits(125);
    assert!(!world.exists("real"));
}

#[test]
fn a_persons_approval_of_the_inner_command_does_not_widen_it_either() {
    let world = world(Place::Home);
    let script = format!("toprope run touch {}/new", world.outside.display());
    world.jailed(&["--session", "a"], &script).finish().exits(126);
    let id = world.audit().iter().find_map(|record| record["approvalId"].as_str().map(str::to_owned)).unwrap();
    world.jailed(&[], &format!("toprope approve {id}")).finish().exits(2);
    world.toprope(&["approve", &id, "--always"]).finish().ok();
    world.write_program("outer.sh", &script);
    let request = world
        .write(world.root.join("r.json"), r#"{"capability": "process.run", "argv": ["./outer.sh"], "paths": ["."]}"#);
    assert!(!world.toprope(&["run", "--request", request.to_str().unwrap()]).finish().success());
    assert!(!world.outside.join("new").exists());
    world.host(&script);
}

#[test]
fn signals_reach_the_inner_command_and_it_ends_with_the_outer() {
    let world = world(Place::Home);
    world.write_program("inner.sh", "trap 'echo ending; exit 3' TERM; echo up; sleep 600 & wait");
    let mut running = world.jailed(&[], "exec toprope run ./inner.sh").start();
    running.expect("up");
    running.signal(Signal::TERM);
    assert_eq!(running.finish().exits(3).stdout, "up\nending\n");

    world
        .jailed(&[], "toprope run ./inner.sh >/tmp/out & until grep -qs up /tmp/out; do sleep .01; done")
        .finish()
        .ok();
    eventually("nothing is left", || processes(&world) == 0);
}

#[test]
fn in_a_session_it_shares_what_the_outer_run_does() {
    let world = world(Place::Home);
    run(&world, "a", SERVE).ok();
    let script = format!("toprope run --session a -c '{GET}'");
    assert_eq!(world.jailed(&["--session", "a"], &script).finish().ok().stdout, "inside\n");
    assert!(!world.jailed(&["--session", "b"], &script).finish().success());
    end(&world, "a");
}
