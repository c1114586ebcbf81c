//! The client's side: writing to it, and putting questions to its person.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rmcp::model::{CallToolResult, ContentBlock, ElicitResult, ElicitationAction, ErrorData, ResultType};
use serde_json::{Value, json};
use toprope_gate::approval::{Answer, Approver, Console, Duration, Question};
use toprope_gate::mcp::handover::{self, Inbox};
use toprope_gate::mcp::{Answered, unguessable};
use toprope_gate::policy::request::Ids;
use toprope_gate::{Gate, Refusal};

use super::json;
use super::message::{CAPABILITIES, Fault, Kind, Message};
use super::pump::{Event, Postbox};

/// Past this many open questions, the oldest is given up.
const MOST_QUESTIONS: usize = 64;
/// The fields by which a request goes on after `input_required`.
pub const CONTINUATION: [&str; 2] = ["requestState", "inputResponses"];

/// A `tools/call` request.
pub struct Call {
    pub message: Message,
    pub tool: String,
    pub input: Value,
    pub ids: Ids,
    /// The host, if its hook has said.
    pub actor: Option<String>,
    pub answered: Option<Answered>,
}

/// All that an answer to a request depends on.
#[derive(Clone)]
pub struct Caller {
    pub id: Value,
    pub is_modern: bool,
    /// It expects a tool's result, and not a task or anything else.
    takes_result: bool,
}

impl From<&Message> for Caller {
    fn from(request: &Message) -> Self {
        let takes_result = request.method() == "tools/call" && request.params()["task"].is_null();
        Self { id: request.id().clone(), is_modern: request.is_modern(), takes_result }
    }
}

impl Caller {
    pub fn reply(&self, mut result: Value) {
        if self.is_modern {
            result.as_object_mut().map(|fields| fields.entry("resultType").or_insert(json!(ResultType::COMPLETE)));
        } else {
            result.as_object_mut().map(|fields| fields.remove("resultType"));
        }
        send(&Message::new(Kind::Response, json!({"id": self.id, "result": result})).text);
    }

    pub fn error(&self, error: ErrorData) {
        send(&Message::error(&self.id, error).text);
    }

    /// Says why there is no result: in a tool's result if possible, since a model reads that.
    pub fn fail(&self, why: &str) {
        let why = format!("toprope: {why}");
        match self.takes_result {
            true => self.reply(json!(CallToolResult::error(vec![ContentBlock::text(why)]))),
            false => self.error(ErrorData::internal_error(why, None)),
        }
    }

    pub fn refuse(&self, refusal: &Refusal) {
        self.fail(&refusal.lines().join("\ntoprope: "));
    }
}

/// Everything that the client gets passes through here, so none of it holds a secret.
pub fn send(text: &str) {
    // The pump notices a client that has gone.
    let _ = std::io::stdout().write_all([&json::redacted(text), "\n"].concat().as_bytes());
}

pub fn reject(fault: &Fault) {
    let why = format!("toprope: the message is refused, as {}", fault.why);
    send(&Message::error(&fault.id, ErrorData::new(fault.code, why, None)).text);
}

#[derive(PartialEq)]
enum Way {
    Console,
    /// `elicitation/create`, while the call waits.
    Request,
    /// `input_required`, after which the client repeats the call.
    Result,
}

struct Open {
    name: String,
    call: Call,
    question: Question,
    way: Way,
    ended: Arc<AtomicBool>,
}

pub struct Client {
    state: PathBuf,
    postbox: Postbox,
    inbox: Option<Inbox>,
    /// From the command line.
    given: Ids,
    /// The last that was learnt.
    pub session: String,
    /// What `initialize` declared.
    pub capabilities: Value,
    open: Vec<Open>,
}

