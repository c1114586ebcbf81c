//! The index changes what is opened, and never the answer.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use toprope_journal::{Error, History, OnConflict, Recorder, Result, Run, RunInfo, Selector};

use crate::scene::{Broker, Scene, session};

fn entries(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

fn commands<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Vec<&'a str> {
    runs.into_iter().map(|run| &*run.info().command).collect()
}

fn told(history: Result<Option<History>>) -> String {
    match history {
        Ok(None) => "none".into(),
        Ok(Some(history)) => {
            let history = history.net();
            let paths: Vec<_> = history.differences().into_iter().map(|difference| difference.path).collect();
            format!("runs {:?} {paths:?}", commands(history.runs()))
        }
        Err(Error::Ambiguous(runs)) => format!("ambiguous {:?}", commands(&runs)),
        Err(error) => format!("error {error}"),
    }
}

fn answers(scene: &Scene) -> Vec<String> {
    let (journal, ws) = (scene.journal(), &scene.ws);
    let ids = |ids: &[&str]| ids.iter().map(|id| Some(id.to_string())).chain([None]).collect::<Vec<_>>();
    let mut answers = vec![told(journal.since_last_change(ws)), format!("{:?}", journal.last_work(ws).unwrap())];
    for call in ids(&["a", "ab", "b", "c"]) {
        for (turn, session) in
            ids(&["1"]).into_iter().flat_map(|turn| ids(&["s", "a"]).into_iter().map(move |id| (turn.clone(), id)))
        {
            let selector = Selector { call: call.clone(), turn, session };
            answers.push(told(journal.history(ws, &selector).map(Some)));
            answers.push(told(journal.history_since(ws, &selector, UNIX_EPOCH)));
            answers.push(format!("{:?}", journal.elsewhere(ws, &selector).unwrap()));
        }
    }
    answers
}

/// Runs overlap, share IDs, are killed, parked and undone. Then every run is marked as it is when its sealer dies
/// before writing the index, which makes a reader open them all.
#[test]
fn answers_are_those_that_opening_every_run_gives() {
    let mut kinds = BTreeSet::new();
    for seed in 0..60 {
        let (scene, mut rng) = (Scene::with_state_in(Path::new("/dev/shm")), Rng::with_seed(seed));
        let (mut going, mut parked) = (Vec::<Broker>::new(), Vec::new());
        for step in 0..rng.usize(3..24) {
            let other = (!going.is_empty() && rng.bool()).then(|| going.swap_remove(rng.usize(..going.len())));
            match (other, rng.u8(..8)) {
                (Some(killed), 0) => drop(killed),
                (Some(broker), 1) => parked.extend(broker.recorder.park().unwrap()),
                (Some(mut broker), 2) => drop(broker.recorder.seal(vec!["a push".into()]).unwrap()),
                (Some(broker), _) => drop(broker.seal()),
                (None, 0) if going.is_empty() => drop(scene.undo_as(&Selector::default(), OnConflict::Overwrite)),
                (None, 1) if !parked.is_empty() => {
                    drop(scene.journal().seal_parked(parked.remove(0), rng.bool()).unwrap())
                }
                (None, _) => {
                    let mut pick = |ids: &[&str]| ids[rng.usize(..ids.len())].to_owned();
                    let (call, session) = (pick(&["a", "abc", "abd", "b1", "c"]), pick(&["s", "s", "s", "a", "t"]));
                    let (turn, command) = (pick(&["1", "1", "2", RunInfo::EVERY_TURN]), step.to_string());
                    let workspace = if rng.u8(..8) == 0 { scene.ws.join("other") } else { scene.ws.clone() };
                    let info = RunInfo { call, turn, session, workspace, command };
                    let recorder = Recorder::open(&scene.state, info, scene.settings.clone()).unwrap();
                    going.push(Broker { recorder, ws: scene.ws.clone() });
                    if rng.u8(..6) > 0 {
                        going.last_mut().unwrap().write(&format!("file-{}", rng.u8(..4)), step.to_string());
                    }
                }
            }
        }
        going.into_iter().for_each(|broker| drop(broker.seal()));
        // A killed run is sealed by the first question, and must be on the lists for the rest.
        let indexed = answers(&scene);
        for run in entries(&scene.state).into_iter().filter(|run| run.join("seal").exists()) {
            fs::write(scene.state.join("unfinished").join(run.file_name().unwrap()), "").unwrap();
        }
        entries(&scene.state.join("index-2")).into_iter().for_each(|list| fs::remove_file(list).unwrap());
        assert_eq!(indexed, answers(&scene), "seed {seed}");
        kinds.extend(indexed.iter().filter_map(|answer| answer.split(' ').next().map(str::to_owned)));
    }
    assert!(["runs", "ambiguous", "error", "none"].iter().all(|kind| kinds.contains(*kind)), "{kinds:?}");
}

