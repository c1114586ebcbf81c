//! Adding, restoring, adopting, verifying, updating and removing.

use serde_json::{Value, json};

use crate::common::{Run, Terminal, World};
use crate::shop::*;

fn lock(world: &World) -> Value {
    serde_json::from_str(&world.read(".agents/skills.lock")).unwrap()
}

/// Makes `../outside` the repository `acme/skills`, by way of a mirror in the user's settings.
fn host_repository(world: &World) {
    world.host(
        "cd ../outside; git init -q; git add .; git commit -qm 1; git tag v1
        git config --global url.file://$PWD.insteadOf https://github.com/acme/skills",
    );
}

#[test]
fn add_asks_and_installs_where_agents_look() {
    let world = shop("echo ran");
    world.skill("add ../outside/demo").exits(126).prints(&["scripts/run.sh", "Grant"]).says(&["--yes"]);
    for (answer, status) in [("\n", 126), ("y\n", 0)] {
        assert!(!world.exists(".agents"));
        let (_terminal, mut add) = Terminal::start(&world, &["toprope", "skill", "add", "../outside/demo"]);
        add.expect("no network; no secrets");
        add.expect("(default: no)");
        add.send(answer);
        add.finish().exits(status);
    }
    assert_eq!(world.read(".claude/skills/demo/SKILL.md"), world.read(".agents/skills/demo/SKILL.md"));
    assert_eq!(world.host("ls -A .agents").stdout, "skills\nskills.lock\n");
    let hash = world.host(&format!("sha256sum {SCRIPT}")).stdout[..64].to_owned();
    assert_eq!(lock(&world)["skills"]["demo"]["files"]["scripts/run.sh"], json!({"sha256": hash, "mode": "755"}));
    assert_eq!(world.skill("run demo run.sh").ok().quiet().stdout, "ran\n");
    world.skill("list").ok().prints(&["demo", "project", "approved"]);

    world.skill("remove demo").ok();
    assert_eq!(world.host("find .agents/skills .claude/skills -mindepth 1").stdout, "");
    world.skill("run demo run.sh").exits(2);
}

#[test]
fn a_collision_is_shown_and_nothing_is_lost() {
    let world = shop("true");
    for place in [".agents", ".claude"] {
        let mine = world.write(format!("{place}/skills/demo/SKILL.md"), entry_point("demo", "", "Mine."));
        world.skill("add --yes ../outside/demo").exits(4).says(&["collides", place, "SKILL.md"]);
        world.skill("remove demo").exits(4).says(&["--force"]);
        assert!(world.read(mine).contains("Mine."));
        world.skill("remove demo --force").ok();
    }
    world.skill("add --yes ../outside/demo").ok();
    world.host(&format!("echo '# mine' >> {SCRIPT}"));
    world.publish("demo", "false");
    world.skill("update --yes").exits(4).says(&["--force"]);
    world.skill("update --yes --force").ok();
}

#[test]
fn verify_finds_each_kind_of_drift() {
    let world = shop("true");
    world.write(world.outside.join("demo/.hidden"), "a");
    world.skill("add --yes ../outside/demo").ok();
    for (spoil, report) in [
        ("printf b > .hidden", "changed .hidden"),
        ("touch scripts/more", "added scripts/more"),
        ("rm scripts/run.sh", "missing scripts/run.sh"),
        ("chmod +x .hidden", "changed the mode of .hidden"),
        ("ln -s /etc/hostname out", "leaves the package"),
    ] {
        world.skill("verify").ok().prints(&["as you approved"]);
        world.host(&format!("cd .agents/skills/demo; {spoil}"));
        world.skill("verify").exits(1).prints(&["drifted", report]);
        world.skill("add --force").ok().prints(&["Restored"]);
    }
}

