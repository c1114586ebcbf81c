//! A tree that was installed inside works outside, and the reverse, with nothing to install or build again.

use crate::common::{Place, Run, World};
use crate::office::registry;

/// `check` must pass on the other side from `install`, with the registry gone, and print `proof`.
#[track_caller]
fn on_both_sides(set_up: impl Fn(&mut World), install: &str, check: &str, proof: &str) {
    for installs_inside in [true, false] {
        let mut world = World::with_repository(Place::Home);
        let (server, origin) = registry(&world);
        world.write(world.config.join("policy.toml"), format!("network.private = ['{origin}']"));
        set_up(&mut world);
        let run = |inside: bool, script: &str| {
            let script = format!("set -e; {script}");
            let mut command = if inside { world.jailed(&[], &script) } else { world.control(&script) };
            command.start().patient().finish().ok().quiet()
        };
        run(installs_inside, install);
        drop(server);
        let checked = run(!installs_inside, &format!("exec 2>&1; {check}"));
        assert!(checked.stdout.contains(proof), "installed inside: {installs_inside}\n{checked}");
    }
}

fn node(world: &mut World) {
    world.write("package.json", r#"{"name": "app", "dependencies": {"ms": "2.1.3", "lint-staged": "15.5.2"}}"#);
}

const USE_NODE: &str = r#"node -p 'require("ms")("1s")'; node_modules/.bin/lint-staged --version"#;

#[test]
fn pnpm() {
    on_both_sides(node, "pnpm install", &format!("{USE_NODE}; pnpm install --offline"), "Already up to date");
}

#[test]
fn npm() {
    on_both_sides(node, "npm install", &format!("{USE_NODE}; npm install --offline"), "up to date");
}

#[test]
fn uv() {
    let set_up = |world: &mut World| {
        world.write("pyproject.toml", "[project]\nname = 'app'\nversion = '1'\ndependencies = ['pg8000']\n");
    };
    on_both_sides(
        set_up,
        "uv sync",
        "uv sync --offline --check; uv run --offline python -c 'import pg8000'",
        "no changes",
    );
}

#[test]
fn cargo() {
    let set_up = |world: &mut World| {
        world.install_rust();
        world.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n");
        world.write("build.rs", "fn main() { println!(\"cargo::rerun-if-changed=build.rs\"); }");
        world.write("src/main.rs", "fn main() {}");
    };
    on_both_sides(set_up, "cargo build", "target/debug/app; cargo build -v", "Fresh app");
}

#[test]
fn pre_commit_installs_its_hook_with_one_approval() {
    let world = World::with_repository(Place::Home);
    let (_server, origin) = registry(&world);
    world.write(world.config.join("policy.toml"), format!("presets = ['packages']\nnetwork.private = ['{origin}']"));
    world.write("pyproject.toml", "[project]\nname = 'app'\nversion = '1'\ndependencies = ['pre-commit']\n");
    let hook = "{id: where, name: where, language: system, entry: printenv TOPROPE_SANDBOX, pass_filenames: false, verbose: true}";
    world.write(".pre-commit-config.yaml", format!("repos: [{{repo: local, hooks: [{hook}]}}]\n"));
    let run = |line: &str| world.toprope(&["run", "-c", line]).start().patient().finish();
    let installed = run("uv run pre-commit install").ok().says(&["held", ".git/hooks/pre-commit"]);
    let id = installed.stderr.split("`toprope approve ").nth(1).unwrap().split('`').next().unwrap();
    world.toprope(&["approve", id]).finish().ok();
    assert!(run("git add . && git commit -m hooked").ok().quiet().stderr.contains("\njail\n"));
}
