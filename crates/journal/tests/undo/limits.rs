//! What is saved, what is not, and for how long.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use rustix::fs::XattrFlags;
use toprope_journal::{OnConflict, Selector, Summary};

use crate::scene::{Scene, session};

fn size(path: &Path) -> u64 {
    let entries = fs::read_dir(path).into_iter().flatten();
    path.metadata().unwrap().len() + entries.map(|entry| size(&entry.unwrap().path())).sum::<u64>()
}

#[test]
fn a_run_that_changes_nothing_leaves_nothing() {
    let scene = Scene::new();
    scene.put("file", "same");
    assert_eq!(scene.run("idle", |_| ()), Summary::default());
    let summary = scene.run("busy", |run| {
        run.append("file", "");
        run.write("scratch", "x");
        run.remove("scratch");
    });
    assert_eq!(summary, Summary::default());
    let entries = |dir: &Path| fs::read_dir(dir).unwrap().count();
    assert_eq!((entries(&scene.state), entries(&scene.state.join("unfinished"))), (1, 0));
}

#[test]
fn what_cannot_be_saved_is_refused_with_the_setting() {
    let mut scene = Scene::new();
    (scene.settings.max_file_size, scene.settings.max_size) = (10, 15);
    [("large", 11), ("one", 10), ("two", 10)].into_iter().for_each(|(path, size)| scene.put(path, vec![0; size]));
    let mut run = scene.start("run");
    let mut refusal = |path| run.recorder.remove(&scene.ws.join(path)).err().map(|error| error.to_string());
    assert!(refusal("large").unwrap().contains("`journal.max_file_size`"));
    assert!(refusal("large").is_some());
    assert_eq!(refusal("one"), None);
    assert!(refusal("two").unwrap().contains("`journal.max_size`"));
    run.rename("large", "moved");
    run.write("new", vec![0; 99]);
    run.seal();
    scene.undo().unwrap();
    assert!(scene.ws.join("large").exists() && !scene.ws.join("new").exists());
}

#[test]
fn a_large_file_is_moved_and_is_safe_if_its_removal_fails() {
    let scene = Scene::new();
    ["gone", "stays"].into_iter().for_each(|path| scene.put(path, vec![b'x'; 100_000]));
    let (before, inode) = (scene.snapshot(), scene.ws.join("gone").metadata().unwrap().ino());
    scene.run("run", |run| {
        run.remove("gone");
        run.recorder.remove(&scene.ws.join("stays")).unwrap();
        run.write("stays", "new");
    });
    let runs = fs::read_dir(&scene.state).unwrap().filter_map(|run| fs::read_dir(run.unwrap().path()).ok());
    assert!(runs.flatten().any(|file| file.unwrap().metadata().unwrap().ino() == inode));
    scene.undo().unwrap();
    assert_eq!(scene.snapshot(), before);
}

#[test]
fn work_that_is_moved_or_linked_into_an_unsaved_directory_is_saved() {
    let scene = Scene::new();
    ["src/a", "docs/a", "linked", "node_modules/x"].into_iter().for_each(|path| scene.put(path, "old"));
    scene.run("hides", |run| {
        run.rename("src", "node_modules/src");
        run.rename("docs", ".venv");
        run.link("linked", "node_modules/linked");
        run.write("node_modules/linked", "new");
    });
    scene.run("cleans", |run| ["node_modules", ".venv"].into_iter().for_each(|path| run.remove_all(path)));
    scene.undo().unwrap();
    assert!(["src/a", "docs/a", "linked"].iter().all(|path| scene.get(path).unwrap() == "old"));
}

#[test]
fn an_append_only_file_that_is_rewritten_is_put_back() {
    for enabled in [true, false] {
        let mut scene = Scene::new();
        scene.settings.enabled = enabled;
        let summary = scene.run("run", |run| {
            for (path, content) in [("grown", "one two"), ("rewritten", "two one"), ("cut", "on")] {
                scene.put(path, "one");
                run.recorder.append_only(&scene.ws.join(path)).unwrap();
                scene.put(path, content);
            }
        });
        assert_eq!(summary.rolled_back, [scene.ws.join("rewritten"), scene.ws.join("cut")]);
        assert_eq!(["grown", "rewritten", "cut"].map(|path| scene.get(path).unwrap()), ["one two", "one", "one"]);
        assert_eq!(summary.changed(), usize::from(enabled));
    }
}

#[test]
fn extended_attributes_and_odd_names_come_back() {
    let scene = Scene::new();
    let path = scene.ws.join(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"\xff\n"));
    fs::write(&path, "old").unwrap();
    rustix::fs::setxattr(&path, "user.note", b"kept", XattrFlags::empty()).unwrap();
    scene.run("run", |run| {
        run.recorder.write(&path).unwrap();
        rustix::fs::removexattr(&path, "user.note").unwrap();
    });
    scene.undo().unwrap();
    let mut value = [0; 4];
    rustix::fs::getxattr(&path, "user.note", &mut value).unwrap();
    assert_eq!(&value, b"kept");
}

#[test]
fn the_journal_stays_under_its_size_cap_and_keeps_the_newest_runs() {
    let mut scene = Scene::new();
    scene.settings.max_size = 2_000_000;
    scene.put("large", vec![0; 300_000]);
    let mut slow = scene.start("slow");
    slow.write("other", "x");
    for number in 1..=50 {
        scene.run(&format!("run-{number}."), |run| run.write("large", vec![number; 300_000]));
        assert!(size(&scene.state) <= scene.settings.max_size, "after run {number}");
    }
    assert!(scene.undo_as(&Selector::call("run-1."), OnConflict::Overwrite).is_err());
    scene.undo().unwrap();
    assert_eq!(fs::read(scene.ws.join("large")).unwrap()[0], 49);
    assert_eq!(slow.seal().created, 1);
}

#[test]
fn a_moved_file_that_is_rewritten_unchanged_can_still_be_moved_back() {
    let mut scene = Scene::new();
    scene.settings.max_size = 2_000_000;
    scene.put("old", vec![b'x'; 300_000]);
    let before = scene.snapshot();
    scene.run("moves", |run| run.rename("old", "new"));
    assert_eq!(scene.run("formats", |run| run.write("new", vec![b'x'; 300_000])).changed(), 0);
    scene.run("edits", |run| run.write("new", "edited"));
    scene.undo_as(&session("session"), OnConflict::Stop).unwrap();
    assert_eq!(scene.snapshot(), before);
}

#[test]
fn holes_stay_holes() {
    let scene = Scene::with_state_in(Path::new("/dev/shm"));
    let path = scene.ws.join("sparse");
    let file = fs::File::create(&path).unwrap();
    file.set_len(4 << 20).unwrap();
    file.write_all_at(b"middle", 1 << 20).unwrap();
    drop(file);
    let before = scene.snapshot();
    scene.run("run", |run| run.remove("sparse"));
    scene.undo().unwrap();
    assert_eq!(scene.snapshot(), before);
    assert!(path.metadata().unwrap().blocks() * 512 < 3 << 20);
}

#[test]
fn old_runs_are_dropped() {
    let mut scene = Scene::new();
    scene.run("old", |run| run.write("a", "x"));
    scene.run("newer", |run| run.write("b", "x"));
    assert_eq!(scene.journal().runs(&scene.ws, &Selector::default()).unwrap().len(), 2);
    scene.settings.max_age = Duration::from_nanos(1);
    scene.run("newest", |run| run.write("c", "x"));
    assert_eq!(scene.journal().runs(&scene.ws, &Selector::default()).unwrap().len(), 1);
}
