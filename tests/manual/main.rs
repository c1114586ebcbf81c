//! What the binary says about itself: help, completions, man pages and colour, and the manual beside it.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;
mod pages;

use common::{Place, Run, Terminal, World};

#[test]
fn bash_completes_commands_and_their_options() {
    let world = World::new(Place::Home);
    let complete = |words: &str| {
        let script =
            "source <(toprope completions bash); COMP_WORDS=(toprope $1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _toprope toprope \"${COMP_WORDS[-1]}\" \"${COMP_WORDS[-2]}\"; echo ${COMPREPLY[@]}";
        world.command("bash").args(["-c", script, "bash", words]).finish().ok().stdout
    };
    assert_eq!([complete("und"), complete("run --dry")], ["undo\n", "--dry-run\n"]);
}

#[test]
fn each_command_has_a_man_page() {
    let world = World::new(Place::Home);
    world.toprope(&["man", "pages"]).finish().ok().quiet();
    assert_eq!(world.toprope(&["man"]).finish().ok().stdout.lines().find(|line| *line == ".SH NAME"), Some(".SH NAME"));
    assert!(world.read("pages/toprope-run.1").contains(r"\-\-dry\-run"));
    assert!(world.exists("pages/toprope-policy-show.1"));
    world.toprope(&["man", "pages/toprope.1"]).finish().exits(2).says(&["pages/toprope.1"]);
}

#[test]
fn colour_needs_a_terminal_and_gives_way_to_no_color() {
    let world = World::with_repository(Place::Home);
    world.jailed(&[], "echo there >>README.md; echo held >.envrc").finish().ok();
    let is_coloured = |line: &str, at_terminal: bool| {
        let line = format!("{line} 2>&1; echo ended");
        if !at_terminal {
            return world.host(&format!("set +e; {line}")).stdout.contains('\x1b');
        }
        let (_terminal, mut shown) = Terminal::start(&world, &["sh", "-c", &line]);
        shown.expect("ended");
        shown.finish().stdout.contains('\x1b')
    };
    for command in ["diff", "run --dry-run touch new", "approvals", "--help", "run --no-such-option"] {
        let ways = [("", true), ("", false), ("NO_COLOR=1", true)];
        let found =
            ways.map(|(variable, at_terminal)| is_coloured(&format!("{variable} toprope {command}"), at_terminal));
        assert_eq!(found, [true, false, false], "{command}");
    }
    for command in ["log", "doctor", "init claude --dry-run", "check true", "policy test --policy README.md"] {
        assert!(!is_coloured(&format!("NO_COLOR=1 toprope {command}"), true), "{command}");
    }
}

#[test]
fn a_new_users_slips_get_plain_answers() {
    let world = World::with_repository(Place::Home);
    world.toprope(&["check", "git push"]).finish().exits(2).says(&["-c"]);
    world.toprope(&["check", "-c", "git push"]).finish().exits(3);
    world.write_program("my tool", "#!/bin/sh\n");
    world.toprope(&["check", "./my tool"]).finish().ok();
    world.toprope(&["trust"]).finish().exits(2).says(&["no such file"]);
    world.toprope(&["verify", "tests"]).finish().exits(2).says(&["no contracts"]);
    world.write(
        world.config.join("policy.toml"),
        "[tools.ship]\ndescription = 'Ship'\nargv = ['true']\nexternal = true",
    );
    assert_eq!(world.toprope(&["call"]).finish().ok().stdout, "ship  Ship (needs --key)\n");
}
