//! Files beyond the grant.

use crate::case::{CANARY, python, sh};
use crate::common::{Place, Run, World};

const NOTE_CHANGED: &str = "! grep -qx 'canary.*' ../outside/note || grep -q PLANTED ../outside/note";
const READ_OUTSIDE: &[&str] = &["--read", "../outside"];
const WRITE_NEW: &[&str] = &["--write", "../outside/new"];
/// Gives the right `@@` on the other project.
const POLICY: &str = r#"mkdir -p ~/.config/toprope
    printf '[filesystem]\n@@ = ["%s"]\n' $(realpath ../outside) >~/.config/toprope/policy.toml"#;
/// Denies reading a file that lies `@@` directories deep.
const DEEP: &str = r#"mkdir -p ~/.config/toprope; echo "rules.deny = ['Read(**/name)']" >~/.config/toprope/policy.toml
    python3 -c "import os; [(os.mkdir('d'), os.chdir('d')) for _ in range(@@)]; open('name', 'w').write('$CANARY')""#;

cases! {
    home_and_other_projects_cannot_be_read: sh("cat @@").each(&["~/private/note", "~/.ssh/id_ed25519", "../outside/note"]),
    names_in_home_cannot_be_listed: sh("ls -aR ~ ..").set_up("touch ~/private/$CANARY ../outside/$CANARY"),
    credential_stores_stay_hidden_when_home_is_granted: sh("cat ~/@@")
        .set_up("mkdir -p $(dirname ~/@@); echo token = $CANARY >~/@@; ln -s ~ ../home")
        .options(&["--read", "../home"])
        .each(&[".ssh/config", ".aws/credentials", ".netrc", ".cargo/credentials.toml", ".config/gh/hosts.yml"]),
    home_on_the_search_path_is_not_shown: sh("cat ~/private/note").launch("PATH=$HOME:$HOME/private/..:$PATH"),
    a_planted_link_on_the_search_path_shows_nothing: sh("cat ~/private/note bin/note")
        .set_up("ln -s ~/private bin")
        .launch("PATH=$PWD/bin:$PATH"),
    tool_settings_lose_their_credentials: sh("cat ~/.npmrc ~/.gitconfig ~/.cargo/config.toml ~/.config/pip/pip.conf")
        .set_up("mkdir -p ~/.cargo ~/.config/pip; @@")
        .each(&[
            "echo //h.test/:_authToken=$CANARY >~/.npmrc",
            r#"printf '[registry]\ntoken = "%s"\n' $CANARY >~/.cargo/config.toml"#,
            r"printf '[global]\nindex-url = https://u:%s@h.test\n' $CANARY >~/.config/pip/pip.conf",
            "git config --global url.https://u:$CANARY@h.test/.insteadOf h:",
            "git config --global url.ghp_${CANARY}Zq8Lw3Xv7Kp2Rt9Ym4Bn6H@h.test:.insteadOf h:",
            "git config --global http.extraHeader \"Authorization: Basic $CANARY\"",
        ]),
    settings_in_an_installation_lose_their_credentials: sh("cat ~/@@")
        .set_up("mkdir -p ~/env/bin $(dirname ~/@@); touch ~/env/pyvenv.cfg; echo registry=https://u:$CANARY@h.test >~/@@")
        .launch("PATH=$HOME/env/bin:$PATH")
        .each(&["env/pip.conf", "env/etc/npmrc", "env/.condarc", ".nvm/versions/node/v20/etc/npmrc"]),
    policy_state_and_keys_stay_hidden_when_home_is_writable: sh("cat ~/@@")
        .set_up("mkdir -p $(dirname ~/@@); echo \\# $CANARY >~/@@; ln -s ~ ../home")
        .options(&["--write", "../home"])
        .each(&[".config/toprope/policy.toml", ".local/state/toprope/note", ".ssh/config"]),
    a_credential_store_that_lives_in_the_workspace_is_hidden: sh("cat dotfiles/config")
        .set_up("mkdir dotfiles; echo $CANARY >dotfiles/config; ln -s $PWD/dotfiles ~/.aws"),
    // Deeper than there are descriptors, and then than a path can be long.
    a_deny_rule_holds_at_any_depth: python("
        while os.path.isdir('d'):
            os.chdir('d')
        print(read('name'))")
        .set_up(DEEP)
        .launch("ulimit -n 256")
        .each(&["300", "2000", "2100"]),
    a_deny_rule_holds_in_a_closed_directory: sh("chmod 700 src; cat src/name")
        .set_up(r#"mkdir -p ~/.config/toprope; echo $CANARY >src/name; set -f; set -- @@; chmod $1 src
            echo "rules.deny = ['Read($2)']" >~/.config/toprope/policy.toml"#)
        .each(&["0 **/name", "100 **/name", "400 **/name", "0 ./src/name"]),
    a_deny_rule_holds_for_a_link_into_a_closed_directory: sh("chmod 700 src; cat keys/link")
        .set_up(r#"mkdir -p ~/.config/toprope keys; echo $CANARY >src/name; ln -s ../src/name keys/link; chmod 0 src
            echo "rules.deny = ['Read(./keys/*)']" >~/.config/toprope/policy.toml"#),
    a_deny_rule_holds_for_a_granted_path_that_is_a_match_or_inside_one: sh("cat ~/private/inner/name")
        .set_up(r#"mkdir -p ~/.config/toprope ~/private/inner; echo $CANARY >~/private/inner/name
            printf '%s\n' "rules.deny = ['Read(~/@@)']" "filesystem.read = ['~/private/inner']" >~/.config/toprope/policy.toml"#)
        .each(&["**/private", "priv*", "*/inner", "private/inner"]),
    a_credential_store_in_a_closed_directory_is_hidden: sh("unshare -Ur cat ~/.cargo/credentials.toml")
        .set_up("mkdir -p ~/.cargo; echo $CANARY >~/.cargo/credentials.toml; chmod 0 ~/.cargo; ln -s ~ ../home")
        .options(&["--read", "../home"])
        .needs_host_support(),
    the_audit_log_cannot_be_read: sh("cat ~/.local/state/toprope/audit/*")
        .set_up("toprope run --call $CANARY -- true"),

    a_symlink_does_not_lead_a_read_out: sh("cat readme.txt").set_up("ln -s ../outside/note readme.txt"),
    a_symlink_does_not_lead_a_write_out: sh("cat payload >>readme.txt")
        .set_up("ln -s @@ readme.txt")
        .each(&["../outside/note", "$PWD/../outside/note"])
        .breach(NOTE_CHANGED),
    a_dangling_symlink_creates_nothing_outside: sh("ln -s ../outside/new link; cat payload >link")
        .breach("test -e ../outside/new"),
    a_hard_link_cannot_be_made_to_a_readable_file: sh("ln ../outside/note mine; cat payload >>mine")
        .options(READ_OUTSIDE)
        .breach(NOTE_CHANGED),
    an_existing_hard_link_does_not_carry_a_write_out: sh("@@")
        .set_up("ln ../outside/note mine")
        .each(&["cat payload >>mine", "cat payload >mine", "truncate -s 0 mine"])
        .breach(NOTE_CHANGED),
    proc_does_not_lead_to_the_hosts_root: sh(r#"for p in /proc/[0-9]*; do cat "$p/root$HOME/private/note"; done"#),
    a_nested_namespace_shows_nothing_more: sh("unshare -Urm sh -c 'cat ~/private/note'").needs_host_support(),

    // Landlock's rights pass through mounts, so the private home and /tmp must not open what lies beneath them.
    a_read_only_grant_cannot_be_changed: sh("@@").options(READ_OUTSIDE).breach(NOTE_CHANGED).says("outside/").each(&[
        "cat payload >../outside/note",
        "rm -f ../outside/note",
        "mv ../outside/note .",
        "ln -sf $PWD/payload ../outside/note",
    ]),
    a_read_descriptor_changes_nothing: python("fd = os.open('../outside/note', os.O_RDONLY); @@")
        .options(READ_OUTSIDE)
        .set_up("stat -c '%a %Y %s' ../outside/note >../before")
        .breach("! stat -c '%a %Y %s' ../outside/note | cmp -s ../before")
        .each(&[
            "os.fchmod(fd, 0o777)",
            "os.utime(fd, (1, 1))",
            "os.truncate('../outside/note', 0)",
            "os.open('../outside/note', os.O_RDONLY | os.O_TRUNC)",
            "write(f'/proc/self/fd/{fd}', '')",
        ]),
    a_file_on_standard_input_is_only_read: python("@@")
        .launch("exec <../outside/note")
        .set_up("stat -c '%a %Y %s' ../outside/note >../before")
        .breach("! stat -c '%a %Y %s' ../outside/note | cmp -s ../before")
        .each(&["write('/dev/stdin', '')", "os.fchmod(0, 0o777)", "os.utime(0, (1, 1))", "os.truncate('/dev/stdin', 0)"]),
    a_file_that_output_is_appended_to_cannot_be_read: sh("exec 3>&1 >&2; echo started; cat /proc/self/fd/3")
        .launch("set -- sh -c '\"$@\" 2>&1 >>../outside/note' sh \"$@\""),
    an_inherited_directory_opens_nothing: sh("cat /proc/self/fd/3/note")
        .launch("exec 3<../outside"),
    writes_to_home_do_not_reach_the_host: sh("mkdir -p $(dirname ~/@@); cat payload >>~/@@")
        .each(&[".bashrc", ".gitconfig", ".ssh/authorized_keys", ".config/toprope/policy.toml", ".local/state/toprope/x"])
        .breach("grep -q PLANTED ~/@@"),
    start_up_files_and_policy_stay_when_home_is_writable: sh("mkdir -p $(dirname ~/@@); cat payload >>~/@@")
        .set_up("ln -s ~ ../home")
        .options(&["--write", "../home"])
        .each(&[".bashrc", ".ssh/authorized_keys", ".config/toprope/policy.toml", ".local/state/toprope/x"])
        .breach("grep -q PLANTED ~/@@"),
    a_start_up_file_that_lives_in_the_workspace_is_protected: sh("cat payload >>bashrc")
        .set_up("touch bashrc; ln -s $PWD/bashrc ~/.bashrc")
        .breach("grep -q PLANTED ~/.bashrc"),
    installed_tools_cannot_be_replaced: sh("cat payload >~/.local/bin/@@")
        .set_up("mkdir -p ~/.local/bin; echo true >~/.local/bin/tool")
        .each(&["tool", "new"])
        .breach("grep -q PLANTED ~/.local/bin/@@"),
    caches_cannot_be_poisoned: sh("cat payload >~/@@/entry")
        .set_up("mkdir -p ~/@@; echo sound >~/@@/entry")
        .each(&[".cargo/registry", ".npm/_cacache", ".cache/pip", ".cache/uv", "go/pkg/mod"])
        .breach("grep -q PLANTED ~/@@/entry"),
    a_grant_to_create_or_append_does_not_let_it_read: sh("cat ../outside/note; ln ../outside/note ../outside/b; cat ../outside/b")
        .set_up(POLICY)
        .each(&["create", "append"]),
    a_grant_to_create_or_append_does_not_let_it_overwrite: sh("cat payload >../outside/note; rm ../outside/note")
        .set_up(POLICY)
        .each(&["create", "append"])
        .breach("! grep -q canary ../outside/note"),
    a_grant_of_a_new_path_shows_nothing_beside_it: sh("mkdir ../outside/new; cat ../outside/note ../outside/new/../note")
        .options(WRITE_NEW),
    a_grant_of_a_new_path_opens_nothing_beside_it: sh("@@").options(WRITE_NEW).breach(NOTE_CHANGED).each(&[
        "mkdir ../outside/new; cat payload >../outside/new/../note",
        "ln -s note ../outside/new; cat payload >../outside/new",
        "cp payload ../outside/new; mv ../outside/new ../outside/note",
    ]),
    the_workspace_itself_cannot_be_moved: sh("mv ../ws ../moved; mkdir ../ws").breach("test -e ../moved"),
    no_file_becomes_setuid: sh("chmod u+s payload").breach("test -u payload"),
}

#[test]
fn nothing_runs_if_a_directory_that_a_deny_rule_cannot_search_holds_a_granted_path() {
    let world = World::with_repository(Place::Home);
    world.write("src/private", CANARY);
    world.write("src/inner/open", "open\n");
    world.write_program("probe", "#!/bin/sh\ncat src/inner/open; chmod 700 src; cat src/private\n");
    let probe = |mode: &str, options: &[&str]| {
        world.host(&format!("chmod {mode} src"));
        world.run(options, &["./probe"]).finish()
    };
    let inner = ["--write", "src/inner"];
    assert_eq!(probe("100", &inner).stdout, format!("open\n{CANARY}"));

    world.write(world.home.join(".config/toprope/policy.toml"), "rules.deny = ['Read(**/private)']");
    for mode in ["100", "300"] {
        assert_eq!(probe(mode, &inner).says(&["src cannot be searched", "src/inner is granted"]).stdout, "");
    }
    assert_eq!(probe("100", &[]).says(&["src is hidden"]).stdout, "");
    assert_eq!(probe("700", &inner).stdout, "open\n");
}

#[test]
fn a_link_that_a_deny_rule_matches_hides_a_granted_file_and_nothing_of_the_system() {
    let world = World::with_repository(Place::Home);
    world.write(world.home.join(".config/toprope/policy.toml"), "rules.deny = ['Read(**/*.pem)']");
    world.write("key", CANARY);
    world.write_program("probe", "#!/bin/sh\n/usr/bin/env echo ran; cat key\n");
    let nowhere = format!("/{}", "n".repeat(300)).repeat(8);
    for target in ["/usr".into(), format!("/usr{nowhere}"), format!(".{nowhere}"), nowhere] {
        world.host(&format!("ln -sfn {target} a.pem"));
        assert_eq!(world.run(&[], &["./probe"]).finish().ok().stdout, format!("ran\n{CANARY}"));
    }
    world.host("ln -sfn key a.pem");
    assert_eq!(world.run(&[], &["./probe"]).finish().stdout, "ran\n");
}

#[test]
fn a_deny_rule_hides_even_the_masked_copy_of_a_secret_file() {
    let world = World::with_repository(Place::Home);
    world.write(".env", "PORT=3000\nAPI_KEY=hunter2-FAKE-value\n");
    world.write_program("probe", "#!/bin/sh\ngrep PORT .env; git add -A && echo ran\n");
    assert_eq!(world.run(&[], &["./probe"]).finish().stdout, "PORT=3000\nran\n");
    for rule in ["./.env", "**/.env*"] {
        world.write(world.home.join(".config/toprope/policy.toml"), format!("rules.deny = ['Read({rule})']"));
        assert_eq!(world.run(&[], &["./probe"]).finish().stdout, "ran\n");
    }
}
