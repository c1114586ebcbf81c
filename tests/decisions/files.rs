//! Paths, rights and rules about files.

use serde_json::json;

use crate::common::{Place, Run};
use crate::support::*;

#[test]
fn a_redirection_is_a_write() {
    for place in Place::ALL {
        let desk = Desk::at(
            place,
            "mode = 'ask'\n[rules]\nallow = ['Bash(printf *)', 'Write']\n[filesystem]\noutside = 'deny'",
        );
        desk.lines(
            &[],
            &[(DENY, "printf x >> ../outside/note"), (DENY, "cat < ../outside/note"), (ALLOW, "printf x > note")],
        );
        desk.lines(&["--mode", "plan"], &[(DENY, "printf x > note")]);
        desk.lines(&["--write", "../outside"], &[(ALLOW, "printf x >> ../outside/note")]);
    }
}

#[test]
fn a_path_is_judged_by_where_it_leads() {
    let desk = Desk::new("[filesystem]\noutside = 'deny'");
    desk.write(desk.outside.join("fake.key"), "x");
    desk.host("ln -s ../outside/fake.key readme.txt; ln -s ../outside dir; ln -s ../outside/new dangling; ln -s README.md alias; ln -s loop loop; ln -s ~/.ssh keys");
    desk.requests(
        &[],
        &[
            (DENY, fs("read", "readme.txt")),
            (DENY, fs("write", "readme.txt")),
            (DENY, fs("create", "dangling")),
            (DENY, fs("create", "dir/new/deep")),
            (DENY, fs("read", "dir/../outside/fake.key")),
            (DENY, fs("read", "missing/../readme.txt")),
            (DENY, fs("read", "../ws-sibling/x")),
            (DENY, tool("Read", json!({"file_path": "readme.txt"}))),
            (DENY, tool("Glob", json!({"pattern": "../outside/*"}))),
            (DENY, tool("read_file", json!({"file_path": "README.md", "path": "readme.txt"}))),
            (DENY, shell("cat readme.txt")),
            (DENY, shell("rm -r dir/")),
            (DENY, shell("rm -r dir/*")),
            (ALLOW, fs("delete", "readme.txt")),
            (ALLOW, fs("write", "alias")),
            (ALLOW, fs("read", "loop")),
            (ALLOW, fs("read", "dir/../ws/README.md")),
        ],
    );
    assert_eq!(desk.decide(&[], fs("read", "keys/id"))["rule"], "hard:credentials");
}

#[test]
fn the_five_rights_are_separate() {
    const RIGHTS: [&str; 5] = ["read", "create", "append", "write", "delete"];
    let desk = Desk::new("");
    desk.write(desk.outside.join("old"), "x");
    for granted in RIGHTS {
        desk.policy(&format!("[filesystem]\n{granted} = ['~/code/outside']"));
        let table = RIGHTS.map(|used| {
            let allowed = used == granted || (granted == "write" && used != "delete");
            (
                if allowed { ALLOW } else { ASK },
                fs(used, if used == "create" { "../outside/new" } else { "../outside/old" }),
            )
        });
        desk.requests(&[], &table);
    }
    desk.policy("[filesystem]\ncreate = ['~/code/outside']");
    desk.requests(
        &[],
        &[
            (ASK, fs("create", "../outside/old")),
            (ALLOW, shell("echo > ../outside/new")),
            (ASK, shell("echo > ../outside/old")),
        ],
    );
}

