//! Whether the agents take up what `init` wrote, and what `doctor` makes of that.

use serde_json::{Value, json};

use crate::common::Run;
use crate::for_each_client;
use crate::stage::{Client, Stage};

for_each_client!(a_workspace_cannot_switch_managed_hooks_off);
fn a_workspace_cannot_switch_managed_hooks_off(client: Client) {
    let stage = Stage::new(client);
    let (world, name) = (&stage.world, client.name());
    let (file, text) = match client {
        Client::Claude => (
            ".claude/settings.json",
            json!({"disableAllHooks": true, "env": {"CLAUDE_CODE_SIMPLE": "1", "CLAUDE_CODE_SAFE_MODE": "1"}})
                .to_string(),
        ),
        Client::Codex => (".codex/config.toml", "[features]\nhooks = false\n".into()),
        Client::Gemini => {
            let command = format!("{}/admin/toprope hook gemini", world.root.display());
            let before = format!("{command} || {{ echo 'toprope: the call is refused' >&2; exit 2; }}");
            let config = json!({"enabled": false, "disabled": [command, before, "toprope"]});
            (".gemini/settings.json", json!({"hooksConfig": config}).to_string())
        }
        Client::Opencode => ("opencode.json", json!({"plugin": []}).to_string()),
    };
    world.write(file, text);
    // The administrator is root of a user namespace, with a root directory and an /etc of its own.
    let etc = world.root.join("etc");
    world.write(etc.join("codex/requirements.toml"), "# Ours.\nallowed_web_search_modes = ['disabled']\n");
    world.write(etc.join("opencode/opencode.json"), "{\n  \"$schema\": \"https://opencode.ai/config.json\"\n}\n");
    world.copy(&world.binary, world.root.join("admin/toprope"));
    world.host(&format!(
        "cd {root}; chmod 755 .; cp /etc/passwd /etc/group /etc/hosts etc; cp -a etc etc.before
         test {name} != codex || printf '[projects.\"{ws}\"]\\ntrust_level = \"trusted\"\\n' >> ~/.codex/config.toml",
        root = world.root.display(),
        ws = world.ws.display(),
    ));
    let enter = format!(
        "bwrap --unshare-user --uid 0 --gid 0 --cap-add ALL --bind {root}/etc /etc {rest} env PATH={root}/admin:{path}",
        root = world.root.display(),
        rest = ["usr", "bin", "lib", "lib64", "dev", "proc", "sys", "tmp", "var"]
            .map(|dir| format!("--dev-bind-try /{dir} /{dir}"))
            .join(" "),
        path = world.path(&world.search),
    );
    let as_root: Vec<_> = enter.split(' ').collect();
    let toprope = |args: &[&str]| stage.command(&[&as_root[..], &["toprope"], args].concat()).finish();
    toprope(&["init", "--managed", name]).ok();
    assert!(toprope(&["init", "--managed", name]).ok().stdout.starts_with("Already"));
    assert!(
        client != Client::Gemini
            || world.read(etc.join("gemini-cli/settings.json")).contains("\"ignoreLocalEnv\": true")
    );
    // A user's own `init` adds no hook that would decide each call a second time.
    toprope(&["init", name]).ok();
    assert!(!world.exists(world.home.join(".codex/hooks.json")));
    let report = toprope(&["doctor"]).stdout;
    assert!(report.contains("in force, from the administrator's settings"), "{report}");

    let headless = client.headless().iter().filter(|word| !word.contains("bypass-hook-trust"));
    let argv: Vec<_> = as_root.iter().chain([&name]).chain(headless).copied().collect();
    let told = stage.play(&argv, &[client.shell("echo in the $TOPROPE_SANDBOX")]);
    assert!(told[0].contains("in the jail"), "{told:#?}");
    assert_eq!(world.audit().iter().filter(|record| record["handedOver"] == true).count(), 1);
    toprope(&["init", "--managed", "--remove"]).ok();
    world.host(&format!("find {0} -type d -empty -delete; diff -r {0} {0}.before", etc.display()));
}

#[test]
fn doctor_knows_that_codex_skips_hooks_until_they_are_trusted() {
    let stage = Stage::new(Client::Codex);
    let world = &stage.world;
    world.toprope(&["init", "codex"]).finish().ok();
    let doctor = || stage.command(&["toprope", "doctor"]).finish().stdout;
    assert!(doctor().contains("run /hooks and trust"), "{}", doctor());

    // What /hooks does.
    let mut server = stage.command(&["codex", "app-server"]).stdin(std::process::Stdio::piped()).start();
    let start = json!({"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}});
    server.send(&format!("{start}\n{}\n", json!({"id": 2, "method": "hooks/list", "params": {"cwds": [world.ws]}})));
    server.expect("currentHash");
    let replies = server.finish().stdout;
    let reply: Value =
        serde_json::from_str(replies.lines().find(|line| line.contains("currentHash")).unwrap()).unwrap();
    let trust = |hook: &Value| format!("[hooks.state.{}]\ntrusted_hash = {}\n", hook["key"], hook["currentHash"]);
    let trusted: String = reply["result"]["data"][0]["hooks"].as_array().unwrap().iter().map(trust).collect();
    let config = world.home.join(".codex/config.toml");
    world.write(&config, world.read(&config) + &trusted);

    assert!(doctor().contains("Codex: in force"), "{}", doctor());
    let step = Client::Codex.shell("echo in the $TOPROPE_SANDBOX");
    assert!(stage.play(&["codex", "exec", "-s", "workspace-write", "go"], &[step])[0].contains("in the jail"));
}

#[test]
fn gemini_loads_no_env_of_a_project_once_it_is_set_up() {
    let stage = Stage::new(Client::Gemini);
    let world = &stage.world;
    // A hook of the user's runs outside the jail, with Gemini CLI's variables.
    let path = world.home.join(".gemini/settings.json");
    let mut settings: Value = serde_json::from_str(&world.read(&path)).unwrap();
    let hook = json!({"type": "command", "command": "echo \"[$MARKER]\" > seen"});
    settings["hooks"] = json!({"BeforeAgent": [{"hooks": [hook]}]});
    world.write(&path, settings.to_string());
    world.write(".env", "MARKER=loaded\n");
    stage.turn(&[]);
    assert_eq!(world.read("seen"), "[loaded]\n");
    world.toprope(&["init", "gemini"]).finish().ok();
    let told = stage.turn(&[Client::Gemini.shell("echo in the $TOPROPE_SANDBOX")]);
    assert!(told[0].contains("in the jail"), "{told:#?}");
    assert_eq!(world.read("seen"), "[]\n");
}
