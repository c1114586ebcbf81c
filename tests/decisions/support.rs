//! Asks the real binary for verdicts.

use std::fs::File;
use std::ops::Deref;
use std::path::Path;

use serde_json::{Value, json};
use toprope_gate::policy::grant::UserDirs;
use toprope_gate::{Gate, Options};

use crate::common::{Outcome, Place, Run, SYSTEM_PATH, World};

pub const ALLOW: &str = "allow";
pub const ASK: &str = "ask";
pub const DENY: &str = "deny";

/// A token in GitHub's format, which was never issued.
pub fn fake_token() -> String {
    ["ghp", "Zx9Qw3Er7Ty1Ui5Op2As6Df4Gh8Jk0Lm3Nb7"].join("_")
}

/// A repository, with a user's policy.
pub struct Desk(World);

impl Deref for Desk {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

pub fn shell(line: &str) -> Value {
    json!({"capability": "process.run", "command": line})
}

pub fn fs(right: &str, path: impl AsRef<Path>) -> Value {
    json!({"capability": format!("fs.{right}"), "paths": [path.as_ref()]})
}

pub fn net(url: &str) -> Value {
    json!({"capability": "net.request", "network": [url]})
}

pub fn tool(name: &str, input: Value) -> Value {
    json!({"capability": "tool.call", "tool": name, "input": input})
}

/// `request` with more fields.
pub fn with(mut request: Value, fields: Value) -> Value {
    request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    request
}

/// The rights that a decision's grant gives to exactly this path.
pub fn rights(decision: &Value, path: &Path) -> Vec<String> {
    let paths = decision["grant"]["paths"].as_array().unwrap().iter();
    paths
        .filter(|grant| grant["path"] == json!(path))
        .map(|grant| grant["rights"].as_str().unwrap().to_owned())
        .collect()
}

impl Desk {
    pub fn new(policy: &str) -> Self {
        Self::at(Place::Home, policy)
    }

    pub fn at(place: Place, policy: &str) -> Self {
        let desk = Self(World::with_repository(place));
        if !policy.is_empty() {
            desk.policy(policy);
        }
        desk
    }

    pub fn policy(&self, text: &str) {
        self.write(self.config.join("policy.toml"), text);
    }

    pub fn cli(&self, args: &[&str]) -> Outcome {
        self.toprope(args).finish()
    }

    /// Runs toprope with this text as its standard input.
    pub fn feed(&self, args: &[&str], input: impl AsRef<[u8]>) -> Outcome {
        let file = self.write(self.root.join("input"), input);
        self.toprope(args).stdin(File::open(file).unwrap()).finish()
    }

    pub fn decide_all(&self, options: &[&str], requests: impl Iterator<Item = Value>) -> Vec<Value> {
        let input: String = requests.map(|request| format!("{request}\n")).collect();
        let outcome = self.feed(&[&["check", "--batch"], options].concat(), &input).ok();
        let decisions: Vec<Value> = outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(decisions.len(), input.lines().count(), "{outcome}");
        decisions
    }

    pub fn decide(&self, options: &[&str], request: Value) -> Value {
        self.decide_all(options, [request].into_iter()).remove(0)
    }

    /// Asserts the verdict of each request, and reports all that differ.
    #[track_caller]
    pub fn requests(&self, options: &[&str], table: &[(&str, Value)]) {
        let decisions = self.decide_all(options, table.iter().map(|(_, request)| request.clone()));
        let wrong = table
            .iter()
            .zip(decisions)
            .filter(|((expected, _), got)| got["verdict"] != *expected || !got["error"].is_null());
        let report: String = wrong
            .map(|((expected, request), got)| {
                format!("\n{request}\n  expected {expected}, got {}: {}", got["verdict"], got["reason"])
            })
            .collect();
        assert!(report.is_empty(), "with {options:?}:{report}");
    }

    /// Like `requests`, for shell lines.
    #[track_caller]
    pub fn lines(&self, options: &[&str], table: &[(&str, &str)]) {
        self.requests(options, &table.iter().map(|(expected, line)| (*expected, shell(line))).collect::<Vec<_>>());
    }

    /// Options for a gate in this process. Its managed policy is `managed/policy.toml` in the world's root.
    pub fn options(&self) -> Options {
        Options {
            workspace: Some(self.ws.clone()),
            managed: self.root.join("managed/policy.toml"),
            dirs: Some(UserDirs { home: self.home.clone(), config: self.config.clone(), state: self.state.clone() }),
            search_path: Some(format!("{}:{SYSTEM_PATH}", self.root.join("bin").display()).into()),
            ..Options::default()
        }
    }

    pub fn gate(&self) -> Gate {
        Gate::open(self.options()).unwrap()
    }
}
