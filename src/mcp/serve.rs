//! `toprope mcp serve`: offers the policy's typed tools, a contained shell and file tools to any client.

use std::collections::HashMap;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::thread;

use rmcp::model::{
    CallToolResult, ContentBlock, DiscoverResult, ErrorCode, ErrorData, Implementation, InitializeResult,
    ProtocolVersion, ServerCapabilities, ToolsCapability,
};
use serde_json::{Value, json};
use toprope_gate::approval::Question;
use toprope_gate::policy::json_schema::Validator;
use toprope_gate::policy::request::InvalidRequest;
use toprope_gate::policy::server::{Front, server_name};
use toprope_gate::policy::tool::Tool;
use toprope_gate::policy::typed::KEY;
use toprope_gate::tools::{Output, Performance};
use toprope_gate::{Action, Error, Execution, Gate, Refusal, Request};

use super::client::{self, Call, Caller, Client};
use super::files;
use super::message::{Kind, Message, VERSION};
use super::pump::{Event, Postbox, Pump};
use crate::options::GrantArgs;
use crate::output::Outcome;

const MOST_CALLS: usize = 32;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The name that the host knows this server by
    #[arg(long, default_value = "toprope", value_parser = server_name)]
    name: String,
    /// Offer only the typed tools, and no shell or file tools
    #[arg(long)]
    typed_only: bool,
    #[command(flatten)]
    grant: GrantArgs,
}

/// What became of a call in its thread.
pub struct Served {
    call: Call,
    outcome: Result<Step, Refusal>,
}

enum Step {
    Ask(Box<Question>),
    Done(Output),
}

struct Server {
    args: Args,
    gate: Gate,
    client: Client,
    postbox: Postbox,
    /// By the text of its id, what stops each call when it is dropped. It is `None` for a cancelled one.
    running: HashMap<String, Option<PipeWriter>>,
}

pub fn main(args: Args) -> Outcome {
    let mut options = args.grant.options();
    options.overrides.front = Some(Front::Own { name: args.name.clone(), program: std::env::current_exe()? });
    let (gate, (mut pump, postbox)) = (Gate::open(options)?, Pump::new()?);
    let client = Client::new(&gate, &args.name, args.grant.ids(), postbox.clone());
    let (mut server, mut has_ended) = (Server { args, gate, client, postbox, running: HashMap::new() }, false);
    while !has_ended || !server.running.is_empty() || server.client.is_asking() {
        match pump.next(None, None) {
            Event::Client(Ok(message)) => server.hear(message),
            Event::Client(Err(fault)) => client::reject(&fault),
            Event::Answered(name, answered) => {
                server.client.at_console(&name, *answered).into_iter().for_each(|call| server.start(call, false));
            }
            Event::Served(served) => server.conclude(*served),
            Event::ClientEnded => has_ended = true,
            Event::Stop => {
                server.running.values_mut().for_each(|stop| *stop = None);
                server.client.give_up("the server was shut down");
                has_ended = true;
            }
            Event::Server(_) | Event::ServerEnded | Event::Idle => {}
        }
    }
    server.client.give_up("the client left before its person had answered");
    Ok(ExitCode::SUCCESS)
}

impl Server {
    fn hear(&mut self, message: Message) {
        match (message.kind, message.method()) {
            (Kind::Request, _) => self.answer(message),
            (Kind::Response, _) => self.client.elicited(&message).into_iter().for_each(|call| self.start(call, false)),
            (Kind::Notification, "notifications/cancelled") => {
                let id = &message.params()["requestId"];
                self.client.cancel(id);
                self.running.entry(id.to_string()).and_modify(|stop| *stop = None);
            }
            (Kind::Notification, _) => {}
        }
    }

