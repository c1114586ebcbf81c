//! A client that speaks to toprope line by line, and the world that it does so in.

#![allow(dead_code, reason = "the benchmark uses only a part")]

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::common::{Place, Run, World};

const TOOLS: &str =
    "list_notes drop_notes heard give read_file write_file env print crash wait release change more headers fetch";

pub fn tools() -> Value {
    TOOLS
        .split(' ')
        .map(|name| json!({"name": name, "description": "A tool", "inputSchema": {"type": "object"}}))
        .collect()
}

/// A world with the scripted server, and with this user's policy.
pub fn world(policy: &str) -> World {
    let world = World::new(Place::Home);
    world.write("server.py", include_str!("server.py"));
    world.write("tools.json", tools().to_string());
    world.write(world.config.join("policy.toml"), policy);
    world
}

pub const ALLOWED: &str = "rules.allow = ['mcp__notes']\n";

pub fn gateway(world: &World, options: &[&str]) -> Command {
    world.toprope(&[&["mcp", "--name", "notes"], options, &["--", "python3", "server.py"]].concat())
}

/// Runs the `toprope approve` that a refusal names.
#[track_caller]
pub fn approve(world: &World, refusal: &str, options: &[&str]) {
    let id = &refusal.split_once("`toprope approve ").unwrap_or_else(|| panic!("no id in: {refusal}")).1[..10];
    world.toprope(&[&["approve", id], options].concat()).finish().ok();
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Era {
    Legacy,
    Modern,
}

pub const ERAS: [Era; 2] = [Era::Legacy, Era::Modern];

pub struct Peer {
    pub child: Child,
    input: Option<ChildStdin>,
    lines: mpsc::Receiver<String>,
    meta: Value,
    last_id: u64,
}

impl Peer {
    pub fn start(command: Command) -> Self {
        Self::with(command, Era::Legacy, json!({}))
    }

    pub fn with(command: Command, era: Era, capabilities: Value) -> Self {
        let mut peer = Self::silent(command);
        if era == Era::Modern {
            peer.meta["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
            peer.meta["io.modelcontextprotocol/clientCapabilities"] = capabilities;
            return peer;
        }
        let info = json!({"name": "test", "version": "1"});
        let answer = peer.request(
            "initialize",
            json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": info}),
        );
        assert_eq!(answer["result"]["protocolVersion"], "2025-11-25", "{answer}");
        peer.send(json!({"method": "notifications/initialized"}));
        peer
    }

    /// One that has not said anything yet.
    pub fn silent(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(child.stdout.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { input: child.stdin.take(), child, lines, meta: json!({}), last_id: 0 }
    }

    pub fn send_line(&mut self, line: &str) {
        self.input.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.send_line(&message.to_string());
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        self.lines.recv_timeout(Duration::from_secs(90)).unwrap()
    }

    #[track_caller]
    pub fn next(&mut self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }

    /// Sends a request, and returns its id.
    pub fn begin(&mut self, method: &str, mut params: Value) -> u64 {
        self.last_id += 1;
        self.meta.as_object().unwrap().iter().for_each(|(key, value)| params["_meta"][key] = value.clone());
        self.send(json!({"id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    /// Sends a request, and returns the next message that is no notification.
    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.begin(method, params);
        loop {
            let message = self.next();
            if message.get("id").is_some() {
                return message;
            }
        }
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, input: Value) -> Value {
        self.request("tools/call", json!({"name": tool, "arguments": input}))
    }

    /// The text of a call that must succeed.
    #[track_caller]
    pub fn ok(&mut self, tool: &str, input: Value) -> String {
        succeeded(&self.call(tool, input))
    }

    /// The text of a call that must fail with `part` in it.
    #[track_caller]
    pub fn fails(&mut self, tool: &str, input: Value, part: &str) -> String {
        failed(&self.call(tool, input), part)
    }

    /// The names on the first page.
    pub fn names(&mut self) -> Vec<String> {
        let answer = self.request("tools/list", json!({}));
        answer["result"]["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }

    /// Calls a tool, and answers the question that must come in this era's way. Returns it, and what follows.
    #[track_caller]
    pub fn asked(&mut self, tool: &str, input: Value, answer: Value) -> (String, Value) {
        let first = self.call(tool, input.clone());
        let question = |request: &Value| {
            assert_eq!(request["method"], "elicitation/create", "{first}");
            request["params"]["message"].as_str().unwrap().to_owned()
        };
        let Some(requests) = first["result"]["inputRequests"].as_object() else {
            let question = question(&first);
            self.send(json!({"id": first["id"], "result": answer}));
            return (question, self.next());
        };
        let (key, request) = requests.iter().next().unwrap();
        let state = &first["result"]["requestState"];
        let retry = json!({"name": tool, "arguments": input, "requestState": state, "inputResponses": {key: answer}});
        (question(request), self.request("tools/call", retry))
    }

    /// Ends its input, and returns the exit status.
    pub fn finish(mut self) -> i32 {
        self.input = None;
        crate::common::eventually("toprope exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code().unwrap()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn yes() -> Value {
    json!({"action": "accept", "content": {"approve": true}})
}

fn text(answer: &Value) -> String {
    let blocks = answer["result"]["content"].as_array().into_iter().flatten().map(|block| &block["text"]);
    blocks.chain([&answer["error"]["message"]]).filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
}

#[track_caller]
pub fn succeeded(answer: &Value) -> String {
    assert!(answer["result"]["content"].is_array() && answer["result"]["isError"] != true, "{answer}");
    text(answer)
}

#[track_caller]
pub fn failed(answer: &Value, part: &str) -> String {
    let is_error = answer["result"]["isError"] == true || answer["error"].is_object();
    assert!(is_error && text(answer).contains(part), "expected {part:?} in {answer}");
    text(answer)
}
