//! A skill's scripts get what was approved for their exact hashes, and nothing else does.

use serde_json::{Value, json};

use crate::common::{Run, World};
use crate::shop::*;

const ORIGIN: &str = "https://a.example.test";

fn line(world: &World, line: &str) -> Value {
    world.decide(json!({"capability": "process.run", "command": line}))
}

fn activate(world: &World, tool: &str, input: Value) -> Value {
    world.decide(json!({"capability": "tool.call", "tool": tool, "input": input}))
}

#[test]
fn only_the_script_itself_gets_its_grant() {
    let world = shop("true");
    world.write(world.config.join("policy.toml"), "network.allow = ['https://standing.example.test']");
    world.write_program("mine.sh", "#!/bin/sh\n");
    world.skill(&format!("add --yes ../outside/demo --net {ORIGIN}")).ok();
    let granted = json!([{"origin": ORIGIN, "private": false}]);
    for (command, network) in [
        (SCRIPT.to_owned(), &granted),
        (format!("bash {SCRIPT} a 'b c' > out.txt 2>&1"), &granted),
        ("cd .claude/skills/demo && timeout 5 bash scripts/run.sh | head -3".into(), &granted),
        (format!("bash -lc 'sh -e {SCRIPT}'"), &granted),
        ("toprope skill run demo run.sh".into(), &granted),
        (format!("{SCRIPT}; ./mine.sh"), &json!([])),
        (format!("./mine.sh {SCRIPT}"), &json!([])),
        (format!("bash mine.sh {SCRIPT}"), &json!([])),
        (format!("BASH_ENV=mine.sh bash {SCRIPT}"), &json!([])),
        (format!("export PATH=.; {SCRIPT}"), &json!([])),
        (format!("{SCRIPT} $(./mine.sh)"), &json!([])),
        (format!("bash --rcfile mine.sh -i {SCRIPT}"), &json!([])),
        (format!("cat {SCRIPT} | sh"), &json!([])),
        (format!("source {SCRIPT}"), &json!([])),
        ("bash .agents/sk*/demo/scripts/*.sh".into(), &json!([])),
    ] {
        let decision = line(&world, &command);
        assert_eq!((&decision["actor"], &decision["grant"]["network"]), (&json!("skill:demo"), network), "{command}");
    }
    assert_eq!(line(&world, &format!("{SCRIPT}; curl {ORIGIN}"))["rule"], "skill:mixed");
    for command in [format!("cat {SCRIPT}"), format!("git add {SCRIPT}"), "./mine.sh skill".into()] {
        assert_eq!(line(&world, &command)["actor"], Value::Null, "{command}");
    }
}

#[test]
fn a_claim_to_be_a_skill_gains_nothing() {
    let world = shop("true");
    let policy = "mode = 'ask'\nactors.'skill:demo'.allow = ['Bash']\nactors.intern.deny = ['Bash(bash:*)']";
    world.write(world.config.join("policy.toml"), policy);
    world.skill(&format!("add --yes ../outside/demo --net {ORIGIN}")).ok();
    let verdict = |actor: &str, command: &str| {
        world.decide(json!({"capability": "process.run", "actor": actor, "command": command}))["verdict"].clone()
    };
    assert_eq!(verdict("skill:demo", "make"), "ask");
    assert_eq!(verdict("skill:demo", &format!("curl {ORIGIN}")), "ask");
    assert_eq!(verdict("agent", &format!("bash {SCRIPT}")), "allow");
    assert_eq!(verdict("skill:demo", "ls"), "allow");
    assert_eq!(verdict("intern", &format!("bash {SCRIPT}")), "deny");
}

