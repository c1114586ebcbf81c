use crate::common::{Place, Run, World};
use crate::works;

const CLEAN: &str = r#"git fsck --no-progress; test -z "$(git status --porcelain)""#;
const FILE_URLS: &str = "git config --global protocol.file.allow always";

#[test]
fn commit_branch_merge_stash_and_collect() {
    let script = "mkdir d; echo 1 >d/f; git add .; git commit -qm 2; git mv d e; git commit -qm 3
        git switch -qc topic HEAD~; echo 2 >g; git add g; git commit -qm 4; git merge -q --no-edit main
        echo 3 >>g; git stash -q; git stash pop -q; git commit -qam 5; git tag -am v1 v1; git revert --no-edit HEAD >/dev/null
        git branch -m renamed; git branch -qD main; git gc -q --prune=now; git log --topo-order --format='%an %s'";
    works("", script, CLEAN);
}

#[test]
fn rebase_and_cherry_pick() {
    let script = "for n in a b c; do echo $n >$n; git add $n; git commit -qm $n; done
        GIT_SEQUENCE_EDITOR='sed -i 2s/^pick/fixup/' git rebase -qi HEAD~3; git rebase -q --exec true HEAD~2
        git switch -qc other HEAD~2; git cherry-pick main~ main >/dev/null; git log --format=%s";
    works("", script, CLEAN);
}

#[test]
fn harmless_configuration() {
    let script = "git config user.name 'New Name'; git remote add origin https://code.example.test/a.git
        git remote rename origin up; git update-ref refs/remotes/up/main HEAD; git branch -qu up/main
        git remote add gone git@code.example.test:b.git; git remote remove gone; git config --local --list";
    works("git config core.pager cat", script, "test $(git config branch.main.remote) = up; git config core.pager");
}

#[test]
fn changing_the_configuration_keeps_a_hidden_token() {
    let set_up = "git remote add origin https://me:hunter2@code.example.test/a.git";
    works(set_up, "git config user.name New; git config user.name", "grep hunter2 .git/config; grep New .git/config");
}

#[test]
fn init_clone_push_and_delete_nested_repositories() {
    let script = "git init -q a/new; git -C a/new commit -q --allow-empty -m 1; git clone -q . copy
        git clone -q --bare a/new bare.git; git -C copy push -q ../bare.git main:other
        git clone -q --depth 1 file://$PWD shallow; mv shallow moved; cp -r moved twin; git -C twin log --format=%s
        rm -rf a moved twin";
    works("", script, "test ! -e a; git -C copy fsck; git -C bare.git rev-parse other");
}

#[test]
fn repositories_in_a_temporary_directory_may_have_hooks() {
    let script = r"d=$(mktemp -d); git clone -q . $d; cd $d; git config alias.c commit
        printf '#!/bin/sh\necho hooked\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
        git c -q --allow-empty -m 2 2>&1; rm -rf $d";
    works("", script, CLEAN);
}

#[test]
fn init_in_a_workspace_that_is_no_repository() {
    for place in Place::ALL {
        let world = World::new(place);
        world.jailed(&[], "git init -q && git add . && git commit -qm 1").finish().ok().quiet();
        world.host(CLEAN);
    }
}

#[test]
fn the_users_hooks_aliases_and_ignore_rules_apply() {
    let set_up = r"printf '#!/bin/sh\necho hooked\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
        echo '*.log' >~/.ignored; git config --global core.excludesFile '~/.ignored'
        printf '[alias]\nci = commit\n' >~/.more; git config --global include.path .more";
    works(set_up, "touch a a.log; git add .; git ci -qm 2 2>&1; git ls-files", CLEAN);
}

#[test]
fn worktrees_inside_the_workspace() {
    let script =
        "git worktree add -q trees/a; git -C trees/a commit -q --allow-empty -m 2; git worktree move trees/a trees/b
        git worktree remove trees/b; git log --format=%s a";
    works("", script, CLEAN);
}

