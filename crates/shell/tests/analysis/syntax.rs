//! What each piece of shell syntax does to the commands and effects found.

use toprope_shell::{Catalogue, Effect, FileEffect, Target, Word};

use crate::{analyse, context, expect};

#[test]
fn redirections_are_file_effects() {
    expect([
        ("printf x >> ../outside/note", "append ../outside/note"),
        ("printf x > note", "write note"),
        ("printf x >/dev/null 2>&1", "nothing"),
        ("echo x >&log", "write log"),
        ("echo x &>>log", "append log"),
        ("> a", "write a"),
        ("{ echo x; } >| a", "write a"),
        ("while read l; do :; done < a", "read a"),
        ("cat <> a", "write a, read a"),
        ("cd sub > a", "read sub, write a"),
        ("echo x > /dev/sda", "wrecks"),
        ("echo x > /dev/fd/../../etc/a", "write /dev/fd/../../etc/a"),
        ("echo x > /dev/tcp/a.test/80", "url tcp://a.test:80, code"),
        ("echo x > $out", "write ?"),
    ]);
    let analysis = analyse("tee a > b");
    let redirected = analysis.effects().map(|effect| matches!(effect, Effect::File(file) if file.redirect));
    assert_eq!(redirected.collect::<Vec<_>>(), [false, true]);
}

#[test]
fn words_expand_as_in_bash() {
    expect([
        (
            "rm a{1,2{x,y}} {b} '{c,d}' e{1..2}",
            "delete a1, delete a2x, delete a2y, delete {b}, delete {c,d}, delete e1, delete e2",
        ),
        ("rm ~/a '~/b' $HOME/c ~me/d ~root/e", "delete ~/a, delete ~/b, delete ~/c, delete ~/d, delete ?"),
        ("f='a b'; rm $f \"$f\"", "delete a, delete b, delete a b"),
        ("rm '*'*.o", "delete [*]*.o"),
        ("rm -r \"build/$name\"", "delete-tree in build"),
        ("rm -r \"build/$name/../../..\"", "delete-tree ?"),
        ("rm $'\\x61\\142'", "delete ab"),
        ("rm \"$(pwd)/a\" `echo b`", "delete a, delete b"),
        ("for f in a b; do rm $f; done", "delete a, delete b"),
        ("for f in src/*.rs; do wc -l \"$f\"; done", "read src/*.rs"),
    ]);
    let analysis = analyse("ls '*' * \"a$b\"");
    assert!(
        matches!(&analysis.commands[0].words[1..], [Word::Literal(_), Word::Glob(_), Word::Unknown(word)] if word.known == 1)
    );
}

#[test]
fn a_final_slash_is_kept() {
    for (line, expected) in
        [("rm -r link/", "/work/link/"), ("rm -r link/.", "/work/link/"), ("rm -r link", "/work/link")]
    {
        let analysis = analyse(line);
        let Some(Effect::File(FileEffect { target: Target::Path(path), .. })) = analysis.effects().next() else {
            panic!("{line}")
        };
        assert_eq!(path.as_os_str(), expected);
    }
}

#[test]
fn corners_of_bash_are_not_guessed_at() {
    for line in [
        "a {b$,c}d",
        "a {b},c}",
        "a {1.\\\n.2}",
        "a ~\\\n/b",
        "a \"${b:-'$\"(c)'}\"",
        "a $(b <<E\nE\nc; d)",
        "a \"`b \"{c,d}\"`\"",
        "a >& '$(b)'",
    ] {
        assert!(analyse(line).not_understood().is_some(), "{line:?}");
    }
}

#[test]
fn a_value_is_known_only_where_every_path_agrees() {
    expect([
        ("f=a; if true; then f=b; fi; cat $f", "read ?"),
        ("f=a; false && f=b; cat $f", "read ?"),
        ("f=a; (f=b); f=c | true; cat $f", "read a"),
        ("f=a; while true; do cat $f; f=b; done", "read ?"),
        ("f=a; for i in 1; do f=b; break; f=a; done; cat $f", "read ?"),
        ("f=a; read f; cat $f", "read ?"),
        ("f=a; f=b cat $f", "read a"),
        ("f=a; g() { f=b; }; f=c; g; cat $f", "poisons, code, read ?"),
        ("f=a; eval f=b; cat $f", "read b"),
        ("f=a; sh -c 'cat $f'", "read ?"),
    ]);
}

