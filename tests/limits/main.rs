//! Input just within each limit is taken. Past it, it is refused under a cap on memory and processor time.

#![allow(clippy::unwrap_used, reason = "a failure here should fail the test")]

#[path = "../common/mod.rs"]
mod common;
mod patterns;

use std::fs::File;
use std::process::Command;

use common::{Outcome, Place, Run, World};
use serde_json::json;

const MIB: usize = 1 << 20;

fn capped(world: &World, args: &str) -> Command {
    let mut command = world.command("prlimit");
    command.args(["--data=805306368", "--cpu=40", "toprope"]).args(args.split(' '));
    command
}

fn fed(world: &World, args: &str, input: &str) -> Outcome {
    capped(world, args).stdin(File::open(world.write("../outside/input", input)).unwrap()).finish()
}

fn line(world: &World, line: &str) -> Outcome {
    fed(world, "check --request -", &json!({"capability": "process.run", "command": line}).to_string())
}

fn nest(open: &str, middle: &str, close: &str, depth: usize) -> String {
    [open.repeat(depth), middle.into(), close.repeat(depth)].concat()
}

#[track_caller]
fn prints(outcome: Outcome, part: &str) {
    assert!(outcome.stdout.contains(part), "{outcome}");
}

#[test]
fn a_command_has_a_size_and_a_depth() {
    let world = World::new(Place::Home);
    line(&world, &format!("true #{}", "a".repeat(MIB - 6))).ok();
    line(&world, &format!("true #{}", "a".repeat(MIB - 5))).exits(2).says(&["1 MiB"]);
    let argv = |bytes| json!({"capability": "process.run", "argv": ["true", "a".repeat(bytes)]}).to_string();
    fed(&world, "check --request -", &argv(MIB - 6)).ok();
    fed(&world, "check --request -", &argv(MIB - 5)).exits(2).says(&["1 MiB"]);
    for (open, close, within) in [("{ ", "; }", 30), ("env ", "", 30), ("echo $(", ")", 15), ("eval ", "", 10)] {
        line(&world, &nest(open, "true", close, within)).ok();
        for depth in [33, 10_000] {
            prints(line(&world, &nest(open, "true", close, depth)).exits(4), "nested more than 32 deep");
        }
    }
}

#[test]
fn a_request_an_event_and_a_message_share_their_limits() {
    let world = World::new(Place::Home);
    let event =
        r#"{"hook_event_name":"PreToolUse","session_id":"a","tool_name":"Bash","tool_input":{"command":"true","a":@}}"#;
    let request = r#"{"capability":"process.run","command":"true","claimed_permissions":@}"#;
    let message = r#"{"jsonrpc":"2.0","id":1,"method":"ping","params":{"a":@}}"#;
    let padded = |bytes| format!("{}0", " ".repeat(bytes));
    // Small objects take the most memory for their size.
    let wide = |values: usize| format!("[{}0]", r#"{"":0},"#.repeat(values / 3));
    let cases = [
        (padded(16 * MIB - 200), padded(16 * MIB), "16 MiB"),
        (nest("[", "", "]", 125), nest("[", "", "]", 127), "127 deep"),
        (json!(",[".repeat(MIB)).to_string(), nest("[", "", "]", 4 * MIB), "1,000,000"),
        (wide(999_900), wide(1_000_002), "1,000,000"),
    ];
    for (args, form, taken) in [
        ("check --request -", request, "allow"),
        ("check --batch", request, "allow"),
        ("hook claude", event, "allow"),
        ("mcp serve", message, "result"),
    ] {
        for (within, beyond, why) in &cases {
            prints(fed(&world, args, &form.replace('@', within)).ok(), taken);
            let refusal = fed(&world, args, &form.replace('@', beyond));
            assert!(
                !refusal.stdout.contains(taken) && (refusal.stdout + &refusal.stderr).contains(why),
                "{args}: {why}"
            );
        }
    }
}

#[test]
fn a_policy_has_a_size_and_a_depth() {
    let world = World::new(Place::Home);
    let check = |policy: &str| {
        world.write("toprope.toml", policy);
        capped(&world, "check -c true").finish()
    };
    check(&"#".repeat(4 * MIB)).ok();
    check(&"#".repeat(4 * MIB + 1)).exits(2).says(&["larger than"]);
    let schema = |depth| {
        format!(
            "[tools.a]\ndescription = 'a'\nargv = ['a', '{{b}}']\ninput.b = {{ type = 'string', examples = {} }}",
            nest("[", "", "]", depth)
        )
    };
    check(&schema(78)).ok();
    for deep in [schema(81), schema(MIB), "a.".repeat(MIB) + "a = 1"] {
        check(&deep).exits(2).says(&["recurs"]);
    }
}

#[test]
fn endless_input_is_refused() {
    let world = World::new(Place::Home);
    let endless = |args| {
        let mut command = capped(&world, args);
        command.stdin(File::open("/dev/zero").unwrap());
        command
    };
    for (args, why) in [
        ("check --request -", "16 MiB"),
        ("run --request /dev/zero", "16 MiB"),
        ("hook claude", "16 MiB"),
        ("policy import /dev/zero", "16 MiB"),
        ("check --policy /dev/zero -c true", "4 MiB"),
        ("audit verify --bundle /dev/zero", "64 MiB"),
        ("audit verify --checkpoint /dev/zero", "64 MiB"),
        ("skill inspect /dev/zero", "regular file"),
    ] {
        assert!(!endless(args).finish().says(&[why]).success(), "{args}");
    }
    // These two go on to the next line, if one ever comes.
    for args in ["check --batch", "mcp serve"] {
        endless(args).start().expect("16 MiB");
    }
}

const ARCHIVER: &str = r#"
import io, sys, tarfile
kind, size = sys.argv[1], int(sys.argv[2])
class Zeros:
    read = staticmethod(bytes)
with tarfile.open("../outside/a.tar", "w", format=tarfile.GNU_FORMAT) as archive:
    def add(name, content=None, size=0, **fields):
        info = tarfile.TarInfo(name)
        info.linkname = fields.get("target", "")
        info.size, info.type = size, fields.get("type", tarfile.REGTYPE)
        archive.addfile(info, content)
    entry = b"---\nname: a\ndescription: b\n---\n"
    add("a/SKILL.md", io.BytesIO(entry), len(entry))
    if kind == "files":
        for n in range(size - 1): add(f"a/{n}")
    if kind == "depth": add("a/" * size + "b")
    if kind == "name": add("b" * size)
    if kind == "file": add("b", Zeros, size)
    if kind == "link":
        add("b", type=tarfile.SYMTYPE, target="c" * size)
        for n in range(1000): add(str(n), type=tarfile.LNKTYPE, target="b")
"#;

#[test]
fn an_archive_has_sizes_and_a_depth() {
    let world = World::new(Place::Home);
    world.write("../outside/archiver.py", ARCHIVER);
    let inspect = |kind: &str, size: usize| {
        world.host(&format!("python3 ../outside/archiver.py {kind} {size}"));
        capped(&world, "skill inspect ../outside/a.tar").finish()
    };
    for (kind, limit, why) in [
        ("files", 2000, "2,000 files"),
        ("depth", 31, "32 names"),
        ("name", 1024, "1,024 bytes"),
        ("file", 16 * MIB, "16 MiB"),
        ("link", 1024, "1,024 bytes"),
    ] {
        inspect(kind, limit).ok();
        inspect(kind, limit + 1).exits(4).says(&[why]);
    }
    // A copy of this for each hard link would be 8 GiB.
    inspect("link", 8 * MIB).exits(4).says(&["1,024 bytes"]);
}
