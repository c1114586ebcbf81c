//! The jail without namespaces: that it is chosen, what is particular to it, and what it lacks.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::common::{Run, eventually};
use crate::{Machine, WITHOUT_NAMESPACES, world};

#[test]
fn it_is_chosen_silently_contains_and_is_recorded() {
    for machine in WITHOUT_NAMESPACES {
        let world = world();
        world.write(".env", "API_KEY=hunter2\n");
        let note = world.write(world.home.join("note"), "hunter2\n");
        let script = format!("cat .env {} 2>/dev/null; echo new >README.md", note.display());
        assert!(world.control(&script).finish().ok().stdout.contains("hunter2"));
        world.write("README.md", "old\n");
        let printed = machine.jailed(&world, "", &script).finish().ok().quiet().stdout;
        assert!(printed.ends_with("API_KEY=toprope-masked\n") && !printed.contains("hunter2"), "{printed}");
        assert_eq!(world.audit()[1]["namespaces"], false, "{machine:?}");
        assert_eq!(world.read("README.md"), "new\n");
        machine.sh(&world, "toprope undo").finish().ok();
        assert_eq!(world.read("README.md"), "old\n");
    }
}

#[test]
fn it_is_not_chosen_where_namespaces_work() {
    let world = world();
    world.jailed(&[], "true").finish().ok();
    assert!(world.audit()[1].get("namespaces").is_none());
}

#[test]
fn a_stronger_boundary_does_not_step_down_to_it() {
    let world = world();
    Machine::Docker.jailed(&world, "--boundary microvm", "touch ran").finish().exits(125).says(&["microvm"]);
    assert!(!world.exists("ran"));
}

#[test]
fn it_lacks_a_dry_run() {
    let world = world();
    Machine::NoNamespaces.jailed(&world, "--dry-run", "touch ran").finish().exits(125).says(&["dry run", "namespaces"]);
    assert!(!world.exists("ran"));
}

#[test]
fn it_lacks_private_port_numbers_and_serves_only_the_loopback() {
    let (world, taken) = (world(), TcpListener::bind("127.0.0.1:0").unwrap());
    let bind =
        format!("python3 -c 'import socket; socket.socket().bind((\"\", {}))'", taken.local_addr().unwrap().port());
    world.jailed(&[], &bind).finish().ok();
    assert!(Machine::NoNamespaces.jailed(&world, "", &bind).finish().exits(1).stderr.contains("in use"));

    let device = "python3 -c 'import socket; s = socket.socket(); s.listen(); print(s.getsockopt(1, socket.SO_BINDTODEVICE, 16))'";
    assert_eq!(world.control(device).finish().ok().stdout, "b''\n");
    assert_eq!(Machine::Docker.jailed(&world, "", device).finish().ok().stdout, "b'lo\\x00'\n");
}