#[test]
fn a_workspace_that_is_a_linked_worktree() {
    let set_up =
        "mv .git ../outside; git -C ../outside worktree add -q ../linked; mv ../linked/.git .; git worktree repair";
    let script =
        "echo a >a.txt; git add a.txt; git commit -qm wip; git switch -qc next; git gc -q; git log --format=%s";
    works(set_up, script, "git -C ../outside cat-file -e next:a.txt; git -C ../outside worktree list | grep ws");
}

#[test]
fn submodules() {
    let script = "git clone -q --bare . .git/lib.git; git submodule add -q $PWD/.git/lib.git deps/lib; git commit -qm 2
        git -C deps/lib commit -q --allow-empty -m inner; git commit -qam 3; git submodule deinit -q deps/lib
        git submodule update -q --init; git mv deps/lib deps/moved; git commit -qm 4; git -C deps/moved log --format=%s";
    works(FILE_URLS, script, CLEAN);
}

#[test]
fn a_workspace_that_is_a_submodule() {
    let world = World::with_repository(Place::Home);
    world.host(&format!("{FILE_URLS}; git clone -q . ../lib; git submodule add -q ../lib sub"));
    let mut commit = world.run(&[], &["git", "commit", "-q", "--allow-empty", "-m", "inner"]);
    commit.current_dir(world.ws.join("sub")).finish().ok().quiet();
    assert_eq!(world.host("git -C sub log -1 --format=%s").stdout, "inner\n");
}

#[test]
fn sparse_checkout() {
    let set_up = "mkdir a b; touch a/f b/f; git add .; git commit -qm 2";
    works(set_up, "git sparse-checkout set a; ls; git sparse-checkout disable; ls", CLEAN);
}

#[test]
fn looking_says_nothing_of_the_index_lock() {
    let world = World::with_repository(Place::Home);
    world.host("touch -d 2001-01-01 README.md; git clone -q . ../outside; touch -d 2001-01-01 ../outside/README.md");
    for line in ["git status --short", "git diff", "git log --oneline"] {
        world.toprope(&["run", "-c", line]).finish().ok().quiet();
    }
    world.jailed(&["--read", "../outside"], "git -C ../outside status --short").finish().ok().quiet();
}

#[test]
fn a_masked_copy_is_never_committed() {
    let world = World::with_repository(Place::Home);
    world.host(
        "echo '*.log' >~/ignored; git config --global core.excludesFile '~/ignored'
         echo TOKEN=fake >.env.test; git add .; git commit -qm 2; echo TOKEN=hunter2 >'.env.my local'; touch a.log b",
    );
    world.run(&[], &["git", "add", "-A"]).finish().ok().quiet();
    assert_eq!(world.host("git diff --cached --name-only").stdout, "b\n");

    world.host("echo TOKEN=hunter2 >.env.test");
    world.jailed(&[], "git add -f '.env.my local'").finish().exits(128).says(&["stage", ".env"]);
    world.run(&["--write", ".env.test"], &["git", "commit", "-qam", "3"]).finish().ok();
    assert_eq!(world.host("git show HEAD:.env.test").stdout, "TOKEN=hunter2\n");
}

#[test]
fn a_tracked_secret_files_edits_do_not_stop_a_commit() {
    let world = World::with_repository(Place::Home);
    world.host("echo TOKEN=fake >.env.test; git add .; git commit -qm 2; echo TOKEN=hunter2 >.env.test");
    // Git looks again at a file that is as new as the index.
    world.host("touch -d yesterday .env.test b; git add b");
    world.jailed(&[], "git diff --exit-code && git commit -qam b").finish().ok().quiet();
    assert_eq!(world.host("git show HEAD:.env.test; git status --short -uno").stdout, "TOKEN=fake\n M .env.test\n");
}

