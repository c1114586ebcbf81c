//! What a run with the network puts in a package cache is there for its workspace, and nowhere else.

use std::process::Stdio;

use crate::common::{Place, Run, World};

const ONLINE: &[&str] = &["--net", "https://pkg.example.test"];
const LIST: &str = "cd ~ && find .cache/pip go/pkg/mod -type f 2>/dev/null | sort | xargs -r grep -H ''";

fn sh(world: &World, options: &[&str], script: &str) -> String {
    world.jailed(options, script).finish().ok().quiet().stdout
}

/// The host has one of the two caches.
fn world() -> World {
    let world = World::new(Place::Home);
    world.host("mkdir -p ~/.cache/pip/d; cd ~/.cache/pip; echo host >a; echo host >b; echo host >d/c");
    world
}

#[test]
fn downloads_stay_for_the_workspace_and_reach_nothing_else() {
    let world = world();
    let hosts = world.host(LIST).stdout;
    sh(&world, &[], "echo offline >~/.cache/pip/lost");
    sh(&world, &[ONLINE, &["--dry-run"]].concat(), "echo dry >~/.cache/pip/lost; echo >changed");
    assert!(!world.exists(world.state.join("caches")));

    let first = "cd ~/.cache/pip; echo 1 >a; rm b; echo 1 >gone; mkdir -p ~/go/pkg/mod/m; cd ~/go/pkg/mod; echo 1 >m/f; chmod 555 m";
    sh(&world, ONLINE, first);
    let second =
        "cd ~/.cache/pip; rm -r d gone; mkdir d; echo 2 >d/e; cd ~/go/pkg/mod; chmod 755 m; echo 2 >m/g; chmod 555 m";
    sh(&world, ONLINE, second);
    let kept = ".cache/pip/a:1\n.cache/pip/d/e:2\ngo/pkg/mod/m/f:1\ngo/pkg/mod/m/g:2\n";
    assert_eq!(sh(&world, &[], LIST), kept);
    assert_eq!(sh(&world, &[], "ls ~/.cache/pip; stat -c %a ~/go/pkg/mod/m"), "a\nd\n555\n");

    assert_eq!(world.host(LIST).stdout, hosts);
    world.write(world.outside.join("list"), LIST);
    assert_eq!(world.run(&[], &["sh", "list"]).current_dir(&world.outside).finish().ok().stdout, hosts);
}

#[test]
fn a_link_in_a_cache_is_kept_and_not_followed() {
    let world = world();
    world.write(world.outside.join("d/own"), "mine");
    let outside = world.outside.join("d").display().to_string();
    sh(&world, ONLINE, &format!("ln -s {outside} ~/.cache/pip/link; mkdir -p ~/go; ln -s {outside} ~/go/pkg"));
    assert_eq!(sh(&world, &[], "readlink ~/.cache/pip/link"), format!("{outside}\n"));
    sh(&world, ONLINE, "cd ~/.cache/pip; rm link; mkdir link; echo theirs >link/own");
    assert_eq!(sh(&world, &[], "cat ~/.cache/pip/link/own"), "theirs\n");
    assert_eq!(world.read(world.outside.join("d/own")), "mine");
}

#[test]
fn runs_that_overlap_each_keep_their_own() {
    let world = world();
    sh(&world, ONLINE, "echo 0 >~/.cache/pip/zero");
    world.write("long", "echo 1 >~/.cache/pip/long; echo ready; read line; cat ~/.cache/pip/zero");
    let mut long = world.run(ONLINE, &["sh", "long"]).stdin(Stdio::piped()).start();
    long.expect("ready");
    for name in ["one", "two"] {
        sh(&world, ONLINE, &format!("echo 1 >~/.cache/pip/{name}"));
    }
    assert_eq!(long.finish().ok().stdout, "ready\n0\n");
    assert_eq!(sh(&world, &[], "cd ~/.cache/pip; cat zero long one two"), "0\n1\n1\n1\n");
    assert_eq!(world.host("ls ~/.local/state/toprope/caches/1/*").stdout.lines().count(), 1);
}
