//! `audit verify` and `audit checkpoint`.

use std::fs;

use serde_json::Value;

use crate::common::World;
use crate::{run, toprope, world};

fn filled() -> (World, std::path::PathBuf) {
    let world = world();
    run(&world, "a", "true").ok();
    run(&world, "b", "true").ok();
    let file = world.state.join("audit/current.jsonl");
    (world, file)
}

#[test]
fn each_kind_of_change_is_found_and_placed() {
    type Change = fn(&mut Vec<String>);
    let cases: [(Change, &str, &str); 5] = [
        (|lines| lines[2] = lines[2].replace("allow", "deny"), "line 3 ", "edited"),
        (|lines| drop(lines.remove(1)), "line 2 ", "removed or reordered"),
        (|lines| lines.swap(2, 3), "line 3 ", "removed or reordered"),
        (|lines| lines.truncate(2), "line 2 ", "2 more records were written"),
        (|lines| lines[3].truncate(40), "line 3 ", "1 more record"),
    ];
    let (world, file) = filled();
    let sound = world.read(&file);
    for (change, place, what) in cases {
        let mut lines = sound.split_inclusive('\n').map(String::from).collect();
        change(&mut lines);
        world.write(&file, lines.concat());
        toprope(&world, "audit verify").exits(1).says(&[place, "current.jsonl", what]);
        assert_eq!(toprope(&world, "audit checkpoint").exits(1).stdout, "");
    }
    world.write(&file, sound);
    assert!(toprope(&world, "audit verify").ok().stdout.contains("intact: 4 records"));
}

#[test]
fn a_torn_write_is_reported_and_is_no_fault() {
    let (world, file) = filled();
    world.write(&file, world.read(&file) + "{\"type\"");
    assert!(toprope(&world, "audit verify").ok().stdout.contains("died 7 bytes into a record"));
    run(&world, "c", "true").ok();
    assert!(toprope(&world, "audit verify").ok().stdout.contains("intact: 7 records"));
    assert!(toprope(&world, "log").ok().stdout.contains("died 7 bytes into a record"));
}

#[test]
fn a_checkpoint_kept_elsewhere_shows_a_rewrite_that_the_chain_cannot() {
    let (world, _) = filled();
    let checkpoint = toprope(&world, "audit checkpoint").ok().stdout;
    let signer = serde_json::from_str::<Value>(&checkpoint).unwrap()["signer"].as_str().unwrap().to_owned();
    world.write("kept", format!("\u{feff}{}\r\n\r\n", checkpoint.trim()));
    run(&world, "c", "true").ok();
    let verified = toprope(&world, &format!("audit verify --checkpoint kept --signer {signer}")).ok();
    assert!(verified.stdout.contains("Signed up to record 4"), "{verified}");
    toprope(&world, "audit verify --signer 00").exits(1).says(&["another key"]);
    world.write("edited", checkpoint.replace("\"seq\":4", "\"seq\":2"));
    toprope(&world, "audit verify --checkpoint edited").exits(1).says(&["checkpoint was edited"]);
    for content in ["", "junk"] {
        world.write("bad", content);
        toprope(&world, "audit verify --checkpoint bad").exits(2).says(&["bad", "checkpoint"]);
        toprope(&world, "audit checkpoint --key bad").exits(2).says(&["bad", "Ed25519"]);
    }

    fs::remove_dir_all(world.state.join("audit")).unwrap();
    run(&world, "a", "true").ok();
    toprope(&world, "audit verify --checkpoint kept").exits(1).says(&["signed record 4"]);
    run(&world, "other", "true").ok();
    toprope(&world, "audit verify").ok();
    toprope(&world, "audit verify --checkpoint kept").exits(1).says(&["line 4 ", "rewritten"]);
    toprope(&world, &format!("audit verify --signer {signer}")).exits(1).says(&["no checkpoint"]);
    world.write(world.state.join("audit/checkpoints"), checkpoint);
    toprope(&world, "audit checkpoint").exits(1).says(&["rewritten"]);
}

#[test]
fn a_key_from_openssl_signs() {
    let (world, _) = filled();
    world.host("openssl genpkey -algorithm ed25519 -outform DER -out key");
    let signer = world.host("openssl pkey -inform DER -in key -pubout -outform DER | tail -c 32 | od -An -vtx1").stdout;
    toprope(&world, "audit checkpoint --key key").ok();
    toprope(&world, &format!("audit verify --signer {}", signer.split_whitespace().collect::<String>())).ok();
    assert!(!world.exists(world.state.join("audit.key")));
}

#[test]
fn an_acknowledged_loss_is_still_reported_and_covers_no_other() {
    for goes_on in [false, true] {
        let (world, file) = filled();
        let drop_lines = |lost: std::ops::Range<usize>| {
            let whole = world.read(&file);
            let kept = whole.split_inclusive('\n').enumerate().filter(|(at, _)| !lost.contains(at));
            world.write(&file, kept.map(|(_, line)| line).collect::<String>());
            whole
        };
        assert!(toprope(&world, "audit acknowledge").ok().stdout.contains("nothing"));
        drop_lines(2..4);
        if goes_on {
            run(&world, "c", "true").ok();
        }
        toprope(&world, "audit verify").exits(1).says(&["audit acknowledge"]);
        toprope(&world, "audit acknowledge").ok();
        assert!(world.audit().last().unwrap()["approver"].is_string());
        world.write("bundle", toprope(&world, "audit export --session a").ok().stdout);
        for command in ["audit verify", "audit verify --bundle bundle", "log"] {
            assert!(toprope(&world, command).ok().stdout.contains("lost records 3 to 4"), "{command}");
        }

        let whole = drop_lines(1..2);
        toprope(&world, "audit verify").exits(1);
        world.write(&file, whole.replacen("allow", "deny", 1));
        toprope(&world, "audit acknowledge").exits(1).says(&["edited"]);
        world.write(&file, &whole);
        toprope(&world, "audit checkpoint").ok();
        drop_lines(2..usize::MAX);
        toprope(&world, "audit acknowledge").exits(1).says(&["checkpoint"]);
        world.write(&file, whole);
        toprope(&world, "audit prune --max-size 0B").ok();
        toprope(&world, "audit verify").ok();
    }
}