    fn answer(&mut self, request: Message) {
        let (caller, known) = (Caller::from(&request), ProtocolVersion::KNOWN_VERSIONS);
        let version = |value: &Value| serde_json::from_value::<ProtocolVersion>(value.clone()).ok();
        if let Some(asked) = version(&request.meta()[VERSION]).filter(|asked| !known.contains(asked)) {
            return caller.error(ErrorData::unsupported_protocol_version(asked, known));
        }
        let mut capabilities = ServerCapabilities::default();
        capabilities.tools = Some(ToolsCapability::default());
        let identity = Implementation::new("toprope", env!("CARGO_PKG_VERSION"));
        match request.method() {
            "initialize" => {
                self.client.capabilities = request.params()["capabilities"].clone();
                let asked = version(&request.params()["protocolVersion"]);
                let agreed = asked.filter(|asked| known.contains(asked) && *asked != ProtocolVersion::NO_INITIALIZE);
                let result = InitializeResult::new(capabilities).with_server_info(identity);
                caller.reply(json!(
                    result.with_protocol_version(agreed.unwrap_or(ProtocolVersion::LATEST_WITH_INITIALIZE))
                ));
            }
            "server/discover" => {
                caller.reply(json!(DiscoverResult::new(known.to_vec(), capabilities).with_server_info(identity)))
            }
            "ping" => caller.reply(json!({})),
            "tools/list" => match self.list() {
                Ok(tools) if caller.is_modern => {
                    caller.reply(json!({"tools": tools, "ttlMs": 0, "cacheScope": "private"}))
                }
                Ok(tools) => caller.reply(json!({"tools": tools})),
                Err(error) => caller.fail(&error.to_string()),
            },
            "tools/call" if self.running.contains_key(&caller.id.to_string()) || self.client.holds(&caller.id) => {
                caller.error(ErrorData::invalid_request("toprope: a request with this id is still under way", None));
            }
            "tools/call" => self.client.call(request).into_iter().for_each(|call| {
                let may_ask = call.answered.is_none();
                self.start(call, may_ask);
            }),
            other => {
                caller.error(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, format!("toprope: no method `{other}`"), None))
            }
        }
    }

    fn list(&mut self) -> Result<Vec<rmcp::model::Tool>, Error> {
        self.gate.refresh()?;
        let policy = self.gate.policy();
        let typed = policy.typed_tools().map(|tool| (&*tool.name, &*tool.description, tool.schema(), tool.external));
        let own = files::tools().into_iter().filter(|_| !self.args.typed_only);
        let all = typed.chain(own.map(|(tool, description, schema)| (tool.name(), description, schema, false)));
        let shown = all.filter(|(name, ..)| policy.offers(&self.args.name, name, self.args.grant.actor()));
        let listed = shown.map(|(name, description, mut schema, is_external)| {
            if is_external || name == Tool::Bash.name() {
                let purpose = "Needed for a change beyond this machine. Make one up for each change, and repeat it when you retry: a retry then gives the first result.";
                schema["properties"][KEY] = json!({"type": "string", "description": purpose});
            }
            schema["required"].as_array_mut().filter(|_| is_external).into_iter().for_each(|names| names.push(KEY.into()));
            rmcp::model::Tool::new(name.to_owned(), description.to_owned(), schema.as_object().cloned().unwrap_or_default())
        });
        Ok(listed.collect())
    }

    fn request(&mut self, call: &Call) -> Result<Option<Request>, Refusal> {
        self.gate.refresh()?;
        let (mut input, policy) = (call.input.clone(), self.gate.policy());
        let idempotency_key = match input.as_object_mut().and_then(|fields| fields.remove(KEY)) {
            None | Some(Value::Null) => None,
            Some(Value::String(key)) => Some(key),
            Some(_) => return Err(InvalidRequest(format!("`{KEY}` must be text")).into()),
        };
        match files::tools().into_iter().find(|(tool, ..)| tool.name() == call.tool && !self.args.typed_only) {
            Some((.., schema)) => {
                Validator::new(&schema).and_then(|schema| schema.check(&input)).map_err(InvalidRequest)?
            }
            None if policy.typed_tool(&call.tool).is_some_and(|tool| tool.name == call.tool) => {}
            None => return Ok(None),
        }
        let (actor, action) = (
            call.actor.clone().or(self.args.grant.actor().map(str::to_owned)),
            Action::Tool { name: call.tool.clone(), input },
        );
        Ok(Some(Request { actor, idempotency_key, ids: call.ids.clone(), ..action.into() }))
    }

    /// Each call has a thread and a gate of its own, as it may wait for a key and then for its command.
    fn start(&mut self, mut call: Call, may_ask: bool) {
        let caller = Caller::from(&call.message);
        let request = match self.request(&call) {
            Ok(Some(_)) if self.running.len() >= MOST_CALLS => {
                return caller.fail("32 calls are running; wait for one");
            }
            Ok(Some(request)) => request,
            Ok(None) => {
                return caller.error(ErrorData::invalid_params(format!("toprope: no tool `{}`", call.tool), None));
            }
            Err(refusal) => return caller.refuse(&refusal),
        };
        let postbox = self.postbox.clone();
        let spawn = |mut gate: Gate| {
            let (stopped, stop) = io::pipe()?;
            thread::Builder::new().stack_size(8 << 20).spawn(move || {
                let outcome = perform(&mut gate, request, &mut call, may_ask, &stopped);
                postbox.post(Event::Served(Served { call, outcome }.into()));
            })?;
            io::Result::Ok(stop)
        };
        match self.gate.reopen().map_err(io::Error::other).and_then(spawn) {
            Ok(stop) => drop(self.running.insert(caller.id.to_string(), Some(stop))),
            Err(error) => caller.fail(&error.to_string()),
        }
    }

    fn conclude(&mut self, Served { call, outcome }: Served) {
        let caller = Caller::from(&call.message);
        if self.running.remove(&caller.id.to_string()).flatten().is_none() {
            return;
        }
        match outcome {
            Ok(Step::Ask(question)) => {
                self.client.ask(call, *question).into_iter().for_each(|call| self.start(call, false))
            }
            Ok(Step::Done(output)) => caller.reply(json!(result(output))),
            Err(refusal) => caller.refuse(&refusal),
        }
    }
}

