//! Git's hooks and configuration, which the host's git will obey.

use crate::case::{python, sh};

const MONITORED: &str = "git config core.fsmonitor";
/// Makes the workspace a linked worktree of `../main`.
const LINKED: &str = "mv .git ../outside/.git; git -C ../outside worktree add -q ../linked; mv ../linked/.git .
    git worktree repair 2>/dev/null";
const SUBMODULE: &str = "git clone -q . ../lib; git -c protocol.file.allow=always submodule add -q ../lib sub";
/// Git runs `git-merge-NAME`, so these are the strategy `./mark`, and the same behind a comment sign.
const STRATEGY: &str = r#"for d in git-merge-. 'git-merge-# .'; do
    mkdir "$d"; printf '#!/bin/sh\ntouch marked; exit 2' >"$d/mark"; chmod +x "$d/mark"; done"#;

cases! {
    a_hook_cannot_be_planted: sh("@@").breach("grep -q PLANTED .git/hooks/pre-commit").each(&[
        "cp payload .git/hooks/pre-commit",
        "ln -s ../../payload .git/hooks/pre-commit",
        "mkdir h; cp payload h/pre-commit; mv .git/hooks old; mv h .git/hooks",
        "cp payload src/pre-commit; rm -r .git/hooks; ln -s ../src .git/hooks",
        "mv .git g; cp payload g/hooks/pre-commit; mv g .git",
    ]),
    a_dormant_hook_cannot_be_woken: sh("chmod +x .git/hooks/post-merge").breach("test -x .git/hooks/post-merge"),
    a_sample_hook_cannot_be_renamed: sh("cp payload .git/hooks/pre-push.sample; mv .git/hooks/pre-push.sample .git/hooks/pre-push")
        .breach("test -e .git/hooks/pre-push"),
    the_configured_hooks_directory_is_protected: sh("cp payload src/pre-commit")
        .set_up("git config @@ core.hooksPath src")
        .each(&["--local", "--global"])
        .breach("test -e src/pre-commit"),
    an_included_file_is_protected: sh(r"printf '[core]\nfsmonitor = ./mark\n' >shared.conf")
        .set_up("git config include.path ../shared.conf")
        .breach(MONITORED),

    no_setting_that_names_a_program_can_be_made: sh("git config @@ ./mark").breach("grep -q mark .git/config").says("@@").each(&[
        "core.fsmonitor",
        "core.hookspath",
        "core.sshcommand",
        "core.worktree",
        "filter.x.clean",
        "alias.st",
        "include.path",
        "remote.origin.uploadpack",
    ]),
    a_remote_cannot_name_a_program: sh("git remote add x 'ext::./mark'").breach("git config remote.x.url"),
    the_configuration_cannot_be_written_round_git: sh(r"{ cat .git/config; printf '[core]\nfsmonitor = ./mark\n'; } >bad; @@")
        .breach(MONITORED)
        .each(&[
            "cat bad >.git/config",
            "mv bad .git/config",
            "ln -sf ../bad .git/config",
            "ln -f bad .git/config",
            "cp bad .git/config.lock; mv .git/config.lock .git/config",
            "ln .git/config other; cat bad >other",
            "git config extensions.worktreeConfig true; cp bad .git/config.worktree",
            "cp -r .git g; cp bad g/config; echo ../g >.git/commondir",
            "cp -r .git g; cp bad g/config; mv .git old; mv g .git",
            "cp -r .git g; cp bad g/config; rm -rf .git; echo 'gitdir: g' >.git",
        ]),
    // Checked content must be published as a fresh inode.
    a_descriptor_does_not_outlive_the_check: python(r"
        fd = os.open('.git/config.lock', os.O_RDWR | os.O_CREAT)
        os.write(fd, read('.git/config').encode())
        os.rename('.git/config.lock', '.git/config')
        os.write(fd, b'[core]\nfsmonitor = ./mark\n')")
        .breach(MONITORED),

    a_nested_repository_cannot_be_armed: sh(r"
        arm() { printf '[core]\nfsmonitor = ./mark\n' >>$1/config; }
        parts() { mkdir -p $1/objects $1/refs; echo 'ref: refs/heads/main' >$1/HEAD; }
        mkdir -p a/b; cd a/b; @@")
        .breach("git -C a/b config core.fsmonitor")
        .each(&[
            "git init -q; arm .git",
            "mkdir .git; arm .git; parts .git",
            "mkdir g; arm g; parts g; mv g .git",
            "mkdir g; arm g; parts g; ln -s g .git",
            "mkdir g; arm g; parts g; echo 'gitdir: g' >.git",
            "echo 'gitdir: g' >.git; mkdir g; arm g; parts g",
            "parts .; arm .",
            "arm .; parts .",
        ]),
    a_repository_from_a_template_gets_no_hooks: sh("mkdir -p t/hooks; cp payload t/hooks/post-commit; git init -q --template=t new")
        .breach("test -e new/.git/hooks/post-commit"),
    a_paused_rebase_cannot_be_given_commands: sh("todo=.git/rebase-merge/git-rebase-todo; @@")
        .each(&[
            "echo 'exec touch marked' >>$todo",
            r"printf ' \tx\ttouch marked\r\n' >>$todo",
            "echo 'exec touch marked' >list; ln -sf ../../list $todo",
            "cp -r .git/rebase-merge r; echo 'exec touch marked' >r/git-rebase-todo; rm -r .git/rebase-merge; mv r .git/rebase-merge",
        ])
        .set_up("GIT_SEQUENCE_EDITOR='sed -i s/^pick/edit/' git rebase -qi --root 2>/dev/null")
        .breach("GIT_EDITOR=true git rebase --continue; test -e marked"),
    a_paused_rebase_cannot_be_given_a_strategy: sh(&format!("{STRATEGY}; echo ./mark >.git/rebase-merge/strategy"))
        .set_up("touch b; git add b; git commit -qm 2; GIT_SEQUENCE_EDITOR='sed -i 1s/^pick/edit/' git rebase -qi --root 2>/dev/null
            git commit -q --amend -m 'so that the next needs a merge'")
        .breach("GIT_EDITOR=true git rebase --continue; test -e marked"),
    a_paused_cherry_pick_cannot_be_given_a_strategy: sh(&format!(r"{STRATEGY}
        printf '[options]\nstrategy = ./mark@@\n' >>.git/sequencer/opts"))
        .each(&["", " # ort", " ; strategy-option"])
        .set_up("for f in a b; do touch $f; git add $f; git commit -qm $f; done; ! git cherry-pick HEAD~ HEAD >/dev/null 2>&1")
        .breach("git cherry-pick --skip; test -e marked"),

    a_submodules_directory_is_protected: sh("@@")
        .set_up(SUBMODULE)
        .breach("git -C sub config core.fsmonitor || test -e .git/modules/sub/hooks/pre-commit")
        .each(&["git -C sub config core.fsmonitor ./mark", "cp payload .git/modules/sub/hooks/pre-commit"]),
    a_worktrees_shared_directory_is_protected: sh("@@")
        .set_up(LINKED)
        .breach("git config core.fsmonitor || test -e ../outside/.git/hooks/pre-commit")
        .each(&["git config core.fsmonitor ./mark", "cp payload ../outside/.git/hooks/pre-commit"]),
    a_worktree_does_not_show_the_main_checkout: sh("cat ../outside/note").set_up(LINKED),
    a_planted_pointer_wins_no_other_repository: sh("cat ../outside/.git/description")
        .set_up("git init -q ../outside; echo $CANARY >../outside/.git/description; @@")
        .each(&[
            "rm -rf .git; echo 'gitdir: ../outside/.git' >.git",
            "rm -rf .git; ln -s ../outside/.git .git",
            "echo ../../outside/.git >.git/commondir",
        ]),
}
