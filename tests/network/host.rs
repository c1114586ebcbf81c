//! The host's ports and sockets, and publishing a server.

use crate::common::{Run, eventually};
use crate::lab::Lab;

#[test]
fn only_a_granted_host_port_is_reached() {
    let lab = Lab::new("");
    lab.run("--host-port 5001", "curl -f localhost:5001 127.0.0.1:5001").ok().quiet();
    assert_eq!(lab.recorded("localhost:5001", "closed").len(), 2);
    lab.run("--host-port 5001", "curl -f localhost:5002").exits(7).says(&["--host-port 5002"]);
}

#[test]
fn only_a_granted_host_socket_is_reached() {
    let lab = Lab::new("");
    let fetch = |name| format!("curl -f --unix-socket {} http://daemon/", lab.dir.join(name).display());
    for options in ["--socket $LAB/granted.sock", "--socket $LAB/granted.sock --read $LAB"] {
        lab.run(options, &fetch("granted.sock")).ok().quiet();
        lab.run(options, &fetch("other.sock")).exits(7).says(&["other.sock", "--socket"]);
    }
}

#[test]
fn a_published_server_is_reached_from_the_host_and_from_a_later_run() {
    let lab = Lab::new("");
    let server = |port| format!("node -e 'http.createServer((_, r) => r.end(\"mine\")).listen({port}, \"::1\")'");
    let _first = lab.jailed("--publish 3000", &server(3000)).start();
    eventually("the server answers", || lab.host("curl -f 127.0.0.1:3000").finish().stdout == "mine");
    assert_eq!(lab.run("--host-port 3000", "curl -f localhost:3000").ok().stdout, "mine");
    let taken = lab.run("--publish 5001", "true").ok().says(&["port 5001 is published at http://127.0.0.1:"]);
    assert!(!taken.stderr.contains(":5001"), "{taken}");
}