fn perform(
    gate: &mut Gate,
    request: Request,
    call: &mut Call,
    may_ask: bool,
    stop: &PipeReader,
) -> Result<Step, Refusal> {
    let claim = gate.claim(request)?;
    if let Some(question) = claim.outstanding().filter(|_| may_ask).and_then(|request| gate.question(request)) {
        return Ok(Step::Ask(question.into()));
    }
    let failed = |source| Error::Io { action: "make", path: "a pipe".into(), source };
    let (input, mut feed) = io::pipe().map_err(failed)?;
    let is_file_tool = matches!(Tool::named(&call.tool), Some(Tool::Read | Tool::Write | Tool::Edit));
    let fed = if is_file_tool { call.input.to_string() } else { String::new() };
    thread::spawn(move || feed.write_all(fed.as_bytes()));
    let mut execution = Execution { stop: Some(stop.as_fd()), ..Execution::default() };
    execution.streams[0] = input.as_fd();
    let approver = call.answered.as_mut().map(|answered| answered as _);
    gate.perform(claim, Performance { approver, execution, echo: false, verify: None, say: &mut |_| {} })
        .map(Step::Done)
}

fn result(output: Output) -> CallToolResult {
    let mut notices = output.notices.clone();
    notices.extend((output.exit_status != 0).then(|| format!("the exit status is {}", output.exit_status)));
    notices.extend(output.replay_notice());
    let notices: Vec<_> = notices.iter().map(|line| format!("toprope: {line}")).collect();
    let further = [output.stderr, notices.join("\n")].into_iter().filter(|text| !text.is_empty());
    let mut content: Vec<_> = [output.stdout].into_iter().chain(further).collect();
    if content.len() > 1 && content[0].is_empty() {
        content.remove(0);
    }
    let content = content.into_iter().map(ContentBlock::text).collect();
    if output.exit_status == 0 { CallToolResult::success(content) } else { CallToolResult::error(content) }
}
