//! Git over SSH. The host's `ssh` is a stand-in that needs the user's key, and serves a repository beside the workspace.

use crate::common::Run;
use crate::support::*;

const HOST: &[&str] = &["--net", "ssh://code.example.test"];

const SSH: &str = r#"#!/bin/sh
echo "$*" >>~/calls
grep -q PRIVATE ~/.ssh/id || { echo 'Permission denied (publickey).' >&2; exit 255; }
for last; do :; done
cd ~/code/outside && exec sh -c "$last""#;

fn desk() -> Desk {
    let desk = Desk::new("");
    desk.write_program(desk.root.join("bin/ssh"), SSH);
    desk.write(desk.home.join(".ssh/id"), "PRIVATE");
    desk.host(
        "git clone -q . ../outside/work; cd ../outside/work; head -c 3000000 /dev/urandom >big; git add .; git commit -qm big
         git clone -q --bare . ../app.git; cd ../../ws; git remote add origin git@code.example.test:app.git",
    );
    desk
}

fn served(desk: &Desk) -> String {
    desk.host("git -C ../outside/app.git log --format=%s main").stdout
}

#[test]
fn a_granted_host_is_fetched_from_without_a_readable_key() {
    let desk = desk();
    desk.run(&[], &["git", "fetch"]).finish().exits(126).says(&["ssh://code.example.test", "--net"]);
    let outcome = desk.jailed(HOST, "git pull -q --ff-only origin main && ! cat ~/.ssh/id").finish().ok();
    assert!(desk.exists("big") && !outcome.stdout.contains("PRIVATE"));
    let closed = desk.audit().into_iter().find(|record| record["event"] == "closed").unwrap();
    assert_eq!(closed["origin"], "ssh://code.example.test");
    assert!(closed["bytesReceived"].as_u64().unwrap() > 3_000_000);

    desk.write(desk.home.join(".ssh/id"), "");
    desk.run(HOST, &["git", "fetch"]).finish().exits(128).says(&["Permission denied (publickey)"]);
}

#[test]
fn a_push_needs_its_own_approval() {
    let desk = desk();
    desk.host("git pull -q --ff-only ../outside/app.git main; head -c 3000000 /dev/urandom >big; git commit -qam more");
    desk.jailed(HOST, "git push -q origin main").finish().exits(128).says(&["no push was approved", "toprope approve"]);
    assert_eq!(served(&desk), "big\n1\n");
    desk.policy("[rules]\nallow = ['Bash(git push:*)']");
    desk.run(&[], &["git", "push", "-q", "origin", "main"]).finish().ok().quiet();
    assert_eq!(served(&desk), "more\nbig\n1\n");

    desk.write_program("other.sh", "#!/bin/sh\ngit push git@code.example.test:other.git main");
    let both = desk.run(&[], &["sh", "-c", "git push -q origin main && ./other.sh"]).finish();
    both.exits(128).says(&["no push was approved"]);
    assert!(!desk.read(desk.home.join("calls")).contains("other.git"));
}

#[test]
fn only_gits_commands_reach_only_the_granted_host() {
    let desk = desk();
    let ssh = |arguments: &str| {
        desk.jailed(
            HOST,
            &format!("set -- {arguments}; printf 0000 | sh -c \"$GIT_SSH_COMMAND \\\"\\$@\\\"\" sh \"$@\""),
        )
        .finish()
    };
    for arguments in [
        "code.example.test id",
        r#"code.example.test "git-upload-pack 'a'; id; : 'b'""#,
        r#"-o User=x code.example.test "git-upload-pack 'app.git'""#,
        r#"other.example.test "git-upload-pack 'app.git'""#,
        r#"-p 2222 code.example.test "git-upload-pack 'app.git'""#,
    ] {
        ssh(arguments).exits(255).says(&["refused"]);
    }
    assert!(!desk.exists(desk.home.join("calls")));
    assert!(ssh(r#"code.example.test "git-upload-pack 'app.git'""#).ok().stdout.contains("refs/heads/main"));
}
