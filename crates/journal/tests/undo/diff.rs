//! What a diff shows, and what it never shows.

use serde_json::{Value, json};
use toprope_journal::{Diff, Difference, Selector};

use crate::scene::{Scene, session};

fn diff(scene: &Scene, selector: &Selector) -> Diff {
    Diff::new(&scene.ws, &scene.journal().history(&scene.ws, selector).unwrap().differences())
}

fn plain(diff: &Diff) -> String {
    let text = format!("{}{}", diff.summary(|line| line.into()), diff.patches(|line| line.into()));
    anstream::adapter::strip_str(&text).to_string()
}

fn files(diff: &Diff) -> Value {
    serde_json::to_value(diff).unwrap()["files"].take()
}

#[test]
fn a_summary_comes_before_the_patches() {
    let scene = Scene::new();
    ["edited", "gone", "moved", "mode"].into_iter().for_each(|path| scene.put(path, "one\n"));
    std::fs::set_permissions(scene.ws.join("mode"), std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    scene.run("run", |run| {
        run.append("edited", "two\n");
        run.mkdir("dir");
        run.mkdir("empty");
        run.write("dir/binary", "\0");
        run.rename("moved", "there");
        run.chmod("mode", 0o700);
        run.remove("gone");
    });
    let expected = "\
        created   dir/binary  (binary)\n\
        modified  edited  +1 -0\n\
        created   empty/\n\
        deleted   gone  +0 -1\n\
        modified  mode  (mode 0600 -> 0700)\n\
        renamed   moved -> there\n\
        \n--- a/edited\n+++ b/edited\n@@ -1 +1,2 @@\n one\n+two\n\
        \n--- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-one\n";
    assert_eq!(plain(&diff(&scene, &Selector::default())), expected);
}

#[test]
fn an_older_run_shows_its_own_change() {
    let scene = Scene::new();
    let padding = "x\n".repeat(200_000);
    for path in ["small", "large"] {
        scene.put(path, if path == "large" { &padding } else { "" });
    }
    scene.run("first", |run| ["small", "large"].into_iter().for_each(|path| run.append(path, "first\n")));
    scene.run("second", |run| run.append("large", "second\n"));
    scene.put("small", "you\n");
    let first = plain(&diff(&scene, &Selector::call("first")));
    assert!(first.matches("+first").count() == 2 && !first.contains("second") && !first.contains("you"), "{first}");
    assert!(plain(&diff(&scene, &session("session"))).contains("+first\n+second"));
    scene.put("large", "you\n");
    assert_eq!(files(&diff(&scene, &Selector::call("second")))[0]["omitted"], "notKept");
}

#[test]
fn secrets_stay_out() {
    let scene = Scene::new();
    let token = format!("ghp_{}", "a1B2c3D4e5F6".repeat(3));
    scene.put(".env", "PORT=80\nDB_PASSWORD=fake-old-value\n");
    scene.put("id_rsa", "fake-key-body\n");
    scene.run("run", |run| {
        run.write(".env", "PORT=81\nDB_PASSWORD=fake-new-value\n");
        run.remove("id_rsa");
        run.write("notes", format!("use {token}\n"));
    });
    let diff = diff(&scene, &Selector::default());
    for output in [plain(&diff), files(&diff).to_string()] {
        assert!(output.contains("+PORT=81") && !output.contains("fake-") && !output.contains(&token), "{output}");
    }
}

#[test]
fn plain_files_can_be_compared() {
    let scene = Scene::new();
    [("old", "one\n"), ("copy", "one\n"), ("new", "two\n")].into_iter().for_each(|(path, text)| scene.put(path, text));
    let between = |before, after| {
        Difference::between(scene.ws.join("file"), Some(&scene.ws.join(before)), Some(&scene.ws.join(after))).unwrap()
    };
    assert!(between("old", "copy").is_none());
    let files = files(&Diff::new(&scene.ws, &[between("old", "new").unwrap(), between("absent", "new").unwrap()]));
    assert_eq!((&files[0]["path"], &files[0]["patch"]), (&json!("file"), &json!("@@ -1 +1 @@\n-one\n+two\n")));
    assert_eq!((&files[1]["status"], &files[1]["before"]), (&json!("created"), &Value::Null));
}
