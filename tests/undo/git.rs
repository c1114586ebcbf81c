//! Undo in a repository that others also use.

use crate::common::World;
use crate::{repository, run, snapshot, toprope};

fn git(world: &World, line: &str) -> String {
    world.host(&format!("git {line}")).stdout.trim_end().to_owned()
}

#[test]
fn removing_the_source_an_ignored_database_and_git_is_fully_undone() {
    let world = repository();
    world.host(
        "mkdir -p src/deep; echo a >src/a; echo b >src/deep/b; echo '*.db' >.gitignore; git add .; git commit -qm 2
         git gc -q; echo c >src/c; git add .; git commit -qm 3; echo dirty >>src/a; head -c 900000 /dev/urandom >app.db",
    );
    let before = snapshot(&world);
    run(&world, &[], "rm -rf src app.db .git || true");
    assert!(["src", "app.db", ".git/objects", ".git/index"].iter().all(|path| !world.exists(path)));
    toprope(&world, "undo").ok();
    assert_eq!(snapshot(&world), before);
    git(&world, "fsck --strict");
    assert_eq!(git(&world, "status --porcelain"), " M src/a");
}

#[test]
fn undo_finds_the_workspace_from_beneath_a_wrecked_repository() {
    let world = repository();
    world.mkdir("deep");
    let before = snapshot(&world);
    run(&world, &[], "rm .git/HEAD");
    world.host("cd deep; toprope undo");
    assert_eq!(snapshot(&world), before);
}

/// K16.
#[test]
fn work_that_the_user_staged_survives() {
    let world = repository();
    world.host("echo a >a.txt; echo b >b.txt; git add .; git commit -qm 2; touch -d yesterday README.md");
    run(&world, &[], "echo agent >a.txt; git status");
    world.host("echo user >b.txt; git add b.txt");
    toprope(&world, "undo").ok();
    assert_eq!((&*world.read("a.txt"), &*git(&world, "status --porcelain")), ("a\n", "M  b.txt"));
}

#[test]
fn work_that_the_user_staged_survives_though_the_run_staged_too() {
    let kinds = ["", "git update-index --index-version 4", "rm -rf .git; git init -q --object-format=sha256"];
    for (kind, last) in kinds.into_iter().zip(["true", "git commit -qm agent", "git commit -qm agent"]) {
        let world = repository();
        world.host(&format!("{kind}\nfor f in a b gone; do echo $f >$f; done; git add .; git commit -qm 2"));
        run(&world, &[], &format!("echo agent | tee a >new; git rm -q gone; git add .; {last}"));
        world.host("echo user | tee b >later; git add b; git add -N later");
        let both = git(&world, "status --porcelain");
        for expected in ["M  b\n A later", &both, "M  b\n A later"] {
            toprope(&world, "undo").ok();
            assert_eq!(git(&world, "status --porcelain"), expected, "{kind}");
            git(&world, "fsck --strict");
        }
    }
}

#[test]
fn work_that_the_user_staged_between_two_runs_survives() {
    let world = repository();
    for (name, mine) in [("one", "a"), ("two", "b")] {
        run(&world, &["--session", "s"], &format!("touch {name}; git add {name}"));
        world.host(&format!("echo user >{mine}; git add {mine}"));
    }
    for _ in 0..2 {
        toprope(&world, "undo --session s").ok();
        assert_eq!(git(&world, "status --porcelain"), "A  a\nA  b");
    }
}

#[test]
fn a_path_that_both_staged_is_a_conflict() {
    let world = repository();
    run(&world, &[], "echo agent >README.md; git add .");
    world.host("echo user | tee README.md >b; git add .; echo agent >README.md");
    toprope(&world, "undo").exits(1).says(&[".git/index"]);
    assert_eq!(git(&world, "show :README.md"), "user");
    toprope(&world, "undo --force").ok();
    assert_eq!(git(&world, "status --porcelain"), "A  b");
}

#[test]
fn a_new_branch_stays_while_someone_has_it_checked_out() {
    for (enter, leave) in [("switch -q new", "switch -q main"), ("worktree add -q ../w new", "worktree remove ../w")] {
        let world = repository();
        run(&world, &[], "git branch new");
        git(&world, enter);
        toprope(&world, "undo --force").exits(1).says(&["refs/heads/new", "checked out"]);
        git(&world, "rev-parse --verify new");
        git(&world, leave);
        toprope(&world, "undo").ok();
        assert_eq!(git(&world, "branch"), "* main");
    }
}

#[test]
fn a_first_commit_is_taken_back() {
    let world = repository();
    world.host("rm -rf .git; git init -q");
    run(&world, &[], "git add .; git commit -qm first");
    toprope(&world, "undo").ok();
    assert_eq!(git(&world, "status --porcelain"), "?? README.md");
}

