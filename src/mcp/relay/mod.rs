//! Passes messages between a client and a server, and keeps track of the requests that are under way.

mod calls;
mod results;

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use rmcp::model::ErrorData;
use serde_json::{Value, json};
use toprope_gate::mcp::{Admitted, Expectation, Guard};

use super::client::{self, Call, Caller, Client};
use super::local::{End, Local};
use super::message::{Fault, Kind, Message};
use super::pump::{Event, Pump};
use super::remote::Http;
use crate::output::say;

const MOST_PENDING: usize = 1024;
/// How long a server has to exit once its input has ended and it owes no answer.
const GRACE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(250);
/// Their answer comes only when something else has ended.
const LASTING: [&str; 2] = ["subscriptions/listen", "tasks/result"];

pub enum Upstream {
    Local(Local),
    Remote(Box<Http>),
}

/// What is done with a request's answer.
enum Purpose {
    Pass,
    List,
    /// The gateway's own `tools/list`, with the `_meta` for its next page.
    Learn(Value),
    Call(Box<Admitted>, Expectation),
    /// A task's state or result.
    Task(Expectation),
}

struct Pending {
    caller: Caller,
    method: String,
    progress: Value,
    /// When there was last a sign of life.
    heard: Instant,
    purpose: Purpose,
}

/// A call that the server put off for more input.
struct Suspended {
    state: Value,
    admitted: Box<Admitted>,
}

pub struct Relay {
    guard: Guard,
    upstream: Upstream,
    client: Client,
    /// By the text of the id.
    pending: HashMap<String, Pending>,
    /// The server's requests that the client has yet to answer.
    owed: HashSet<String>,
    /// Calls of tools that are not known until the server has listed them.
    parked: Vec<Call>,
    /// How many pages of the list have come for them.
    pages: usize,
    suspended: Vec<Suspended>,
    tasks: Vec<(Value, Expectation)>,
    /// How many lines of the server's were no message, and the last of them.
    noise: (usize, String),
    /// The client's open `subscriptions/listen` for changes to the tools.
    listener: Option<Value>,
    has_ended: bool,
}

impl Relay {
    pub fn new(guard: Guard, upstream: Upstream, client: Client) -> Self {
        let (pending, owed, parked, pages, suspended, tasks, noise) = Default::default();
        Self {
            guard,
            upstream,
            client,
            pending,
            owed,
            parked,
            pages,
            suspended,
            tasks,
            noise,
            listener: None,
            has_ended: false,
        }
    }

    /// Relays until one side has gone. Returns the exit status.
    pub fn run(mut self, mut pump: Pump) -> u8 {
        let (mut next_tick, mut quiet_since, mut has_heard) = (Instant::now(), None, false);
        let server_ended = loop {
            let is_watching = self.has_ended || !self.pending.is_empty() || self.guard.changed().next().is_some();
            let local = if let Upstream::Local(local) = &mut self.upstream { Some(local) } else { None };
            match pump.next(local, is_watching.then_some(TICK)) {
                Event::Client(Ok(message)) => {
                    has_heard = true;
                    self.hear_client(message);
                }
                Event::Client(Err(fault)) => client::reject(&fault),
                Event::Server(Ok(message)) => self.hear_server(message),
                Event::Server(Err(fault)) => self.hear_noise(&fault),
                Event::Answered(name, answered) => {
                    self.client.at_console(&name, *answered).into_iter().for_each(|call| self.call(call));
                }
                Event::ClientEnded => self.has_ended = true,
                Event::ServerEnded => break true,
                Event::Stop => break false,
                Event::Idle | Event::Served(_) => {}
            }
            let now = Instant::now();
            if now >= next_tick {
                self.tick(now);
                next_tick = now + TICK;
            }
            // Many servers drop what they were doing when their input ends, so it stays open until they have answered.
            if self.has_ended && !self.client.is_asking() && !(self.is_owed() && self.owed.is_empty()) {
                match &mut self.upstream {
                    Upstream::Local(local) if now - *quiet_since.get_or_insert(now) < GRACE => local.close(),
                    _ => break false,
                }
            }
        };
        if server_ended && !has_heard {
            // So that the client's first request gets the reason, and not only a closed pipe.
            if let Event::Client(Ok(first)) = pump.next(None, Some(GRACE)) {
                self.track(&first, Purpose::Pass);
            }
        }
        self.close(server_ended)
    }

    /// Whether the server owes an answer that it could give now.
    fn is_owed(&self) -> bool {
        self.pending.values().any(|pending| !LASTING.contains(&&*pending.method))
    }

