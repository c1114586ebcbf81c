//! The gateway beside a host's hook, and in a host's settings. The test itself is the host.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::common::{Run, World};
use crate::peer::{Era, Peer, gateway, succeeded, world, yes};

fn before(world: &World, tool: &str) -> Value {
    let event = json!({
        "hook_event_name": "PreToolUse", "session_id": "s", "prompt_id": "t", "tool_use_id": "c",
        "cwd": world.ws, "tool_name": tool, "tool_input": {"n": 1},
    });
    let mut hook = world.toprope(&["hook", "claude"]).stdin(Stdio::piped()).start();
    hook.send(&event.to_string());
    serde_json::from_str::<Value>(&hook.finish().stdout).unwrap()["hookSpecificOutput"]["permissionDecision"].clone()
}

#[test]
fn a_call_that_both_see_is_asked_once_and_joined_in_the_log() {
    let world = world(
        "rules.deny = ['mcp__notes__drop_notes']\nrules.allow = ['mcp__notes']\nactors.claude.ask = ['mcp__notes']",
    );
    let mut peer = Peer::with(gateway(&world, &[]), Era::Legacy, json!({"elicitation": {}}));
    assert_eq!(before(&world, "mcp__notes__list_notes"), "allow");
    succeeded(&peer.asked("list_notes", json!({"n": 1}), yes()).1);
    let records = world.audit().into_iter().filter(|record| record["toolName"] == "mcp__notes__list_notes");
    let ids: Vec<_> =
        records.map(|record| json!([record["sessionId"], record["turnId"], record["toolCallId"]])).collect();
    assert_eq!(ids, vec![json!(["s", "t", "c"]); 3]);
    assert_eq!(before(&world, "mcp__notes__drop_notes"), "deny");
    assert_eq!(before(&world, "mcp__other__list_notes"), "ask");
    assert_eq!(before(&world, "mcp__notes__other__list_notes"), "ask");
    drop(peer);

    // Another program's gateway of the same name does not stand before this host's server.
    let mut other = world.command("timeout");
    other.args(["90", "toprope", "mcp", "--name", "notes", "--", "python3", "server.py"]);
    let other = Peer::start(other);
    assert_eq!(before(&world, "mcp__notes__list_notes"), "ask");
    assert_eq!(other.finish(), 0);
}

#[test]
fn init_offers_to_wrap_servers_and_remove_takes_that_back() {
    let world = world("rules.allow = ['mcp__notes']");
    world.write(world.outside.join("pyproject.toml"), "");
    let script = world.copy(world.ws.join("server.py"), world.outside.join("src/server.py")).display().to_string();
    let claude = format!(
        "{{\n  \"mcpServers\": {{\n    \"notes\": {{ \"command\": \"python3\", \"args\": [\"{script}\"], \"env\": {{ \"COLOUR\": \"blue\" }} }},\n    \
         \"far\": {{ \"type\": \"http\", \"url\": \"https://far.test\" }}\n  }}\n}}\n"
    );
    let files = [
        (".claude.json", claude),
        (".codex/config.toml", "[mcp_servers.notes]  # mine\r\ncommand = \"uvx\"\r\nargs = [\"notes\"]\r\n".into()),
        (
            ".config/opencode/opencode.jsonc",
            "{\n  // mine\n  \"mcp\": { \"notes\": { \"command\": [\"npx\", \"notes\"] } }\n}\n".into(),
        ),
    ];
    let files = files.map(|(path, text)| (world.write(world.home.join(path), &text), text));
    let init =
        |options: &[&str]| world.toprope(&[&["init", "claude", "codex", "opencode"], options].concat()).finish().ok();
    let offer = init(&[]).stdout;
    assert!(offer.contains("\nThese MCP servers") && offer.contains("Contain notes, of"), "{offer}");
    assert_eq!(world.read(&files[0].0), files[0].1);
    for _ in 0..2 {
        init(&["--yes"]);
    }
    assert!(files.iter().all(|(path, _)| world.read(path).matches("--name").count() == 1));

    let notes = &serde_json::from_str::<Value>(&world.read(&files[0].0)).unwrap()["mcpServers"]["notes"];
    let mut command = world.command(notes["command"].as_str().unwrap());
    command.args(notes["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap())).env("COLOUR", "blue");
    assert_eq!(Peer::start(command).ok("env", json!({"name": "COLOUR"})), "blue");
    init(&["--remove"]);
    files.iter().for_each(|(path, text)| assert_eq!(world.read(path), *text));
}
