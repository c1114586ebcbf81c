//! Real projects and package managers, installed in the home directory. Run `tests/projects/run`, which fetches them.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;

mod go;
mod node;
mod python;
mod rust;

use common::{Place, Run, Running, World};

/// Runs `script` outside the jail, and inside at each place, in worlds that `set_up` fills.
///
/// It must succeed each time with the same summary, which is the lines that `keep` picks. Inside, toprope must have
/// nothing to say, and the home directory must stay as it was.
#[track_caller]
fn same_inside(set_up: impl Fn(&mut World), script: &str, keep: impl Fn(&str) -> Option<&str>) {
    let summaries = [(Place::Home, false), (Place::Home, true), (Place::Tmp, true)].map(|(place, jailed)| {
        let mut world = World::new(place);
        set_up(&mut world);
        world.mkdir(&world.state);
        let home = || world.fingerprint("~ -path ~/code -prune -o -path ~/.local/state/toprope -prune -o");
        // The first run makes empty mount points for the caches that pnpm's home lacks.
        world.run(&[], &["true"]).finish().ok();
        let before = home();
        let script = format!("set -e\n{script}");
        let mut command = if jailed { world.jailed(&[], &script) } else { world.control(&script) };
        let outcome = command.start().patient().finish().ok();
        // Packages ship their authors' editor settings, which are held like any others.
        assert!(
            outcome.notices().iter().all(|line| line.contains("held") && line.contains("/node_modules/")),
            "{outcome}"
        );
        if jailed {
            let after = home();
            let changed = before.lines().zip(after.lines()).find(|(before, after)| before != after);
            assert!(before == after, "the home directory changed: {changed:?}");
            world.jailed(&[], "grep -rsq hunter2 ~/.npmrc ~/.netrc ~/.config ~/.cargo/*.toml").finish().exits(2);
        }
        outcome.stdout.lines().filter_map(&keep).map(String::from).collect::<Vec<_>>()
    });
    assert!(!summaries[0].is_empty());
    assert_eq!([&summaries[1], &summaries[2]], [&summaries[0]; 2]);
}

/// Serves `../outside` on loopback, as a registry that is gone by the time the jail runs. Returns its address.
fn serve(world: &World) -> (Running, String) {
    let program = "import http.server as h, os
os.chdir('../outside')
server = h.ThreadingHTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler)
with open('port', 'w') as file: print(server.server_port, end='', file=file)
print('ready', flush=True)
server.serve_forever()";
    let mut server = world.command("python3").args(["-c", program]).start();
    server.expect("ready");
    (server, format!("127.0.0.1:{}", world.read("../outside/port")))
}
