use std::path::Path;

use toprope_git::{Index, Repository, same_staging};

use crate::Scratch;

const FILES: &str = "mkdir -p d/e d.x far; for i in $(seq 200); do echo $i >d/f$i; done
    printf 'a\\nb\\n' >d/e/two; echo x >d.x/y; echo z >far/z; git add .; git commit -qm 1";

fn index(scratch: &Scratch) -> std::io::Result<Index> {
    Repository::discover(&scratch.path("ws")).unwrap().index()
}

#[test]
fn every_kind_of_index_gives_the_same_answers() {
    let split = "git config splitIndex.maxPercentChange 100; git update-index --split-index";
    for (init, set_up) in [
        ("", "true"),
        ("", "echo n >new; git add -N new"),
        ("", "git update-index --index-version 4"),
        ("", "git config index.threads 4; git update-index --index-version 4"),
        ("", split),
        ("", &format!("git update-index --index-version 4; {split}")),
        ("", "git sparse-checkout set --sparse-index d d.x"),
        ("--object-format=sha256", "true"),
        ("--object-format=sha256", split),
    ] {
        let scratch = Scratch::new();
        scratch.sh(&format!("git init -q {init} ws; cd ws; {FILES}; {set_up}"));
        scratch.sh("cd ws; git rm -q 'd/f1??'; echo changed >d/f7; echo added >d/g; git add d; echo u >d/untracked");
        let index = index(&scratch).unwrap();
        let case = format!("{init} {set_up}");
        for number in (1..=200).filter(|&number| number != 7) {
            let held = index.holds(Path::new(&format!("d/f{number}")), format!("{number}\n").as_bytes());
            assert_eq!(held, !(100..200).contains(&number), "{case}: {number}");
        }
        for (path, content, held) in [
            ("d/f7", "changed\n", true),
            ("d/f7", "7\n", false),
            ("d/g", "added\n", true),
            ("d/e/two", "a\r\nb\r\n", true),
            ("d/untracked", "u\n", false),
        ] {
            assert_eq!(index.holds(Path::new(path), content.as_bytes()), held, "{case}: {path}");
        }
        assert!(index.tracks(Path::new("d.x/y")) && !index.tracks(Path::new("d")), "{case}");
        for (dir, tracked) in [("", true), ("d", true), ("d/e/", true), ("far", true), ("fa", false), ("d/g", false)] {
            assert_eq!(index.tracks_beneath(Path::new(dir)), tracked, "{case}: {dir}");
        }
    }
}

#[test]
fn a_missing_index_is_empty_and_a_fifo_is_an_error() {
    let scratch = Scratch::new();
    scratch.sh("git init -q ws");
    assert!(!index(&scratch).unwrap().tracks_beneath(Path::new("")));
    scratch.sh("mkfifo ws/.git/index");
    assert!(index(&scratch).unwrap_err().to_string().contains("not a regular file"));
}

#[test]
fn a_damaged_index_never_panics() {
    let scratch = Scratch::new();
    scratch.sh("git init -q ws; cd ws; touch a ab b; git add .; git update-index --index-version 4 --split-index");
    scratch.sh("cd ws; git config splitIndex.maxPercentChange 100; echo 1 >a; git rm -qf b; touch c; git add .");
    let path = scratch.path("ws/.git/index");
    let sound = std::fs::read(&path).unwrap();
    let mut refused = 0;
    for at in 0..sound.len() {
        for damaged in [sound[..at].to_vec(), [&sound[..at], &[0xff], &sound[at + 1..]].concat()] {
            std::fs::write(&path, damaged).unwrap();
            refused += usize::from(index(&scratch).is_err());
        }
    }
    assert!(refused > sound.len() / 2);
}

#[test]
fn a_refresh_keeps_the_staging_and_any_real_change_does_not() {
    for init in ["", "--object-format=sha256"] {
        let scratch = Scratch::new();
        let mut old = scratch.sh(&format!("git init -q {init}; echo 1 >a; touch b; git add a; cat .git/index"));
        for (command, same) in [
            ("touch -t 200001010000 a; git status", true),
            ("git update-index --index-version 4", true),
            ("git update-index --chmod=+x a", false),
            ("git add -N b", false),
            ("git add b", false),
            ("echo 2 >b; git add b", false),
        ] {
            let new = scratch.sh(&format!("{command} >&2; cat .git/index"));
            assert_ne!(old, new);
            assert_eq!(same_staging(&old, &new), same, "{init} {command}");
            old = new;
        }
    }
}
