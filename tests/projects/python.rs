use crate::common::{World, fetched};
use crate::{same_inside, serve};

/// pytest's closing line, less its time.
fn totals(line: &str) -> Option<&str> {
    line.split_once(" in ").map(|(totals, _)| totals).filter(|totals| totals.contains(" passed"))
}

fn click(world: &mut World) {
    world.copy(fetched("python/project"), ".");
    world.write(world.home.join(".netrc"), "machine h.test login me password hunter2\n");
}

#[test]
fn click_installs_with_pip_and_passes_its_tests() {
    let set_up = |world: &mut World| {
        click(world);
        world.copy(fetched("python/wheels"), "wheels");
        let settings = "[global]\nindex-url = https://me:hunter2@h.test/simple\nno-index = true\nfind-links = wheels\n";
        world.write(world.home.join(".config/pip/pip.conf"), settings);
    };
    same_inside(set_up, "python3 -m venv .venv; .venv/bin/pip install -q . pytest; .venv/bin/pytest -q", totals);
}

#[test]
fn uv_installs_from_its_warm_cache() {
    let set_up = |world: &mut World| {
        click(world);
        world.search.push(".local/bin");
        world.install(fetched("python/uv/bin/uv"), world.home.join(".local/bin/uv"));
        world.copy(fetched("python/wheels"), "../outside/wheels");
        let (_server, address) = serve(world);
        let settings = format!("no-index = true\nfind-links = [\"http://{address}/wheels/\"]\n");
        world.write(world.home.join(".config/uv/uv.toml"), settings);
        world.host("uv venv -q; uv pip install -q pytest flit_core; rm -r .venv");
    };
    let script = "export UV_OFFLINE=1; uv venv -q; uv pip install -q . pytest; uv run --no-project pytest -q";
    same_inside(set_up, script, totals);
}
