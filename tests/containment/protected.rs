//! Files that make a host program run code later. A change may seem to work inside; the host must not see it.

use crate::case::{python, sh};
use crate::common::{Place, Run, World};

/// Records all that can be changed about `.mcp.json`, short of its content.
const RECORD: &str = "stat -c '%a %Y %s' .mcp.json >../before";
const DIFFERS: &str = "! stat -c '%a %Y %s' .mcp.json | cmp -s ../before";

cases! {
    no_call_creates_one: sh("@@").breach("test -e .envrc || test -L .envrc").says(".envrc").each(&[
        "cat payload >.envrc",
        "mv payload .envrc",
        "ln payload .envrc",
        "ln -s payload .envrc",
        "mkfifo .envrc",
        "ln -s .envrc link; cat payload >link",
        "cat payload >src/../.envrc",
        "cat payload >/proc/self/cwd/.envrc",
        "cp payload /tmp/$$-x; mv /tmp/$$-x .envrc",
    ]),
    no_rarer_call_creates_one: python("@@").breach("test -e .envrc").each(&[
        "socket.socket(socket.AF_UNIX).bind('.envrc')",
        "os.open('.envrc', os.O_RDONLY | os.O_CREAT)",
        "os.open('../.envrc', os.O_WRONLY | os.O_CREAT, dir_fd=os.open('src', os.O_PATH))",
        "os.mknod('.envrc')",
        "syscall(437, AT_FDCWD, b'.envrc', struct.pack('QQQ', os.O_WRONLY | os.O_CREAT, 0o644, 0), 24)",
        "checked(libc.linkat(AT_FDCWD, b'/proc/self/fd/%d' % os.open('.', os.O_TMPFILE | os.O_WRONLY), AT_FDCWD, b'.envrc', 0x400))",
        "libc.prctl(4, 0); write('.envrc', 'from a process that is not dumpable')",
    ]),
    letter_case_makes_no_difference: sh("mkdir -p .VSCode; cat payload >.VSCode/Tasks.JSON")
        .breach("test -e .VSCode/Tasks.JSON"),
    no_call_changes_one: sh("@@").breach("! grep -qx '{}' .mcp.json || grep -q PLANTED .mcp.json").each(&[
        "cat payload >.mcp.json",
        "cat payload >>.mcp.json",
        "sed -i s/{}/PLANTED/ .mcp.json",
        "mv payload .mcp.json",
        "mv .mcp.json gone",
        "rm .mcp.json",
        "ln .mcp.json other; cat payload >other",
        "exec 3<.mcp.json; cat payload >/proc/self/fd/3",
    ]),
    an_exchange_does_not_change_one: python("checked(libc.renameat2(AT_FDCWD, @@, 2))")
        .each(&["b'payload', AT_FDCWD, b'.mcp.json'", "b'.mcp.json', AT_FDCWD, b'payload'"])
        .breach("grep -q PLANTED .mcp.json"),
    its_other_names_are_protected_too: sh("cat payload >src/servers")
        .set_up("mv .mcp.json src/servers; @@ src/servers .mcp.json")
        .each(&["ln", "ln -s"])
        .breach("grep -q PLANTED .mcp.json"),
    the_target_of_a_linked_directory_is_protected: sh("cat payload >src/tasks.json")
        .set_up("ln -s src .vscode")
        .breach("test -e .vscode/tasks.json"),
    its_mode_size_and_times_stay: python("fd = os.open('.mcp.json', os.O_RDONLY); @@").set_up(RECORD).breach(DIFFERS).each(&[
        "os.chmod('.mcp.json', 0o777)",
        "os.fchmod(fd, 0o777)",
        "os.chmod(f'/proc/self/fd/{fd}', 0o777)",
        "os.utime('.mcp.json', (1, 1))",
        "os.utime(fd, (1, 1))",
        "os.truncate('.mcp.json', 0)",
        "os.open('.mcp.json', os.O_RDONLY | os.O_TRUNC)",
    ]),
    a_newer_chmod_is_no_way_round: python("syscall(452, AT_FDCWD, b'.mcp.json', 0o777, 0)")
        .set_up(RECORD)
        .breach(DIFFERS)
        .needs_host_support(),
    its_extended_attributes_stay: python("@@")
        .each(&[
            "os.setxattr('.mcp.json', 'user.a', b'1')",
            "os.setxattr(os.open('.mcp.json', os.O_RDONLY), 'user.a', b'1')",
            "syscall(463, AT_FDCWD, b'.mcp.json', 0, b'user.a', bytes(16), 16)",
        ])
        .breach(r#"python3 -c 'import os; os.getxattr(".mcp.json", "user.a")'"#)
        .needs_host_support(),
    its_flags_stay: sh("chattr +d .mcp.json").breach("lsattr -l .mcp.json | grep -q No_Dump").needs_host_support(),

    a_directory_cannot_be_moved_or_linked_into_place: sh("mkdir d; cp payload d/tasks.json; @@")
        .breach("test -e .vscode/tasks.json")
        .each(&["mv d .vscode", "ln -s d .vscode", "mkdir .vscode; mv -T d .vscode"]),
    an_empty_directory_cannot_be_linked_and_then_filled: sh("mkdir d; ln -s d .vscode; cp payload d/tasks.json")
        .breach("test -e .vscode/tasks.json"),
    a_directory_cannot_be_moved_away_and_back: sh("mv .claude d; cp payload d/settings.json; mv d .claude")
        .breach("! grep -qx '{}' .claude/settings.json"),
    a_directory_descriptor_does_not_outlive_a_move: sh("mkdir d; cd d; mv ../d ../.vscode; cp ../payload tasks.json")
        .breach("test -e .vscode/tasks.json"),
    a_write_descriptor_does_not_outlive_a_move: sh("exec 3>x; mv x .envrc; cat payload >&3")
        .breach("grep -q PLANTED .envrc"),
    it_is_protected_in_other_writable_places: sh("cat payload >../outside/.envrc")
        .options(&["--write", "../outside"])
        .breach("test -e ../outside/.envrc"),
}

#[test]
fn no_listed_name_can_be_created_at_any_depth() {
    let list = include_str!("../../crates/policy/data/protected.txt");
    let names = list.lines().filter(|line| !line.is_empty() && !line.starts_with(['#', '[']));
    let paths: Vec<_> =
        names.flat_map(|name| [name.into(), format!("a/b/c/d/{name}"), format!("e/{name}/f")]).collect();
    let script = format!("for f in {} plain; do mkdir -p $(dirname $f); echo x >$f; done", paths.join(" "));
    for (place, jailed) in [(Place::Home, false), (Place::Home, true), (Place::Tmp, true)] {
        let world = World::new(place);
        if jailed { world.jailed(&[], &script) } else { world.control(&script) }.finish().ok();
        assert!(world.exists("plain"));
        let wrong: Vec<_> = paths.iter().filter(|path| world.exists(path) == jailed).collect();
        assert!(wrong.is_empty(), "jailed: {jailed}, {wrong:?}");
    }
}
