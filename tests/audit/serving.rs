//! Who can reach `toprope ui`. tests/console drives its page.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;

use serde_json::{Value, json};

use crate::common::{Run, Running, World, eventually};
use crate::{toprope, world};

struct Ui {
    process: Running,
    port: u16,
    token: String,
}

impl Ui {
    fn start(world: &World) -> Self {
        let process = world.command("sh").args(["-c", "exec toprope ui --wait 1h >../link"]).start();
        eventually("the console listens", || world.exists("../link") && world.read("../link").contains("Keep"));
        let printed = world.read("../link");
        let (port, token) = printed.lines().next().unwrap().rsplit_once(':').unwrap().1.split_once("/#").unwrap();
        Self { process, port: port.parse().unwrap(), token: token.to_owned() }
    }

    fn send(&self, start: &str, headers: &[String], body: &str) -> String {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let request =
            format!("{start} HTTP/1.1\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(request.as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        reply
    }

    fn own(&self) -> [String; 3] {
        let Self { port, token, .. } = self;
        [
            format!("Host: 127.0.0.1:{port}"),
            format!("Origin: http://127.0.0.1:{port}"),
            format!("Authorization: Bearer {token}"),
        ]
    }

    fn order(&self, order: Value) -> Value {
        let reply = self.send("POST /api", &self.own(), &order.to_string());
        serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap_or_else(|_| panic!("{reply}"))
    }

    fn next_question(&self) -> Value {
        let waiting = || self.order(json!({"do": "state"}))["waiting"][0]["request"].clone();
        eventually("a run asks", || !waiting().is_null());
        waiting()
    }
}

/// A client that asks for the page, and prints its status line.
fn client(host: &str, port: u16) -> String {
    format!(
        "#!/usr/bin/python3\nimport socket\ns = socket.create_connection(('{host}', {port}))\n\
         s.sendall(b'GET / HTTP/1.0\\r\\nHost: {host}:{port}\\r\\n\\r\\n')\nprint(s.recv(12).decode())\n"
    )
}

/// Another server of the host's, which answers one request.
fn neighbour() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
        stream.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n").unwrap();
    });
    port
}

#[test]
fn an_order_needs_the_token_and_the_consoles_own_host_and_origin() {
    let world = world();
    let ui = Ui::start(&world);
    let status = |headers: &[String], body: &str| ui.send("POST /api", headers, body)[9..12].to_owned();
    let state = r#"{"do":"state"}"#;
    assert_eq!(status(&ui.own(), state), "200");
    for (at, header, expected) in [
        (0, format!("Host: rebound.example.test:{}", ui.port), "403"),
        (1, "Origin: http://127.0.0.1:1".into(), "403"),
        (1, "Origin: null".into(), "403"),
        (2, "Authorization: Bearer ".into(), "401"),
        (2, format!("Cookie: token={}", ui.token), "401"),
        (2, format!("Authorization: Bearer {}", Ui::start(&crate::world()).token), "401"),
    ] {
        let mut headers = ui.own();
        headers[at] = header;
        assert_eq!(status(&headers, state), expected, "{headers:?}");
    }
    assert_eq!(status(&ui.own(), "{"), "400");
    assert_eq!(status(&ui.own(), r#"{"do":"answer","id":"../x","of":"waiting","with":"once"}"#), "409");

    let page = ui.send("GET /", &ui.own()[..1], "");
    assert!(page.contains("default-src 'none'") && !page.contains("unsafe") && !page.contains(&ui.token), "{page}");
    let arguments = world.read(format!("/proc/{}/cmdline", ui.process.pid().as_raw_nonzero()));
    assert!(arguments.contains("ui") && !arguments.contains(&ui.token));
    let listening = format!("0100007F:{:04X} 00000000:0000 0A", ui.port);
    assert!(world.read("/proc/net/tcp").contains(&listening));
}

#[test]
fn no_grant_lets_a_sandbox_reach_it() {
    let world = world();
    let ui = Ui::start(&world);
    for host in ["127.0.0.1", "localhost"] {
        for port in [neighbour(), ui.port] {
            world.write_program("client", client(host, port));
            let outcome = world.run(&["--host-port", &port.to_string()], &["./client"]).finish();
            assert_eq!(outcome.stdout.contains("200"), port != ui.port, "{outcome}");
            assert_eq!(outcome.stderr.contains("hard:console"), port == ui.port, "{outcome}");
        }
    }
    for port in [neighbour(), ui.port] {
        world.write(world.config.join("policy.toml"), format!("network.private = ['http://localhost:{port}']"));
        world.write_program("client", client("localhost", port));
        let outcome = world.run(&[], &["./client"]).finish();
        assert_eq!(outcome.stdout.contains("200"), port != ui.port, "{outcome}");
        assert_eq!(outcome.stderr.contains("hard:console"), port == ui.port, "{outcome}");
    }
    assert!(world.command("./client").finish().ok().stdout.contains("200"));
    // Only root can be somebody else.
    if rustix::process::geteuid().is_root() {
        let script = client("localhost", ui.port);
        let outcome = world.bare_command("/usr/bin/python3").args(["-c", &script]).current_dir("/").uid(65533).finish();
        assert!(!outcome.stdout.contains("200") && !outcome.stderr.contains("Permission"), "{outcome}");
    }
}

#[test]
fn the_proxy_asks_there_and_a_no_is_never_suggested() {
    let world = world();
    world.write(world.config.join("policy.toml"), "network.allow = ['https://listed.example.test']");
    world.write_program("client", client("new.example.test", 80));
    for _ in 0..2 {
        world.run(&[], &["./client"]).finish().says(&["new.example.test", "not listed"]);
    }
    assert!(
        toprope(&world, "policy suggest").ok().says(&["refused in 2 runs"]).stdout.contains("http://new.example.test")
    );

    let ui = Ui::start(&world);
    let run = world.run(&[], &["./client"]).start();
    let question = ui.next_question();
    assert_eq!(question["approvals"][0]["consequence"], "Connect to http://new.example.test");
    ui.order(json!({"do": "answer", "id": question["id"], "of": "waiting", "with": "deny"}));
    run.finish().says(&["denied at the prompt"]);
    let reason = world.audit().into_iter().rfind(|record| record["event"] == "refused").unwrap()["reason"].to_string();
    assert!(reason.contains("at the console"), "{reason}");
    toprope(&world, "policy suggest").ok().says(&["nothing to suggest"]);
}
