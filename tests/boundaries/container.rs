//! What is the container's own.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::common::{Place, Run, SYSTEM_PATH, World};
use crate::{prepared, world};

const SURVEY: &str = "cat /etc/test-root; id -un; grep -E 'CapEff|NoNewPrivs' /proc/self/status | tr -d '\\t'
    touch /usr/x /x 2>/dev/null || echo read-only; find /run /var -type s; ls -A ~/.cargo 2>/dev/null
    echo x >/tmp/x && df -k --output=size /tmp | tail -1 | tr -d ' '";
const SURVEYED: &str = "made for the tests\nnobody\nCapEff:0000000000000000\nNoNewPrivs:1\nread-only\n65536\n";

#[test]
fn it_has_its_own_root_and_no_privileges() {
    let world = world("container");
    world.write(world.home.join(".cargo/bin/tool"), "");
    assert_eq!(world.jailed(&["--memory", "64MiB"], SURVEY).finish().ok().stdout, SURVEYED);
}

#[test]
fn programs_are_the_images() {
    let world = world("container");
    world.write_program(world.root.join("bin/host-only"), "#!/bin/sh\n");
    world.run(&[], &["host-only"]).finish().exits(127).says(&["not in the container"]);
    assert_eq!(world.run(&[], &["image-only"]).finish().ok().stdout, "from the image\n");
}

#[test]
fn an_engine_that_never_ends_does_not_hold_up_the_run() {
    let world = world("container");
    let engine = world.root.join("bin/slow-podman");
    world.write_program(&engine, "#!/bin/sh\npodman \"$@\"\ncase \" $* \" in *' run '*) exec sleep 900;; esac\n");
    let policy = crate::policy("container", "").replace("\"podman\"", &format!("{engine:?}"));
    assert!(policy.contains("slow-podman"));
    world.write(world.config.join("policy.toml"), policy);
    world.jailed(&[], "exit 7").finish().exits(7);
}

#[test]
fn a_root_that_would_show_the_users_files_is_refused() {
    let world = World::new(Place::Home);
    for root in ["/", "~", "~/.ssh", "."] {
        world.mkdir(world.home.join(".ssh"));
        world.write(world.config.join("policy.toml"), format!("boundary.root = '{root}'"));
        world.run(&["--boundary", "container"], &["true"]).finish().exits(125).says(&["your own files"]);
    }
}

/// Needs root, as `tests/boundaries/run` does. An image is imported, since none can be pulled.
#[test]
fn root_runs_a_pinned_image_as_another_user_and_undo_keeps_owners() {
    let dir = tempfile::tempdir_in("/var/tmp").unwrap();
    let run = |script: &str| {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(dir.path()).env_clear().env("PATH", SYSTEM_PATH);
        command.env("HOME", dir.path().join("home")).env("TOPROPE", crate::common::built()).finish()
    };
    let place = dir.path().display();
    let engine =
        format!("{} --root={place}/store --runroot={place}/run", prepared("engine").replace(['[', ']', '"', ','], ""));
    let tar =
        format!("tar -cC {} usr/bin/dash usr/bin/id usr/lib64 lib64 lib usr/lib/x86_64-linux-gnu", prepared("root"));
    let kept = "--exclude='*.a' --exclude=gconv --exclude='*perl*' --exclude='*san.so*' --exclude='libicu*'";
    run(&format!(
        "mkdir -p ws home/.config/toprope; echo old >ws/old; {} | {engine} import -q - localhost/small",
        tar.replace("-cC", &format!("{kept} -cC"))
    ))
    .ok();
    let digest = run(&format!("{engine} images --format '{{{{.Digest}}}}'")).ok().stdout;
    let under = |digest: &str| {
        let engine: Vec<_> = engine.split(' ').collect();
        let keys = format!("[boundary]\nengine = {engine:?}\nimage = 'localhost/small@{}'", digest.trim());
        std::fs::write(dir.path().join("home/.config/toprope/policy.toml"), keys).unwrap();
        run("cd ws; $TOPROPE run --boundary container -- dash -c 'id -u; echo new >old'")
    };
    under(&format!("sha256:{}", "0".repeat(64))).exits(125).says(&["cannot start a container"]);
    assert_eq!(under(&digest).ok().quiet().stdout, "1000\n");
    assert_eq!(run("cd ws; cat old; $TOPROPE undo >&2; cat old").ok().stdout, "new\nold\n");
    assert_eq!(dir.path().join("ws/old").metadata().unwrap().uid(), 0);
    assert_eq!(run(&format!("{engine} ps -aq")).ok().stdout, "");
}

#[test]
fn an_mcp_server_that_ignores_the_end_of_its_input_is_killed() {
    let world = world("container");
    world.host("toprope mcp -- sleep 600 </dev/null");
    let last = world.audit().pop().unwrap();
    assert!(last["boundary"] == "container" && last["errorCode"] == "signal_9", "{last}");
}
