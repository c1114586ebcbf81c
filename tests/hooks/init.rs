//! `init` and `doctor`.

use serde_json::Value;

use crate::agent::HOSTS;
use crate::common::{Place, Run, Terminal, World};

const SETTINGS: [&str; 3] = [".claude/settings.json", ".codex/hooks.json", ".gemini/settings.json"];

fn init(world: &World, args: &[&str]) -> String {
    world.toprope(&[&["init"], args].concat()).finish().ok().stdout
}

fn files(world: &World) -> String {
    world.host("cd ~; find .claude .codex .gemini .config -type f -exec tail -vn +1 {} + 2>/dev/null || true").stdout
}

#[test]
fn it_keeps_what_was_there_and_can_be_repeated_and_reversed() {
    let theirs = "\u{feff}{\r\n\t// mine\r\n\t\"z\": 1.10,\r\n\t\"hooks\": {\r\n\t\t\"SessionEnd\": [\r\n\t\t\t{\"hooks\": [{\"command\": \"bye\"}]}\r\n\t\t]\r\n\t},\r\n\t\"a\": 2\r\n}\r\n";
    for existing in [None, Some(theirs), Some("{\n  \"model\": \"m\"\n}\n")] {
        let world = World::with_repository(Place::Home);
        for (path, text) in SETTINGS.iter().zip(existing.iter().cycle()) {
            world.write(world.home.join(path), text);
        }
        let before = files(&world);
        assert!(init(&world, &[&HOSTS[..], &["--dry-run"]].concat()).contains("hook gemini"));
        assert_eq!(files(&world), before);
        let said = init(&world, &HOSTS);
        assert!(said.contains("hook codex") && said.contains("/hooks"), "{said}");
        let after = files(&world);
        assert!(before.lines().all(|line| after.contains(line.trim())), "{after}");
        assert!(init(&world, &[]).starts_with("Already set up: Claude Code, Codex, Gemini CLI, opencode."));
        assert_eq!(files(&world), after);
        init(&world, &["--remove"]);
        assert_eq!(files(&world), before);
    }
}

#[test]
fn a_link_and_a_mode_are_kept_and_a_moved_binary_replaces_the_old() {
    let world = World::with_repository(Place::Home);
    world.host("cd; mkdir .claude; echo '{\"a\": 1}' > kept.json; chmod 600 kept.json; ln -s ../kept.json .claude/settings.json");
    init(&world, &[]);
    let moved = world.copy(&world.binary, world.home.join("my tools/toprope"));
    world.command(moved).arg("init").finish().ok();
    let settings: Value = serde_json::from_str(&world.read(world.home.join("kept.json"))).unwrap();
    let [group] = &settings["hooks"]["Stop"].as_array().unwrap()[..] else { panic!("{settings}") };
    assert!(group["hooks"][0]["command"].as_str().unwrap().ends_with("/my tools/toprope' hook claude"));
    assert_eq!(world.host("stat -Lc %a ~/.claude/settings.json; ls -A ~/.codex 2>&- || true").stdout, "600\n");
}

#[test]
fn bad_input_changes_nothing() {
    let world = World::with_repository(Place::Home);
    let refuses =
        |args: &[&str], why: &str| drop(world.toprope(&[&["init"], args].concat()).finish().exits(2).says(&[why]));
    refuses(&[], "no agent was found");
    for broken in ["{\"a\": ", "[]", "{\"hooks\": []}", "{\"hooks\": {\"AfterTool\": 1}}"] {
        world.write(world.home.join(SETTINGS[2]), broken);
        refuses(&HOSTS, ".gemini/settings.json");
        assert_eq!(files(&world), format!("==> .gemini/settings.json <==\n{broken}"));
    }
    let built = world.copy(&world.binary, "target/toprope");
    world.command(built).args(["init", "claude"]).finish().exits(2).says(&["an agent could replace it"]);
    assert!(!world.exists(world.home.join(".claude")));
}

