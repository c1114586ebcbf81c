//! How long `toprope run -- true` takes under each boundary. The container and the microVM need the keys that
//! `tests/boundaries/prepare` prints, in `TOPROPE_TEST_BOUNDARY_KEYS`.

#![allow(clippy::unwrap_used, reason = "a failure here should stop the benchmark")]

#[path = "../tests/common/mod.rs"]
mod common;
mod measure;

use common::{Place, World, find_program};

/// Each name, its boundary and its rounds. The jail without namespaces is what a machine that refuses them gets.
const CONTENDERS: [(&str, &str, usize); 5] = [
    ("process", "process", 200),
    ("jail", "jail", 200),
    ("bare", "jail", 200),
    ("container", "container", 20),
    ("microvm", "microvm", 5),
];

/// The options with which bubblewrap refuses further user namespaces.
const WITHOUT_NAMESPACES: &str = "--dev-bind / / --unshare-user --disable-userns --";

fn main() {
    let keys = std::env::var("TOPROPE_TEST_BOUNDARY_KEYS");
    println!("Medians in milliseconds, on {}\n\n| Boundary | Start-up |\n|---|--:|", measure::machine());
    for (name, boundary, rounds) in CONTENDERS.into_iter().filter(|(name, ..)| measure::is_wanted(name)) {
        if keys.is_err() && ["container", "microvm"].contains(&name) {
            println!("| {name} | not prepared |");
            continue;
        }
        if name == "bare" && find_program("bwrap").is_none() {
            println!("| {name} | needs bwrap, to refuse namespaces |");
            continue;
        }
        let world = World::with_repository(Place::Home);
        let table = format!("[boundary]\nprocess = ['Bash(/bin/true)']\n{}", keys.as_deref().unwrap_or_default());
        world.write(world.config.join("policy.toml"), table);
        let argv = [world.binary.to_str().unwrap(), "run", "--boundary", boundary, "--", "/bin/true"];
        let time = |argv: &[&str]| {
            let wrapper = ["bwrap"].into_iter().chain(WITHOUT_NAMESPACES.split(' ')).filter(|_| name == "bare");
            let argv: Vec<_> = wrapper.chain(argv.iter().copied()).collect();
            measure::time(world.bare_command(argv[0]).args(&argv[1..]))
        };
        // What the wrapper takes by itself is not toprope's.
        let contenders = if name == "bare" { vec![&argv[..], &["/bin/true"]] } else { vec![&argv[..]] };
        let times = measure::medians(&contenders, rounds, |argv| time(argv));
        let own = times[0].saturating_sub(times.get(1).copied().unwrap_or_default());
        println!("| {name} | {} |", measure::milliseconds(own));
    }
}
