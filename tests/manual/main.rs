//! What the binary says about itself: help, completions and man pages.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;

use common::{Place, Run, World};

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