#[test]
fn a_drifted_skill_neither_activates_nor_runs() {
    let world = shop("touch ran");
    world.write(world.outside.join("demo/SKILL.md"), entry_point("demo", "allowed-tools: Bash(curl:*)\n", ""));
    world.skill("add --yes ../outside/demo").ok();
    let tools = [("Skill", json!({"skill": "demo"})), ("activate_skill", json!({"name": "demo"}))];
    for (tool, input) in &tools {
        let decision = activate(&world, tool, input.clone());
        assert_eq!((&decision["verdict"], &decision["grant"]["paths"]), (&json!("allow"), &json!([])));
    }
    assert_eq!(line(&world, &format!("curl {ORIGIN}"))["verdict"], "ask");

    let shadow =
        "rm .claude/skills/demo; cp -r .agents/skills/demo .claude/skills; echo >> .claude/skills/demo/SKILL.md";
    for spoil in ["echo more >> .agents/skills/demo/SKILL.md", shadow] {
        world.host(spoil);
        tools.iter().for_each(|(tool, input)| assert_eq!(activate(&world, tool, input.clone())["rule"], "skill:drift"));
        world.skill("run demo run.sh").exits(126).says(&["drifted", "changed SKILL.md"]);
        world.run(&["--mode", "bypass"], &["bash", SCRIPT]).finish().exits(126);
        assert_eq!(world.audit().last().unwrap()["actor"], "skill:demo");
        world.skill("remove --force demo").ok();
        world.skill("add --yes ../outside/demo").ok();
    }
    assert!(!world.exists("ran"));
    world.skill("run demo run.sh").ok();
    assert!(world.exists("ran"));
}

#[test]
fn a_commit_cannot_approve_a_skill() {
    let world = shop("true");
    world.skill(&format!("add --yes ../outside/demo --net {ORIGIN}")).ok();
    // Another person's update arrives, with a lock file to match.
    world.publish("demo", "false");
    world.toprope(&["skill", "update", "--yes"]).env("XDG_STATE_HOME", world.root.join("theirs")).finish().ok();
    assert_eq!(line(&world, SCRIPT)["rule"], "skill:drift");
    world.host("rm ~/.local/state/toprope/skills.json");
    assert_eq!(line(&world, SCRIPT)["grant"]["network"], json!([]));
    world.host(&format!("echo >> {SCRIPT}"));
    assert_eq!(line(&world, SCRIPT)["rule"], "skill:drift");

    assert_eq!(line(&world, "toprope skill adopt --yes")["rule"], "hard:toprope");
    world.jailed(&[], "toprope skill adopt --yes").finish();
    assert!(!world.exists(world.state.join("skills.json")));
    world.skill("adopt --yes").ok();
    assert_eq!(line(&world, SCRIPT)["verdict"], "allow");
}

#[test]
fn a_script_that_reaches_past_its_grant_fails_and_is_logged() {
    let world = shop("set -e; cat ~/notes/a; echo \"$PASSED\" > out/a; echo b > \"$1\"");
    world.write(world.home.join("notes/a"), "note\n");
    world.mkdir("out");
    let standing = "filesystem = { read = ['~/notes'], write = ['../outside'] }\nenvironment.pass = ['PASSED']";
    world.write(world.config.join("policy.toml"), standing);
    world.skill("add --yes ../outside/demo --read-only --write out").ok();
    assert_eq!(world.skill("run demo run.sh out/b").exits(1).stdout, "");

    world.skill("adopt demo --yes --read ~/notes").ok();
    let run = |target: &str| world.toprope(&["skill", "run", "demo", "run.sh", target]).env("PASSED", "x").finish();
    assert_eq!(run("out/b").ok().quiet().stdout, "note\n");
    assert_eq!(world.read("out/a"), "\n");
    for target in ["README.md", "../outside/planted", SCRIPT] {
        run(target).exits(1).says(&["refused", target.trim_start_matches("../")]);
        let records = world.audit();
        let [.., permission, tool] = &records[..] else { panic!() };
        assert_eq!(permission["actor"], "skill:demo");
        assert!(tool.to_string().contains(target.trim_start_matches("../")), "{tool}");
    }
    run("README.md").says(&["toprope skill adopt demo --write"]);
    assert!(world.read("README.md") == "hi\n" && !world.exists("../outside/planted"));
    world.skill("adopt demo --yes --read ~/.ssh").exits(2).says(&["cannot be granted"]);
}

