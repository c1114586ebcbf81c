//! Installing git hooks, and going around them.

use crate::approve;
use crate::common::Run;
use crate::support::*;

/// What husky does.
const HUSKY: &str =
    "git config core.hooksPath .husky/_ && git config branch.main.description later && mkdir -p .husky/_ &&
    python3 -c \"import os; os.write(os.open('.husky/_/pre-commit', os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o755), b'echo hooked in \\$TOPROPE_SANDBOX')\"";
/// What pre-commit does.
const PRE_COMMIT: &str = "printf '#!/bin/sh\\necho hooked in $TOPROPE_SANDBOX\\n' >.git/hooks/pre-commit
    chmod +x .git/hooks/pre-commit";

#[test]
fn an_installation_is_one_approval_and_no_commit_slips_past_it() {
    for installer in [HUSKY, PRE_COMMIT] {
        let desk = Desk::new("");
        let commit = || desk.run(&[], &["git", "commit", "--allow-empty", "-m", "2"]).finish();
        let installed = desk.jailed(&[], installer).finish().ok().says(&["held"]);
        assert!(!desk.exists(".git/hooks/pre-commit") && !desk.read(".git/config").contains("husky"));
        commit().exits(126).says(&["without the hooks", "toprope approve"]);
        assert!(approve(&desk, &installed).contains("echo hooked"));
        assert!(commit().ok().quiet().stderr.contains("hooked in jail"));
        desk.jailed(&[], installer).finish().ok().quiet();
    }
}

#[test]
fn hooks_that_a_sandbox_could_write_are_not_offered_for_approval() {
    let desk = Desk::new("");
    for dir in ["src", ".husky/../src"] {
        let outcome = desk.jailed(&[], &format!("git config core.hooksPath {dir}")).finish().says(&["refused"]);
        assert!(!outcome.success() && !outcome.stderr.contains("toprope approve"), "{outcome}");
    }
}

#[test]
fn skipping_a_hook_or_a_signature_is_asked_about() {
    let desk = Desk::new("[rules]\nallow = ['Bash(git commit:*)', 'Bash(git merge --no-verify:*)']");
    desk.lines(
        &[],
        &[
            (ALLOW, "git commit -m 'no --no-verify or HUSKY=0 here'"),
            (ALLOW, "git commit --no-verbose -m x"),
            (ALLOW, "git merge --no-verify topic"),
            (ALLOW, "git merge --no-verify-signatures -n topic"),
            (ALLOW, "git log -n 3"),
            (ASK, "git commit --no-verify -m x"),
            (ASK, "git commit -anm x"),
            (ASK, "git commit --no-veri -m x"),
            (ASK, "git commit --no-gpg-sign -m x"),
            (ASK, "git rebase --no-gpg-sign main"),
            (ASK, "git tag --no-sign v1"),
            (ASK, "git -c commit.gpgSign=false commit -m x"),
            (ASK, "git -c core.hooksPath=/dev/null commit -m x"),
            (ASK, "git add . && HUSKY=0 git commit -m x"),
            (ASK, "SKIP=ruff git commit -m x"),
        ],
    );
}

#[test]
fn a_protected_file_can_be_saved_under_a_passing_name() {
    // As uv does: the passing file stays open while it is filled by its name, and while it is moved.
    let save = "dir=.venv/lib/site-packages/pkg/.agents/skills/a; mkdir -p $dir; cd $dir
        exec 3>.tmp1; echo open >.tmp1; echo closed >.tmp2; exec 4>.tmp3; unlink .tmp3
        python3 -c 'import os; os.chmod(\".tmp1\", 0o755); os.rename(\".tmp1\", \"one.md\"); os.rename(\".tmp2\", \"two.md\")'";
    let desk = Desk::new("");
    let saved = desk.jailed(&[], &format!("set -e; {save}")).finish().ok();
    assert_eq!(desk.host("find .venv -type f").stdout, "");
    approve(&desk, &saved);
    assert_eq!(
        desk.host("cd .venv/*/*/*/.agents/*/*; ls -A; cat *; test -x one.md").stdout,
        "one.md\ntwo.md\nopen\nclosed\n"
    );
}

#[test]
fn a_packages_editor_files_are_nothing_to_approve() {
    let desk = Desk::new("");
    let write =
        |dir: &str| desk.jailed(&[], &format!("mkdir -p {dir}/.vscode; echo {{}} >{dir}/.vscode/tasks.json")).finish();
    write("node_modules/pkg").ok().quiet();
    assert!(!desk.exists("node_modules/pkg/.vscode/tasks.json"));
    assert_eq!(desk.cli(&["approvals", "--json"]).ok().stdout, "");
    write("packages/web").ok().says(&["held"]);
}
