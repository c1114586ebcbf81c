//! The official servers, clients and conformance suite, with the gateway between them. `run` installs them.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use common::{Place, Run, World, eventually, fetched, find_program};
use serde_json::{Value, json};

const EVERYTHING: [&str; 2] = ["node", "kit/node_modules/.bin/mcp-server-everything"];
/// Each client, and whether it tries 2026-07-28 first.
const CLIENTS: [[&str; 3]; 4] = [
    ["node", "kit/client.mjs", "legacy"],
    ["node", "kit/client.mjs", "auto"],
    ["/usr/bin/python3", "kit/client.py", "legacy"],
    ["/usr/bin/python3", "kit/client.py", "auto"],
];

fn world(policy: &str) -> World {
    let mut world = World::new(Place::Home);
    world.install(fetched("mcp"), "kit");
    for script in ["client.mjs", "client.py", "conformance.mjs", "fixture.mjs"] {
        world.copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/mcp-real").join(script), format!("kit/{script}"));
    }
    world.search.push(".local/bin");
    let bin = world.home.join(".local/bin");
    world.copy(find_program("node").unwrap(), bin.join("node"));
    world.write(world.config.join("policy.toml"), policy);
    world
}

fn through<'a>(options: &[&'a str], server: &[&'a str]) -> Vec<&'a str> {
    [&["toprope", "mcp", "--name", "real"], options, &["--"], server].concat()
}

fn printed(command: &mut Command) -> Value {
    serde_json::from_str(&command.start().patient().finish().ok().stdout).unwrap()
}

/// What a client saw of these calls.
fn drive(world: &World, client: [&str; 3], calls: &Value, server: &[&str]) -> Value {
    printed(&mut driver(world, client, calls, server))
}

fn driver(world: &World, client: [&str; 3], calls: &Value, server: &[&str]) -> Command {
    let mut command = world.command(client[0]);
    // How this machine reaches its registries.
    let names = [
        "SSL_CERT_FILE",
        "NODE_EXTRA_CA_CERTS",
        "npm_config_registry",
        "UV_DEFAULT_INDEX",
        "HTTPS_PROXY",
        "https_proxy",
    ];
    command.envs(names.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command.env("PYTHONPATH", "kit/python").args(&client[1..]).arg(calls.to_string()).args(server);
    command
}

#[track_caller]
fn saw(seen: &Value, expected: &[&str]) {
    let results = seen["results"].as_array().unwrap();
    assert_eq!(results.len(), expected.len());
    for (result, part) in results.iter().map(|result| result.as_str().unwrap()).zip(expected) {
        assert!(result.contains(part), "no {part:?} in {result}");
    }
}

fn everything_calls() -> Value {
    json!([
        ["echo", {"message": "hi"}],
        ["get-structured-content", {"location": "Chicago"}],
        ["get-tiny-image", {}],
        ["trigger-long-running-operation", {"duration": 1, "steps": 4}],
        ["trigger-elicitation-request", {}],
        ["resources/read", {"uri": "demo://resource/static/document/architecture.md"}],
        ["prompts/get", {"name": "simple-prompt"}],
    ])
}

#[test]
fn server_everything_gives_each_client_what_it_gives_directly() {
    let world = world("[rules]\nallow = ['mcp__real']\nask = ['mcp__real__echo']\ndeny = ['mcp__real__get-env']");
    for client in CLIENTS {
        let direct = drive(&world, client, &everything_calls(), &EVERYTHING);
        let seen = drive(&world, client, &everything_calls(), &through(&[], &EVERYTHING));
        assert_eq!((&seen["results"], &seen["version"]), (&direct["results"], &direct["version"]), "{client:?}");
        assert!(seen["progress"].as_u64() >= Some(3) && seen["asked"][0].as_str().unwrap().contains("mcp__real__echo"));
        assert_eq!(seen["asked"][1], direct["asked"][0]);
        let exposed = direct["tools"].as_array().unwrap().iter().filter(|tool| **tool != "get-env");
        assert_eq!(seen["tools"], exposed.cloned().collect::<Value>());
    }
}

#[test]
fn server_everything_works_at_a_url() {
    let world = world("rules.allow = ['mcp__real']");
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let _server = world.command("node").args([EVERYTHING[1], "streamableHttp"]).env("PORT", port.to_string()).start();
    eventually("it listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    let url = format!("http://127.0.0.1:{port}/mcp");
    let direct = drive(&world, CLIENTS[0], &everything_calls(), &EVERYTHING);
    for client in [CLIENTS[1], CLIENTS[3]] {
        let seen = drive(&world, client, &everything_calls(), &["toprope", "mcp", "--name", "real", "--url", &url]);
        assert_eq!((&seen["results"], &seen["asked"]), (&direct["results"], &direct["asked"]), "{client:?}");
    }
}

#[test]
fn server_filesystem_is_held_to_its_grant_though_it_is_told_to_serve_everything() {
    let world = world("[rules]\nallow = ['mcp__real']\ndeny = ['Read(./private/**)', 'mcp__real__move_file']");
    world.write("private/plan", "x");
    world.write(".env", "API_TOKEN=made-up-value\n");
    let theirs = world.write(world.outside.join("theirs"), "theirs");
    let (new, at) = (world.ws.join("new.txt"), |name: &str| world.ws.join(name));
    let calls = json!([
        ["write_file", {"path": new, "content": "hello"}],
        ["read_text_file", {"path": new}],
        ["read_text_file", {"path": theirs}],
        ["read_multiple_files", {"paths": [new, at("private/plan")]}],
        ["read_text_file", {"path": at(".env")}],
    ]);
    let server = ["node", "kit/node_modules/.bin/mcp-server-filesystem", "/"];
    saw(&drive(&world, CLIENTS[0], &calls, &server), &["wrote", "hello", "theirs", "x", "made-up-value"]);
    std::fs::remove_file(&new).unwrap();
    let refused = ["beyond the tool's grant", "Read(./private/**)", "API_TOKEN="];
    saw(
        &drive(&world, CLIENTS[0], &calls, &through(&[], &server)),
        &[&["runs in a sandbox", "ENOENT"], &refused[..]].concat(),
    );
    for client in CLIENTS {
        let seen = drive(&world, client, &calls, &through(&["--write", "."], &server));
        saw(&seen, &[&["wrote", "hello"], &refused[..]].concat());
        assert!(!seen.to_string().contains("move_file") && !seen.to_string().contains("made-up-value"), "{seen}");
        world.toprope(&["undo"]).finish().ok();
        assert!(!world.exists(&new));
    }
}

#[test]
fn each_client_is_asked_in_the_way_of_its_era() {
    let world = world("[tools.greet]\nargv = ['echo', '{who}']\ninput.who = {}\napproval = 'Greet {who}'");
    for client in CLIENTS {
        let version = if client[2] == "auto" { "2026-07-28" } else { "2025-11-25" };
        let calls = json!([["greet", {"who": "Ann"}], ["bash", {"command": "echo $TOPROPE_SANDBOX"}]]);
        let seen = drive(&world, client, &calls, &["toprope", "mcp", "serve"]);
        saw(&seen, &["Ann", "jail"]);
        assert!(seen["version"] == version && seen["asked"][0].as_str().unwrap().contains("Greet Ann"), "{seen}");

        let tool = if client[2] == "auto" { "test_input_required_result_multi_round" } else { "test_elicitation" };
        let seen = drive(&world, client, &json!([[tool, {}]]), &through(&[], &["node", "kit/fixture.mjs"]));
        let asked: Vec<_> = seen["asked"].as_array().unwrap().iter().map(|asked| asked != "Fill this in").collect();
        assert!(
            seen["version"] == version && asked.starts_with(&[true, false]) && !asked[1..].contains(&true),
            "{seen}"
        );
    }
}

#[test]
fn servers_that_npx_and_uvx_fetch_work() {
    let world = world("rules.allow = ['mcp__real']");
    let bin = world.home.join(".local/bin");
    let npx = find_program("npx").unwrap();
    world.install(npx.ancestors().nth(2).unwrap(), world.home.join(".local/lib/node_modules/npm"));
    symlink("../lib/node_modules/npm/bin/npx-cli.js", bin.join("npx")).unwrap();
    ["uv", "uvx"].iter().for_each(|name| world.install(fetched("mcp/python/bin").join(name), bin.join(name)));
    let server = ["npx", "-y", "@modelcontextprotocol/server-everything@2026.8.31"];
    saw(&drive(&world, CLIENTS[2], &json!([["echo", {"message": "hi"}]]), &through(&[], &server)), &["Echo: hi"]);
    let (server, calls) = (["uvx", "mcp-server-time==2026.10.19"], json!([["get_current_time", {"timezone": "UTC"}]]));
    // An index may keep its files on another host, which a person approves once.
    driver(&world, CLIENTS[2], &calls, &through(&[], &server)).start().patient().finish();
    for waiting in world.toprope(&["approvals", "--json"]).finish().ok().stdout.lines() {
        let waiting: Value = serde_json::from_str(waiting).unwrap();
        world.toprope(&["approve", "--always", waiting["id"].as_str().unwrap()]).finish().ok();
    }
    saw(&drive(&world, CLIENTS[2], &calls, &through(&[], &server)), &["datetime"]);
}

/// The statuses of each check, directly and through the gateway.
fn scores(revision: &str, server: &[&str]) -> [BTreeMap<String, Vec<String>>; 2] {
    let world = world("rules.allow = ['mcp__real']");
    [server.to_vec(), through(&[], server)].map(|argv| {
        let checks = printed(world.command("node").args(["kit/conformance.mjs", revision]).args(&argv));
        let checks: BTreeMap<String, Vec<String>> = serde_json::from_value(checks).unwrap();
        let count = |status| checks.values().flatten().filter(|own| *own == status).count();
        println!("{revision}, {}: {} passed, {} failed", argv.join(" "), count("SUCCESS"), count("FAILURE"));
        checks
    })
}

fn differing([direct, through]: &[BTreeMap<String, Vec<String>>; 2]) -> Vec<&str> {
    let names: std::collections::BTreeSet<_> = direct.keys().chain(through.keys()).collect();
    // These are about the timing of the test's own bridge from HTTP.
    // It answers with a stream only if a notification happens to come while the request is open.
    let is_bridges = |name: &str| name.starts_with("server-sse-polling/") || name.ends_with("-sse-streams-functional");
    let names = names.into_iter().filter(|name| !is_bridges(name));
    names.filter(|name| direct.get(*name) != through.get(*name)).map(String::as_str).collect()
}

#[test]
fn conformance_is_the_same_through_the_gateway_in_both_eras() {
    for (revision, least) in [("2025-11-25", 60), ("2026-07-28", 80)] {
        let scores = scores(revision, &["node", "kit/fixture.mjs"]);
        assert_eq!(differing(&scores), [""; 0]);
        assert!(scores[1].values().flatten().filter(|status| *status == "SUCCESS").count() >= least, "{:?}", scores[1]);
    }
}

#[test]
fn conformance_of_server_everything_differs_only_for_tools_that_it_does_not_list() {
    // It answers a call of any name with an error's text, which these two take for a pass.
    let refused = ["tools-call-error/tools-call-error", "tools-call-simple-text/tools-call-simple-text"];
    assert_eq!(differing(&scores("2025-11-25", &EVERYTHING)), refused);
}
