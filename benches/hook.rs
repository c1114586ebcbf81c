//! A whole `toprope hook` process, with its audit record and its ticket, beside rippy on the same events.
//!
//! `cargo bench --bench hook [-- NAME]` includes `rippy` (the crate `rippy-cli`) if it is on the search path.

#![allow(clippy::unwrap_used, reason = "a failure here should end the benchmark")]

#[path = "../tests/common/mod.rs"]
mod common;
mod measure;

use std::fs::File;

use common::{Place, Run, World, find_program};
use serde_json::json;

const ROUNDS: usize = 500;
/// Of rippy's time.
const TARGET: f64 = 0.5;

/// Both allow each of these.
const LINES: [(&str, &str); 3] = [
    ("one command", "git status"),
    ("pipeline", "grep -rn 'fn parse' src | sort | head -20"),
    ("compound", "ls -la src && git diff --stat; for f in src/*.rs; do wc -l README.md; done"),
];

fn main() {
    let world = World::with_repository(Place::Home);
    world.write("src/lib.rs", "");
    world.toprope(&["init", "claude"]).finish().ok();
    let rippy = world.root.join("bin/rippy");
    // A copy of each, as an installation is: a file that the linker has just written starts more slowly.
    let has_rippy = find_program("rippy").inspect(|installed| _ = world.copy(installed, &rippy)).is_some();
    world.unshare_binary();

    println!("{}\n\n| Line | toprope, ms | rippy, ms | Ratio |\n|---|--:|--:|--:|", measure::machine());
    let mut met = true;
    let tenfold = [LINES[2].1; 10].join("; ");
    for (name, line) in
        LINES.into_iter().chain([("ten compound lines", &*tenfold)]).filter(|(name, _)| measure::is_wanted(name))
    {
        let event = json!({
            "session_id": "s", "prompt_id": "t", "tool_use_id": "c", "cwd": world.ws, "permission_mode": "default",
            "transcript_path": world.home.join(".claude/projects/p/s.jsonl"), "hook_event_name": "PreToolUse",
            "tool_name": "Bash", "tool_input": {"command": line, "description": "d"},
        });
        let event = world.write(world.root.join("event.json"), event.to_string());
        let command = |(program, args): &(&std::path::Path, [&str; 2])| {
            let mut command = world.bare_command(program);
            command.args(args).env("CLAUDE_PROJECT_DIR", &world.ws).stdin(File::open(&event).unwrap());
            command
        };
        let mut contenders = vec![(&*world.binary, ["hook", "claude"])];
        contenders.extend(has_rippy.then_some((&*rippy, ["--mode", "claude"])));
        for contender in &contenders {
            let reply = command(contender).finish().ok().stdout;
            assert!(reply.contains(r#""permissionDecision":"allow""#), "{reply}");
        }
        let times = measure::medians(&contenders, ROUNDS, |contender| {
            let time = measure::time(&mut command(contender));
            // As the launcher would.
            let tickets = world.state.join("tickets").read_dir().unwrap();
            tickets.for_each(|ticket| std::fs::remove_file(ticket.unwrap().path()).unwrap());
            time
        });
        let own = measure::milliseconds(times[0]);
        let Some(&peer) = times.get(1) else {
            println!("| {name} | {own} | {} | |", measure::ABSENT);
            continue;
        };
        let ratio = times[0].div_duration_f64(peer);
        println!("| {name} | {own} | {} | {ratio:.2} |", measure::milliseconds(peer));
        met &= ratio <= TARGET;
    }
    if has_rippy {
        println!("\nThe target, {TARGET} of rippy's time, is {}.", if met { "met" } else { "missed" });
    }
}