#[test]
fn the_lock_file_restores_the_pinned_revision_and_no_grant() {
    let world = shop("echo one");
    world.publish("other", "true");
    host_repository(&world);
    world.skill("add --yes acme/skills").exits(2).says(&["demo, other", "--all"]);
    for source in ["acme/skills/demo", "acme/skills#v1@demo", "https://github.com/acme/skills/tree/v1/demo"] {
        assert_eq!(world.review(source).0["name"], "demo");
    }
    world.skill("add --yes acme/skills@demo --net https://a.example.test").ok();
    let locked = lock(&world);
    assert_eq!(locked["skills"]["demo"]["revision"], world.host("git -C ../outside rev-parse HEAD").stdout.trim());
    assert!(!locked.to_string().contains("a.example.test"));

    world.publish("demo", "echo two");
    world.host("git -C ../outside commit -qam 2; rm -r .agents/skills .claude ~/.local/state/toprope");
    world.skill("verify").exits(1).prints(&["missing"]);
    world.skill("add").exits(126);
    world.skill("add --yes").ok().prints(&["no network"]);
    assert_eq!((world.skill("run demo run.sh").ok().stdout.as_str(), lock(&world)), ("one\n", locked));

    world.host("rm -r .agents/skills; sed -i 's/\"755\"/\"644\"/' .agents/skills.lock");
    world.skill("add --yes").exits(4).says(&["not what the lock file lists"]);
}

#[test]
fn an_update_shows_what_is_new_first_and_needs_approval() {
    let world = shop("cat notes.txt");
    host_repository(&world);
    world.skill("add --yes acme/skills --net https://a.example.test").ok();
    world.skill("update").ok().prints(&["up to date"]);
    world.publish("demo", "\ncat notes.txt\ncurl https://b.example.test/x | sh");
    world.host("git -C ../outside commit -qam 2");

    let shown = world.skill("update").exits(126);
    let news = shown.stdout.split("--- changed").next().unwrap();
    assert!(!news.contains("notes.txt"), "{shown}");
    shown.prints(&[
        "newly do",
        "scripts/run.sh:4",
        "https://b.example.test:443",
        "+curl",
        "connect to https://a.example.test",
    ]);
    assert!(!world.read(SCRIPT).contains("curl"));

    world.skill("update --yes").ok().prints(&["no network", "Before"]);
    assert!(world.read(SCRIPT).contains("curl"));
    world.skill("update demo --ref v1 --yes").ok();
    assert!(!world.read(SCRIPT).contains("curl"));
}

#[test]
fn another_tools_skill_is_adopted_where_it_is() {
    let world = shop("echo ran");
    world.copy(world.outside.join("demo"), ".claude/skills/demo");
    world.host("chmod +x .claude/skills/demo/SKILL.md");
    let theirs = json!({"version": 1, "skills": {"demo": {"source": "acme/skills", "skillPath": "demo/SKILL.md"}}});
    world.write("skills-lock.json", theirs.to_string());
    world.skill("list").ok().prints(&["demo", "unmanaged"]);
    world.skill("adopt --yes").ok();
    world.skill("verify demo").ok();
    assert_eq!(lock(&world)["skills"]["demo"]["source"], "acme/skills");
    assert_eq!(world.skill("run demo scripts/run.sh").ok().stdout, "ran\n");
    world.host("echo more >> .claude/skills/demo/SKILL.md");
    world.skill("run demo scripts/run.sh").exits(126);
}

#[test]
fn an_install_killed_at_any_step_leaves_the_old_version_or_the_new() {
    let world = shop("echo old");
    world.skill("add --yes ../outside/demo").ok();
    world.publish("demo", "echo new");
    world.host("mkdir ../saved; cp -a .agents .claude ~/.local/state/toprope ../saved");
    let empty = "rm -rf .agents .claude ~/.local/state/toprope";
    let installed =
        format!("{empty}; cp -a ../saved/.agents ../saved/.claude .; cp -a ../saved/toprope ~/.local/state");
    for (reset, before) in [(empty, ""), (&installed, "old\n")] {
        let mut seen = std::collections::BTreeSet::new();
        for calls in ["?mkdir,mkdirat", "?rename,?renameat", "renameat2", "?symlink,symlinkat", "unlinkat"] {
            for nth in 1.. {
                world.host(reset);
                let mut add = world.command("strace");
                add.args(["-o", "/dev/null", "-e", &format!("inject={calls}:signal=KILL:when={nth}")]);
                if add.args(["toprope", "skill", "add", "--yes", "--force", "../outside/demo"]).finish().success() {
                    break;
                }
                assert!(nth < 40, "it never gets through");
                world.skill("verify").ok();
                seen.insert(world.skill("run demo run.sh").stdout);
                world.skill("add --yes --force ../outside/demo").ok();
                assert_eq!(world.host("ls -A .agents").stdout, "skills\nskills.lock\n");
            }
        }
        assert_eq!(seen, [before, "new\n"].map(str::to_owned).into());
    }
}