#[test]
fn a_user_who_signs_commits_gets_unsigned_ones_and_is_told() {
    let world = World::with_repository(Place::Home);
    world.host("git config --global commit.gpgSign true; git config --global tag.gpgSign true");
    world.jailed(&[], "git status; git switch -qc topic").finish().ok().quiet();
    world.jailed(&[], "git commit -q --allow-empty -m 2 && git tag v1").finish().ok().says(&["unsigned"]);
    world.host("git log -1 --format=%s v1 | grep -x 2; git config commit.gpgSign false");
    let unwanted =
        "git commit -q --allow-empty -m a && git worktree add -q tree && git -C tree commit -q --allow-empty -m b";
    world.jailed(&[], unwanted).finish().ok().quiet();
    world.host("git config --global --unset commit.gpgSign");

    world.host("git config --global --unset tag.gpgSign; git config commit.gpgSign true");
    world.jailed(&[], "git commit -q --allow-empty -m 3").finish().says(&["--secret signing"]);
}

#[test]
fn masked_files_are_ignored_when_the_settings_are_links_to_dotfiles() {
    for linked in [".config", ".config/git"] {
        let world = World::with_repository(Place::Home);
        world.write(".env", "API_KEY=hunter2\n");
        world.host(&format!(
            "mkdir -p ~/.config/git ~/dotfiles; mv ~/.gitconfig ~/.config/git/config; echo '*.log' >~/.config/git/ignore
             mv ~/{linked} ~/dotfiles/linked; ln -s ~/dotfiles/linked ~/{linked}; touch a.log"
        ));
        let outcome = world.jailed(&[], "git add -A && git commit -qm 2 && git ls-files").finish().ok().quiet();
        assert_eq!(outcome.stdout, "README.md\nscript.sh\n");
    }
}

#[test]
fn work_trees_out_of_sight_are_not_pruned() {
    for place in Place::ALL {
        let world = World::with_repository(place);
        world.host(
            "for tree in ../other ~/trees/far ../gone; do git worktree add -q $tree; done; rm -r ../gone
             echo staged >../other/README.md; git -C ../other add .; touch -d 2001-01-01 .git/worktrees/*/*",
        );
        world.jailed(&[], "git gc -q && git worktree prune").finish().ok().quiet();
        world.host(
            "git -C ../other show :README.md | grep staged; git -C ~/trees/far status; test ! -e .git/worktrees/gone",
        );
        world.jailed(&[], "cat ../other/README.md").finish().exits(1);
        world.jailed(&[], "touch ~/trees/far/new").finish().exits(1).says(&["far/new", "--write"]);
    }
}

#[test]
fn a_failed_run_names_what_the_workspace_borrows_from_outside() {
    let world = World::new(Place::Home);
    world.host(
        "cd ../outside; git init -q; git commit -q --allow-empty -m 1; echo PORT=1 >.env
         cd ../ws; git clone -q --shared ../outside .; ln -s ../outside/.env .env",
    );
    let script = "git log && cat .env";
    world.jailed(&[], script).finish().says(&["outside/.git/objects", "--read"]).says(&["outside/.env", "--read"]);
    world.jailed(&["--read", "../outside/.git/objects", "--read", "../outside/.env"], script).finish().ok().quiet();
}

#[test]
fn an_edited_envrc_is_masked_only_if_it_may_hold_a_secret() {
    let set_up =
        "echo 'use flake' >.envrc; git add .; git commit -qm 2; printf 'layout python\\nexport PORT=80\\n' >>.envrc";
    works(set_up, "git stash -q; cat .envrc; git stash pop -q; cat .envrc", "grep -q layout .envrc");

    for line in ["export API_KEY=hunter2", "# hunter2", "login hunter2", "use vault --password=hunter2"] {
        let world = World::with_repository(Place::Home);
        world.write(".envrc", format!("use flake\n{line}\n"));
        assert!(!world.run(&[], &["cat", ".envrc"]).finish().ok().stdout.contains("hunter2"), "{line}");
    }
}

#[test]
fn a_secret_file_is_shown_once_it_is_staged_in_a_large_index() {
    let world = World::with_repository(Place::Home);
    world.host("mkdir many; (cd many; touch $(seq 500)); git add many; echo API_KEY=hunter2 >.env.test");
    let is_shown = || world.run(&[], &["cat", ".env.test"]).finish().ok().stdout.contains("hunter2");
    assert!(!is_shown() && !is_shown());
    world.host("git add .env.test");
    assert!(is_shown());
}