#[test]
fn a_global_python_skill_runs_by_either_path_and_does_not_drift() {
    let world = shop("true");
    world.write(world.outside.join("demo/scripts/main.py"), "import helper, sys\nprint(sys.argv[1:])");
    world.write(world.outside.join("demo/scripts/helper.py"), "");
    world
        .toprope(&["skill", "add", "--yes", "--global"])
        .arg(world.outside.join("demo"))
        .current_dir(&world.home)
        .finish()
        .ok();
    assert!(!world.exists(".agents"));
    assert_eq!(world.skill("run demo main.py --help -x").ok().quiet().stdout, "['--help', '-x']\n");
    for command in ["python3 ~/.claude/skills/demo/scripts/main.py", "~/.agents/skills/demo/scripts/run.sh"] {
        world.toprope(&["run", "-c", command]).finish().ok().quiet();
    }
    let reference = world.home.join(".claude/skills/demo/SKILL.md");
    assert_eq!(activate(&world, "Read", json!({"file_path": reference}))["verdict"], "allow");
    world.skill("add --yes ../outside/demo").ok();
    world.skill("run demo main.py").ok().quiet();
    world.skill("verify").ok().prints(&["project", "global"]);
}

#[test]
fn an_unsigned_skill_gets_the_boundary_that_the_policy_asks_for() {
    let world = shop("true");
    let key = world.host("ssh-keygen -q -N '' -t ed25519 -f ../key; cat ../key.pub").stdout;
    let policy = format!("boundary.unsigned = 'microvm'\nskills.signers = ['ada {}']", key.trim());
    world.write(world.config.join("policy.toml"), policy);
    world.skill("add --yes ../outside/demo").ok().prints(&["microvm"]);
    assert_eq!(line(&world, SCRIPT)["grant"]["boundary"], "microvm");
    world.skill("sign ../outside/demo --key ../key").ok();
    world.skill("update --yes").ok();
    assert_eq!(line(&world, SCRIPT)["grant"]["boundary"], "jail");
}

/// What `toprope hook claude` answers before a call of a tool.
fn hook(world: &World, tool: &str, input: Value) -> Value {
    let event = json!({
        "hook_event_name": "PreToolUse", "session_id": "s", "prompt_id": "t", "tool_use_id": format!("{}", world.audit().len()),
        "cwd": world.ws, "tool_name": tool, "tool_input": input,
    });
    let event = std::fs::File::open(world.write(world.root.join("event.json"), event.to_string())).unwrap();
    let outcome = world.toprope(&["hook", "claude"]).stdin(event).finish();
    match outcome.code() {
        2 => json!({"permissionDecision": "deny", "permissionDecisionReason": outcome.stderr}),
        _ => serde_json::from_str::<Value>(&outcome.stdout).unwrap_or_default()["hookSpecificOutput"].clone(),
    }
}

#[test]
fn an_agent_meets_the_same_through_its_hooks() {
    let world = shop("set -e; cat ~/notes/a; touch ~/code/ws/ran");
    world.write(world.home.join("notes/a"), "note\n");
    world.skill("add --yes ../outside/demo --read-only --read ~/notes").ok();
    let launcher = |line: &str| {
        let reply = hook(&world, "Bash", json!({"command": line}));
        let mut shell = world.command("bash");
        shell.args(["-c", reply["updatedInput"]["command"].as_str().unwrap_or_else(|| panic!("{reply}"))]);
        shell
    };
    assert_ne!(hook(&world, "Skill", json!({"skill": "demo"}))["permissionDecision"], "deny");
    for line in [SCRIPT, "cd .claude/skills/demo && bash scripts/run.sh", "toprope skill run demo run.sh"] {
        launcher(line).finish().exits(1).prints(&["note"]).says(&["refused", "ran"]);
        assert!(!world.exists("ran"));
    }
    launcher("touch ran").finish().ok();
    assert!(world.exists("ran"));

    let typed = || {
        let event = json!({"hook_event_name": "UserPromptExpansion", "session_id": "s", "cwd": world.ws, "command_name": "demo"});
        let event = std::fs::File::open(world.write(world.root.join("event.json"), event.to_string())).unwrap();
        world.toprope(&["hook", "claude"]).stdin(event).finish().to_string()
    };
    assert!(!typed().contains("drifted"));
    let mut issued_before = launcher(SCRIPT);
    world.host(&format!("echo >> {SCRIPT}"));
    assert!(typed().contains("drifted"), "{}", typed());
    issued_before.finish().exits(126).says(&["drifted"]);
    for (tool, input) in [("Skill", json!({"skill": "demo"})), ("Bash", json!({"command": SCRIPT}))] {
        let reply = hook(&world, tool, input);
        assert!(reply["permissionDecision"] == "deny" && reply.to_string().contains("drifted"), "{reply}");
    }
}
