//! The cost of `toprope run` with its defaults, beside no sandbox and bubblewrap in its simplest set-up.
//!
//! `cargo bench --bench run [-- NAME]` includes `bwrap` if it is on the search path, and the real projects if
//! `tests/projects/prepare` has fetched them.

#![allow(clippy::unwrap_used, reason = "a failure here should end the benchmark")]

#[path = "../tests/common/mod.rs"]
mod common;
mod measure;

use std::process::Command;
use std::time::Duration;

use common::{Place, World, fetched, fetched_directory, find_program};

#[derive(Clone, Copy)]
enum Sandbox {
    None,
    Bubblewrap,
    Toprope,
}

struct Job {
    name: &'static str,
    set_up: fn(&mut World),
    /// Run on the host before each sample, untimed.
    reset: Option<&'static str>,
    /// The runs are in one session.
    session: bool,
    /// How many runs make one sample.
    in_a_row: u32,
    argv: &'static [&'static str],
    rounds: usize,
}

const fn start_up(name: &'static str, set_up: fn(&mut World)) -> Job {
    Job { name, set_up, reset: None, session: false, in_a_row: 1, argv: &["/bin/true"], rounds: 300 }
}

const fn in_session(name: &'static str, set_up: fn(&mut World)) -> Job {
    Job { session: true, ..start_up(name, set_up) }
}

/// With nothing remembered of the workspace, and no journal or log yet.
const fn first_run(name: &'static str, set_up: fn(&mut World)) -> Job {
    Job { reset: Some("rm -rf ~/.local/state/toprope"), rounds: 30, ..start_up(name, set_up) }
}

const fn grep(name: &'static str, set_up: fn(&mut World)) -> Job {
    Job { argv: &["grep", "-rc", "needle", "tree"], rounds: 30, ..start_up(name, set_up) }
}

const fn unpack(name: &'static str, set_up: fn(&mut World), rounds: usize) -> Job {
    Job { reset: Some("rm -rf tree"), argv: &["tar", "xf", "tree.tar"], rounds, ..start_up(name, set_up) }
}

const JOBS: &[Job] = &[
    start_up("start-up, small workspace", |_| {}),
    start_up("start-up, toolchains and five caches", busy_home),
    start_up("start-up, 500 directories", tree::<1>),
    start_up("start-up, 5,000 directories", tree::<10>),
    in_session("start-up in a session, small workspace", |_| {}),
    in_session("start-up in a session, 500 directories and five caches", busy_tree::<1>),
    in_session("start-up in a session, 5,000 directories and five caches", busy_tree::<10>),
    Job { in_a_row: 50, rounds: 15, ..start_up("start-up with no pause, small workspace", |_| {}) },
    Job { in_a_row: 50, rounds: 15, ..in_session("start-up with no pause, in a session", |_| {}) },
    first_run("first run, 500 directories", tree::<1>),
    first_run("first run, 5,000 directories", tree::<10>),
    grep("grep 4,000 files", tree::<1>),
    grep("grep 40,000 files", tree::<10>),
    unpack("unpack 4,000 files", archive::<1>, 15),
    unpack("unpack 40,000 files", archive::<10>, 3),
];

