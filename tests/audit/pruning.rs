//! `audit prune`.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use toprope_audit::Timestamp;

use crate::common::{Run, World};
use crate::reading::{begun, plant};
use crate::{calls, run, toprope, world};

/// A log of 100 records, a day apart and in several files.
fn aged() -> World {
    let (world, day) = (world(), Duration::from_secs(86_400));
    plant(&world, (1..=100).rev().map(|days| begun(&format!("ago{days}"), Timestamp(SystemTime::now() - day * days))));
    world
}

fn oldest_file(world: &World) -> PathBuf {
    world.state.join("audit").read_dir().unwrap().map(|entry| entry.unwrap().path()).min().unwrap()
}

#[test]
fn what_is_left_verifies_and_goes_on() {
    let world = aged();
    world.write("early", toprope(&world, "audit checkpoint").ok().stdout);
    assert!(toprope(&world, "audit prune --older-than 200d --max-size 1GiB").ok().stdout.contains("Pruned 0 records"));
    let (first, content) = (oldest_file(&world), world.read(oldest_file(&world)));
    toprope(&world, "audit prune --older-than 50d").ok();
    assert!(!first.exists());
    assert_eq!([calls(&world, "--call ago100"), calls(&world, "--call ago49")], ["", "ago49"]);
    let verified = toprope(&world, "audit verify --checkpoint early").ok().stdout;
    assert!(verified.contains(&format!("The {} before them were pruned", content.lines().count())), "{verified}");
    assert!(toprope(&world, "log --tool toprope.prune").ok().stdout.contains("pruned the oldest"));

    // As if the prune had died before it removed the file.
    world.write(&first, content);
    assert_eq!(toprope(&world, "audit verify --checkpoint early").ok().stdout, verified);

    toprope(&world, "audit prune --max-size 0B").ok();
    assert!(!first.exists());
    run(&world, "later", "true").ok();
    assert!(toprope(&world, "audit verify").ok().stdout.contains("intact: 3 records"));
    toprope(&world, "audit verify --checkpoint early").exits(1).says(&["vouches for nothing"]);
    for wrong in ["audit prune", "audit prune --max-size 5", "audit prune --older-than soon"] {
        toprope(&world, wrong).exits(2);
    }
}

#[test]
fn removing_more_than_was_pruned_is_a_fault() {
    let world = aged();
    let checkpoint = toprope(&world, "audit checkpoint").ok().stdout;
    toprope(&world, "audit prune --older-than 50d").ok();
    let start = world.state.join("audit/start");
    let sound = world.read(&start);
    for forged in [sound.replace("\"seq\":", "\"seq\":1"), checkpoint, String::new()] {
        world.write(&start, forged);
        toprope(&world, "audit verify").exits(1).says(&["audit/start"]);
    }
    world.write(&start, sound);
    toprope(&world, "audit verify").ok();
    fs::remove_file(oldest_file(&world)).unwrap();
    toprope(&world, "audit verify").exits(1).says(&["removed or reordered"]);

    let next = oldest_file(&world);
    toprope(&world, "audit prune --max-size 0B").exits(1);
    assert!(next.exists());
}

#[test]
fn what_an_export_has_not_sent_stays() {
    let world = aged();
    let broken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let export =
        world.toprope(&["audit", "export", "--otlp", &format!("http://{}", broken.local_addr().unwrap())]).start();
    drop(broken.accept().unwrap());
    export.finish().exits(1).says(&["cannot be reached", "0 records were sent"]);

    let kept = toprope(&world, "audit prune --older-than 1d").ok().says(&["yet to send"]);
    assert_eq!(calls(&world, "--call ago100"), "ago100");
    fs::remove_file(kept.stderr.trim().rsplit_once("remove ").unwrap().1).unwrap();
    toprope(&world, "audit prune --older-than 1d").ok().quiet();
    assert_eq!(calls(&world, "--call ago100"), "");
}
