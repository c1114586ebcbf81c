//! Undo never overwrites the work of someone else.

use std::fs;
use std::time::SystemTime;

use toprope_journal::{Error, OnConflict, Reason, Recorder, Result, Selector, Undone};

use crate::scene::{Scene, session};

#[track_caller]
fn conflicts(scene: &Scene, result: Result<Undone>) -> Vec<(String, Reason)> {
    let Err(Error::Conflicts(conflicts)) = result else { panic!("no conflict: {result:?}") };
    conflicts.into_iter().map(|c| (c.path.strip_prefix(&scene.ws).unwrap().display().to_string(), c.reason)).collect()
}

fn edited_pair() -> Scene {
    let scene = Scene::new();
    scene.put("a", "old");
    scene.put("b", "old");
    scene.run("run", |run| ["a", "b"].into_iter().for_each(|path| run.write(path, "run")));
    scene
}

#[test]
fn a_later_edit_stops_everything_unless_told_how() {
    let scene = edited_pair();
    scene.put("a", "you");
    let edited = scene.snapshot();
    assert_eq!(conflicts(&scene, scene.undo()), [("a".into(), Reason::ChangedSince)]);
    assert_eq!(scene.snapshot(), edited);

    assert_eq!(scene.undo_as(&Selector::call("run"), OnConflict::Skip).unwrap().skipped.len(), 1);
    assert_eq!([scene.get("a").unwrap(), scene.get("b").unwrap()], ["you", "old"]);
    assert_eq!(scene.undo_as(&Selector::call("run"), OnConflict::Overwrite).unwrap().overwritten.len(), 1);
    assert_eq!(scene.get("a").unwrap(), "old");
    scene.undo().unwrap();
    assert_eq!(scene.get("a").unwrap(), "you");
}

#[test]
fn an_edit_that_keeps_size_and_time_is_seen_and_a_rewrite_of_the_same_bytes_is_not() {
    let scene = edited_pair();
    let modified = fs::metadata(scene.ws.join("a")).unwrap().modified().unwrap();
    scene.put("a", "you");
    fs::File::open(scene.ws.join("a")).unwrap().set_modified(modified).unwrap();
    scene.put("b", "run");
    assert_eq!(conflicts(&scene, scene.undo()), [("a".into(), Reason::ChangedSince)]);
}

#[test]
fn an_edit_between_two_runs_of_a_session_is_a_conflict() {
    let scene = edited_pair();
    scene.put("a", "you");
    scene.run("next", |run| ["a", "b"].into_iter().for_each(|path| run.append(path, "more")));
    let undone = scene.undo_as(&session("session"), OnConflict::Stop);
    assert_eq!(conflicts(&scene, undone), [("a".into(), Reason::ChangedBetween)]);
    scene.undo().unwrap();
    assert_eq!(scene.get("a").unwrap(), "you");
}

#[test]
fn an_edit_between_a_crash_and_its_recovery_is_a_conflict() {
    let scene = Scene::new();
    scene.put("a", "old");
    scene.start("run").write("a", "run");
    std::thread::sleep(3 * Recorder::HEARTBEAT);
    scene.put("a", "you");
    assert_eq!(conflicts(&scene, scene.undo()), [("a".into(), Reason::ChangedAfterCrash)]);
}

#[test]
fn a_run_after_a_crash_is_no_conflict_for_their_session() {
    let scene = Scene::new();
    scene.put("a", "old");
    scene.start("killed").write("a", "killed");
    std::thread::sleep(3 * Recorder::HEARTBEAT);
    scene.run("next", |run| run.write("a", "next"));
    scene.undo_as(&session("session"), OnConflict::Stop).unwrap();
    assert_eq!(scene.get("a").unwrap(), "old");
}

#[test]
fn a_file_that_a_process_still_writes_is_a_conflict() {
    let scene = edited_pair();
    let _reader = fs::File::open(scene.ws.join("b")).unwrap();
    let writer = fs::File::options().append(true).open(scene.ws.join("a")).unwrap();
    assert_eq!(conflicts(&scene, scene.undo()), [("a".into(), Reason::Writer { pid: Some(std::process::id()) })]);
    drop(writer);
    scene.undo().unwrap();
}

#[test]
fn two_runs_at_once_are_told_apart() {
    let scene = Scene::new();
    scene.put("both", "old");
    let (mut one, mut two) = (scene.start_in("s1", "one"), scene.start_in("s2", "two"));
    one.mkdir("out");
    one.write("out/one", "1");
    two.write("out/two", "2");
    two.write("both", "2");
    one.append("both", "1");
    assert!(matches!(scene.undo(), Err(Error::StillRunning(_))));
    one.seal();
    let undo_one = |on_conflict| scene.undo_as(&Selector::call("one"), on_conflict);
    assert_eq!(
        conflicts(&scene, undo_one(OnConflict::Stop)),
        [("both".into(), Reason::Overlap { call: "two".into() })]
    );
    two.seal();
    assert!(matches!(scene.undo(), Err(Error::Ambiguous(runs)) if runs.len() == 2));

    assert_eq!(undo_one(OnConflict::Skip).unwrap().kept, [scene.ws.join("out")]);
    assert_eq!([scene.get("out/one"), scene.get("out/two")], [None, Some("2".into())]);
    assert_eq!(scene.get("both").unwrap(), "21");
}

