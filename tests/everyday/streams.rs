//! Pipes, exit status and signals.

use std::process::Stdio;

use rustix::process::Signal;

use crate::common::{Place, Run, World};

#[test]
fn the_three_streams_stay_apart_and_exact() {
    let world = World::new(Place::Home);
    let outcome = world.host(r"printf 'a\0b' | toprope run -- sh -c 'cat; echo err >&2'");
    assert_eq!([outcome.stdout, outcome.stderr], ["a\0b", "err\n"]);
    assert_eq!(world.host("head -c 20000000 /dev/zero | toprope run -- cat | wc -c").stdout.trim(), "20000000");
}

#[test]
fn output_arrives_while_the_command_runs() {
    let world = World::new(Place::Home);
    let mut running = world.run(&[], &["cat"]).stdin(Stdio::piped()).start();
    running.send("one\n");
    running.expect("one\n");
    running.finish().ok().quiet();
}

#[test]
fn a_closed_pipe_ends_the_writer() {
    let world = World::new(Place::Home);
    let outcome = world.host("{ toprope run -- yes || echo $? >status; } | head -1").quiet();
    assert_eq!([outcome.stdout, world.read("status")], ["y\n", "141\n"]);
}

#[test]
fn dev_stdout_works_wherever_output_goes() {
    for place in Place::ALL {
        let world = World::new(place);
        world.write_program("say", "#!/bin/sh\necho out >/dev/stdout; echo err >>/dev/stderr\n");
        world.host("toprope run -- ./say >../outside/out 2>../outside/err").quiet();
        assert_eq!([world.read("../outside/out"), world.read("../outside/err")], ["out\n", "err\n"]);
        world.host(
            "toprope run -c 'echo line >/dev/stdout; echo more >>/dev/stderr' >../outside/line 2>>../outside/line",
        );
        assert_eq!(world.read("../outside/line"), "line\nmore\n");
        assert_eq!(world.host("toprope run -- ./say 2>/dev/null | cat").stdout, "out\n");
        assert_eq!(world.host("toprope run -- cat /dev/stdin <../outside/out").stdout, "out\n");
    }
}

#[test]
fn closed_standard_streams_are_no_trouble() {
    let world = World::new(Place::Home);
    world.host("toprope run -- touch made <&- >&- 2>&-");
    assert!(world.exists("made"));
}

#[test]
fn arguments_arrive_unchanged() {
    let world = World::new(Place::Home);
    let outcome = world.run(&[], &["printf", "[%s]", "", "a b", "$HOME", "--help", "é\n"]).finish().ok();
    assert_eq!(outcome.stdout, "[][a b][$HOME][--help][é\n]");
    assert_eq!(world.toprope(&["run", "-c", "echo a | tr a b >f && cat f"]).finish().ok().quiet().stdout, "b\n");
}

#[test]
fn the_exit_status_passes_through() {
    let world = World::new(Place::Home);
    for (script, code) in
        [("exit 0", 0), ("exit 1", 1), ("exit 255", 255), ("kill -TERM $$", 143), ("kill -KILL $$", 137)]
    {
        world.jailed(&[], script).finish().exits(code).quiet();
    }
    world.run(&[], &["no-such-program"]).finish().exits(127).says(&["no-such-program"]);
    world.toprope(&["run"]).finish().exits(2);
}

#[test]
fn signals_reach_the_command() {
    let world = World::new(Place::Home);
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2] {
        let script =
            format!("trap 'echo caught; exit 7' {}; echo ready; while :; do sleep 0.05; done", signal.as_raw());
        let mut running = world.jailed(&[], &script).start();
        running.expect("ready");
        running.signal(signal);
        assert_eq!(running.finish().exits(7).stdout, "ready\ncaught\n");
    }
}

#[test]
fn the_command_starts_with_no_signal_blocked_or_ignored() {
    let world = World::new(Place::Home);
    let argv = ["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"];
    let plain = world.command("env").args(argv).finish().ok();
    // glibc's posix_spawn leaves its own two signals ignored, which no program can use.
    let sets = |status: &str| -> Vec<_> {
        status.lines().map(|line| u64::from_str_radix(&line[8..], 16).unwrap() & !(0b11 << 31)).collect()
    };
    assert_eq!(sets(&world.run(&[], &argv).finish().ok().stdout), sets(&plain.stdout));
}

#[test]
fn runs_in_one_workspace_can_overlap() {
    let world = World::with_repository(Place::Home);
    let runs: Vec<_> = (0..8).map(|n| world.run(&[], &["touch", &format!("f{n}")]).start()).collect();
    for (n, running) in runs.into_iter().enumerate() {
        running.finish().ok().quiet();
        assert!(world.exists(format!("f{n}")));
    }
}