#[test]
fn cd_moves_later_paths() {
    expect([
        ("cd core && cat a", "read core, read core/a"),
        ("cd /tmp/x; cd ../y; rm a", "read /tmp/x, read /tmp/y, delete /tmp/y/a"),
        ("(cd /tmp); cd /opt | true; rm a", "read /tmp, read /opt, delete a"),
        ("cd; rm -r .", "read ~/, delete-tree ~/"),
        ("cd /tmp; cd -; rm a", "read /tmp, read ., delete a"),
        ("cd /tmp || exit; rm a", "read /tmp, delete /tmp/a"),
        ("cd $x; rm a", "delete ?"),
        ("false && cd /tmp; rm -r .git", "read /tmp, delete-tree /tmp/.git, delete-tree .git"),
        ("true && cd /tmp && rm -r .git", "read /tmp, delete-tree /tmp/.git"),
        ("while true; do cd ..; done; cat a", "read ?"),
    ]);
}

#[test]
fn here_documents_are_data_unless_something_runs_them() {
    expect([
        ("cat <<'E' > a\nrm b\n$(rm c)\nE", "write a"),
        ("cat <<E\n'$(rm a)' \\$(rm b)\nE", "delete a"),
        ("bash <<'E'\nrm a\nE", "delete a"),
        ("cat <<'E' | sh\nrm a\nE", "delete a"),
        ("bash <<E\nrm $x\nE", "opaque, delete ?, code"),
        ("python3 <<'E'\nimport os\nos.system('rm a')\nE", "code, delete a"),
        ("git commit -m \"$(cat <<'E'\nDon't (rm a\nE\n)\"", "write in ., code"),
    ]);
}

#[test]
fn well_hidden_commands_are_found_or_not_understood() {
    let deep = format!("echo {}$(rm a){}", "${x:-".repeat(9), "}".repeat(9));
    expect([
        ("echo `echo \\`rm a\\``", "delete a"),
        ("cat <<A <<B\nA\n$(rm a)\nB", "delete a"),
        ("echo \"${x:-'$(rm a)'}\"", "delete a"),
        ("echo ${x:-'$(rm a)'}", "nothing"),
        ("cat <<EOF\nE\\\nOF\nrm a\nEOF", "delete a, code"),
        (deep.as_str(), "delete a"),
        ("[[ $(rm a) ]]; (( $(rm b) )); case $(rm c) in $(rm d)) ;; esac", "delete a, delete b, delete c, delete d"),
        ("x='a[$(rm a)]'; echo $((x))", "opaque"),
        ("printf -v 'a[$(rm a)]' x", "poisons, opaque"),
        ("echo ${x@P}", "opaque"),
    ]);
}

#[test]
fn text_is_never_harmless_for_want_of_a_command() {
    for line in ["echo 'a", "echo $(", "# note", ";", "if", "a\0b", "$x", "gi? push", "eval \"$x\"", "source <(cat a)"]
    {
        assert!(analyse(line).not_understood().is_some(), "{line:?}");
    }
    assert_eq!(analyse("git show --").commands[0].words.len(), 3);
    assert!(analyse(" \n").commands.is_empty());
}

#[test]
fn lines_before_a_syntax_error_still_count() {
    expect([("rm a\necho 'b", "opaque, delete a"), ("rm a\nfi", "opaque, delete a")]);
}

#[test]
fn builtins_that_outlast_the_line_poison_the_shell() {
    expect([
        ("export GIT_EXTERNAL_DIFF=./mark", "poisons, maybe read mark, code"),
        ("PATH=.:$PATH", "poisons"),
        ("export TOOL_HOME=/tmp/a", "poisons"),
        ("alias ls=mark", "poisons, opaque"),
        ("ls() { :; }", "poisons"),
        ("trap 'rm a' EXIT", "poisons, delete a"),
        ("set -a", "poisons"),
        ("unset PATH", "poisons"),
        ("export RUST_LOG=a/b N=1; set -euo pipefail; dir=/tmp/a", "nothing"),
        ("(PATH=.); bash -c 'PATH=.'", "nothing"),
    ]);
}

#[test]
fn a_fork_bomb_wrecks_the_machine() {
    let wrecks = |line| analyse(line).effects().any(|effect| matches!(effect, Effect::Wrecks(_)));
    assert!(wrecks(":(){ :|:& };:") && wrecks("b() { b & b; }; b"));
    assert!(!wrecks("walk() { walk a && walk b; }"));
}

#[test]
fn only_the_system_s_programs_are_trusted_to_be_read_only() {
    expect([
        ("/usr/bin/cat a", "read a"),
        ("./cat a", "read a, maybe read cat, code"),
        ("cat() { :; }; cat", "poisons, code"),
    ]);
}

#[test]
fn an_argument_vector_is_not_expanded() {
    let summary = |argv: &[&str]| Catalogue::new().analyse_argv(argv, context()).summary(context());
    assert_eq!(summary(&["cat", "$(rm a)", ">", "*"]), "read $(rm a), read >, read *");
    assert_eq!(summary(&["bash", "-lc", "rm a"]), "delete a");
}
