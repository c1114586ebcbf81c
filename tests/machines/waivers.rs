//! A promise that cannot be kept stops the run, unless the user's own policy waives that one.

use crate::common::Run;
use crate::{Machine, world};

fn waive(promise: &str) -> String {
    format!("[boundary]\nwaive = [\"{promise}\"]\n")
}

#[test]
fn without_landlock_only_the_users_waiver_of_that_promise_lets_it_run() {
    let world = world();
    let stops = |options| {
        let script = "touch ran; touch .envrc";
        Machine::NoLandlock.jailed(&world, options, script).finish().exits(125).says(&[
            "brokered-writes",
            "Landlock",
            "waive",
        ]);
        assert!(!world.exists("ran"));
    };
    stops("");
    world.write("toprope.toml", waive("brokered-writes"));
    world.host("toprope trust");
    world.write(world.config.join("policy.toml"), waive("datagrams"));
    stops("");
    world.write("../outside/more.toml", waive("brokered-writes"));
    stops("--policy ../outside/more.toml");

    world.write(world.config.join("policy.toml"), waive("brokered-writes"));
    Machine::NoLandlock.jailed(&world, "", "touch ran .mcp.json").finish().says(&[".mcp.json"]);
    assert!(world.exists("ran") && !world.exists(".mcp.json"));
    assert_eq!(world.audit().last().unwrap()["waived"][0], "brokered-writes");
}

#[test]
fn no_waiver_gives_a_run_with_neither_landlock_nor_namespaces() {
    let world = world();
    world.write(world.config.join("policy.toml"), waive("brokered-writes"));
    Machine::Neither.jailed(&world, "", "touch ran").finish().exits(125).says(&["namespaces", "Landlock"]);
    assert!(!world.exists("ran"));
}

#[test]
fn a_send_that_cannot_be_judged_is_refused_until_datagrams_are_waived() {
    let world = world();
    let program = "import socket, threading, time
threading.Thread(target=time.sleep, args=[90], daemon=True).start()
datagrams, pair = socket.socket(type=socket.SOCK_DGRAM), socket.socketpair()
pair[0].sendmsg([b'x'])";
    world.write("send.py", program);
    Machine::NoNamespaces.jailed(&world, "", "python3 send.py").finish().ok();
    Machine::Docker.jailed(&world, "", "python3 send.py").finish().exits(1).says(&["pidfd_getfd", "datagrams"]);
    world.write(world.config.join("policy.toml"), waive("datagrams"));
    Machine::Docker.jailed(&world, "", "python3 send.py").finish().ok().quiet();
}

#[test]
fn an_unknown_promise_is_invalid() {
    let world = world();
    world.write(world.config.join("policy.toml"), waive("everything"));
    assert!(world.jailed(&[], "true").finish().exits(2).stderr.contains("brokered-writes"));
}
