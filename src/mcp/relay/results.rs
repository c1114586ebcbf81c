//! An answer, on its way to the client.

use bytesize::ByteSize;
use rmcp::model::{ContentBlock, ResultType};
use serde_json::{Value, json};

use super::{Pending, Purpose, Relay, Suspended, Upstream};
use crate::mcp::client;
use crate::mcp::json;
use crate::mcp::message::Message;
use crate::output::say;

/// Calls that were put off, tasks, and pages of a list.
const MOST_REMEMBERED: usize = 256;
/// Their results are for a model to read.
const CONTENT: [&str; 6] = ["tools/call", "resources/read", "prompts/get", "tasks/get", "tasks/result", "skills/get"];
/// How programs say that the sandbox stopped them.
const SYMPTOMS: [&str; 10] = [
    "EROFS",
    "EACCES",
    "EPERM",
    "ENOTFOUND",
    "EAI_AGAIN",
    "Read-only file system",
    "ermission denied",
    "fetch failed",
    "name resolution",
    "Name or service not known",
];

impl Relay {
    pub(super) fn answer(&mut self, pending: Pending, response: &Message) {
        let result = &response.value["result"];
        if let Purpose::List | Purpose::Learn(_) = pending.purpose {
            return self.listed(pending, response);
        }
        if let Err((why, code)) = self.check(&pending, response) {
            let why = format!("the result of the server {} is withheld: {why}", self.guard.name());
            return self.fail(pending, &why, code);
        }
        let Purpose::Call(admitted, expectation) = pending.purpose else { return client::send(&response.text) };
        if is_interim(result) {
            self.suspended.push(Suspended { state: result["requestState"].clone(), admitted });
            if self.suspended.len() > MOST_REMEMBERED {
                let oldest = self.suspended.remove(0);
                self.finish(*oldest.admitted, Some("abandoned"));
            }
            return client::send(&response.text);
        }
        if let Some(task) = task_id(result) {
            self.tasks.push((task.clone(), expectation));
            self.tasks.drain(..self.tasks.len().saturating_sub(MOST_REMEMBERED));
        }
        let failed = result["isError"] == true;
        self.finish(*admitted, if result.is_null() { Some("server_error") } else { failed.then_some("tool_error") });
        match self.hint(response) {
            Some(explained) => client::send(&explained),
            None => client::send(&response.text),
        }
    }

    /// Why an answer must not reach the client, and the code for the record.
    fn check(&mut self, pending: &Pending, response: &Message) -> Result<(), (String, &'static str)> {
        let (size, most) = (ByteSize(response.text.len() as u64), ByteSize(self.guard.largest_result()));
        if size > most && CONTENT.contains(&&*pending.method) {
            let name = self.guard.name();
            let why = format!(
                "it has {size}, and the limit is {most}; ask for less, or set `max_result` under [servers.{name}]"
            );
            return Err((why, "result_too_large"));
        }
        let session = if let Purpose::Call(admitted, _) = &pending.purpose { Some(admitted.session()) } else { None };
        if CONTENT.contains(&&*pending.method) && !self.may_read(session) {
            return Err(("the session cannot be marked as having read it".into(), "not_marked"));
        }
        let checked = match (&pending.purpose, response.value.get("result")) {
            (Purpose::Call(_, expected), Some(result)) if !is_interim(result) && task_id(result).is_none() => {
                expected.check(result)
            }
            (Purpose::Task(expected), Some(result)) if pending.method == "tasks/result" => expected.check(result),
            (Purpose::Task(expected), Some(task)) => task.get("result").map_or(Ok(()), |result| expected.check(result)),
            _ => Ok(()),
        };
        checked.map_err(|why| (why, "invalid_result"))
    }

    /// Marks a session, or else the client's latest, as reading untrusted content. Says whether that worked.
    pub(super) fn may_read(&mut self, session: Option<&str>) -> bool {
        self.guard.reading(session.unwrap_or(&self.client.session)).map_err(say).is_ok()
    }

    /// A failed result with a word on the sandbox, if that may be the cause.
    fn hint(&self, response: &Message) -> Option<String> {
        let is_likely = || SYMPTOMS.iter().any(|symptom| response.text.contains(symptom));
        if response.value["result"]["isError"] != true || !matches!(self.upstream, Upstream::Local(_)) || !is_likely() {
            return None;
        }
        let name = self.guard.name();
        let hint = json!(ContentBlock::text(format!(
            "toprope: the server {name} runs in a sandbox, which may be the cause. A person can give it a path or an \
             origin with --write or --net, or in `grant` under [servers.{name}], and then restart it."
        )));
        let (path, hint) = (["result", "content"], hint.to_string());
        let content = [json::items(&response.text, &path), vec![&hint]].concat();
        Some(json::set(&response.text, &path, Some(&format!("[{}]", content.join(",")))))
    }

    fn listed(&mut self, pending: Pending, response: &Message) {
        let result = &response.value["result"];
        let Some(tools) = result["tools"].as_array() else {
            return match (&pending.purpose, response.value.get("error")) {
                (Purpose::List, Some(_)) => client::send(&response.text),
                // What is wrong with the list, such as its revision, is wrong with the calls too.
                (_, Some(error)) => self.parked.drain(..).for_each(|call| {
                    client::send(&json!({"jsonrpc": "2.0", "id": call.message.id(), "error": error}).to_string());
                }),
                (_, None) => self.fail(pending, "the server's list has no `tools`", "bad_message"),
            };
        };
        let shown = match self.guard.expose(tools, &self.client.session, &mut |line| say(line)) {
            Ok(shown) => shown,
            Err(error) => return self.fail(pending, &error.to_string(), "policy"),
        };
        let Purpose::Learn(meta) = pending.purpose else {
            let path = ["result", "tools"];
            let listed = json::items(&response.text, &path).into_iter().zip(shown);
            let kept: Vec<_> = listed.filter_map(|(tool, is_shown)| is_shown.then_some(tool)).collect();
            return client::send(&json::set(&response.text, &path, Some(&format!("[{}]", kept.join(",")))));
        };
        let is_wanted = self.parked.iter().any(|call| self.guard.input_schema(&call.tool).is_none());
        self.pages += 1;
        match result.get("nextCursor").filter(|cursor| cursor.is_string() && is_wanted && self.pages < MOST_REMEMBERED)
        {
            Some(cursor) => self.learn(meta, Some(cursor)),
            None => self.unpark(),
        }
    }
}

/// Whether the server wants more input before it has a result.
fn is_interim(result: &Value) -> bool {
    result["resultType"] == json!(ResultType::INPUT_REQUIRED) && is_bare(result)
}

/// The task that stands in for a result, in either era.
fn task_id(result: &Value) -> Option<&Value> {
    result["task"].get("taskId").or(result.get("taskId")).filter(|_| is_bare(result))
}

/// Whether it holds nothing that a client could take for the tool's output.
fn is_bare(result: &Value) -> bool {
    result.get("structuredContent").is_none() && result["content"].as_array().is_none_or(Vec::is_empty)
}
