//! A server for the jail, one for the host, and ways to tell what still runs.

use std::io::Write;
use std::net::TcpListener;
use std::process::Command;

use crate::common::{Outcome, Place, Run, World};

/// `net.py serve PORT` answers each connection with a word, and `net.py get HOST PORT` prints what it is sent.
const NET: &str = r#"
import os, socket, sys
if sys.argv[1] == "serve":
    server = socket.create_server(("127.0.0.1", int(sys.argv[2])))
    open("/tmp/ready", "w").close()
    while True:
        server.accept()[0].sendall(b"inside\n")
print(socket.create_connection((sys.argv[2], int(sys.argv[3]))).makefile().readline().strip())
"#;

/// Starts a server on port 3000, and ends when it listens.
pub const SERVE: &str = "python3 net.py serve 3000 >/tmp/log 2>&1 & until [ -e /tmp/ready ]; do sleep .01; done";
pub const GET: &str = "python3 net.py get localhost 3000";

pub fn world(place: Place) -> World {
    let world = World::with_repository(place);
    world.write("net.py", NET);
    world
}

pub fn command(world: &World, session: &str, options: &[&str], line: &str) -> Command {
    world.toprope(&[&["run", "--session", session], options, &["-c", line]].concat())
}

#[track_caller]
pub fn run(world: &World, session: &str, line: &str) -> Outcome {
    command(world, session, &[], line).finish()
}

#[track_caller]
pub fn end(world: &World, session: &str) {
    world.toprope(&["session", "end", session]).finish().ok().quiet();
}

/// A port of the host's loopback that answers each connection with a word.
pub fn host_server() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || listener.incoming().flatten().for_each(|mut peer| drop(peer.write_all(b"host\n"))));
    port.to_string()
}

/// How many processes were started with this world's home directory.
pub fn processes(world: &World) -> usize {
    let mark = format!("HOME={}\0", world.home.display());
    let environments =
        std::fs::read_dir("/proc").unwrap().flatten().flat_map(|dir| std::fs::read(dir.path().join("environ")));
    environments.filter(|environment| String::from_utf8_lossy(environment).contains(&mark)).count()
}