impl Client {
    pub fn new(gate: &Gate, server: &str, given: Ids, postbox: Postbox) -> Self {
        let inherited = || std::env::var("CLAUDE_CODE_SESSION_ID").ok().filter(|id| !id.is_empty());
        let session = given.session.clone().or_else(inherited).unwrap_or_else(handover::unnamed_session);
        let (state, inbox) = (gate.policy().dirs().state.clone(), Inbox::open(gate, server));
        Self { state, postbox, inbox, given, session, capabilities: Value::Null, open: Vec::new() }
    }

    /// Reads a `tools/call` request, with the answer that it may bring. A malformed one is answered here.
    pub fn call(&mut self, mut message: Message) -> Option<Call> {
        let params = message.params();
        let input = Some(&params["arguments"]).filter(|input| !input.is_null()).cloned().unwrap_or(json!({}));
        // Some servers would read `Name` or `ARGUMENTS` in place of the field that was judged.
        let is_twin = |key: &String| {
            ["name", "arguments"].iter().any(|own| key != own && key.to_uppercase() == own.to_uppercase())
        };
        let is_plain = input.is_object() && params.as_object().is_some_and(|params| !params.keys().any(is_twin));
        let Some(tool) = params["name"].as_str().filter(|_| is_plain).map(str::to_owned) else {
            let why = "toprope: a call needs a `name`, and its `arguments` must be an object";
            Caller::from(&message).error(ErrorData::invalid_params(why, None));
            return None;
        };
        let Some(name) = params["requestState"].as_str().filter(|state| state.starts_with("toprope-")) else {
            return Some(self.new_call(message, tool, input));
        };
        let response = params["inputResponses"][name].clone();
        let open = self.take(|open| open.name == name && open.way == Way::Result);
        for field in CONTINUATION {
            let first = open.as_ref().and_then(|open| json::get(&open.call.message.text, &["params", field]));
            message.set(&["params", field], first);
        }
        Some(match open {
            Some(Open { call, question, .. }) => {
                Call { message, tool, input, answered: Some(answered(question, &response)), ..call }
            }
            None => self.new_call(message, tool, input),
        })
    }

    /// A call under the host's own ids, so that its hook's records and these are about one call.
    fn new_call(&mut self, message: Message, tool: String, input: Value) -> Call {
        let meta = message.meta();
        let text = |value: &Value| value.as_str().filter(|id| (1..=256).contains(&id.len())).map(str::to_owned);
        let call = text(&meta["claudecode/toolUseId"]).or(text(&meta["callId"]));
        let (noted, actor) =
            self.inbox.as_mut().and_then(|inbox| inbox.take(&tool, &input, call.as_deref())).unwrap_or_default();
        if let Some(session) = self.given.session.clone().or(noted.session).or(text(&meta["sessionId"])) {
            self.session = session;
        }
        let turn = self.given.turn.clone().or(noted.turn).or(text(&meta["x-codex-turn-metadata"]["turn_id"]));
        let ids = Ids { session: Some(self.session.clone()), turn, call: noted.call.or(call) };
        Call { message, tool, input, ids, actor, answered: None }
    }

    /// Puts a question to the client's person, or else to a console. Gives the call back if there is neither.
    pub fn ask(&mut self, call: Call, question: Question) -> Option<Call> {
        let (name, ended, is_modern) = (unguessable(), Arc::<AtomicBool>::default(), call.message.is_modern());
        let modes =
            if is_modern { &call.message.meta()[CAPABILITIES] } else { &self.capabilities }["elicitation"].as_object();
        let way = if !modes.is_some_and(|modes| modes.contains_key("form") || !modes.contains_key("url")) {
            let Some(console) = Console::attended(&self.state) else { return Some(call) };
            let (name, question, ended, postbox) =
                (name.clone(), question.clone(), ended.clone(), self.postbox.clone());
            std::thread::spawn(move || {
                let answer = console.ask_until(&question, &ended);
                postbox.post(Event::Answered(name, Answered { question, answer, by: console.name() }.into()));
            });
            Way::Console
        } else if is_modern {
            let requests = json!({&name: elicitation(&question)});
            let result =
                json!({"resultType": ResultType::INPUT_REQUIRED, "inputRequests": requests, "requestState": name});
            Caller::from(&call.message).reply(result);
            Way::Result
        } else {
            let mut request = elicitation(&question);
            request["id"] = name.as_str().into();
            send(&Message::new(Kind::Request, request).text);
            Way::Request
        };
        self.open.push(Open { name, call, question, way, ended });
        if self.open.len() > MOST_QUESTIONS {
            self.open.remove(0).give_up(Some("not approved: too many questions are open; try again"));
        }
        None
    }

