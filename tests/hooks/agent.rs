//! Plays an agent's side of a hook.

use std::cell::Cell;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::common::{Outcome, Place, Run, World};

pub const HOSTS: [&str; 4] = ["claude", "codex", "gemini", "opencode"];

pub struct Agent {
    pub world: World,
    pub host: &'static str,
    /// Fields of every event.
    pub common: Value,
    calls: Cell<u32>,
}

/// A hook's answer before a call.
pub struct Reply {
    /// `pass` if it had no opinion.
    pub decision: String,
    pub reason: String,
    /// What the agent would now call the tool with.
    pub input: Value,
    event: Value,
}

impl Reply {
    #[track_caller]
    pub fn is(self, decision: &str, reason: &str) -> Self {
        assert!(self.decision == decision && self.reason.contains(reason), "{}: {}", self.decision, self.reason);
        self
    }

    pub fn command(&self) -> &str {
        self.input["command"].as_str().unwrap()
    }
}

impl Agent {
    pub fn new(host: &'static str) -> Self {
        let world = World::with_repository(Place::Home);
        let mut common = json!({"session_id": "s1", "cwd": world.ws});
        if host != "gemini" {
            common[if host == "claude" { "prompt_id" } else { "turn_id" }] = "t1".into();
        }
        Self { world, host, common, calls: Cell::new(0) }
    }

    pub fn policy(&self, text: &str) {
        self.world.write(self.world.config.join("policy.toml"), text);
    }

    pub fn feed(&self, text: &str) -> Outcome {
        let mut hook = self.world.toprope(&["hook", self.host]).stdin(Stdio::piped()).start();
        hook.send(text);
        hook.finish()
    }

    /// Sends an event, and returns the reply, which is null if there is none.
    #[track_caller]
    pub fn send(&self, name: &str, fields: &Value) -> Value {
        let mut event = self.common.as_object().unwrap().clone();
        event.extend(fields.as_object().cloned().unwrap_or_default());
        event.insert("hook_event_name".into(), name.into());
        let reply = self.feed(&json!(event).to_string()).ok().stdout;
        if reply.is_empty() { Value::Null } else { serde_json::from_str(&reply).unwrap() }
    }

    #[track_caller]
    pub fn before(&self, tool: &str, input: Value) -> Reply {
        let mut event = json!({"tool_name": tool, "tool_input": input});
        self.calls.set(self.calls.get() + 1);
        if self.host != "gemini" {
            event["tool_use_id"] = format!("c{}", self.calls.get()).into();
        }
        let reply = self.send(if self.host == "gemini" { "BeforeTool" } else { "PreToolUse" }, &event);
        let own = &reply["hookSpecificOutput"];
        let [decision, reason, rewritten] = match self.host {
            "gemini" => [&reply["decision"], &reply["reason"], &own["tool_input"]],
            _ => [&own["permissionDecision"], &own["permissionDecisionReason"], &own["updatedInput"]],
        };
        if !rewritten.is_null() {
            event["tool_input"] = rewritten.clone();
        }
        let (decision, reason) =
            (decision.as_str().unwrap_or("pass").into(), reason.as_str().unwrap_or_default().into());
        Reply { decision, reason, input: event["tool_input"].clone(), event }
    }

    #[track_caller]
    pub fn after(&self, reply: &Reply) {
        assert_eq!(
            self.send(if self.host == "gemini" { "AfterTool" } else { "PostToolUse" }, &reply.event),
            Value::Null
        );
    }

    #[track_caller]
    pub fn shell(&self, line: &str) -> Reply {
        let tool = match self.host {
            "gemini" => "run_shell_command",
            "opencode" => "bash",
            _ => "Bash",
        };
        self.before(tool, json!({"command": line, "description": "d"}))
    }

    /// Runs a command as the agent's shell would.
    pub fn bash(&self, command: &str) -> Outcome {
        self.world.command("bash").args(["-c", command]).finish()
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Outcome {
        self.bash(self.shell(line).is("allow", "").command())
    }
}