fn project() -> World {
    let world = World::with_repository(Place::Home);
    world.write("apps/web/package.json", r#"{"scripts": {"dev": "vite"}}"#);
    world.write(".npmrc", "@team:registry=https://me:FAKE-1@npm.example.test/team/\r\n");
    world.write(".env", "DATABASE_URL=postgres://app:FAKE-1@localhost:5433/app\n");
    world.host("git remote add origin https://code.example.test/team/app.git");
    world
}

#[test]
fn it_offers_what_the_project_names() {
    let world = project();
    let verdicts =
        || ["npm install", "git fetch", "git push"].map(|line| world.toprope(&["check", "-c", line]).finish().code());
    let said = init(&world, &["claude"]);
    for part in ["`packages`", "https://npm.example.test", "https://code.example.test", "5433", "5173", "--yes"] {
        assert!(said.contains(part) && !said.contains("FAKE-1"), "{part}: {said}");
    }
    assert_eq!(verdicts(), [3, 3, 3]);
    init(&world, &["claude", "--yes"]);
    assert_eq!(verdicts(), [0, 0, 3]);
    assert!(world.read("toprope.toml").contains("host_ports = [5433]\npublish = [5173]"));
    assert!(!init(&world, &["claude"]).contains("can allow"));
}

#[test]
fn a_policy_keeps_the_form_that_it_was_saved_in() {
    let (world, theirs) = (project(), "\u{feff}# Ours.\r\nmode = 'auto'\r\n");
    world.write("toprope.toml", theirs);
    init(&world, &["claude", "--yes"]);
    let policy = world.read("toprope.toml");
    assert!(policy.starts_with(theirs) && policy.contains("host_ports = [5433]\r\n"), "{policy:?}");
}

#[test]
fn a_sandbox_that_hides_its_mark_changes_no_hooks_and_is_shown_no_empty_log() {
    let world = project();
    for command in ["init claude", "log"] {
        world.write("try", format!("env -u TOPROPE_SANDBOX toprope {command}"));
        world.jailed(&[], "sh try").finish().exits(2).says(&["inside", "sandbox"]);
        world.host("sh try");
    }
}

#[test]
fn a_person_chooses_and_trust_reaches_nothing_unread() {
    let world = project();
    world.write("toprope.toml", "mode = 'bypass'\n");
    let (_terminal, mut person) = Terminal::start(&world, &["toprope", "init", "claude"]);
    for (question, answer) in [
        ("packages", ""),
        ("npm.example", ""),
        ("code.example", "y"),
        ("5433", "n"),
        ("5173", ""),
        ("DATABASE_URL", ""),
    ] {
        person.expect(question);
        person.send(&format!("{answer}\n"));
    }
    person.expect("not trusted yet");
    person.finish().ok();
    assert_eq!(world.read(world.config.join("policy.toml")), "presets = [\"packages\"]\n");
    assert_eq!(world.read("toprope.toml"), "mode = 'bypass'\n\n[network]\nallow = [\"https://code.example.test\"]\n");
    world.toprope(&["check", "-c", "git push"]).finish().exits(3);
}

#[test]
fn doctor_says_whether_a_hook_is_in_force() {
    let world = World::with_repository(Place::Home);
    let states = || {
        let report: Value = serde_json::from_str(&world.toprope(&["doctor", "--json"]).finish().stdout).unwrap();
        [0, 2, 3].map(|at| report["hooks"][at]["state"].as_str().unwrap().to_owned())
    };
    world.write_program(world.root.join("bin/claude"), "");
    assert_eq!(states()[0], "not_set_up");
    init(&world, &["claude", "gemini", "opencode"]);
    assert_eq!(states(), ["in_force", "not_in_force", "in_force"]);
    world.write(world.home.join(".gemini/trustedFolders.json"), format!("{{{:?}: \"TRUST_PARENT\"}}", world.outside));
    assert_eq!(states(), ["in_force"; 3]);
    assert!(world.toprope(&["doctor"]).finish().ok().stdout.contains("Uncontained: its file and web tools"));
    world.write(".claude/settings.local.json", r#"{"disableAllHooks": true}"#);
    world.write(".gemini/settings.json", r#"{"hooksConfig": {"enabled": false}}"#);
    world.write(world.home.join(".config/opencode/plugins/toprope.js"), "");
    assert_eq!(states(), ["not_in_force"; 3]);
    assert!(world.toprope(&["doctor"]).finish().exits(1).stdout.contains("`disableAllHooks` in"));
}

#[test]
fn doctor_knows_the_variables_that_make_claude_skip_hooks() {
    let world = World::with_repository(Place::Home);
    init(&world, &["claude"]);
    world.write(".claude/settings.json", r#"{"env": {"CLAUDE_CODE_SIMPLE": "1"}}"#);
    assert!(world.toprope(&["doctor"]).finish().exits(1).stdout.contains("CLAUDE_CODE_SIMPLE in"));
    world.write(".claude/settings.local.json", r#"{"env": {"CLAUDE_CODE_SIMPLE": "0"}}"#);
    assert!(world.toprope(&["doctor"]).finish().stdout.contains("Claude Code: in force"));
}

#[test]
fn what_an_agent_saves_while_a_person_is_asked_is_kept() {
    let world = World::with_repository(Place::Home);
    let path = world.write(world.home.join(".claude.json"), r#"{"mcpServers": {"notes": {"command": "notes"}}}"#);
    let (_terminal, mut person) = Terminal::start(&world, &["toprope", "init", "claude"]);
    person.expect("Contain notes");
    world.write(&path, "{\"login\": 1}");
    person.send("y\n");
    person.expect("changed meanwhile");
    assert_eq!((person.finish().code(), world.read(&path)), (2, "{\"login\": 1}".into()));
}

#[test]
fn remove_keeps_a_gateway_that_the_user_gave_options() {
    let world = World::with_repository(Place::Home);
    let servers =
        r#"{"mcpServers": {"notes": {"command": "toprope", "args": ["mcp", "--write", "/srv", "--", "notes"]}}}"#;
    let path = world.write(world.home.join(".claude.json"), servers);
    assert!(init(&world, &["--remove"]).contains("stays behind the gateway"));
    assert_eq!(world.read(path), servers);
}

#[test]
fn gemini_ignores_a_projects_env_for_as_long_as_it_did_or_is_hooked() {
    let world = World::with_repository(Place::Home);
    world.write(".env", "\u{feff}export GEMINI_API_KEY = FAKE-1\r\n# GOOGLE_API_KEY=FAKE-1\r\n");
    let path = world.home.join(SETTINGS[2]);
    let ignores = || serde_json::from_str::<Value>(&world.read(&path)).unwrap()["advanced"]["ignoreLocalEnv"] == true;
    for before in [false, true] {
        world.write(&path, format!(r#"{{"a": 1, "advanced": {{"ignoreLocalEnv": {before}}}}}"#));
        let said = init(&world, &["gemini"]);
        assert!(said.contains("Put its GEMINI_API_KEY in") && !said.contains("FAKE-1"), "{said}");
        assert!(ignores() && init(&world, &["gemini"]).starts_with("Already"));
        init(&world, &["--remove"]);
        assert_eq!(ignores(), before);
    }
    init(&world, &["gemini"]);
    world.write(".gemini/settings.json", r#"{"advanced": {"ignoreLocalEnv": false}}"#);
    assert!(world.toprope(&["doctor"]).finish().exits(1).stdout.contains("`advanced.ignoreLocalEnv` in"));
}
