//! The jail as a library uses it: from a program that has other threads.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

use std::io::Read;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use toprope_policy::grant::{Grant, UserDirs};
use toprope_sandbox::{Changes, Ending, Job};

/// Runs a dry run that writes a file through a FIFO, and returns what it printed.
fn write_and_print(root: &Path, word: &str) -> String {
    let [workspace, home, config, state] = ["ws", "home", "config", "state"].map(|name| root.join(name));
    let grant = Grant::for_workspace(workspace.clone(), UserDirs { home, config, state });
    let argv = ["sh", "-c", &format!("mkfifo f; echo {word} >f & cat f >made; cat made")].map(Into::into);
    let (mut output, writer) = std::io::pipe().unwrap();
    let job = Job {
        program: Path::new("/bin/sh"),
        argv: &argv,
        cwd: &workspace,
        env: &[("PATH".into(), "/usr/bin:/bin".into())].into(),
        concealed: &[],
        network: None,
        streams: [rustix::stdio::stdin(), writer.as_fd(), writer.as_fd()],
        foreground: false,
        stop: None,
    };
    let outcome = toprope_sandbox::run(&job, &grant, Changes::Previewed, &mut |refusal| panic!("{refusal}")).unwrap();
    assert_eq!(outcome.ending, Ending::Exited(0));
    assert!(outcome.preview.unwrap().touched.contains(&workspace.join("made")));
    assert!(!workspace.join("made").exists());
    drop(writer);
    let mut printed = String::new();
    output.read_to_string(&mut printed).unwrap();
    printed
}

#[test]
fn runs_overlap_while_other_threads_come_and_go() {
    static DONE: AtomicBool = AtomicBool::new(false);
    let rounds = std::env::var("TOPROPE_TEST_ROUNDS").map_or(15, |rounds| rounds.parse().unwrap());
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().canonicalize().unwrap();
    ["ws", "home"].iter().for_each(|name| std::fs::create_dir(root.join(name)).unwrap());
    std::thread::spawn(|| {
        while !DONE.load(Ordering::Relaxed) {
            std::thread::spawn(|| {}).join().unwrap();
        }
    });

    let (sender, results) = mpsc::channel();
    for worker in 0..4 {
        let (root, sender) = (root.clone(), sender.clone());
        let words = (0..rounds).map(move |round| format!("{worker}-{round}"));
        std::thread::spawn(move || words.for_each(|word| sender.send((write_and_print(&root, &word), word)).unwrap()));
    }
    drop(sender);
    for _ in 0..4 * rounds {
        let (printed, word) = results.recv_timeout(Duration::from_secs(60)).unwrap();
        assert_eq!(printed.trim(), word);
    }
    DONE.store(true, Ordering::Relaxed);
}
