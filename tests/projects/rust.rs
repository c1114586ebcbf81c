use crate::common::{World, fetched};
use crate::same_inside;

#[test]
fn tempfile_builds_and_passes_its_tests() {
    let set_up = |world: &mut World| {
        world.install_rust();
        world.copy(fetched("rust/project"), ".");
        world.copy(fetched("rust/cargo-home/registry"), world.home.join(".cargo/registry"));
        world.write(world.home.join(".cargo/credentials.toml"), "[registry]\ntoken = \"hunter2\"\n");
    };
    same_inside(set_up, "cargo test --offline --locked", |line| Some(line.split_once("; finished in")?.0));
}
