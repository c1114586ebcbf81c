//! Build tools that are installed in the home directory, with credentials beside them.

use crate::common::{Place, Run, World, find_program};

#[test]
fn make_and_a_c_compiler() {
    for place in Place::ALL {
        let mut world = World::new(place);
        world.search.push("tools/make/bin");
        world.install(find_program("make").unwrap(), world.home.join("tools/make/bin/home-make"));
        world.write("main.c", "int answer(void);\nint main(void) { return answer(); }\n");
        world.write("answer.c", "int answer(void) { return 0; }\n");
        world.write("Makefile", "check: main\n\t./main\nmain: main.o lib.a\nlib.a: answer.o\n\tar rcs $@ $^\n");
        world.run(&[], &["home-make", "-j4"]).finish().ok().quiet();
        world.host("./main; home-make -q main");
    }
}

#[test]
fn cargo_builds_from_a_warm_cache_that_stays_unchanged() {
    for place in Place::ALL {
        let mut world = World::new(place);
        world.install_rust();
        world.write(world.home.join(".cargo/credentials.toml"), "[registry]\ntoken = \"hunter2\"\n");
        world.write(world.home.join(".cargo/config.toml"), "[alias]\nquiet-test = \"test -q --offline\"\n");
        world.host(
            r#"cd ../outside; cargo init -q --lib --name dep; git add .; git commit -qm 1; url=file://$PWD
               cd ../ws; cargo init -q --lib --name app; cargo add -q dep --git $url; cargo fetch -q
               echo 'pub use dep::add as sum;' >>src/lib.rs; echo 'fn main() {}' >build.rs"#,
        );
        let before = world.fingerprint("~/.cargo ~/.rustup");
        let outcome = world.run(&[], &["cargo", "quiet-test"]).start().patient().finish().ok().quiet();
        assert!(outcome.stdout.contains("1 passed"), "{outcome}");
        assert_eq!(world.fingerprint("~/.cargo ~/.rustup"), before);
        let rebuild = world.host("cargo test --offline --no-run");
        assert!(!rebuild.stderr.contains("Compiling"), "the host cannot reuse the build: {rebuild}");
        world.jailed(&[], "cat ~/.cargo/credentials.toml | grep hunter2").finish().exits(1);
    }
}

#[test]
fn a_python_environment_in_home() {
    let mut world = World::new(Place::Home);
    world.search.push("envs/app/bin");
    world.host(
        "python3 -m venv --without-pip ~/envs/app
         echo 'print(42)' >$(~/envs/app/bin/python -c 'import site; print(site.getsitepackages()[0])')/answer.py",
    );
    assert_eq!(world.run(&[], &["python", "-m", "answer"]).finish().ok().quiet().stdout, "42\n");
}

#[test]
fn caches_are_warm_and_writable() {
    for place in Place::ALL {
        let world = World::new(place);
        let caches = "~/.cargo/registry ~/.npm/_cacache ~/.cache/pip ~/.cache/uv ~/.cache/go-build ~/go/pkg/mod";
        world.host(&format!("for c in {caches}; do mkdir -p $c/d; echo warm >$c/d/f; done"));
        let before = world.fingerprint(caches);
        let script = "grep -q warm d/f; echo more >>d/f; mkdir new; touch new/f; mv new d/moved; rm -r d";
        world.jailed(&[], &format!("set -e; for c in {caches}; do cd $c; {script}; done")).finish().ok().quiet();
        assert_eq!(world.fingerprint(caches), before);
    }
}

#[test]
fn any_version_manager_with_shims() {
    let mut world = World::new(Place::Home);
    world.search.push(".nodenv/shims");
    world.mkdir(world.home.join(".nodenv/.git"));
    world.write_program(world.home.join(".nodenv/shims/answer"), "#!/bin/sh\nexec ~/.nodenv/versions/1/bin/answer\n");
    world.write_program(world.home.join(".nodenv/versions/1/bin/answer"), "#!/bin/sh\necho 42\n");
    assert_eq!(world.run(&[], &["answer"]).finish().ok().quiet().stdout, "42\n");
}

#[test]
fn husky_may_write_its_helper_again_but_not_change_or_drop_it() {
    let world = World::with_repository(Place::Home);
    let helper = world.write(".husky/_/husky.sh", "same\n");
    let again = |then: &str| world.jailed(&[], &format!("rm .husky/_/husky.sh && {then} >>.husky/_/husky.sh")).finish();
    again("echo same").ok().quiet();
    assert_eq!(world.read(&helper), "same\n");
    for then in ["echo other", "exit; :"] {
        again(then).says(&["held", "husky.sh"]);
        assert_eq!(world.read(&helper), "same\n");
    }
}

#[test]
fn npm_does_not_look_for_its_own_updates() {
    let world = World::new(Place::Home);
    assert_eq!(world.run(&[], &["npm", "config", "get", "update-notifier"]).finish().ok().quiet().stdout, "false\n");
}
