//! What a hook tells an agent. Each gets one JSON object with keys that it knows, or nothing.

use serde_json::{Value, json};

use super::Host;

pub enum Reply {
    /// No objection. The agent's own flow decides whether to ask.
    Pass,
    /// Go ahead with no prompt, perhaps with another input.
    Allow(Option<Value>),
    /// Only for an agent that [`Host::prompts`].
    Ask {
        reason: String,
        input: Option<Value>,
    },
    Deny(String),
    /// The turn may not end yet, or the typed command may not start one.
    Block(String),
    /// A line for the person.
    Notice(String),
}

impl Host {
    /// Whether it shows a hook's ask. Codex would run the call, and Gemini CLI can wait for ever.
    pub fn prompts(self) -> bool {
        self == Self::Claude
    }

    pub fn render(self, reply: Reply) -> Option<Value> {
        let (decision, reason, input) = match (self, reply) {
            (_, Reply::Notice(message)) => return Some(json!({"systemMessage": message})),
            (_, Reply::Block(reason)) => return Some(json!({"decision": "block", "reason": reason})),
            (Self::Opencode, Reply::Pass) => ("allow", None, None),
            // Codex takes an allow with no new input for an error.
            (_, Reply::Pass) | (Self::Codex, Reply::Allow(None)) => return None,
            (_, Reply::Allow(input)) => ("allow", None, input),
            (Self::Claude, Reply::Ask { reason, input }) => ("ask", Some(reason), input),
            (_, Reply::Ask { reason, .. } | Reply::Deny(reason)) => ("deny", Some(reason), None),
        };
        let object = |fields: &[(&str, Option<Value>)]| {
            Value::from_iter(fields.iter().filter_map(|(key, value)| Some((*key, value.clone()?))))
        };
        let (decision, reason) = (Some(decision.into()), reason.map(Value::from));
        Some(if self == Self::Gemini {
            let rewrite = input.map(|input| json!({"hookEventName": "BeforeTool", "tool_input": input}));
            object(&[("decision", decision), ("reason", reason), ("hookSpecificOutput", rewrite)])
        } else {
            json!({"hookSpecificOutput": object(&[
                ("hookEventName", Some("PreToolUse".into())),
                ("permissionDecision", decision),
                ("permissionDecisionReason", reason),
                ("updatedInput", input),
            ])})
        })
    }
}