#[test]
fn runs_that_end_at_once_are_all_listed_even_after_a_blank_and_a_torn_entry() {
    let scene = Scene::new();
    scene.run("first", |run| run.write("first", "x"));
    for list in entries(&scene.state.join("index-2")) {
        fs::File::options().append(true).open(list).unwrap().write_all(&[&[0; 80][..], &[0xff; 9]].concat()).unwrap();
    }
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let (scene, names) = (&scene, (0..70).map(move |number| format!("{thread}-{number}")));
            scope.spawn(move || names.for_each(|name| drop(scene.run(&name, |run| run.write(&name, "x")))));
        }
    });
    assert_eq!(entries(&scene.state.join("unfinished")), [""; 0].map(PathBuf::from));
    assert_eq!(scene.undo_as(&session("session"), OnConflict::Stop).unwrap().summary.deleted, 281);
}

/// Enough runs to fill many branches, of which the oldest are then dropped, which empties those nearest the root.
#[test]
fn the_start_of_an_id_finds_every_run_that_has_it() {
    let (mut scene, mut rng) = (Scene::with_state_in(Path::new("/dev/shm")), Rng::with_seed(1));
    let long = "x".repeat(130);
    let check = |scene: &Scene| {
        let journal = scene.journal();
        let all = journal.runs(&scene.ws, &Selector::default()).unwrap();
        let ids: BTreeSet<_> = all.iter().map(|run| &*run.info().call).collect();
        let starts = ids.iter().flat_map(|id| [1, 2, 3, 4, 101].map(|end| id.get(..end))).flatten();
        for start in starts.chain(["b9"]).filter(|start| !ids.contains(start)).collect::<BTreeSet<_>>() {
            let found = match journal.history(&scene.ws, &Selector::call(start)) {
                Ok(history) => history.runs().count(),
                Err(Error::Ambiguous(runs)) => runs.len(),
                Err(error) => usize::from(!matches!(error, Error::NoSuchRun(_))),
            };
            assert_eq!(found, all.iter().filter(|run| run.info().call.starts_with(start)).count(), "{start}");
        }
        all.len()
    };
    for number in 0..600 {
        let call = format!("{}{}", rng.choice(["a", "aa", "aa", "q", &long]).unwrap(), rng.u8(..30));
        scene.run(&call, |run| run.write("file", number.to_string()));
    }
    assert_eq!(check(&scene), 600);
    scene.settings.max_size = 4_000_000;
    scene.run("aa-new", |run| run.write("file", "new"));
    assert!((50..400).contains(&check(&scene)));
    scene.settings.max_age = Duration::from_nanos(1);
    scene.run("last", |run| run.write("file", "last"));
    assert_eq!((check(&scene), entries(&scene.state.join("index-2")).len()), (1, 5));
}

#[test]
fn dropped_runs_leave_nothing_in_the_index() {
    let mut scene = Scene::new();
    for call in ["a", "b", "c"] {
        scene.run(call, |run| run.write(call, "x"));
    }
    scene.start("killed").write("d", "x");
    scene.settings.max_age = Duration::from_nanos(1);
    scene.run("newest", |run| run.write("e", "x"));
    let sizes: Vec<_> =
        entries(&scene.state.join("index-2")).iter().map(|list| list.metadata().unwrap().len()).collect();
    // Its workspace, session, turn, call and branch.
    assert_eq!((sizes, entries(&scene.state.join("unfinished")).len()), (vec![80; 5], 0));
}

#[test]
fn killed_runs_count_towards_the_size_cap() {
    for is_read in [false, true] {
        let mut scene = Scene::new();
        scene.settings.max_size = 1_000_000;
        scene.put("large", vec![0; 300_000]);
        scene.run("first", |run| run.write("small", "x"));
        for number in 1..=5 {
            scene.start("killed").write("large", vec![number; 300_000]);
        }
        if is_read {
            scene.journal().runs(&scene.ws, &Selector::default()).unwrap();
        } else {
            // The file ends with the top digits of the last sweep's time, so this makes the next one due.
            let mut usage = fs::read(scene.state.join("usage")).unwrap();
            let last = usage.iter().rposition(|byte| *byte != 0).unwrap();
            usage[last] -= 1;
            fs::write(scene.state.join("usage"), usage).unwrap();
        }
        scene.run("last", |run| run.write("small", "y"));
        assert_eq!(scene.journal().runs(&scene.ws, &Selector::default()).unwrap().len(), 3);
    }
}
