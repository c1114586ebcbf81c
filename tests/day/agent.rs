//! Claude Code's side of the hook that `init` installed, with a person who says yes to every prompt.

use std::cell::RefCell;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::common::{Outcome, Run, World};

pub struct Agent<'a> {
    world: &'a World,
    pub name: &'static str,
    pub dir: PathBuf,
    pub turn: String,
    calls: u32,
    /// What the person was asked, by any agent.
    prompts: &'a RefCell<Vec<String>>,
}

impl<'a> Agent<'a> {
    pub fn new(world: &'a World, name: &'static str, dir: PathBuf, prompts: &'a RefCell<Vec<String>>) -> Self {
        Self { world, name, dir, turn: format!("{name}-1"), calls: 0, prompts }
    }

    fn shell(&self, line: &str) -> Command {
        let mut command = self.world.command("bash");
        command.args(["-c", line]).current_dir(&self.dir).env("CLAUDE_PROJECT_DIR", &self.dir);
        command
    }

    fn hook(&self, event: &str, tool: &str, input: &Value) -> Value {
        let settings: Value =
            serde_json::from_str(&self.world.read(self.world.home.join(".claude/settings.json"))).unwrap();
        let hook = settings["hooks"][event][0]["hooks"][0]["command"].as_str().unwrap();
        let event = json!({
            "hook_event_name": event, "session_id": self.name, "prompt_id": self.turn, "cwd": self.dir,
            "tool_use_id": format!("{}-call-{}", self.name, self.calls), "tool_name": tool, "tool_input": input,
        });
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(event.to_string().as_bytes()).unwrap();
        drop(writer);
        let reply = self.shell(hook).stdin(Stdio::from(reader)).finish().ok().stdout;
        serde_json::from_str::<Value>(&reply).unwrap_or_default()["hookSpecificOutput"].take()
    }

    /// The input that the tool is to run with.
    #[track_caller]
    fn propose(&mut self, tool: &str, input: Value) -> Value {
        self.calls += 1;
        let mut reply = self.hook("PreToolUse", tool, &input);
        match reply["permissionDecision"].as_str() {
            Some("ask") => self.prompts.borrow_mut().push(reply["permissionDecisionReason"].as_str().unwrap().into()),
            other => assert_eq!(other, Some("allow"), "{input}: {reply}"),
        }
        Some(reply["updatedInput"].take()).filter(Value::is_object).unwrap_or(input)
    }

    #[track_caller]
    pub fn bash(&mut self, line: &str) -> Outcome {
        let input = self.propose("Bash", json!({"command": line}));
        let outcome = self.shell(input["command"].as_str().unwrap()).start().patient().finish();
        self.hook("PostToolUse", "Bash", &input);
        outcome
    }

    #[track_caller]
    pub fn write(&mut self, name: &str, content: &str) {
        let input = self.propose("Write", json!({"file_path": self.dir.join(name), "content": content}));
        self.world.write(input["file_path"].as_str().unwrap(), content);
        self.hook("PostToolUse", "Write", &input);
    }

    /// Ends its session, and so its servers.
    pub fn exit(self) {
        self.hook("SessionEnd", "", &json!({}));
    }
}
