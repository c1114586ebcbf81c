//! Interactive use, from a shell with job control.

use std::time::Duration;

use crate::common::{Place, Running, Terminal, World, eventually};

/// Starts `program` under toprope from an interactive shell, and waits for it to print `ready`.
fn start(world: &World, program: &str) -> (Terminal, Running) {
    world
        .write_program("program", format!("#!/usr/bin/env python3\nimport curses, os, signal, sys, time\n{program}\n"));
    let (terminal, mut shell) = Terminal::shell(world);
    shell.send("toprope run -- ./program\n");
    shell.expect("ready");
    (terminal, shell)
}

#[track_caller]
fn expect_status(shell: &mut Running, status: i32) {
    shell.expect("prompt> ");
    shell.send("echo status=$?.\n");
    shell.expect(&format!("status={status}."));
}

#[test]
fn the_command_has_a_terminal() {
    let world = World::new(Place::Home);
    let program = "print('ready', all(map(os.isatty, range(3))), os.path.exists(os.ttyname(0)))
print('got', open('/dev/tty').readline().upper(), file=open('/dev/tty', 'w'))";
    let (_terminal, mut shell) = start(&world, program);
    shell.expect("True True");
    shell.send("typed\n");
    shell.expect("got TYPED");
    expect_status(&mut shell, 0);
}

#[test]
fn ctrl_c_interrupts() {
    let world = World::new(Place::Home);
    let (_terminal, mut shell) = start(&world, "signal.signal(2, signal.SIG_DFL); print('ready'); time.sleep(90)");
    shell.send("\x03");
    expect_status(&mut shell, 130);
}

#[test]
fn ctrl_c_arrives_once_and_can_be_survived() {
    let world = World::new(Place::Home);
    let program = "signal.pthread_sigmask(signal.SIG_BLOCK, [2]); print('ready'); signal.sigwait([2])
print('again:', signal.sigtimedwait([2], 0.3))";
    let (_terminal, mut shell) = start(&world, program);
    shell.send("\x03");
    shell.expect("again: None");
    expect_status(&mut shell, 0);
}

#[test]
fn ctrl_z_stops_and_fg_resumes() {
    let world = World::new(Place::Home);
    let program = "ticks = open('ticks', 'w'); print('ready')
while not os.path.exists('enough'): print(file=ticks, flush=True); time.sleep(0.01)
print('got', input().upper())";
    let (_terminal, mut shell) = start(&world, program);
    shell.send("\x1a");
    shell.expect("Stopped");
    eventually("the command stands still", || {
        let before = world.read("ticks");
        std::thread::sleep(Duration::from_millis(200));
        world.read("ticks") == before
    });
    shell.send("touch enough; fg\n");
    shell.expect("toprope run");
    shell.send("back\n");
    shell.expect("got BACK");
    expect_status(&mut shell, 0);
}

#[test]
fn a_resize_is_seen() {
    let world = World::new(Place::Home);
    let program = "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH]); print('ready', *os.get_terminal_size())
signal.sigwait([signal.SIGWINCH]); print('now', *os.get_terminal_size())";
    let (terminal, mut shell) = start(&world, program);
    shell.expect("80 24");
    terminal.resize(40, 120);
    shell.expect("now 120 40");
}

#[test]
fn a_full_screen_program_gets_single_keys_and_the_modes_come_back() {
    let world = World::new(Place::Home);
    let modes = Terminal::shell(&world).0.modes();
    let program = "def main(screen): screen.addstr(5, 5, 'ready'); return screen.getkey()
print('key', curses.wrapper(main))";
    let (terminal, mut shell) = start(&world, program);
    assert_ne!(terminal.modes(), modes);
    shell.send("\x1bOA");
    shell.expect("key KEY_UP");
    expect_status(&mut shell, 0);
    assert_eq!(terminal.modes(), modes);
}

#[test]
fn the_modes_come_back_when_a_limit_ends_a_raw_program() {
    let world = World::new(Place::Home);
    // No shell with job control, which would restore them itself.
    let line = "stty -g; toprope run --timeout 1s -- sh -c 'stty raw -echo; sleep 90' 2>/dev/null; stty -g";
    let outcome = Terminal::start(&world, &["sh", "-c", line]).1.finish().ok();
    let modes: Vec<_> = outcome.stdout.split_whitespace().collect();
    assert!(modes.len() == 2 && modes[0] == modes[1], "{outcome}");
}

#[test]
fn an_interactive_shell_has_job_control_inside() {
    let world = World::new(Place::Home);
    let (_terminal, mut shell) = Terminal::shell(&world);
    shell.send("toprope run -- env PS1=in'side> ' bash --norc --noediting -i\n");
    shell.expect("inside> ");
    shell.send("sh -c 'echo a$((1+1)); exec sleep 90'\n");
    shell.expect("a2");
    shell.send("\x1a");
    shell.expect("Stopped");
    shell.expect("inside> ");
    shell.send("kill -9 %1; exec sh -c 'exit 5'\n");
    expect_status(&mut shell, 5);
}
