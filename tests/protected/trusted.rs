//! Git moves between versions that come from the disk or from the host's commits.

use crate::common::Run;
use crate::project::{Project, works_as_on_the_host};

#[test]
fn a_branch_switch_brings_files_directories_and_links() {
    works_as_on_the_host("", &["git switch -q topic", "git switch -q bare", "git switch -q main"]);
}

#[test]
fn each_switch_is_complete_before_the_next_command() {
    let script =
        "for branch in topic bare main topic; do git switch -q $branch; git status -s; cat .envrc || true; done";
    works_as_on_the_host("git gc -q", &[script]);
}

#[test]
fn a_switch_changes_a_files_mode_and_type() {
    let setup = "git switch -qc odd; chmod +x .envrc; ln -sf README.md .mcp.json; mv .claude/skills skills
        ln -s ../skills .claude/skills; commit odd; git switch -q main";
    works_as_on_the_host(setup, &["git switch -q odd", "git switch -q main"]);
}

#[test]
fn a_switch_brings_a_link_in_place_of_the_whole_directory() {
    let setup = "git switch -qc odd; mv .claude agent; ln -s agent .claude; commit odd; git switch -q main";
    works_as_on_the_host(setup, &["git switch -q odd", "git switch -q main"]);
}

#[test]
fn a_switch_converts_line_endings() {
    works_as_on_the_host("git config core.autocrlf true", &["git switch -q topic", "git switch -q main"]);
}

#[test]
fn a_rebase_of_several_commits_and_switches_after_it() {
    let runs =
        ["git rebase -q main topic", "git switch -q main", "git switch -q topic", "git switch -q --detach topic~"];
    works_as_on_the_host("", &runs);
}

#[test]
fn a_sandboxs_own_commits_are_rebased_across_a_change_and_a_removal() {
    let setup = "git switch -qc removed topic; git rm -rq .envrc .claude; commit removed; git switch -q main";
    let runs = ["git switch -qc mine; commit a; commit b", "git rebase -q topic", "git rebase -q removed"];
    works_as_on_the_host(setup, &runs);
}

#[test]
fn a_merge_a_cherry_pick_and_a_reset() {
    let runs = ["git merge -q --no-edit topic", "git reset -q --hard HEAD~", "git cherry-pick topic~ >/dev/null"];
    works_as_on_the_host("", &runs);
}

#[test]
fn a_stash_in_one_run_is_popped_in_the_next() {
    let edit = "echo edited >> .mcp.json; echo edited >> .claude/skills/one/scripts/run; ln -sfn x .claude/hooks/start";
    works_as_on_the_host(edit, &["git stash -q", "git stash pop -q", "git stash -q; git stash pop -q"]);
}

#[test]
fn untracked_and_newly_staged_files_are_stashed_and_popped_within_a_run() {
    let setup = "git switch -q bare; version mine; git add .envrc";
    works_as_on_the_host(setup, &["git stash -qu; git status -s; git stash pop -q"]);
}

#[test]
fn an_edited_envrc_is_stashed_only_if_the_jail_may_read_it() {
    let project = Project::new();
    project.host("echo 'layout python' >> .envrc");
    let edited = project.0.read(".envrc");
    project.jailed("git stash -q").says(&["jail.secret"]);
    assert_eq!(project.0.read(".envrc"), edited);
    assert_eq!(project.host("git stash list").stdout, "");
    for (script, is_edited) in [("git stash -q", false), ("git stash pop -q", true)] {
        project.0.jailed(&["--read", ".envrc"], script).finish().ok().quiet();
        assert_eq!(project.0.read(".envrc") == edited, is_edited);
    }
}

#[test]
fn the_hosts_stashes_are_applied() {
    let setup = "echo a >> .envrc; git stash -q; echo b >> .envrc; git stash -q";
    works_as_on_the_host(setup, &["git stash pop -q 'stash@{1}'"]);
}

#[test]
fn a_new_worktree_is_made_used_and_removed() {
    let runs = [
        "git worktree add -q trees/a topic; git -C trees/a status -s",
        "cd trees/a; commit work; git switch -q --detach main",
        "git worktree remove trees/a",
    ];
    works_as_on_the_host("echo /trees >> .git/info/exclude", &runs);
}

#[test]
fn the_workspace_may_be_a_linked_worktree() {
    let setup = "git switch -q --detach; cd ..; mv ws origin; git -C origin worktree add -q ../ws main";
    works_as_on_the_host(setup, &["git switch -q topic", "git rebase -q main"]);
}

#[test]
fn a_local_clone_has_its_files() {
    works_as_on_the_host("", &["git clone -q . copy; git -C copy status -s", "git -C copy switch -q topic"]);
}

#[test]
fn a_nested_repository_and_a_submodule_switch_branches() {
    let setup = "git clone -q . nested; echo /nested >> .git/info/exclude
        git -c protocol.file.allow=always submodule -q add ./nested module; git -C module fetch -q \"$PWD\" topic:topic";
    works_as_on_the_host(setup, &["git -C nested switch -q topic", "git -C module switch -q topic"]);
}

#[test]
fn a_project_in_a_subdirectory_switches_too() {
    let setup = "mkdir app; (cd app; version one); commit app; git switch -qc next; (cd app; version two); commit next";
    works_as_on_the_host(setup, &["cd app; git switch -q main", "git switch -q bare", "git switch -q next"]);
}