const PROJECTS: &[Job] = &[
    Job {
        name: "cargo build of tempfile",
        set_up: |world| {
            world.install_rust();
            world.copy(fetched("rust/project"), ".");
            world.copy(fetched("rust/cargo-home/registry"), world.home.join(".cargo/registry"));
        },
        reset: Some("rm -rf target"),
        session: false,
        in_a_row: 1,
        argv: &["cargo", "build", "-q", "--offline", "--locked"],
        rounds: 15,
    },
    Job {
        name: "pytest of click",
        set_up: |world| {
            world.copy(fetched("python/project"), ".");
            world.copy(fetched("python/wheels"), "wheels");
            world.host("python3 -m venv .venv; .venv/bin/pip install -q --no-index --find-links wheels . pytest");
        },
        reset: None,
        session: false,
        in_a_row: 1,
        argv: &[".venv/bin/pytest", "-q"],
        rounds: 9,
    },
    Job {
        name: "npm ci of minimist",
        set_up: |world| {
            let prefix = world.home.join(".nvm/versions/node/v0");
            world.search.push(".nvm/versions/node/v0/bin");
            world.copy(fetched("node/tools"), &prefix);
            world.install(find_program("node").unwrap(), prefix.join("bin/node"));
            world.copy(fetched("node/project"), ".");
            world.copy(fetched("node/npm-home/_cacache"), world.home.join(".npm/_cacache"));
        },
        reset: Some("rm -rf node_modules"),
        session: false,
        in_a_row: 1,
        argv: &["npm", "ci", "--offline", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"],
        rounds: 9,
    },
];

fn busy_home(world: &mut World) {
    let tools = ".cargo/bin .rustup .nvm .pyenv .local/bin";
    world.host(&format!("cd; mkdir -p {tools} .cargo/registry .npm/_cacache .cache/pip .cache/uv .cache/go-build"));
}

fn busy_tree<const SCALE: usize>(world: &mut World) {
    busy_home(world);
    tree::<SCALE>(world);
}

fn archive<const SCALE: usize>(world: &mut World) {
    tree::<SCALE>(world);
    world.host("tar cf tree.tar tree");
}

/// Tracked files of 4 kB, eight to a directory. All are near enough to the top to be searched for secrets.
fn tree<const SCALE: usize>(world: &mut World) {
    let content = "a line of source code, with a needle in it, and a little more.\n".repeat(64);
    for file in 0..4000 * SCALE {
        world.write(format!("tree/{}/{file}.txt", file % (500 * SCALE)), format!("{file}\n{content}"));
    }
    world.host("git add tree; git -c gc.auto=0 commit -qm tree");
    // As in a real checkout, the directories are not seconds old.
    std::thread::sleep(Duration::from_secs(3));
}

fn command(world: &World, sandbox: Sandbox, &Job { session, argv, .. }: &Job) -> Command {
    let (mut command, argv) = match sandbox {
        Sandbox::None => (world.bare_command(argv[0]), &argv[1..]),
        Sandbox::Bubblewrap => {
            let mut command = world.bare_command(find_program("bwrap").unwrap());
            command
                .args("--unshare-all --die-with-parent --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp".split(' '));
            command.arg("--bind").args([&world.ws, &world.ws]).arg("--");
            (command, argv)
        }
        Sandbox::Toprope => {
            let mut command = world.bare_command(&world.binary);
            command.arg("run").args(session.then_some("--session=bench")).arg("--");
            (command, argv)
        }
    };
    command.args(argv);
    command
}

fn main() {
    println!("Medians in milliseconds, on {}\n", measure::machine());
    println!("| Job | No sandbox | bubblewrap | toprope | to no sandbox | to bubblewrap |\n|---|--:|--:|--:|--:|--:|");
    let mut sandboxes = vec![Sandbox::Toprope, Sandbox::None];
    sandboxes.extend(find_program("bwrap").map(|_| Sandbox::Bubblewrap));
    let has_projects = ["rust", "python", "node"].iter().all(|name| fetched_directory().join(name).exists());
    for job in JOBS.iter().chain(PROJECTS.iter().filter(|_| has_projects)).filter(|job| measure::is_wanted(job.name)) {
        let mut world = World::with_repository(Place::Home);
        world.write(".env", "PORT=3000\nAPI_KEY=hunter2\n");
        (job.set_up)(&mut world);
        let times = measure::medians(&sandboxes, job.rounds, |&sandbox| {
            if let Some(reset) = job.reset {
                world.host(reset);
            }
            measure::time_each(&mut command(&world, sandbox, job), job.in_a_row)
        });
        let [toprope, none, bubblewrap] =
            [0, 1, 2].map(|at| times.get(at).map_or(measure::ABSENT.into(), |&time| measure::milliseconds(time)));
        let [to_none, to_bubblewrap] = [1, 2]
            .map(|at| times.get(at).map_or(String::new(), |&time| format!("{:.2}x", times[0].div_duration_f64(time))));
        println!("| {} | {none} | {bubblewrap} | {toprope} | {to_none} | {to_bubblewrap} |", job.name);
    }
    if !has_projects {
        println!("\nThe real projects are left out, until `tests/projects/prepare` has been run.");
    }
}