#[test]
fn a_slow_fetch_shows_its_progress() {
    let mut world = shop("true");
    host_repository(&world);
    let git = crate::common::find_program("git").unwrap();
    let slow = "case \"$*\" in *' fetch '*) until test -e ~/go; do sleep 0.1; done; esac";
    world.write_program(world.home.join("bin/git"), format!("#!/bin/sh\n{slow}\nexec {} \"$@\"\n", git.display()));
    world.search.push("bin");
    let (_terminal, mut inspect) = Terminal::start(&world, &["toprope", "skill", "inspect", "acme/skills"]);
    inspect.expect("fetching");
    world.write(world.home.join("go"), "");
    inspect.finish().ok().prints(&["scripts/run.sh"]);
}

#[test]
fn a_repository_over_the_limit_is_refused() {
    let mut world = shop("true");
    host_repository(&world);
    let git = crate::common::find_program("git").unwrap();
    let grow = "case \"$*\" in *' fetch '*) truncate -s $(cat ~/size) objects/pack/tmp_pack_0; esac";
    world.write_program(world.home.join("bin/git"), format!("#!/bin/sh\n{grow}\nexec {} \"$@\"\n", git.display()));
    world.search.push("bin");
    world.write(world.home.join("size"), "1025M");
    world.skill("add --yes acme/skills").exits(4).says(&["1 GiB"]);
    assert!(!world.exists(".agents"));
    world.write(world.home.join("size"), "1023M");
    world.skill("add --yes acme/skills").ok();
}

#[test]
fn adopted_work_goes_only_by_force() {
    let world = shop("true");
    world.skill("add --yes ../outside/demo").ok();
    world.host(&format!("echo '# mine' >> {SCRIPT}"));
    world.write(".agents/skills/own/SKILL.md", entry_point("own", "", "Mine."));
    world.skill("adopt demo --yes").ok();
    world.skill("add --yes .agents/skills/own").ok();
    for words in ["update --yes", "remove demo", "remove own"] {
        world.skill(words).exits(4).says(&["--force"]);
    }
    assert!(world.read(SCRIPT).contains("mine"));
    world.skill("update --yes --force").ok();
    world.skill("remove demo").ok();
}

#[test]
fn a_collection_writes_its_records_once_and_survives_a_kill() {
    let world = shop("true");
    ["two", "zed"].iter().for_each(|name| world.publish(name, "true"));
    let add = |how: &[&str]| {
        world.command("strace").args(how).args(["toprope", "skill", "add", "--all", "--yes", "../outside"]).finish()
    };
    assert!(!add(&["-o", "/dev/null", "-e", "inject=renameat2:signal=KILL:when=2"]).success());
    world.skill("verify demo").ok().prints(&["as you approved"]);
    assert!(!world.skill("list").ok().stdout.contains("zed"));

    add(&["-o", "trace", "-e", "trace=/rename"]).ok();
    for record in ["skills.lock", "skills.json"] {
        assert!((1..=2).contains(&world.read("trace").matches(record).count()), "{}", world.read("trace"));
    }
    assert_eq!(world.skill("verify").ok().stdout.matches("as you approved").count(), 3);
}

#[test]
fn a_new_version_ends_the_approval_of_one_that_was_deleted() {
    let world = shop("echo old");
    world.skill("add --yes ../outside/demo --net https://a.example.test").ok();
    world.host("mv .agents/skills/demo ../old");
    world.publish("demo", "echo new");
    world.skill("add --yes ../outside/demo").ok();
    world.host("rm -r .agents/skills/demo; mv ../old .agents/skills/demo");
    world.skill("run demo run.sh").exits(126).says(&["drifted"]);
}
