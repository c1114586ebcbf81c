use crate::common::{World, fetched, find_program};
use crate::{same_inside, serve};

const PREFIX: &str = ".nvm/versions/node/v0";
const SETTINGS: &str = "//h.test/:_authToken=hunter2\nupdate-notifier=false\naudit=false\nfund=false\n";

fn install_node(world: &mut World) {
    world.search.push(".nvm/versions/node/v0/bin");
    world.copy(fetched("node/tools"), world.home.join(PREFIX));
    world.install(find_program("node").unwrap(), world.home.join(PREFIX).join("bin/node"));
    world.write(world.home.join(".npmrc"), SETTINGS);
}

#[test]
fn minimist_installs_with_npm_and_passes_its_tests() {
    let set_up = |world: &mut World| {
        install_node(world);
        world.copy(fetched("node/project"), ".");
        world.copy(fetched("node/npm-home/_cacache"), world.home.join(".npm/_cacache"));
    };
    let script = "npm ci --offline --ignore-scripts --loglevel error; npm run tests-only";
    same_inside(set_up, script, |line| (line.starts_with("# pass") || line.starts_with("All files")).then_some(line));
}

fn pnpm_installs_from_its_warm_store(version: &str) {
    let set_up = |world: &mut World| {
        install_node(world);
        world.search.push(".npm-global/bin");
        world.copy(fetched(&format!("node/pnpm-{version}")), world.home.join(".npm-global"));
        world.copy(fetched("node/minimist-1.2.8.tgz"), "../outside/minimist.tgz");
        let (_server, address) = serve(world);
        let sum = world.host("sha1sum ../outside/minimist.tgz").stdout;
        let dist = serde_json::json!({"tarball": format!("http://{address}/minimist.tgz"), "shasum": sum[..40]});
        let listing = serde_json::json!({
            "name": "minimist", "dist-tags": {"latest": "1.2.8"}, "time": {"1.2.8": "2023-02-09T00:00:00.000Z"},
            "versions": {"1.2.8": {"name": "minimist", "version": "1.2.8", "dist": dist}},
        });
        world.write("../outside/minimist", listing.to_string());
        world.write(world.home.join(".npmrc"), format!("{SETTINGS}registry=http://{address}/\n"));
        let scripts = serde_json::json!({"test": "node -p 'require(\"minimist\")([\"-x1\"])'"});
        let manifest = serde_json::json!({"dependencies": {"minimist": "1.2.8"}, "scripts": scripts});
        world.write("package.json", manifest.to_string());
        world.host("pnpm install; rm -r node_modules");
    };
    let script = "pnpm install --offline --frozen-lockfile; pnpm test; test ! -e .pnpm-store";
    same_inside(set_up, script, |line| line.contains("x: 1").then_some(line));
}

#[test]
fn pnpm_10_installs_from_its_warm_store() {
    pnpm_installs_from_its_warm_store("10");
}

#[test]
fn pnpm_12_installs_from_its_warm_store() {
    pnpm_installs_from_its_warm_store("12");
}