    fn take(&mut self, is_it: impl Fn(&Open) -> bool) -> Option<Open> {
        self.open.iter().position(is_it).map(|at| self.open.remove(at))
    }

    /// The call that a response of the client's is the answer for.
    pub fn elicited(&mut self, response: &Message) -> Option<Call> {
        let Open { call, question, .. } = self.take(|open| *response.id() == *open.name && open.way == Way::Request)?;
        Some(Call { answered: Some(answered(question, &response.value["result"])), ..call })
    }

    pub fn at_console(&mut self, name: &str, answered: Answered) -> Option<Call> {
        self.take(|open| open.name == name).map(|open| Call { answered: Some(answered), ..open.call })
    }

    /// Whether the request of this id waits for a person.
    pub fn holds(&self, id: &Value) -> bool {
        self.open.iter().any(|open| open.way != Way::Result && open.call.message.id() == id)
    }

    /// Withdraws the question of a cancelled call. Says whether there was one.
    pub fn cancel(&mut self, id: &Value) -> bool {
        let open = self.take(|open| open.way != Way::Result && open.call.message.id() == id);
        open.map(|open| open.give_up(None)).is_some()
    }

    /// Whether a console may yet answer.
    pub fn is_asking(&self) -> bool {
        self.open.iter().any(|open| open.way == Way::Console)
    }

    /// Withdraws every question, and fails the calls that wait.
    pub fn give_up(&mut self, why: &str) {
        self.open.drain(..).for_each(|open| open.give_up(Some(why)));
    }
}

impl Open {
    fn give_up(self, why: Option<&str>) {
        self.ended.store(true, Ordering::Relaxed);
        if self.way == Way::Request {
            let notice = json!({"method": "notifications/cancelled", "params": {"requestId": self.name}});
            send(&Message::new(Kind::Notification, notice).text);
        }
        why.filter(|_| self.way != Way::Result).into_iter().for_each(|why| Caller::from(&self.call.message).fail(why));
    }
}

/// The form has a required field with no default, because some clients accept an empty form by themselves.
fn elicitation(question: &Question) -> Value {
    let mut fields = json!({"approve": {"type": "boolean", "title": "Approve"}});
    let offered: Vec<_> = question.durations().map(Duration::word).collect();
    if offered.len() > 1 {
        fields["remember"] = json!({"type": "string", "title": "For how long", "enum": offered, "default": "once"});
    }
    let schema = json!({"type": "object", "properties": fields, "required": ["approve"]});
    let message = format!("toprope: {}", question.lines().join("\n"));
    json!({"method": "elicitation/create", "params": {"mode": "form", "message": message, "requestedSchema": schema}})
}

fn answered(question: Question, result: &Value) -> Answered {
    let result = serde_json::from_value::<ElicitResult>(result.clone()).ok();
    let answer = match result.map(|result| (result.action, result.content.unwrap_or_default())) {
        Some((ElicitationAction::Accept, form)) if form["approve"] == true => {
            Answer::Allow(question.durations().find(|own| form["remember"] == own.word()).unwrap_or(Duration::Once))
        }
        Some((ElicitationAction::Accept, form)) if form["approve"] == false => Answer::Deny,
        Some((ElicitationAction::Decline, _)) => Answer::Deny,
        // A client with nobody at it cancels, so the request is left for `toprope approve`.
        _ => Answer::Missed,
    };
    Answered { question, answer, by: "the person at the MCP client".into() }
}