    fn close(mut self, server_ended: bool) -> u8 {
        let end = if let Upstream::Local(local) = &mut self.upstream { Some(local.end()) } else { None };
        let end = end.filter(|_| server_ended);
        let why = end.as_ref().map_or("was shut down", |End { why, .. }| why);
        let why = format!("the server {} {why}", self.guard.name());

        let status = end.map_or(0, |end| if end.status == 0 && self.is_owed() { 1 } else { end.status });
        if status != 0 {
            say(&why);
        }
        self.fail_all(&why, if server_ended { "server_ended" } else { "cancelled" });
        self.client.give_up(&why);
        for Suspended { admitted, .. } in std::mem::take(&mut self.suspended) {
            self.finish(*admitted, Some("abandoned"));
        }
        if let Upstream::Remote(remote) = self.upstream {
            self.guard.finish(remote.close(), None).unwrap_or_else(say);
        }
        status
    }

    fn forward(&mut self, message: Message) {
        match &mut self.upstream {
            Upstream::Local(local) => local.send(&message.text),
            Upstream::Remote(remote) => {
                let tool = message.params()["name"].as_str().filter(|_| message.method() == "tools/call");
                let schema = tool.and_then(|tool| self.guard.input_schema(tool));
                remote.send(message, schema);
            }
        }
    }

    fn track(&mut self, request: &Message, purpose: Purpose) {
        let (method, progress) = (request.method().to_owned(), request.meta()["progressToken"].clone());
        let pending = Pending { caller: request.into(), method, progress, heard: Instant::now(), purpose };
        self.pending.insert(request.id().to_string(), pending);
    }

    fn request(&mut self, request: Message, purpose: Purpose) {
        self.track(&request, purpose);
        self.forward(request);
    }

    fn hear_client(&mut self, message: Message) {
        // Some servers read these names in any letter case, and would find a call where the gateway saw none.
        let is_known = |key: &String| ["jsonrpc", "id", "method", "params", "result", "error"].contains(&key.as_str());
        let is_twin = |key: &&String| !is_known(key) && is_known(&key.to_uppercase().to_lowercase());
        if let Some(twin) = message.value.as_object().and_then(|fields| fields.keys().find(is_twin)) {
            let why = format!("toprope: the message is refused, as `{twin}` is no field of JSON-RPC");
            return Caller::from(&message).error(ErrorData::invalid_request(why, None));
        }
        let method = message.method();
        let plain = method.trim_matches(|c: char| c.is_whitespace() || c.is_control()).to_uppercase();
        if let Some(meant) =
            ["tools/call", "tools/list"].iter().find(|own| **own != method && own.to_uppercase() == plain)
        {
            let why = format!("toprope: the message is refused, as its method is not spelt `{meant}`");
            return Caller::from(&message).error(ErrorData::invalid_request(why, None));
        }
        match (message.kind, message.method()) {
            (Kind::Request, _) => self.hear_request(message),
            (Kind::Response, _) => match self.client.elicited(&message) {
                Some(call) => self.call(call),
                None if self.owed.remove(&message.id().to_string()) => {
                    self.pending.values_mut().for_each(|pending| pending.heard = Instant::now());
                    self.forward(message);
                }
                None => {}
            },
            (Kind::Notification, "notifications/cancelled") => {
                let id = &message.params()["requestId"];
                self.client.cancel(id);
                self.parked.retain(|call| call.message.id() != id);
                if let Some(pending) = self.pending.remove(&id.to_string()) {
                    if let Purpose::Call(admitted, _) = pending.purpose {
                        self.finish(*admitted, Some("cancelled"));
                    }
                    self.forward(message);
                }
            }
            (Kind::Notification, "tools/call") => say("dropped a tools/call that has no id"),
            (Kind::Notification, _) => self.forward(message),
        }
    }

    fn hear_request(&mut self, request: Message) {
        let id = request.id();
        let is_parked = self.parked.iter().any(|call| call.message.id() == id);
        if self.pending.contains_key(&id.to_string()) || is_parked || self.client.holds(id) {
            let why = "toprope: a request with this id is still under way";
            return Caller::from(&request).error(ErrorData::invalid_request(why, None));
        }
        if self.pending.len() + self.parked.len() >= MOST_PENDING {
            return Caller::from(&request).fail("1,024 requests are under way already; wait for some");
        }
        let purpose = match request.method() {
            "tools/call" => return self.client.call(request).into_iter().for_each(|call| self.call(call)),
            "tools/list" => Purpose::List,
            "tasks/get" | "tasks/result" => {
                let task = self.tasks.iter().find(|(id, _)| *id == request.params()["taskId"]);
                task.map_or(Purpose::Pass, |(_, expectation)| Purpose::Task(expectation.clone()))
            }
            "initialize" => {
                self.client.capabilities = request.params()["capabilities"].clone();
                Purpose::Pass
            }
            "subscriptions/listen" if request.params()["notifications"]["toolsListChanged"] == true => {
                self.listener = Some(id.clone());
                Purpose::Pass
            }
            _ => Purpose::Pass,
        };
        self.request(request, purpose);
    }