#[test]
fn a_command_that_outlives_all_of_toprope_stays_confined() {
    let world = world();
    let script = format!(
        "echo $PPID; read go; for f in late {}/late; do echo >$f || echo refused; done",
        world.outside.display()
    );
    let mut running =
        Machine::Docker.jailed(&world, "", &format!("echo $PPID >parent; {script}")).stdin(Stdio::piped()).start();
    running.expect("\n");
    kill_process(Pid::from_raw(world.read("parent").trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    running.send("\n");
    assert_eq!(running.finish().exits(125).stdout.matches("refused").count(), 2);
    assert!(!world.exists("late") && !world.exists("../outside/late"));
}

#[test]
fn what_it_makes_in_the_hosts_tmp_goes_with_the_run() {
    let world = world();
    let name = format!("/tmp/{}", world.root.file_name().unwrap().display());
    let script =
        format!("set -e; mkdir {name}; cp /bin/true {name}; {name}/true; touch $TMPDIR/f ~/.f; echo $TMPDIR $HOME");
    let places = Machine::NoNamespaces.jailed(&world, "", &script).finish().ok().quiet().stdout;
    assert!(places.split_whitespace().chain([name.as_str()]).all(|place| !world.exists(place)), "{places}");

    // The user's next `>/tmp/NAME` would write through it.
    Machine::NoNamespaces
        .jailed(&world, "", &format!("ln -s ~/.bashrc {name}"))
        .finish()
        .exits(1)
        .says(&[&name, "link"]);
    let reserved = format!("/tmp/tmux-{}", world.root.file_name().unwrap().display());
    Machine::NoNamespaces.jailed(&world, "", &format!("mkdir {reserved}")).finish().exits(1).says(&[&reserved]);
}

#[test]
fn a_granted_file_is_changed_under_its_name_in_the_private_home() {
    let world = world();
    let [edited, gone] = ["edited", "gone"].map(|name| world.write(world.home.join(name), "old\n"));
    let script = "sed -i s/old/new/ ~/edited && rm ~/gone";
    Machine::NoNamespaces.jailed(&world, "--write ~/edited --write ~/gone", script).finish().ok().quiet();
    assert!(world.read(edited) == "new\n" && !world.exists(gone));
}

#[test]
fn a_session_keeps_its_servers_and_temporary_files_to_itself() {
    for machine in WITHOUT_NAMESPACES {
        let world = world();
        let log = format!("/tmp/{}.log", world.root.file_name().unwrap().display());
        let serve = "import http.server as h; s = h.HTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler)
print(s.server_port, file=open('port', 'w'), flush=True); print('serving', flush=True); s.serve_forever()";
        world.write("serve.py", serve);
        world.write("start", format!("python3 serve.py >{log} 2>&1 & until test -s {log}; do sleep 0.02; done"));
        let fetch = "import urllib.request as u; print(u.urlopen(f'http://127.0.0.1:{int(open(\"port\").read())}/README.md').read())";
        world.write("fetch.py", fetch);
        world.write("look", format!("head -1 {log}; python3 fetch.py"));
        let script = "toprope run --session a -- sh start; toprope run --session a -- sh look
            toprope run --session b -- sh look 2>/dev/null || echo apart; toprope session end b >&2; toprope session end a >&2";
        assert_eq!(machine.sh(&world, script).finish().ok().stdout, "serving\nb'hi\\n'\napart\n", "{machine:?}");
        eventually("the session's files are gone", || !world.exists(&log));
        world.command("python3").arg("fetch.py").finish().exits(1);
    }
}

#[test]
fn a_project_with_a_masked_file_is_copied_whole() {
    for machine in WITHOUT_NAMESPACES {
        let world = world();
        let secret = world.write("app/.env", "API_KEY=hunter2\n");
        std::fs::set_permissions(secret, PermissionsExt::from_mode(0o640)).unwrap();
        let script = "set -e; cp -r app $TMPDIR/a; cp -rp app $TMPDIR/b; tar c app | tar x -C $TMPDIR
            cd $TMPDIR; cat a/.env b/.env app/.env | grep -c '^API_KEY=toprope-masked$'; stat -c %a b/.env";
        assert_eq!(machine.jailed(&world, "", script).finish().ok().quiet().stdout, "3\n640\n", "{machine:?}");
    }
}

#[test]
fn a_tracked_secret_files_edits_stay_out_of_a_commit_and_git_outside_still_sees_them() {
    let copy_size = {
        let world = world();
        world.write(".env.test", "TOKEN=hunter2\n");
        Machine::Docker.jailed(&world, "", "cat .env.test").finish().ok().stdout.len()
    };
    // The second is as long as its masked copy.
    for secret in ["hunter2".into(), "x".repeat(copy_size - "TOKEN=\n".len())] {
        let world = world();
        world.host(&format!("echo TOKEN=fake >.env.test; git add .; git commit -qm 2; echo TOKEN={secret} >.env.test"));
        world.host("touch -d yesterday .env.test b");
        let script = "set -e; git add -A; git commit -qm all; echo more >b; git stash -q; git stash pop -q";
        Machine::Docker.jailed(&world, "", script).finish().ok().quiet();
        let state = world.host("git log -1 --format=%s; git show HEAD:.env.test; git status --short -uno").stdout;
        assert_eq!(state, "all\nTOKEN=fake\n M .env.test\n M b\n");
        assert_eq!(world.read(".env.test"), format!("TOKEN={secret}\n"));
    }
}

#[test]
fn taking_the_name_of_a_deleted_temporary_file_does_not_open_it() {
    let world = world();
    let name = format!("/tmp/{}", world.root.file_name().unwrap().display());
    let probe = format!(
        "import os
def again(handle):
    try: return open(f'/proc/self/fd/{{handle}}').read()
    except OSError: return 'closed'
hosts = os.open('{name}', os.O_PATH)
print('held', flush=True); input()
with open('{name}', 'w') as file: file.write('own')
own = os.open('{name}', os.O_PATH)
print(again(hosts)); os.remove('{name}'); print(again(own))"
    );
    world.write("probe.py", probe);
    world.control(&format!("echo hunter2 >{name}")).finish().ok();
    let mut running = Machine::Docker.jailed(&world, "", "python3 probe.py").stdin(Stdio::piped()).start();
    running.expect("held\n");
    std::fs::remove_file(&name).unwrap();
    running.send("\n");
    assert_eq!(running.finish().ok().stdout, "held\nclosed\nown\n");
}
