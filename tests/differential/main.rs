//! The broker against the kernel: random file calls give the same results, errors and final tree inside and outside.
//!
//! `TOPROPE_SEEDS=5000 cargo test --test differential` searches further.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;

use common::{Place, Run, World};

/// Runs the sequences in `inside` under the jail and in `outside` on the host, which are file systems of one kind.
fn compare(place: Place, inside: &str, outside: &str) {
    let seeds = std::env::var("TOPROPE_SEEDS").map_or(100, |seeds| seeds.parse().unwrap());
    let world = World::new(place);
    world.write_program("calls.py", include_str!("calls.py"));
    let step = |action: &str, dir: &str| format!("./calls.py {action} {dir} 0 {seeds}");
    let both = |dir: &str| {
        let clean_up = format!("chmod -R u+rwx {dir}; rm -rf {dir}");
        format!("{} && {}; status=$?; {clean_up}; exit $status", step("prepare", dir), step("call", dir))
    };

    // The host makes the workspace's first files, because changing those is what the broker must save for undo.
    let script = if inside.starts_with("./") {
        world.host(&step("prepare", inside));
        step("call", inside)
    } else {
        both(inside)
    };
    let jailed = world.jailed(&[], &script).start().patient().finish().ok();
    let outside = outside.replace("WORLD", world.root.file_name().unwrap().to_str().unwrap());
    let plain = world.control(&both(&outside)).start().patient().finish().ok();

    let (expected, found) = (sequences(&plain.stdout), sequences(&jailed.stdout));
    assert_eq!([expected.len(), found.len()], [seeds; 2]);
    assert!(plain.stdout.matches(") = None").count() > seeds * 10, "too few calls succeed to test much");
    let differences: Vec<_> =
        expected.iter().zip(found).filter_map(|(kernel, jail)| difference(kernel, jail)).collect();
    assert!(
        differences.is_empty(),
        "{} sequences differ:\n{}",
        differences.len(),
        differences[..differences.len().min(20)].join("\n")
    );
    assert_eq!(jailed.stderr, "", "nothing was refused, so toprope has nothing to say");
}

fn sequences(output: &str) -> Vec<&str> {
    output.split("seed ").skip(1).collect()
}

/// The first line on which they differ. Whatever follows is a consequence.
fn difference(kernel: &str, jail: &str) -> Option<String> {
    let seed = kernel.lines().next().unwrap();
    let mut pairs = kernel.split('\n').zip(jail.split('\n')).enumerate();
    let (step, (kernel, jail)) = pairs.find(|(_, (kernel, jail))| kernel != jail)?;
    Some(format!("seed {seed}, step {step}\n  kernel: {kernel}\n  jail:   {jail}"))
}

#[test]
fn in_a_workspace_under_home() {
    compare(Place::Home, "./jail", "./host");
}

#[test]
fn in_a_workspace_under_tmp() {
    compare(Place::Tmp, "./jail", "./host");
}

#[test]
fn in_the_private_home() {
    compare(Place::Home, "~/.private", "/dev/shm/WORLD");
}

#[test]
fn in_a_private_tmp_that_holds_the_workspace() {
    compare(Place::Tmp, "/tmp/private", "/dev/shm/WORLD");
}
