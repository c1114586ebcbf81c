//! `policy suggest`.

use crate::common::{Run, World};
use crate::{approved, run, toprope, world};

fn check(world: &World, line: &str) -> i32 {
    world.toprope(&["check", "-c", line]).finish().code()
}

#[test]
fn the_patch_applies_and_allows_only_what_was_repeated() {
    for old in
        [None, Some("\u{feff}# Ours\r\n[rules]\r\nallow = ['Bash(x)'] # why\r\n"), Some("rules.deny = ['Bash(x)']")]
    {
        let world = world();
        old.map(|old| world.write("toprope.toml", old));
        world.write(world.outside.join("note"), "");
        let repeated = ["cat ../outside/note", "git push origin topic", "curl https://a.example.test/x"];
        world.write_program(world.root.join("bin/curl"), "#!/bin/sh\n");
        for _ in 0..2 {
            assert_eq!(toprope(&world, "policy suggest").ok().says(&["nothing to suggest"]).stdout, "");
            approved(&world, "c", repeated[0]).ok();
            run(&world, "c", repeated[1]).exits(126);
            run(&world, "c", repeated[2]).exits(126);
        }
        run(&world, "c", "cat ../outside/once").exits(126);
        let patch = toprope(&world, "policy suggest").ok().says(&["outside/note", "approved 2 times"]).stdout;
        assert_eq!(repeated.map(|line| check(&world, line)), [3; 3]);
        world.write("../patch", &patch);
        world.host("git apply ../patch; toprope trust");

        assert_eq!(repeated.map(|line| check(&world, line)), [0; 3], "{patch}");
        for line in
            ["cat ../outside/once", "rm ../outside/note", "git push origin topic -f", "curl https://b.example.test"]
        {
            assert_eq!(check(&world, line), 3, "{line}\n{patch}");
        }
        assert_eq!(world.read("toprope.toml").contains("# Ours\r\n"), old.is_some_and(|old| old.contains("Ours")));
        toprope(&world, "policy suggest").ok().says(&["nothing to suggest"]);
    }
}

#[test]
fn boundaries_rules_and_a_persons_no_are_never_lifted() {
    let world = world();
    world.write(world.home.join(".ssh/id_ed25519"), "fake");
    world.write("toprope.toml", "rules.ask = ['Bash(touch:*)']");
    for _ in 0..2 {
        for line in ["cat ~/.ssh/id_ed25519", "touch a", "cat ../outside/later", "cat ../outside/no"] {
            run(&world, "c", line).exits(126);
        }
    }
    let patch = toprope(&world, "policy suggest").ok().stdout;
    assert!(patch.contains("outside/later") && patch.contains("outside/no"), "{patch}");
    toprope(&world, "policy suggest --workspace ../outside").ok().says(&["nothing to suggest"]);

    toprope(&world, &format!("deny {}", world.audit().last().unwrap()["approvalId"].as_str().unwrap())).ok();
    world.write(world.config.join("policy.toml"), "rules.deny = ['Read(~/code/outside/later)']");
    assert_eq!(toprope(&world, "policy suggest").ok().says(&["nothing to suggest"]).stdout, "");
}

#[test]
fn what_the_jail_refused_again_and_again_is_suggested_unless_it_is_a_boundary() {
    let world = world();
    let notes = world.write(world.outside.join("notes"), "old\n");
    world.write(world.home.join(".ssh/config"), "");
    world.write(world.home.join(".bashrc"), "");
    [world.config.clone(), world.home.join(".local/bin"), world.home.join("bin")]
        .iter()
        .for_each(|dir| world.mkdir(dir));
    let boundaries = "echo >~/.ssh/config; echo >~/.config/toprope/policy.toml; echo >~/.bashrc; echo >/etc/planted; echo >~/.local/bin/ls; echo >~/bin/ls";
    let script = format!("{boundaries}; echo new >../outside/notes; echo new >../outside/notes");
    for _ in 0..2 {
        toprope(&world, "policy suggest").ok().says(&["nothing to suggest"]);
        world.jailed(&[], &script).finish().says(&["outside/notes"]);
    }
    toprope(&world, "policy suggest --workspace ../outside").ok().says(&["nothing to suggest"]);
    let suggested = toprope(&world, "policy suggest").ok().says(&["outside/notes", "refused in 2 runs"]);
    assert!(
        [".ssh", "policy.toml", ".bashrc", "/etc", "bin/ls"].iter().all(|name| !suggested.stdout.contains(name)),
        "{suggested}"
    );
    world.write("../patch", &suggested.stdout);
    world.host("git apply ../patch; toprope trust");
    world.jailed(&[], "echo new >../outside/notes").finish().ok();
    assert_eq!(world.read(notes), "new\n");
}

#[test]
fn a_tools_name_never_becomes_a_wider_rule() {
    let world = world();
    for tool in ["Read(/)", "Bash(git push -f)", "bash:ls", "mcp__db", "mcp__db__query"].repeat(2) {
        let request = serde_json::json!({"capability": "tool.call", "tool": tool, "input": {}});
        world.write("../request", request.to_string());
        toprope(&world, "run --request ../request").exits(126);
    }
    let patch = toprope(&world, "policy suggest").ok().stdout;
    assert!(patch.contains("+allow = [\"mcp__db__query\"]\n"), "{patch}");
}