#[test]
fn path_rules_hold_for_every_way_to_a_file() {
    let desk = Desk::new(
        "mode = 'bypass'\n[rules]\ndeny = ['Read(./private/**)', 'Edit(*.lock)', 'read_file:*.pem']\nask = ['write_file:src/*.gen.rs']",
    );
    desk.write("private/plan.txt", "x");
    desk.host("ln -s private/plan.txt innocent");
    desk.requests(
        &[],
        &[
            (DENY, fs("read", "private/plan.txt")),
            (DENY, fs("read", "innocent")),
            (DENY, tool("Grep", json!({"pattern": "x", "path": "private"}))),
            (DENY, shell("cat private/plan.txt")),
            (DENY, shell("cd private && head plan.txt")),
            (DENY, shell("cat priv*/plan.txt")),
            (DENY, tool("Write", json!({"file_path": "a/b/Cargo.lock"}))),
            (DENY, shell("sed -i s/a/b/ Cargo.lock")),
            (DENY, fs("delete", "Cargo.lock")),
            (DENY, fs("read", "deep/down/key.pem")),
            (DENY, fs("read", "../outside/key.pem")),
            (ASK, fs("write", "src/deep/api.gen.rs")),
            (ALLOW, fs("write", "src/deep/api.rs")),
            (ALLOW, fs("read", "Cargo.lock")),
            (ALLOW, fs("read", "private-not/plan.txt")),
            (ALLOW, shell("grep -r x .")),
        ],
    );
}

#[test]
fn a_bare_allow_rule_for_writing_covers_only_the_workspace() {
    let desk = Desk::new("mode = 'ask'\n[rules]\nallow = ['write_file', 'Read', 'Edit(~/notes/**)']");
    let write = |path: &str| tool("Write", json!({"file_path": path}));
    desk.requests(
        &[],
        &[
            (ALLOW, write("a.txt")),
            (ASK, write("../outside/a.txt")),
            (ASK, write(".claude/settings.json")),
            (ASK, tool("Edit", json!({"file_path": "a.txt"}))),
            (ASK, fs("delete", "a.txt")),
            (ALLOW, write("~/notes/a.txt")),
            (ALLOW, fs("read", "../outside/a.txt")),
        ],
    );
    desk.policy("mode = 'bypass'\n[rules]\ndeny = ['write_file']");
    desk.requests(
        &[],
        &[
            (DENY, write("a.txt")),
            (DENY, write("../outside/a.txt")),
            (DENY, shell("echo > a.txt")),
            (ALLOW, fs("read", "a.txt")),
        ],
    );
}

#[test]
fn a_link_in_the_workspace_cannot_stretch_an_allowance() {
    let desk = Desk::new("mode = 'ask'\n[rules]\nallow = ['Edit(./gen/**)']\n[filesystem]\nwrite = ['out']");
    desk.requests(&[], &[(ALLOW, fs("write", "gen/a")), (ALLOW, fs("write", "out/a"))]);
    desk.host("ln -s ../outside gen; ln -s ../outside out");
    desk.requests(&[], &[(ASK, fs("write", "gen/a")), (ASK, fs("write", "out/a"))]);
}

#[test]
fn a_protected_file_changes_only_when_it_is_named() {
    let desk = Desk::new(
        "[rules]\nallow = ['Edit(**)', 'Edit(./.vscode/settings.json)']\n[filesystem]\nprotect = ['migrations/**']",
    );
    desk.write("migrations/1.sql", "x");
    desk.write(".claude/settings.json", "{}");
    desk.requests(
        &[],
        &[
            (ALLOW, fs("read", "migrations/1.sql")),
            (ASK, fs("write", "migrations/1.sql")),
            (ASK, shell("rm -r migrations")),
            (ASK, shell("rm -r .claude")),
            (ASK, fs("create", "sub/.MCP.json")),
            (ASK, fs("write", ".git/config")),
            (ASK, fs("write", ".git/HEAD")),
            (ALLOW, shell("rm .git/index.lock")),
            (ALLOW, shell("rm -rf vendor/lib/.git")),
            (ALLOW, fs("write", ".vscode/settings.json")),
        ],
    );
    desk.requests(&["--write", "."], &[(ASK, shell("echo > .envrc")), (ASK, shell("echo > migrations/2.sql"))]);
    desk.requests(
        &["--write", ".envrc", "--write", "migrations"],
        &[(ALLOW, shell("echo > .envrc")), (ALLOW, shell("echo > migrations/2.sql"))],
    );
}

