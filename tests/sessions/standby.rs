//! A jail that was built ahead must be the one that the run would have built.

use std::process::Command;

use crate::common::{Outcome, Place, Run, World, eventually};
use crate::support::{GET, SERVE, end, host_server, processes, world};

/// Init's command line is that of the run that it is a copy of.
const WHOSE: &str = "tr '\\0' ' ' </proc/1/cmdline";

fn command(world: &World, options: &[&str], mark: &str) -> Command {
    world.run(&[&["--session", "a"], options].concat(), &["sh", "./script.sh", mark])
}

/// Repeats a run until it gets a waiting jail, and waits until the next is surely built.
fn warm_up(world: &World, options: &[&str]) {
    world.write("script.sh", WHOSE);
    let mut marks = 0..;
    eventually("a jail was waiting", || {
        let mark = format!("mark-{} ", marks.next().unwrap());
        !command(world, options, mark.trim()).finish().ok().stdout.ends_with(&mark)
    });
    std::thread::sleep(std::time::Duration::from_millis(100));
}

fn script(world: &World, options: &[&str], text: &str) -> Outcome {
    world.write("script.sh", text);
    command(world, options, "last").finish()
}

/// Runs a script in a waiting jail. It must be safe to repeat.
fn in_waiting_jail(world: &World, options: &[&str], text: &str) -> String {
    let mut output = None;
    eventually("the script got a waiting jail", || {
        let outcome = script(world, options, &format!("{WHOSE} | grep -q ' last ' && exit 9\n{text}"));
        output = (outcome.code() != 9).then(|| outcome.ok().stdout);
        output.is_some()
    });
    output.unwrap()
}

#[test]
fn it_is_fresh_and_has_the_runs_own_record() {
    for place in Place::ALL {
        let world = world(place);
        warm_up(&world, &[]);
        in_waiting_jail(&world, &[], &format!("touch ~/.left /dev/shm/left; echo changed >README.md; {SERVE}"));
        let call = world.audit().last().unwrap()["toolCallId"].as_str().unwrap().to_owned();
        assert_eq!(
            in_waiting_jail(&world, &[], &format!("! ls ~/.left 2>&- && ! ls /dev/shm/left 2>&- && {GET}")),
            "inside\n"
        );
        end(&world, "a");
        world.toprope(&["undo", &call]).finish().ok();
        assert_eq!(world.read("README.md"), "hi\n");
        eventually("nothing is left", || processes(&world) == 0);
    }
}

#[test]
fn it_has_the_network_of_its_grant_and_no_other_run_gets_it() {
    let (world, port) = (world(Place::Home), host_server());
    let (options, dial) = (["--host-port", &port], format!("python3 net.py get localhost {port}"));
    warm_up(&world, &options);
    assert!(!script(&world, &[], &dial).success());
    assert_eq!(in_waiting_jail(&world, &options, &dial), "host\n");
}

#[test]
fn a_secret_file_that_came_or_was_replaced_since_is_masked() {
    let world = world(Place::Home);
    let secret = "API_KEY=hunter2-FAKE-value\n";
    warm_up(&world, &[]);
    world.write("sub/.env", secret);
    assert_eq!(script(&world, &[], "tail -1 sub/.env").ok().stdout, "API_KEY=toprope-masked\n");

    // The same content, so the same plan, but the mount on the old file is gone.
    for change in ["cp sub/.env new; mv new sub/.env", "cp -r sub other; mv sub ../outside/; mv other sub"] {
        warm_up(&world, &[]);
        world.host(change);
        assert_eq!(script(&world, &[], "tail -1 sub/.env").ok().stdout, "API_KEY=toprope-masked\n");
    }
}

#[test]
fn a_workspace_that_was_replaced_since_is_the_new_one() {
    let world = world(Place::Home);
    warm_up(&world, &[]);
    world.host("cd ..; cp -r ws new; echo new >new/README.md; mv ws old; mv new ws");
    assert_eq!(script(&world, &[], "cat README.md").ok().stdout, "new\n");
}