#[test]
fn a_commit_is_taken_back_and_its_objects_stay() {
    let world = repository();
    let first = git(&world, "rev-parse HEAD");
    run(&world, &[], "echo x >README.md; git commit -qam agent");
    let second = git(&world, "rev-parse HEAD");
    world.host("touch -d yesterday README.md; git status");
    toprope(&world, "undo").ok();
    assert_eq!((git(&world, "rev-parse HEAD"), git(&world, "status --porcelain")), (first, String::new()));
    assert_eq!(git(&world, &format!("show {second}:README.md")), "x");
    toprope(&world, "undo").ok();
    assert_eq!(git(&world, "rev-parse HEAD"), second);
}

#[test]
fn a_ref_that_has_moved_since_never_moves_back() {
    for later in ["git commit -q --allow-empty -m user", "git commit -q --allow-empty -m user; git pack-refs --all"] {
        let world = repository();
        git(&world, "pack-refs --all");
        run(&world, &[], "echo x >README.md; git commit -qam agent");
        world.host(later);
        let head = git(&world, "rev-parse HEAD");
        toprope(&world, "undo").exits(1).says(&["refs/heads/main", "moved"]);
        toprope(&world, "undo --force").exits(1).says(&["refs/heads/main", "moved"]);
        assert_eq!((git(&world, "rev-parse HEAD"), git(&world, "status --porcelain")), (head, " M README.md".into()));
        git(&world, "fsck --strict");
    }
}

#[test]
fn a_clone_goes_whole_unless_it_has_been_used() {
    let world = repository();
    let before = snapshot(&world);
    run(&world, &[], "git clone -q . copy");
    toprope(&world, "undo").ok();
    assert_eq!(snapshot(&world), before);

    run(&world, &[], "git clone -q . copy");
    git(&world, "-C copy tag -am mine mine");
    toprope(&world, "undo").exits(1).says(&["copy/.git", "used since"]);
    toprope(&world, "undo --force").exits(1);
    git(&world, "-C copy fsck --strict");
    assert_eq!(git(&world, "-C copy show mine:README.md"), "hi");
}

#[test]
fn a_commit_in_a_linked_worktree_is_taken_back() {
    let world = repository();
    world.host("git worktree add -q ../linked -b topic");
    let inside = |line| world.host(&format!("cd ../linked; {line}")).stdout;
    let first = inside("git rev-parse HEAD");
    assert_ne!(inside("toprope run -c 'echo x >README.md; git commit -qam agent'; git rev-parse HEAD"), first);
    assert_eq!(inside("toprope undo >&2; git rev-parse HEAD; git status --porcelain"), first);
}

/// W10.
#[test]
fn no_program_that_the_repository_names_is_run() {
    let world = repository();
    let mark = world.write_program("mark", format!("#!/bin/sh\ntouch {}/marker\n", world.outside.display()));
    world.write(".gitattributes", "* filter=x diff=x\n");
    for key in ["core.fsmonitor", "core.pager", "diff.external", "diff.x.textconv", "filter.x.clean", "filter.x.smudge"]
    {
        git(&world, &format!("config {key} {}", mark.display()));
    }
    run(&world, &[], "echo x >README.md; mkdir node_modules; touch node_modules/x");
    toprope(&world, "diff").ok();
    toprope(&world, "undo").ok();
    assert!(!world.exists(world.outside.join("marker")));
    git(&world, "status");
    assert!(world.exists(world.outside.join("marker")));
}

#[test]
fn a_submodule_or_worktree_may_have_the_name_of_one_of_gits_directories() {
    let submodule = |name| format!("git -c protocol.file.allow=always submodule -q add \"$PWD\" {name}");
    let places = [
        ("logs", submodule("logs")),
        ("lib/objects", submodule("lib/objects")),
        ("info", "git worktree add -q --detach info".into()),
    ];
    for (dir, setup) in places {
        let world = repository();
        world.host(&setup);
        run(&world, &[], &format!("git -C {dir} commit -q --allow-empty -m agent"));
        git(&world, &format!("-C {dir} commit -q --allow-empty -m user"));
        toprope(&world, "undo --force").exits(1).says(&["moved"]);
        assert_eq!(git(&world, &format!("-C {dir} log -1 --format=%s")), "user");
    }
}

#[test]
fn a_new_submodule_goes_whole_unless_it_has_been_used() {
    let world = repository();
    let (git_with_files, update) = ("git -c protocol.file.allow=always", "submodule -q update --init");
    world.host(&format!(
        "git clone -q . source; {git_with_files} submodule -q add \"$PWD/source\" lib/dep; git commit -qm 2
         git submodule -q deinit --all; rm -rf .git/modules"
    ));
    for _ in 0..2 {
        run(&world, &[], &format!("{git_with_files} {update}"));
        toprope(&world, "undo").ok();
        assert!(!world.exists(".git/modules"));
    }
    run(&world, &[], &format!("{git_with_files} {update}"));
    git(&world, "-C lib/dep tag -am mine mine");
    toprope(&world, "undo").exits(1).says(&["modules/lib/dep", "used since"]);
    git(&world, "-C lib/dep fsck --strict");
}
