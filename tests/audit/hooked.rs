//! Calls that a hook decides and another process performs read as one.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::common::{Place, Run, Running, World};
use crate::{calls, toprope};

fn hook(world: &World, event: &str, call: &str, tool: &str, input: Value) -> Value {
    let event = json!({
        "hook_event_name": event, "session_id": "s", "cwd": world.ws, "permission_mode": "default",
        "tool_use_id": call, "tool_name": tool, "tool_input": input, "tool_response": {},
    });
    let mut hook =
        world.toprope(&["hook", "claude"]).env("CLAUDE_PROJECT_DIR", &world.ws).stdin(Stdio::piped()).start();
    hook.send(&event.to_string());
    serde_json::from_str(&hook.finish().ok().stdout).unwrap_or_default()
}

/// Proposes a line, and gives the means to launch it as the agent would.
fn propose(world: &World, call: &str, line: &str) -> impl FnOnce() -> Running + use<> {
    let reply = hook(world, "PreToolUse", call, "Bash", json!({"command": line}));
    let mut shell = world.command("bash");
    shell.args(["-c", reply["hookSpecificOutput"]["updatedInput"]["command"].as_str().unwrap()]);
    move || shell.start()
}

/// The status of each entry that `log` shows for a call.
fn status(world: &World, call: &str) -> String {
    let tree = toprope(world, &format!("log --call {call}")).ok().stdout;
    let statuses = tree.lines().filter_map(|line| line.split_once("Z  ")?.1.split_whitespace().nth(1));
    statuses.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_command_is_allowed_then_running_then_ended_or_interrupted() {
    let world = World::with_repository(Place::Home);
    let launch = propose(&world, "fine", "touch a");
    assert_eq!(status(&world, "fine"), "allowed");
    launch().finish().ok();
    assert_eq!([status(&world, "fine"), calls(&world, "--path a --status success")], ["success", "fine"]);

    let mut doomed = propose(&world, "doomed", "echo ready; sleep 60")();
    doomed.expect("ready");
    assert_eq!(status(&world, "doomed"), "running");
    rustix::process::kill_process_group(doomed.pid(), Signal::KILL).unwrap();
    doomed.finish();
    assert_eq!(status(&world, "doomed"), "interrupted");
}

#[test]
fn a_yes_at_the_agents_prompt_continues_the_call_and_counts_for_suggestions() {
    let world = World::with_repository(Place::Home);
    world.write(world.outside.join("note"), "");
    for call in ["first", "second"] {
        let launch = propose(&world, call, "cat ../outside/note");
        assert_eq!(status(&world, call), "asked");
        launch().finish().ok();
        assert_eq!(status(&world, call), "success");
    }
    toprope(&world, "policy suggest").ok().says(&["outside/note", "approved 2 times"]);
}

#[test]
fn the_agents_own_edit_is_joined_to_its_outcome() {
    let world = World::with_repository(Place::Home);
    for (call, path, before) in [("here", world.ws.join("a"), "allowed"), ("there", world.outside.join("b"), "asked")] {
        let input = json!({"file_path": path, "content": "x"});
        hook(&world, "PreToolUse", call, "Write", input.clone());
        assert_eq!(status(&world, call), before);
        world.write(&path, "x");
        hook(&world, "PostToolUse", call, "Write", input);
        assert_eq!(status(&world, call), "success");
    }
    assert!(toprope(&world, "log --summary").ok().stdout.contains("Calls: 2, of which 0 denied"));
}
