//! Nothing outlives a run, and a run leaves nothing of its own behind.

use std::fs;
use std::process::Stdio;

use rustix::process::Signal;

use crate::common::{Place, Run, World, eventually};

/// A daemon that holds a lock for as long as it lives, and ends by itself once the world is gone.
const DAEMON: &str = r#"
    setsid flock lock sh -c 'trap "" HUP INT TERM; touch locked; while test -e locked; do sleep 0.1; done' >/dev/null 2>&1 &
    until test -e locked; do sleep 0.01; done; echo started"#;

/// The processes beneath `pid`.
pub fn descendants(pid: i32) -> Vec<i32> {
    let parent = |entry: fs::DirEntry| {
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse::<i32>().ok()?;
        Some((entry.file_name().to_str()?.parse::<i32>().ok()?, parent))
    };
    let children = fs::read_dir("/proc").unwrap().flatten().filter_map(parent).filter(|&(_, parent)| parent == pid);
    children.flat_map(|(child, _)| descendants(child).into_iter().chain([child])).collect()
}

fn daemon_lives(world: &World) -> bool {
    fs::File::open(world.ws.join("lock")).unwrap().try_lock().is_err()
}

#[test]
fn a_daemon_outlives_a_plain_command() {
    let world = World::new(Place::Home);
    world.control(DAEMON).finish().ok();
    assert!(daemon_lives(&world));
}

#[test]
fn a_daemon_ends_with_the_command() {
    for place in Place::ALL {
        let world = World::new(place);
        world.jailed(&[], DAEMON).finish().ok();
        eventually("the daemon ends", || !daemon_lives(&world));
    }
}

#[test]
fn a_run_works_when_its_process_group_is_outside_the_pid_namespace() {
    let world = World::new(Place::Home);
    let mut command = world.command("unshare");
    command.args("--map-current-user --pid --fork --mount-proc toprope run -- echo ran".split(' '));
    assert_eq!(command.finish().ok().stdout, "ran\n");
}

#[test]
fn a_daemon_ends_when_toprope_is_interrupted_or_killed() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL] {
        let world = World::new(Place::Home);
        let mut running = world.jailed(&[], &format!("{DAEMON}; wait")).start();
        running.expect("started");
        assert!(daemon_lives(&world));
        running.signal(signal);
        running.finish().exits(128 + signal.as_raw());
        eventually("the daemon ends", || !daemon_lives(&world));
    }
}

#[test]
fn no_descendant_holds_the_output_after_a_time_limit() {
    let world = World::new(Place::Home);
    world.jailed(&["--timeout", "1s"], "setsid sleep 90 & wait").finish().exits(124);
}

#[test]
fn no_placeholder_appears_in_the_workspace() {
    for place in Place::ALL {
        let world = World::with_repository(place);
        let mut command = world.jailed(&[], "git add . && git status --porcelain && echo started && read wait");
        let listing = || world.host("find . ../outside -path ./.git/objects -prune -o -print | sort").stdout;
        let before = listing();
        let mut running = command.stdin(Stdio::piped()).start();
        running.expect("started");
        assert_eq!(listing(), before);
        running.signal(Signal::KILL);
        assert_eq!(running.finish().stdout, "A  script.sh\nstarted\n");
        assert_eq!(listing(), before);
    }
}

#[test]
fn temporary_files_are_private_to_one_run() {
    let world = World::new(Place::Home);
    let name = world.root.file_name().unwrap().to_str().unwrap();
    for dir in ["/tmp", "/var/tmp", "/dev/shm"] {
        let file = format!("{dir}/{name}-file");
        world.jailed(&[], &format!("echo x >{file} && test -e {file}")).finish().ok();
        assert!(!world.exists(&file));
        world.host(&format!("touch {file}"));
        let seen = world.jailed(&[], &format!("test -e {file}")).finish();
        fs::remove_file(&file).unwrap();
        seen.exits(1);
    }
}