#[test]
fn sessions_that_take_turns_are_unclear_and_those_that_follow_each_other_are_not() {
    let scene = Scene::new();
    let write = |session, call| {
        let mut run = scene.start_in(session, call);
        run.write(call, "x");
        run.seal();
    };
    write("s1", "one");
    write("s2", "two");
    assert!(scene.journal().history(&scene.ws, &Selector::default()).is_ok());
    write("s1", "three");
    assert!(matches!(scene.undo(), Err(Error::Ambiguous(_))));
    assert!(matches!(scene.undo_as(&Selector::call("t"), OnConflict::Stop), Err(Error::Ambiguous(_))));
    scene.undo_as(&Selector::call("th"), OnConflict::Stop).unwrap();
    assert_eq!([scene.get("two"), scene.get("three")], [Some("x".into()), None]);
}

#[test]
fn nothing_is_written_through_a_link() {
    let scene = Scene::new();
    scene.put("dir/file", "old");
    scene.put("file", "old");
    scene.put("hard", "old");
    scene.put("../outside/file", "outside");
    let (before, outside) = (scene.snapshot(), scene.ws.join("../outside").canonicalize().unwrap());
    scene.run("run", |run| {
        ["dir", "file", "hard"].into_iter().for_each(|path| run.remove_all(path));
        run.symlink(&outside, "dir");
        run.symlink(outside.join("file"), "file");
    });
    fs::hard_link(outside.join("file"), scene.ws.join("hard")).unwrap();
    scene.undo_as(&Selector::default(), OnConflict::Overwrite).unwrap();
    assert_eq!(scene.snapshot(), before);

    scene.run("removes", |run| run.remove("dir/file"));
    scene.run("plants", |run| {
        run.remove("dir");
        run.symlink(&outside, "dir");
    });
    let undone = scene.undo_as(&Selector::call("removes"), OnConflict::Overwrite).unwrap();
    assert_eq!(undone.skipped[0].reason, Reason::DirectoryReplaced);
    assert_eq!(scene.get("../outside/file").unwrap(), "outside");
}

#[test]
fn a_directory_that_was_removed_since_comes_back_only_when_asked() {
    let scene = Scene::new();
    scene.put("a/b/file", "old");
    scene.run("run", |run| run.remove("a/b/file"));
    fs::remove_dir_all(scene.ws.join("a")).unwrap();
    assert_eq!(conflicts(&scene, scene.undo()), [("a/b/file".into(), Reason::DirectoryGone)]);
    scene.undo_as(&Selector::default(), OnConflict::Overwrite).unwrap();
    assert_eq!(scene.get("a/b/file").unwrap(), "old");
}

#[test]
fn moved_files_come_back_though_someone_has_deleted_or_replaced_them() {
    let scene = Scene::new();
    (0..150).for_each(|number| scene.put(&format!("data/{number}"), number.to_string()));
    [("large", b'x'), ("gone", b'y')].into_iter().for_each(|(path, byte)| scene.put(path, vec![byte; 300_000]));
    let before = scene.snapshot();
    scene.run("run", |run| {
        run.remove("gone");
        run.rename("data", "scratch");
        run.rename("large", "other");
    });
    fs::remove_dir_all(scene.ws.join("scratch")).unwrap();
    scene.put("other", "you");
    assert_eq!(conflicts(&scene, scene.undo()), [("other".into(), Reason::ChangedSince)]);
    scene.undo_as(&Selector::default(), OnConflict::Overwrite).unwrap();
    assert_eq!(scene.snapshot(), before);
    scene.undo().unwrap();
    assert_eq!(scene.get("other").unwrap(), "you");
}

#[test]
fn a_moved_file_that_is_too_large_to_copy_and_was_edited_since_is_never_lost() {
    let mut scene = Scene::new();
    scene.settings.max_size = 1_000_000;
    scene.put("old", vec![b'x'; 300_000]);
    scene.run("run", |run| run.rename("old", "new"));
    scene.put("new", "you");
    assert_eq!(conflicts(&scene, scene.undo()).len(), 2);
    scene.undo_as(&Selector::default(), OnConflict::Overwrite).unwrap();
    assert_eq!([scene.get("old"), scene.get("new")], [Some("you".into()), None]);
}

#[test]
fn chosen_paths_come_back_with_their_directories() {
    let scene = Scene::new();
    ["src/deep/a", "src/deep/b", "other"].into_iter().for_each(|path| scene.put(path, "old"));
    let before = scene.snapshot();
    scene.run("run", |run| ["src", "other"].into_iter().for_each(|path| run.remove_all(path)));
    let journal = scene.journal();
    let only = |path| journal.history(&scene.ws, &Selector::call("run")).unwrap().only(vec![scene.ws.join(path)]);
    assert!(matches!(only("src/de"), Err(Error::NotChanged(_))));
    only("src/deep/a").unwrap().undo(scene.info("undo", ""), OnConflict::Stop).unwrap();
    assert_eq!(
        [scene.get("src/deep/a"), scene.get("src/deep/b"), scene.get("other")],
        [Some("old".into()), None, None]
    );
    scene.undo_as(&Selector::call("run"), OnConflict::Stop).unwrap();
    assert_eq!(scene.snapshot(), before);
}

#[test]
fn a_restored_file_looks_new_to_build_tools() {
    let scene = Scene::new();
    scene.put("main.c", "old");
    fs::File::open(scene.ws.join("main.c")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    scene.run("run", |run| {
        run.rename("main.c", "main.c.bak");
        run.write("main.c", "new");
    });
    let modified = || fs::metadata(scene.ws.join("main.c")).unwrap().modified().unwrap();
    let edited = modified();
    scene.undo().unwrap();
    assert!(modified() >= edited);
}
