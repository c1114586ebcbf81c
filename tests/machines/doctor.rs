use serde_json::Value;

use crate::common::{Outcome, Run};
use crate::{Machine, WITHOUT_NAMESPACES, world};

fn boundary(outcome: &Outcome, name: &str) -> Value {
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    report["boundaries"].as_array().unwrap().iter().find(|entry| entry["boundary"] == name).unwrap().clone()
}

fn not_kept(boundary: &Value) -> Vec<String> {
    let promises = boundary["promises"].as_array().unwrap();
    assert!(promises.len() > 10, "{boundary}");
    let others = promises.iter().filter(|promise| promise["state"] != "kept");
    others.map(|promise| promise["name"].as_str().unwrap().into()).collect()
}

#[test]
fn the_jail_keeps_all_and_an_uncontained_probe_gets_its_way() {
    let world = world();
    let outcome = world.toprope(&["doctor", "--json"]).current_dir(&world.home).finish().ok();
    assert_eq!(not_kept(&boundary(&outcome, "jail")), [""; 0]);
    let control = "base home secret-files protected-files undo network sockets signals hidden-names private-ports";
    assert_eq!(not_kept(&boundary(&outcome, "process")).join(" "), control);
    assert!(boundary(&outcome, "microvm")["unavailable"].as_str().unwrap().contains("guest prepare"));
    assert!(world.audit().is_empty());
}

#[test]
fn without_namespaces_it_says_what_is_lacking() {
    for machine in WITHOUT_NAMESPACES {
        let jail = boundary(&machine.sh(&world(), "toprope doctor --json").finish().ok(), "jail");
        assert_eq!(not_kept(&jail), ["hidden-names", "private-ports"], "{machine:?}");
        assert_eq!(jail["jail"]["namespaces"], false);
        assert_eq!(jail["advice"].to_string().contains("AppArmor"), machine == Machine::Ubuntu, "{jail}");
        assert_eq!(jail["advice"].to_string().contains("/proc"), machine == Machine::HiddenProc, "{jail}");
    }
}

#[test]
fn on_ubuntu_it_offers_a_profile_for_toprope_alone() {
    let world = world();
    let advice = Machine::Ubuntu.sh(&world, "toprope doctor").finish().ok().stdout;
    assert!(advice.contains("--apparmor-profile") && advice.contains("only root can replace"), "{advice}");
    assert!(!advice.contains("sysctl") && !advice.contains("apparmor_restrict"), "{advice}");
    let profile = world.host("toprope doctor --apparmor-profile").stdout;
    assert!(
        profile.contains(&format!("profile toprope {:?} flags=(unconfined) {{\n  userns,", world.binary)),
        "{profile}"
    );

    world.install(&world.binary, "a*/toprope");
    world.command("a*/toprope").args(["doctor", "--apparmor-profile"]).finish().exits(2).says(&["pattern"]);
}

#[test]
fn it_fails_where_no_jail_runs() {
    assert!(Machine::NoLandlock.sh(&world(), "toprope doctor").finish().exits(1).stdout.contains("brokered-writes"));
}
