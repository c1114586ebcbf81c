//! What an agent tells a hook. The agents' fields overlap enough for one type, and unknown ones are ignored.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;
use toprope_gate::Verdict;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum Kind {
    #[serde(rename = "PreToolUse", alias = "BeforeTool")]
    Before,
    #[serde(rename = "PostToolUse", alias = "AfterTool")]
    After,
    #[serde(rename = "PostToolUseFailure")]
    Failed,
    #[serde(rename = "UserPromptSubmit", alias = "BeforeAgent")]
    TurnStart,
    #[serde(rename = "Stop", alias = "AfterAgent")]
    TurnEnd,
    SessionEnd,
    /// A person typed `/NAME`, which loads a skill with no tool call.
    #[serde(rename = "UserPromptExpansion")]
    Typed,
}

#[derive(Deserialize)]
pub struct Event {
    #[serde(rename = "hook_event_name")]
    pub kind: Kind,
    pub session_id: String,
    turn_id: Option<String>,
    prompt_id: Option<String>,
    pub tool_use_id: Option<String>,
    pub cwd: Option<PathBuf>,
    pub transcript_path: Option<PathBuf>,
    pub permission_mode: Option<String>,
    #[serde(default)]
    pub tool_name: String,
    #[serde(default)]
    pub tool_input: Value,
    #[serde(default)]
    pub tool_response: Value,
    pub command_name: Option<String>,
    pub mcp_context: Option<McpContext>,
    /// The turn has gone on because a hook said so.
    #[serde(default)]
    pub stop_hook_active: bool,
    /// opencode's rules about commands, in order.
    #[serde(default)]
    pub shell_rules: Vec<(String, Verdict)>,
}

#[derive(Deserialize)]
pub struct McpContext {
    pub server_name: String,
    pub tool_name: String,
}

impl Event {
    pub fn turn(&self) -> Option<String> {
        self.turn_id.clone().or_else(|| self.prompt_id.clone())
    }

    pub fn has_failed(&self) -> bool {
        self.kind == Kind::Failed || !self.tool_response["error"].is_null() || self.tool_response["isError"] == true
    }
}
