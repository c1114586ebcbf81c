//! The whole day, through `init` and the hook: three agents in worktrees of a monorepo.

use std::cell::RefCell;

use serde_json::json;

use crate::agent::Agent;
use crate::common::{Place, Run, World, eventually};
use crate::office::{database, free_port, git_server, registry, served, sign_with_ssh};

const PASSWORD: &str = "local-hunter2";
const LIVE_KEY: &str = "live-hunter3";

const SERVER: &str = r#"const fs = require("fs"), ms = require("ms");
const page = () => `${fs.readFileSync("page.txt")} ${ms("1s")}\n${fs.readFileSync(".env")}`;
require("http").createServer((_, response) => response.end(page())).listen(process.argv[3], "127.0.0.1");"#;

const TEST: &str = r#"import unittest, urllib.parse, pg8000.native
class Database(unittest.TestCase):
    def test_answers(self):
        url = urllib.parse.urlparse(dict(line.strip().split("=", 1) for line in open(".env") if "=" in line)["DATABASE_URL"])
        connection = pg8000.native.Connection(url.username, url.hostname, "postgres", url.port, url.password)
        self.assertEqual(connection.run("select 6 * 7"), [[42]])
"#;

const CHECKS: &str = "repos: [{repo: local, hooks: [
  {id: where, name: where, language: system, entry: printenv TOPROPE_SANDBOX, pass_filenames: false, verbose: true}]}]\n";

/// The repository, with its three worktrees and their untracked `.env` files.
fn project(world: &World, web: u16, database: u16) {
    let tools = json!({
        "private": true, "scripts": {"prepare": "husky"}, "lint-staged": {"*.txt": "sed -i s/colour/color/"},
        "devDependencies": {"husky": "9.1.7", "lint-staged": "15.5.2"},
    });
    let site = json!({"name": "web", "scripts": {"dev": format!("node server.js --port {web}")}, "dependencies": {"ms": "2.1.3"}});
    for (name, content) in [
        ("package.json", tools.to_string()),
        ("pnpm-workspace.yaml", "packages: [apps/*]\n".into()),
        ("apps/web/package.json", site.to_string()),
        ("apps/web/server.js", SERVER.into()),
        ("apps/web/page.txt", "hello".into()),
        (
            "services/api/pyproject.toml",
            "[project]\nname = 'api'\nversion = '1'\ndependencies = ['pg8000', 'pre-commit']\n".into(),
        ),
        ("services/api/test_database.py", TEST.into()),
        (".husky/pre-commit", "pnpm exec lint-staged\nuv run --project services/api pre-commit run\n".into()),
        (".pre-commit-config.yaml", CHECKS.into()),
        (".gitignore", "node_modules\n.venv\n.env\n__pycache__\n".into()),
        ("compose.yaml", "services: {}\n".into()),
    ] {
        world.write(name, content);
    }
    world.host("git add .; git commit -qm project");
    world.write("apps/web/.env", format!("THEME=dev\nPAYMENTS_KEY={LIVE_KEY}\n"));
    let url = format!("postgres://app:{PASSWORD}@127.0.0.1:{database}/postgres");
    world.write("services/api/.env", format!("DATABASE_URL={url}\nPAYMENTS_KEY={LIVE_KEY}\n"));
}

