//! `run --dry-run`.

use std::process::Stdio;

use serde_json::Value;

use crate::common::{Place, Run, World};
use crate::{jailed, json, repository, run, snapshot};

#[test]
fn the_workspace_is_untouched_throughout() {
    for place in [Place::Home, Place::Tmp] {
        let world = World::with_repository(place);
        world.host("mkdir src; echo a >src/a; echo gone >gone");
        let before = snapshot(&world);
        let script = "echo there >>README.md; rm -r src gone; echo new >new; cat README.md; echo ready; read go";
        let mut running = jailed(&world, &["--dry-run"], script).stdin(Stdio::piped()).start();
        running.expect("hi\nthere\nready");
        assert_eq!(snapshot(&world), before);
        running.send("\n");
        let shown = running.finish().ok().stdout;
        for line in ["modified  README.md", "deleted   src/a", "deleted   gone", "created   new", "+there"] {
            assert!(shown.contains(line), "no {line:?} in\n{shown}");
        }
        assert_eq!(snapshot(&world), before);
        assert_eq!(json(&world, "diff --list")["runs"], serde_json::json!([]));
    }
}

/// What a dry run reports is what the real run then changes.
#[test]
fn the_preview_agrees_with_the_real_run() {
    let scripts = [
        "git mv src lib",
        "mv src lib; echo x >>lib/deep/b; mkdir src; echo new >src/a",
        "chmod 700 README.md src; ln -s src link; : >src/a; touch empty; rm empty",
        "rm -r src; echo file >src; cp README.md copy; mv copy README.md",
    ];
    for script in scripts {
        let world = repository();
        world.host("mkdir -p src/deep; echo a >src/a; echo b >src/deep/b; git add .; git commit -qm 2");
        let (before, report) = (snapshot(&world), world.outside.join("report.json"));
        run(&world, &["--dry-run", "--report", report.to_str().unwrap()], script);
        assert_eq!(snapshot(&world), before, "{script}");
        run(&world, &[], script);
        let paths = |diff: &Value| {
            let names = diff["files"].as_array().unwrap().iter().flat_map(|file| [&file["path"], &file["renamedFrom"]]);
            names.filter_map(Value::as_str).map(str::to_owned).collect::<std::collections::BTreeSet<_>>()
        };
        let previewed: Value = serde_json::from_str(&world.read(&report)).unwrap();
        assert_eq!(paths(&previewed["diff"]), paths(&json(&world, "diff")), "{script}");
    }
}

#[test]
fn other_granted_paths_are_untouched_too() {
    let world = repository();
    let existing = world.write(world.outside.join("existing"), "old\n");
    for path in [existing, world.outside.join("new")] {
        let (name, was) = (path.to_str().unwrap(), std::fs::read(&path).ok());
        let script = format!("echo written >{name}");
        let shown = run(&world, &["--dry-run", "--write", name], &script).stdout;
        assert!(shown.contains(name) && shown.contains("+written"), "{shown}");
        assert_eq!(std::fs::read(&path).ok(), was);
        run(&world, &["--write", name], &script);
        assert_eq!(world.read(&path), "written\n");
    }
}

#[test]
fn the_diff_shows_no_secret() {
    let world = repository();
    world.write(".env", "PORT=80\nAPI_KEY=fake-hidden-value\n");
    world.write("a/b/c/d/e/.env", "PORT=80\nAPI_KEY=fake-hidden-value\n");
    let outcome = jailed(&world, &["--dry-run"], "cp .env copy; rm -rf a .env || true").finish().ok();
    assert!(outcome.stdout.contains("+PORT=80") && !outcome.to_string().contains("fake-hidden"), "{outcome}");
}
