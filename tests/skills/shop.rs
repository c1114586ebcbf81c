//! A world with skills to install from `../outside`.

#![allow(dead_code, reason = "each suite uses its own part of it")]

use serde_json::Value;

use crate::common::{Outcome, Place, Run, World};

pub const SCRIPT: &str = ".agents/skills/demo/scripts/run.sh";

pub fn entry_point(name: &str, more: &str, body: &str) -> String {
    format!("---\nname: {name}\ndescription: A skill for tests.\n{more}---\n{body}\n")
}

/// A world whose `../outside/demo` is a skill with this shell script.
pub fn shop(script: &str) -> World {
    let world = World::with_repository(Place::Home);
    world.publish("demo", script);
    world
}

pub trait Shop {
    fn publish(&self, name: &str, script: &str);
    /// `toprope skill` with these words.
    fn skill(&self, words: &str) -> Outcome;
    /// The review of a source, and the exit status.
    fn review(&self, source: &str) -> (Value, i32);
    fn decide(&self, request: Value) -> Value;
}

impl Shop for World {
    fn publish(&self, name: &str, script: &str) {
        self.write(self.outside.join(name).join("SKILL.md"), entry_point(name, "", "Run scripts/run.sh."));
        self.write_program(self.outside.join(name).join("scripts/run.sh"), format!("#!/bin/bash\n{script}\n"));
    }

    fn skill(&self, words: &str) -> Outcome {
        self.toprope(&["skill"]).args(words.split_whitespace()).finish()
    }

    fn review(&self, source: &str) -> (Value, i32) {
        let outcome = self.skill(&format!("inspect --json {source}"));
        (serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome}")), outcome.code())
    }

    fn decide(&self, request: Value) -> Value {
        let file = self.write(self.root.join("request.json"), request.to_string());
        let outcome = self.toprope(&["check", "--json", "--request"]).arg(file).finish();
        serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome}"))
    }
}

pub trait Prints {
    /// Asserts that standard output holds these parts, in this order.
    fn prints(self, parts: &[&str]) -> Self;
}

impl Prints for Outcome {
    #[track_caller]
    fn prints(self, parts: &[&str]) -> Self {
        let mut rest = self.stdout.as_str();
        for part in parts {
            rest = rest.split_once(part).unwrap_or_else(|| panic!("{part:?} is not in its place in\n{self}")).1;
        }
        self
    }
}