#[test]
fn three_agents_work_a_day_and_only_the_push_and_first_uses_are_asked() {
    let (world, web) = (World::with_repository(Place::Home), free_port());
    let (_database, port) = database(&world, PASSWORD);
    let (_registry, origin) = registry(&world);
    project(&world, web, port);
    let _server = git_server(&world);
    sign_with_ssh(&world);
    world.write_program(world.root.join("bin/docker"), "#!/bin/sh\necho started ${TOPROPE_SANDBOX:-outside}");
    let own =
        format!("network.private = ['{origin}']\n[host_commands.services]\nargv = ['docker', 'compose', 'up', '-d']\n");
    world.write(world.config.join("policy.toml"), own);

    world.toprope(&["init", "claude", "--yes"]).finish().ok();
    world.host(
        "git add toprope.toml; git commit -qm policy
        for name in web api docs; do git worktree add -qb agent/$name ../$name; cp --parents */*/.env ../$name; done",
    );
    let prompts = RefCell::default();
    let mut agents =
        ["web", "api", "docs"].map(|name| Agent::new(&world, name, world.ws.with_file_name(name), &prompts));

    // Installing the hooks is one approval, for all three.
    let installed = agents[0].bash("pnpm install").ok().says(&["held", "toprope approve"]);
    let id = installed.stderr.split("`toprope approve ").nth(1).unwrap().split('`').next().unwrap();
    prompts.borrow_mut().push(world.toprope(&["approve", id]).finish().ok().stdout);
    for agent in &mut agents {
        agent.bash("pnpm install && uv sync --project services/api").ok().quiet();
    }
    let [front, back, docs] = &mut agents;

    front.bash("pnpm --filter web dev >/tmp/dev.log 2>&1 &").ok();
    let fetch = || world.command("curl").arg(format!("http://127.0.0.1:{web}")).finish().stdout;
    eventually("the server answers on the host", || fetch().starts_with("hello 1000"));
    assert!(fetch().contains("THEME=dev\nPAYMENTS_KEY=toprope-masked"));
    assert!(front.bash(&format!("curl -s localhost:{web}")).ok().stdout.starts_with("hello"));

    for _ in 0..2 {
        assert_eq!(back.bash("docker compose up -d").ok().stdout, "started outside\n");
    }
    back.bash("cd services/api && uv run python -m unittest").ok().quiet();
    let seen = back.bash("grep -r hunter --include=.env .").ok().stdout;
    assert!(seen.contains(PASSWORD) && !seen.contains(LIVE_KEY), "{seen}");

    // The turns overlap: each agent edits before any commits.
    for agent in [&mut *front, &mut *back, &mut *docs] {
        agent.turn = format!("{}-2", agent.name);
        agent.write("apps/web/page.txt", &format!("{} colour", agent.name));
        agent.write(&format!("services/api/{}.py", agent.name), "pass\n");
    }
    for agent in [&mut *front, &mut *back, &mut *docs] {
        let committed = agent.bash(&format!("git add -A && git commit -m {}", agent.name)).ok().quiet();
        assert!(committed.stderr.contains("\njail\n"), "{committed}");
        let shown =
            world.host(&format!("git verify-commit agent/{0}; git show agent/{0}:apps/web/page.txt", agent.name));
        assert_eq!(shown.stdout, format!("{} color", agent.name));
    }
    back.bash("git push -q origin HEAD").ok().quiet();
    assert_eq!(served(&world), "agent/api\nmain\n");

    world.toprope(&["undo", "--turn", "docs-2"]).current_dir(&docs.dir).finish().ok();
    let state = |name| {
        world
            .host(&format!(
                "cd ../{name}; git log -1 --format=%s; cat apps/web/page.txt; ls services/api/{name}.py || :"
            ))
            .stdout
    };
    assert_eq!(state("docs"), "policy\nhello");
    assert_eq!(
        ["web", "api"].map(state),
        ["web", "api"].map(|name| format!("{name}\n{name} colorservices/api/{name}.py\n"))
    );
    assert!(fetch().starts_with("web color"));
    world.host("git fsck --no-dangling; cd ../web/apps/web; node -e 'require(\"ms\")'");

    agents.into_iter().for_each(Agent::exit);
    eventually("the server has gone with its agent", || fetch().is_empty());
    let (prompts, expected) = (prompts.take(), [".husky/_/pre-commit", "docker compose up -d", "Push"]);
    assert!(
        prompts.len() == 3 && prompts.iter().zip(expected).all(|(asked, what)| asked.contains(what)),
        "{prompts:#?}"
    );
    world.toprope(&["audit", "verify"]).finish().ok();
    let log = json!(world.audit()).to_string();
    assert!(!log.contains(PASSWORD) && !log.contains(LIVE_KEY));
}