    fn hear_server(&mut self, message: Message) {
        match (message.kind, message.method()) {
            // An answer that nobody waits for has not been checked against anything.
            (Kind::Response, _) => {
                let pending = self.pending.remove(&message.id().to_string());
                return pending.into_iter().for_each(|pending| self.answer(pending, &message));
            }
            (Kind::Request, _) if self.owed.len() >= MOST_PENDING => return,
            (Kind::Request, method) => {
                if method == "sampling/createMessage" && !self.may_read(None) {
                    return self
                        .forward(Message::error(message.id(), ErrorData::internal_error("toprope failed", None)));
                }
                self.owed.insert(message.id().to_string());
            }
            (_, "notifications/progress") => {
                let token = &message.params()["progressToken"];
                let own = self.pending.values_mut().filter(|pending| pending.progress == *token);
                own.for_each(|pending| pending.heard = Instant::now());
            }
            (_, "notifications/cancelled") => drop(self.owed.remove(&message.params()["requestId"].to_string())),
            (_, "notifications/tools/list_changed") => self.guard.forget_tools(),
            (_, "notifications/tasks") => {
                let task = self.tasks.iter().find(|(id, _)| *id == message.params()["taskId"]);
                let result = task.zip(message.params().get("result"));
                // The client then asks with tasks/get, and is told what is wrong.
                let is_unfit = result.is_some_and(|((_, expected), result)| expected.check(result).is_err());
                if is_unfit || message.text.len() as u64 > self.guard.largest_result() || !self.may_read(None) {
                    return;
                }
            }
            _ => {}
        }
        client::send(&message.text);
    }

    fn hear_noise(&mut self, fault: &Fault) {
        let (name, Fault { why, start, .. }) = (self.guard.name(), fault);
        self.noise = (self.noise.0 + 1, start.clone());
        if self.noise.0 <= 10 {
            say(format_args!("left out a line that the server {name} printed, as {why}: {start}"));
        }
        let why = format!("the server {name} sent a message that is refused, as {why}");
        match self.pending.remove(&fault.id.to_string()) {
            Some(pending) => self.fail(pending, &why, "bad_message"),
            // Nobody can tell whose answer it was.
            None if fault.was_meant && fault.id.is_null() => {
                let lost: Vec<_> = self.pending.extract_if(|_, pending| pending.method != LASTING[0]).collect();
                lost.into_iter().for_each(|(_, pending)| self.fail(pending, &why, "bad_message"));
            }
            None => {}
        }
    }

    fn tick(&mut self, now: Instant) {
        let patience = self.guard.patience();
        // While the server waits for the client, its silence is not its own.
        let is_late = |pending: &Pending| {
            self.owed.is_empty() && now - pending.heard > patience && !LASTING.contains(&&*pending.method)
        };
        for (_, pending) in self.pending.extract_if(|_, pending| is_late(pending)).collect::<Vec<_>>() {
            let (name, method, time) = (self.guard.name(), &pending.method, humantime::format_duration(patience));
            let mut why = format!(
                "the server {name} gave no answer to {method} and no progress for {time}, so it was cancelled and may \
                 have had its effect; --timeout, or `timeout` under [servers.{name}], gives it longer"
            );
            if let (count @ 1.., last) = &self.noise {
                why += &format!("; it has printed {count} lines that are no messages, the last being: {last}");
            }
            let params = json!({"requestId": pending.caller.id, "reason": "timed out"});
            self.forward(Message::new(
                Kind::Notification,
                json!({"method": "notifications/cancelled", "params": params}),
            ));
            self.fail(pending, &why, "timeout");
        }
        if self.guard.accept_changes().unwrap_or(false) {
            let mut notice = json!({"method": "notifications/tools/list_changed"});
            if let Some(id) = self.listener.as_ref().filter(|id| self.pending.contains_key(&id.to_string())) {
                notice["params"] = json!({"_meta": {"io.modelcontextprotocol/subscriptionId": id}});
            } else if self.client.capabilities.is_null() {
                return;
            }
            client::send(&Message::new(Kind::Notification, notice).text);
        }
    }

    fn fail_all(&mut self, why: &str, code: &str) {
        std::mem::take(&mut self.pending).into_values().for_each(|pending| self.fail(pending, why, code));
    }

    fn fail(&mut self, pending: Pending, why: &str, code: &str) {
        match pending.purpose {
            Purpose::Learn(_) => return self.parked.drain(..).for_each(|call| Caller::from(&call.message).fail(why)),
            Purpose::Call(admitted, _) => self.finish(*admitted, Some(code)),
            _ => {}
        }
        pending.caller.fail(why);
    }

    /// The call has happened, so a record that cannot be written is told and withholds nothing.
    fn finish(&self, admitted: Admitted, error_code: Option<&str>) {
        self.guard.finish(admitted, error_code).unwrap_or_else(say);
    }
}
