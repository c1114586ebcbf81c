//! Ordinary work must succeed in the jail as it does outside, with nothing said by toprope.
//!
//! Tools that a fresh machine lacks are tested in `tests/projects`.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;

mod explanations;
mod git;
mod limits;
mod programs;
mod streams;
mod terminal;
mod tools;

use common::{Place, Run, World};

/// Runs `script` in a repository, after `set_up` on the host: once outside the jail, and inside at each place.
/// It must succeed and print the same each time, and `check` must then succeed on the host.
#[track_caller]
fn works(set_up: &str, script: &str, check: &str) {
    let attempt = |place, jailed| {
        let world = World::with_repository(place);
        world.host(&format!("mkdir -p .git/info; echo script.sh >.git/info/exclude\n{set_up}"));
        let script = format!("set -e\n{script}");
        let outcome = if jailed { world.jailed(&[], &script) } else { world.control(&script) }.finish().ok().quiet();
        world.host(check);
        outcome.stdout
    };
    let outside = attempt(Place::Home, false);
    common::places().iter().for_each(|&place| assert_eq!(attempt(place, true), outside));
}

/// A shell command that runs `program`, less the indentation of its first line.
fn python(program: &str) -> String {
    let program = program.trim_start_matches('\n');
    let indent = &program[..program.len() - program.trim_start().len()];
    let lines: Vec<_> = program.lines().map(|line| line.strip_prefix(indent).unwrap_or(line)).collect();
    format!("cat >program.py <<'END'\n{}\nEND\npython3 program.py", lines.join("\n"))
}
