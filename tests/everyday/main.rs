//! Ordinary work must succeed in the jail as it does outside.

#[path = "../common/mod.rs"]
mod common;

use common::*;

#[test]
fn the_harness_runs_commands_as_an_ordinary_user_on_a_terminal() {
    let world = World::with_repository(Place::Tmp);
    assert_ne!(world.control("id -u").finish().ok().stdout, "0\n");
    let (terminal, mut shell) = Terminal::shell(&world);
    terminal.resize(30, 100);
    shell.send("stty size </dev/tty; exit 3\n");
    shell.expect("30 100");
    shell.finish().exits(3);
}