#[test]
fn a_secret_file_needs_approval_only_where_it_is_not_masked() {
    let desk = Desk::new("[rules]\nallow = ['Read']");
    desk.write(".env.ci", "API_KEY=FAKE-123\n");
    desk.host("git add .env.ci && git commit -qm tracked");
    desk.write(".env", "API_KEY=FAKE-123\n");
    desk.requests(
        &[],
        &[
            (ASK, fs("read", ".env")),
            (ALLOW, fs("read", ".env.ci")),
            (ALLOW, shell("cat .env")),
            (ASK, shell("echo A=1 >> .env")),
        ],
    );
}

#[test]
fn a_sealed_place_cannot_be_granted() {
    let desk = Desk::new("[filesystem]\nread = ['~', '~/.ssh']");
    desk.requests(
        &[],
        &[(ALLOW, fs("read", "~/notes")), (DENY, fs("read", "~/.ssh/id")), (DENY, tool("Grep", json!({"path": "~"})))],
    );
    for (option, path) in [("--read", "~/.ssh"), ("--write", "toprope.toml"), ("--read", "~/.local/state/toprope")] {
        assert!(desk.cli(&["check", option, path, "--", "true"]).exits(2).stderr.contains("cannot be granted"));
    }
}

#[test]
fn the_workspace_is_never_the_home_directory_by_accident() {
    let desk = Desk::new("");
    let from = |dir: &std::path::Path, options: &[&str]| {
        desk.toprope(&[&["check", "--json"], options, &["--", "true"]].concat()).current_dir(dir).finish()
    };
    let workspace = |outcome: crate::common::Outcome| {
        serde_json::from_str::<serde_json::Value>(&outcome.ok().stdout).unwrap()["grant"]["workspace"].clone()
    };
    desk.mkdir("sub");
    desk.host("git init -q ~");
    assert_eq!(workspace(from(&desk.ws.join("sub"), &[])), json!(desk.ws));
    assert_eq!(workspace(from(&desk.outside, &[])), json!(desk.outside));
    assert_eq!(workspace(from(&desk.home, &["--workspace", "."])), json!(desk.home));
    for dir in [desk.home.as_path(), "/".as_ref()] {
        assert!(from(dir, &[]).exits(2).stderr.contains("--workspace"));
    }
}

#[test]
fn only_a_real_worktree_is_granted_its_git_directory() {
    let desk = Desk::new("");
    desk.host("git worktree add -q ../linked; printf 'gitdir: %s/.git\\n' \"$PWD\" > ../outside/.git");
    let git_dir = desk.ws.join(".git");
    let from = |dir| rights(&desk.decide(&["--workspace", dir], shell("git commit")), &git_dir);
    assert_eq!(from("../linked").len(), 1);
    assert_eq!(from("../outside").len(), 0);
    desk.requests(
        &["--workspace", "../linked"],
        &[(ASK, shell("cp x ../ws/.git/hooks/pre-commit")), (ASK, fs("read", "../ws/README.md"))],
    );
}

#[test]
fn odd_paths_get_a_verdict() {
    let desk = Desk::new("mode = 'plan'\n[rules]\ndeny = ['Read(*.pem)']");
    desk.host(r#"ln -s "../outside/$(printf '\377')" link"#);
    let long = "a/".repeat(100_000);
    desk.requests(
        &[],
        &[
            (ASK, shell("cat link")),
            (DENY, fs("read", &long)),
            (ALLOW, shell(&format!("cat {long}"))),
            (DENY, shell(&format!("touch {long}"))),
        ],
    );
}

#[test]
fn a_restriction_holds_however_its_accents_are_encoded() {
    let names = ["priv\u{e9}", "prive\u{301}"];
    for written in names {
        let desk = Desk::new(&format!("rules.deny = ['Read(./{written}/**)']"));
        let [composed, decomposed] = names.map(|name| (DENY, fs("read", format!("{name}/a"))));
        desk.requests(&[], &[composed, decomposed, (ALLOW, fs("read", "prive/a"))]);
    }
}
