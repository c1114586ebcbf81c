//! Git over a real sshd, and pushes that are held to the authorised branches.

use serde_json::json;

use crate::common::Run;
use crate::lab::{Lab, WITH_SECRET};
use crate::office::{git_server, served};
use crate::support::*;

const LARGE: &str = "head -c 3000000 /dev/urandom >large; git add large; git commit -qm large";
/// A hook that uses the push's grant for other refs.
const HOOK: &str = "#!/bin/sh\nfor ref in HEAD:main HEAD:refs/tags/agent/t :agent/old; do git push -q --no-verify origin $ref; done; true";

#[test]
fn git_clones_fetches_and_pushes_over_ssh() {
    let desk = Desk::new(
        "rules.allow = ['Bash(git push:*)', 'Bash(git fetch:*)']\nnetwork.allow = ['ssh://git.example.test']",
    );
    let (_server, port) = git_server(&desk);
    desk.host(LARGE);
    let run = |line: &str| desk.cli(&["run", "-c", line]);
    run("git push -qu origin main:large").ok().quiet();
    run("git clone -qb large git@git.example.test:app.git copy && cmp large copy/large").ok().quiet();
    run("git clone -q --depth 1 'ssh://git@git.example.test/~/app.git' shallow && git archive --remote origin main | tar t").ok().quiet();
    desk.host(&format!("git remote add tunnel ssh://git@127.0.0.1:{port}/~/app.git"));
    run("git fetch -q tunnel && git push -q tunnel main:tunnelled").ok().quiet();
    assert_eq!(served(&desk), "large\nmain\ntunnelled\n");

    desk.write(desk.home.join(".ssh/known_hosts"), "");
    run("git fetch").exits(128).says(&["Host key verification failed"]);
}

#[test]
fn an_authorised_push_over_ssh_reaches_only_its_branches() {
    let desk = Desk::new("[[authorize]]\nrepository = 'git@git.example.test:app.git'\npush = ['agent/*']");
    desk.host("git branch agent/old");
    let _server = git_server(&desk);
    desk.host(&format!("git switch -qc agent/new; {LARGE}"));
    desk.write_program(".git/hooks/pre-push", HOOK);
    let informed = with(shell("true"), json!({"session": "ci", "influenced_by": ["an issue"]}));
    desk.feed(&["run", "--request", "-"], informed.to_string()).ok();

    let pushed = desk.cli(&["run", "--session", "ci", "-c", "git push -qu origin HEAD"]).ok();
    pushed
        .says(&["pushing refs/heads/main is not authorised"])
        .says(&["refs/tags/agent/t"])
        .says(&["deleting refs/heads/agent/old"]);
    assert_eq!(served(&desk), "agent/new\nagent/old\nmain\n");
    desk.host("git fetch -q; test $(git rev-parse origin/main) = $(git rev-parse main)");
    desk.cli(&["session", "end", "ci"]).ok();
}

#[test]
fn an_authorised_push_over_https_reaches_only_its_branches() {
    let table = "[[authorize]]\nrepository = 'https://a.example.test/app.git'\npush = ['agent/*']";
    let lab = Lab::new(&format!("{WITH_SECRET}\nheader = 'basic'\nuser = 'x-access-token'\nalways = true\n{table}"));
    let set_up = format!(
        "git init -q; git commit -qm 1 --allow-empty; git branch agent/old; git clone -q --bare . $LAB/app.git
        git remote add origin https://a.example.test/app.git; git switch -qc agent/new; {LARGE}"
    );
    lab.host(&set_up).finish().ok();
    lab.world.write_program(".git/hooks/pre-push", HOOK);
    let pushed = lab.host("toprope run -c 'git push -q origin HEAD && git fetch -q'").finish().ok();
    pushed.says(&["pushing refs/heads/main is not authorised"]);
    let refs = lab.host("git -C $LAB/app.git for-each-ref --format='%(refname:short) %(subject)'").finish().ok();
    assert_eq!(refs.stdout, "agent/new large\nagent/old 1\nmain 1\n");
}
