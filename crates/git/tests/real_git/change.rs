use std::path::Path;

use toprope_git::config::{Harm, check_change};

use crate::Scratch;

fn check(old: &str, new: &str) -> Result<(), Harm> {
    check_change(old.as_bytes(), new.as_bytes(), |path| path == Path::new("../../../sub"))
}

#[test]
fn everyday_commands_write_only_harmless_settings() {
    let scratch = Scratch::new();
    scratch.sh("git init -q up && cd up && mkdir d && echo 1 >d/f && git add . && git commit -qm 1");
    scratch.sh("git clone -q --bare up bare.git; git clone -q --mirror up mirror.git; git clone -q up ws");
    scratch.sh("git clone -q --no-tags --filter=blob:none file://$PWD/up thin; git init -q --shared group");
    scratch.sh("git init -q --object-format=sha256 long");
    let read = |path: &str| String::from_utf8(std::fs::read(scratch.path(path)).unwrap()).unwrap();
    for path in ["bare.git", "mirror.git", "ws/.git", "thin/.git", "group/.git", "long/.git"] {
        assert_eq!(check("", &read(&format!("{path}/config"))), Ok(()), "{path}");
    }
    scratch.sh("cd ws && git config core.pager less && git config alias.st status");
    for command in [
        "git remote add other git@code.example.test:team/app.git && git config remote.other.prune true",
        "git remote set-url other 'https://me:p%40ss@code.example.test:8443/app.git'",
        "git remote set-url --push other 'ssh://git@[::1]:22/app.git'",
        "git remote rename other fork",
        "git remote remove fork",
        "git switch -qc fix/#12+x origin/main",
        "git branch -m topic",
        "git config user.name 'Zoë O'\\''Neil' && git config user.email z@example.test",
        "git submodule add -q ../up sub && git commit -qm 2",
        "git worktree add -q ../linked",
        "git sparse-checkout set d",
        "git gc -q",
        "git submodule deinit -f sub",
    ] {
        let old = read("ws/.git/config");
        scratch.sh(&format!("cd ws && {command}"));
        assert_eq!(check(&old, &read("ws/.git/config")), Ok(()), "{command}");
    }
    assert_eq!(check("", &read("ws/.git/config.worktree")), Ok(()));
}

#[test]
fn nothing_that_names_a_program_or_redirects_passes() {
    let old = "[core]\nbare = false\n";
    for (added, key) in [
        ("[core]fsmonitor = ./mark", "core.fsmonitor"),
        ("[CORE]\r\nHooksPath = x", "core.hookspath"),
        ("[core]sshCommand = x", "core.sshcommand"),
        ("[core]gitProxy = x", "core.gitproxy"),
        ("[core]bare", "core.bare"),
        ("[core]worktree = /", "core.worktree"),
        ("[core \"fsmonitor\0\"]name = x", "core.fsmonitor"),
        ("[filter \"a\"]clean = x", "filter.a.clean"),
        ("[alias]st = !x", "alias.st"),
        ("[include]path = x", "include.path"),
        ("[url \"ext::x\"]insteadOf = h", "url.ext::x.insteadof"),
        ("[protocol]allow = always", "protocol.allow"),
        ("[extensions]refStorage = files:///x", "extensions.refstorage"),
        ("[remote \"o\"]uploadpack = x", "remote.o.uploadpack"),
        ("[remote \"o\"]proxy = x", "remote.o.proxy"),
        ("[remote \"o\"]vcs = x", "remote.o.vcs"),
        ("[remote \"ext::x\"]prune", "remote.ext::x.prune"),
        ("[remote \"--upload-pack=x\"]url = a", "remote.--upload-pack=x.url"),
        ("[branch \"m\"]remote = ext::x", "branch.m.remote"),
        ("[branch \"m\"]mergeOptions = -s x", "branch.m.mergeoptions"),
        ("[submodule \"s\"]update = !x", "submodule.s.update"),
        ("[submodule \"../../x\"]url = a", "submodule.../../x.url"),
    ] {
        let harm = check(old, &format!("{old}{added}\n")).expect_err(added);
        assert_eq!(harm.key().unwrap(), key);
    }
    assert!(matches!(check(old, "[core"), Err(Harm::Unreadable(_))));
}

#[test]
fn urls_that_reach_a_helper_or_an_option_are_refused() {
    let with_url = |url: &str| check("", &format!("[remote \"o\"]\nurl = \"{url}\"\n"));
    for url in ["https://h/a", "h:a", "me@h:a/b", "../a b", "/a::b", "file:///a", "git://h:1/a", "[::1]:a"] {
        assert_eq!(with_url(url), Ok(()), "{url}");
    }
    let refused = [
        "ext::sh -c x",
        "fd::0",
        "own://h",
        "-oProxyCommand=x:a",
        "--upload-pack=x",
        "ssh://-oX/a",
        "ssh://me@-oX/a",
        "ssh://%2doX/a",
        "ssh://`x`/a",
        "[-oX]:a",
        "h:-a",
        "https://h/a\\nb",
    ];
    for url in refused {
        assert_eq!(with_url(url), Err(Harm::UnknownValue("remote.o.url".into())), "{url}");
    }
}

#[test]
fn other_settings_must_stay_and_keep_their_order() {
    let (a, b) = ("[core]hooksPath = a\n", "[core]hooksPath = b\n");
    assert_eq!(check(&[a, b].concat(), &[a, "[user]name = x\n", b].concat()), Ok(()));
    for new in [[b, a].concat(), a.into(), b.into(), [a, b, a].concat()] {
        assert_eq!(check(&[a, b].concat(), &new).unwrap_err().key().unwrap(), "core.hookspath", "{new}");
    }
    let remote = "[remote \"o\"]\nurl = a\nproxy = p\n";
    assert_eq!(check(remote, ""), Ok(()));
    assert_eq!(check(remote, "[remote \"o\"]\nurl = a\n"), Err(Harm::Removed("remote.o.proxy".into())));
}

#[test]
fn the_work_tree_moves_only_where_the_caller_accepts() {
    assert_eq!(check("", "[core]worktree = ../../../sub"), Ok(()));
    assert_eq!(check("[core]worktree = /a", "[core]worktree = /a\nfilemode"), Ok(()));
    assert_eq!(check("[core]worktree = /a", "[core]worktree = /b"), Err(Harm::Redirects("core.worktree".into())));
    assert_eq!(check("[core]bare = false", ""), Err(Harm::Redirects("core.bare".into())));
}
