//! What the gateway adds to a call, audit included, and how much memory it holds. Targets: 0.3 ms and 20 MB.
//!
//! `cargo bench --bench mcp [-- NAME]`. `CALLS` sets how many calls are timed.

#![allow(clippy::unwrap_used, reason = "a failure here should end the benchmark")]

#[path = "../tests/common/mod.rs"]
mod common;
mod measure;

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use common::{Place, World};
use serde_json::{Value, json};

/// This program is the server too, so that the server's own time is small.
fn serve() {
    let schema = json!({"type": "object", "properties": {"length": {"type": "integer"}}, "required": ["length"]});
    let plain = json!({"name": "plain", "inputSchema": {"type": "object"}});
    let checked = json!({"name": "checked", "inputSchema": {"type": "object"}, "outputSchema": schema});
    for line in std::io::stdin().lines() {
        let request: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let result = match request["params"]["arguments"]["length"].as_u64() {
            None => json!({"tools": [plain, checked]}),
            Some(length) => {
                let text = "a line of a result\n".repeat(length as usize / 19);
                json!({"content": [{"type": "text", "text": text}], "structuredContent": {"length": length}})
            }
        };
        let answer = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
        std::io::stdout().write_all(format!("{answer}\n").as_bytes()).unwrap();
    }
}

struct Client(Child, BufReader<ChildStdout>);

impl Client {
    fn new(command: &mut Command) -> RefCell<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        RefCell::new(Self(child, output))
    }

    fn time(&mut self, request: &str) -> Duration {
        let (start, mut answer) = (Instant::now(), String::new());
        self.0.stdin.as_mut().unwrap().write_all(request.as_bytes()).unwrap();
        self.1.read_line(&mut answer).unwrap();
        let elapsed = start.elapsed();
        assert!(answer.contains("structuredContent"), "{answer}");
        elapsed
    }
}

/// The peak resident size in kB of a process, and of each copy of toprope beneath it.
fn peaks(pid: &str) -> Vec<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()).unwrap();
    if field("Name:") == "server" {
        return Vec::new();
    }
    let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let children: String =
        tasks.map(|task| std::fs::read_to_string(task.unwrap().path().join("children")).unwrap()).collect();
    [field("VmHWM:").parse().unwrap()].into_iter().chain(children.split_whitespace().flat_map(peaks)).collect()
}

fn main() {
    if std::env::args().any(|argument| argument == "--serve") {
        return serve();
    }
    let calls = std::env::var("CALLS").map_or(5000, |calls| calls.parse().unwrap());
    let world = World::new(Place::Home);
    world.install(std::env::current_exe().unwrap(), "server");
    world.write("notes.txt", "");
    world.write(world.config.join("policy.toml"), "rules.allow = ['mcp__bench']");
    let clients = [
        Client::new(world.bare_command("./server").arg("--serve")),
        Client::new(world.bare_command(&world.binary).args(["mcp", "--name", "bench", "--", "./server", "--serve"])),
    ];
    println!("Medians in milliseconds, on {}\n", measure::machine());
    println!("| Call | Direct | Through the gateway | Added |\n|---|--:|--:|--:|");
    let cases = [
        ("small result", "plain", json!({"length": 100})),
        ("a path and an output schema", "checked", json!({"length": 100, "path": "notes.txt"})),
        ("10 kB result", "plain", json!({"length": 10_000})),
        ("100 kB result", "plain", json!({"length": 100_000})),
    ];
    for (name, tool, input) in cases.into_iter().filter(|(name, ..)| measure::is_wanted(name)) {
        let request =
            json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": input}});
        let request = format!("{request}\n");
        let times = measure::medians(&clients, calls, |client| client.borrow_mut().time(&request));
        let [direct, through] = [0, 1].map(|at| times[at].as_secs_f64() * 1000.0);
        println!("| {name} | {direct:.3} | {through:.3} | {:.3} |", through - direct);
    }
    let peaks = peaks(&clients[1].borrow().0.id().to_string());
    let megabytes = |peaks: &[u64]| peaks.iter().sum::<u64>() as f64 * 1.024 / 1000.0;
    let (own, jail) = (megabytes(&peaks[..1]), megabytes(&peaks[1..]));
    println!(
        "\nPeak resident memory: {own:.1} MB for the gateway, and {jail:.1} MB, largely the same pages, for its jail."
    );
    clients.into_iter().for_each(|client| assert!(client.into_inner().0.wait().unwrap().success()));
}