#[test]
fn the_command_inherits_from_its_own_caller() {
    let world = world(Place::Home);
    warm_up(&world, &[]);
    world.write("script.sh", "echo $(umask) $(ulimit -n) $(nice) $RUST_LOG");
    let run = "toprope run --session a -- sh ./script.sh";
    for before in ["umask 027;", "ulimit -n 99;", "nice -n 3", "RUST_LOG=x"] {
        let expected = world.host(&format!("{before} sh ./script.sh")).stdout;
        assert_eq!(world.host(&format!("{before} {run}")).stdout, expected);
    }
}

#[test]
fn it_has_the_runs_own_streams_and_directory() {
    let world = world(Place::Home);
    warm_up(&world, &[]);
    world.write("script.sh", format!("{WHOSE} | grep -q ' last ' && exit 9; pwd; cat; echo again >>/dev/stdout"));
    world.mkdir(world.ws.join("sub"));
    world.write(world.outside.join("in"), "fed\n");
    let line = "cd sub; toprope run --session a -- sh ../script.sh last <../../outside/in >../../outside/out";
    eventually("the script got a waiting jail", || {
        let outcome = world.command("sh").args(["-c", line]).finish();
        outcome.code() != 9 && outcome.ok().success()
    });
    assert_eq!(world.read(world.outside.join("out")), format!("{}/sub\nfed\nagain\n", world.ws.display()));
}

#[test]
fn a_large_workspace_is_not_searched_again_yet_each_new_secret_file_is_masked() {
    let world = world(Place::Home);
    (0..200).for_each(|number| world.mkdir(format!("tree/{number}")));
    world.write("tree/0/plain", "API_KEY=hunter2-FAKE-value\n");
    let looks_at_tree = || {
        let trace = "strace -o ../outside/trace toprope run --session a true; cat ../outside/trace";
        world.host(trace).stdout.contains("tree/199")
    };
    assert!(looks_at_tree());
    for (change, file) in [
        ("cp tree/0/plain tree/7/.env", "tree/7/.env"),
        ("cp tree/0/plain tree/8/x; mv tree/8/x tree/8/.env.local", "tree/8/.env.local"),
        ("mkdir ../outside/d; cp tree/0/plain ../outside/d/.env; mv ../outside/d tree/new", "tree/new/.env"),
        ("cp tree/0/plain tree/new/.env.test", "tree/new/.env.test"),
        ("rmdir tree/9; mkdir tree/9; cp tree/0/plain tree/9/.env", "tree/9/.env"),
    ] {
        eventually("the holder knows the tree", || !looks_at_tree());
        world.host("touch tree/5/ordinary; rm tree/5/ordinary");
        assert!(!looks_at_tree());
        world.host(change);
        assert_eq!(script(&world, &[], &format!("tail -1 {file}")).ok().stdout, "API_KEY=toprope-masked\n", "{change}");
    }
}

#[test]
fn a_command_runs_once_though_a_jail_that_does_not_suit_was_told_of_it() {
    let world = world(Place::Home);
    // Another plan, a cover that is gone, and no change.
    for change in ["echo API_KEY=hunter2-FAKE-value >.env", "cp .env new; mv new .env", "true"] {
        warm_up(&world, &[]);
        world.host(&format!(": >count; {change}"));
        script(&world, &[], "echo ran >>count; sleep 0.1").ok();
        assert_eq!(world.read("count"), "ran\n", "{change}");
    }
}

#[test]
fn it_starts_a_script_with_no_first_line_on_every_processor_and_reports_one_that_cannot_start() {
    let world = world(Place::Home);
    let allowed = "grep Cpus_allowed: /proc/self/status";
    world.write("plain", format!("{WHOSE} | grep -q ' last ' && exit 9; {allowed}"));
    world.write("broken", "#!/no/such/interpreter\n");
    world.host("chmod +x plain broken");
    warm_up(&world, &[]);
    assert_eq!(world.run(&["--session", "a"], &["./broken"]).finish().code(), 127);
    eventually("the script got a waiting jail", || {
        let outcome = world.run(&["--session", "a"], &["./plain", "last"]).finish();
        let is_ahead = outcome.code() != 9;
        assert!(!is_ahead || outcome.ok().stdout == world.host(allowed).stdout);
        is_ahead
    });
}
