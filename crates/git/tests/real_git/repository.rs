use toprope_git::Repository;

use crate::Scratch;

fn projects() -> Scratch {
    let scratch = Scratch::new();
    scratch.sh("git init -q lib; git -C lib commit -q --allow-empty -m 1
         git init -q main; cd main; mkdir deep; git submodule add -q ../lib sub; git commit -qm 1
         git worktree add -q ../linked");
    scratch
}

#[test]
fn real_layouts_are_found_and_point_back() {
    let scratch = projects();
    let expect = |start: &str, work_tree: &str, git_dir: &str, common_dir: &str| {
        let found = Repository::discover(&scratch.path(start)).unwrap();
        let [work_tree, git_dir, common_dir] = [work_tree, git_dir, common_dir].map(|path| scratch.path(path));
        assert_eq!(found, Repository { work_tree, git_dir, common_dir });
        assert!(found.points_back(), "{start}");
    };
    expect("main/deep", "main", "main/.git", "main/.git");
    expect("linked", "linked", "main/.git/worktrees/linked", "main/.git");
    expect("main/sub", "main/sub", "main/.git/modules/sub", "main/.git/modules/sub");
    scratch.sh("git -C main/sub sparse-checkout set x");
    expect("main/sub", "main/sub", "main/.git/modules/sub", "main/.git/modules/sub");
}

#[test]
fn a_planted_link_to_another_project_does_not_point_back() {
    let scratch = projects();
    for plant in [
        "echo 'gitdir: ../main/.git' >.git",
        "echo 'gitdir: ../main/.git/worktrees/linked' >.git",
        "echo 'gitdir: ../main/.git/modules/sub' >.git",
        "ln -s ../main/.git .git",
        "ln -s ../linked/.git .git",
        "git init -q; echo ../../main/.git >.git/commondir; echo $PWD/.git >.git/gitdir",
    ] {
        scratch.sh(&format!("rm -rf ws; mkdir ws; cd ws; {plant}"));
        assert!(!Repository::at(&scratch.path("ws")).unwrap().points_back(), "{plant}");
    }
}

#[test]
fn what_is_no_repository_is_passed_over_without_blocking() {
    let scratch = projects();
    for plant in ["mkfifo .git", "mkdir .git", "echo 'gitdir: gone' >.git", "ln -s /dev/zero .git"] {
        scratch.sh(&format!("cd main/deep; rm -rf .git; {plant}"));
        assert_eq!(Repository::discover(&scratch.path("main/deep")).unwrap().work_tree, scratch.path("main"));
    }
}
