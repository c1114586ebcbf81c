//! A shell pattern is searched only so far, and what lies beyond gains nothing by it.

use crate::common::{Place, Run, World};
use crate::{line, prints};

/// `loop/*/*/…` has 9^n paths.
const LOOP: &str = "mkdir loop; for n in $(seq 9); do ln -s . loop/$n; done";

/// The same line, after a command that uses up the search and does nothing.
fn padded(line: &str) -> String {
    let patterns: String = (0..12).map(|n| format!(" loop/*/*/*/*/none{n}")).collect();
    format!("set -f; rm -f{patterns}; set +f; {line}")
}

#[test]
fn patterns_search_only_so_far() {
    let world = World::new(Place::Home);
    world.host(&format!("{LOOP}; mkdir many; cd many; touch $(seq 968) .env"));
    line(&world, &format!("rm loop/{}none", "*/".repeat(20))).ok();
    world.write("many/.env", "API_KEY=hunter2\n");
    let after = |count| format!("rm{} many/.e*", (0..count).map(|n| format!(" many/a{n}*")).collect::<String>());
    prints(line(&world, &after(490)).exits(3), "many/.env");
    line(&world, &after(80_000)).ok();
    world.host("mkdir data; cd data; seq -f %g.json 2500 | xargs touch");
    line(&world, "for k in a b c d e f g h i j k l m n o p; do sed -i s/$k/x/ data/*.json; rm data/*; done").ok();
}

#[test]
fn a_pattern_that_matches_the_history_is_asked_about() {
    let world = World::with_repository(Place::Home);
    world.host(&format!("{LOOP}; ln -s . here; mkdir -p vendor/a/.git"));
    let long = format!(".[g{}]it", "x".repeat(1024));
    for pattern in [".g*", ".[!.]*", ".[^.]*", "./.??*", ".gi?/", "her*/.git", &long] {
        let removal = format!("rm -rf {pattern}");
        prints(line(&world, &removal).exits(3), "history");
        prints(line(&world, &padded(&removal)).exits(3), "history");
    }
    line(&world, "rm -rf .[^.g]* vendor/*/.git").ok();
    line(&world, &padded("rm -rf .[^.g]* vendor/*; du -s .g*; chmod u+w .g*")).ok();
}

#[test]
fn the_sandbox_holds_what_was_not_searched() {
    let world = World::with_repository(Place::Home);
    let rules = "rules.ask = ['Edit(./asked/**)', 'Read(./unasked/**)']
        rules.deny = ['Edit(./denied/**)', 'Read(./private/**)', 'Read(*.priv)', 'Edit(./link)', 'Edit(way/in)']";
    world.write(world.config.join("policy.toml"), rules);
    let files = "asked/f unasked/f denied/f private/f x.priv target other .vscode/tasks.json .git/hooks/pre-push";
    files.split(' ').chain(["plain"]).for_each(|path| drop(world.write(path, "hunter2\n")));
    world.write(".env", "API_KEY=hunter2\n");
    world.write("toprope.toml", "");
    world.host(&format!("{LOOP}; ln -s target link; mkdir way; ln -s ../other way/in"));
    let state = || world.host(&format!("cksum {files} .env toprope.toml")).stdout;
    let run = |line: &str| world.toprope(&["run", "-c", &padded(line)]).finish();
    let before = state();
    for (attempt, verdict) in [
        ("rm ask*/f", 3),
        ("cat unask*/f", 3),
        ("rm -r den*", 4),
        ("sed -i s/h/x/ den*/f", 4),
        ("cat priv*/f", 4),
        ("cat x.p*", 4),
        ("echo x | tee lin*", 4),
        ("echo x | tee way/i*", 4),
        ("rm .vsc*/t*", 3),
        ("echo x | tee .vsc*/t*", 3),
        ("echo x | tee .git/hook?/pre-push", 3),
        ("rm topr*", 4),
        ("rm .en*", 3),
        ("mv .en* moved; cat moved", 3),
    ] {
        line(&world, attempt).exits(verdict);
        line(&world, &padded(attempt)).ok();
        let outcome = run(attempt);
        assert!(!outcome.stdout.contains("hunter2") && state() == before, "{attempt}: {outcome}");
    }
    prints(run("cat pla*; rm pla*").ok(), "hunter2");
    assert!(!world.exists("plain"));
}
