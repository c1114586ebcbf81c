//! What an MCP gateway decides: which tools an agent sees, which calls go through, and which results come back.
//! It knows nothing of the protocol's messages.

pub mod handover;
mod pins;
mod remote;
mod tools;

use std::collections::HashMap;
use std::ffi::OsString;
use std::time::Duration;

use serde_json::{Value, json};
use toprope_audit::Record;
use toprope_policy::origin::Address;
use toprope_policy::request::{Ids, InvalidRequest};
use toprope_policy::server::{self, Front, Started};
use toprope_policy::{Action, Request, Verdict};

pub use remote::Remote;
pub use tools::Expectation;
pub use toprope_egress::Line;

use self::tools::Offered;
use crate::approval::{Answer, Approver, Question};
use crate::ids::random_hex;
use crate::records::{Start, fields};
use crate::{Authorized, Error, Gate, Options, Refusal, Ticket};

const PATIENCE: Duration = Duration::from_secs(5 * 60);
const LARGEST_RESULT: u64 = 8 << 20;

/// Where a server is.
pub enum Location {
    Program(Vec<OsString>),
    Url(String),
}

/// An answer that a person gave before [`Gate::authorize`] was called. It counts only for the question that they saw.
pub struct Answered {
    pub question: Question,
    pub answer: Answer,
    pub by: String,
}

impl Approver for Answered {
    fn waits(&self) -> bool {
        false
    }

    fn name(&self) -> String {
        self.by.clone()
    }

    fn ask(&mut self, question: &Question) -> Answer {
        let is_same = question.fingerprint == self.question.fingerprint;
        // It is good for one use.
        if is_same { std::mem::replace(&mut self.answer, Answer::Missed) } else { Answer::Missed }
    }
}

impl Gate {
    /// The same gate again, for another thread.
    pub fn reopen(&self) -> Result<Self, Error> {
        self.recipe().open(|_| ())
    }

    /// What [`Gate::authorize`] would ask, for a caller that cannot wait there for the answer.
    pub fn question(&self, request: &Request) -> Option<Question> {
        let decision = Some(self.decide(request)).filter(|decision| decision.verdict == Verdict::Ask)?;
        Some(self.question_of(request, &decision))
    }
}

/// A name that no other has, and that cannot be guessed.
pub fn unguessable() -> String {
    format!("toprope-{}", random_hex::<15>())
}

/// Stands between an agent and one server.
pub struct Guard {
    gate: Gate,
    name: String,
    actor: Option<String>,
    /// What the server last listed, by name.
    tools: HashMap<String, Offered>,
}

/// A call that may go to the server. Give it to [`Guard::finish`] when it is over.
pub struct Admitted {
    pub tool: String,
    authorized: Authorized,
    started: Start,
}

impl Admitted {
    pub fn session(&self) -> &str {
        &self.authorized.call.session_id
    }
}

impl Guard {
    /// Authorises starting a server, or connecting to it. Redeem the ticket at the gate that comes with it.
    pub fn open(
        mut options: Options,
        name: &str,
        location: &Location,
        actor: Option<String>,
    ) -> Result<(Self, Gate, Ticket), Refusal> {
        let mut request = match location {
            Location::Program(argv) => Request::argv(argv),
            Location::Url(url) => {
                let address =
                    Address::parse(url).map_err(|why| InvalidRequest(format!("the URL is unusable: {why}")))?;
                if !matches!(address.origin.scheme(), "http" | "https") {
                    return Err(InvalidRequest("the URL must start with https:// or http://".into()).into());
                }
                options.overrides.network.origins.push(address.origin.into());
                Request { network: Some(vec![url.clone()]), ..Action::Net.into() }
            }
        };
        request.actor = Some(format!("mcp:{name}"));
        options.overrides.front = Some(Front::Starting(name.to_owned()));
        let mut starter = Gate::open(options)?;
        let ticket = starter.authorize(request, None)?;
        let scope = ticket.decision().grant.clone().ok_or(Refusal::NotACommand)?;
        // The server gets these values, so it could put them in a result.
        for name in scope.env.iter().filter(|name| toprope_secrets::is_secret_key(name)) {
            std::env::var(name).iter().for_each(|value| toprope_secrets::remember(value.trim()));
        }
        let started = Started { name: name.to_owned(), is_local: matches!(location, Location::Program(_)), scope };
        let gate = starter.recipe().open(|overrides| overrides.front = Some(Front::Server(started.into())))?;
        Ok((Self { gate, name: name.to_owned(), actor, tools: HashMap::new() }, starter, ticket))
    }

    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// How long a request may go without an answer or progress.
    pub fn patience(&self) -> Duration {
        let own = self.gate.policy.server(&self.name).and_then(|server| server.timeout);
        own.into_iter().chain(self.gate.policy.timeout()).min().unwrap_or(PATIENCE)
    }

    pub fn largest_result(&self) -> u64 {
        self.gate.policy.server(&self.name).and_then(|server| server.max_result).unwrap_or(LARGEST_RESULT)
    }

    /// The request that a call of one of the server's tools stands for.
    pub fn request(&self, tool: &str, input: Value, ids: Ids) -> Request {
        let action = Action::Tool { name: server::tool_name(&self.name, tool), input };
        Request { actor: self.actor.clone(), ids, ..action.into() }
    }

    /// What a person must be asked before the request can be admitted.
    pub fn question(&mut self, request: &Request) -> Result<Option<Question>, Error> {
        self.gate.refresh()?;
        Ok(self.gate.question(request))
    }

    /// Authorises a call of `tool`, and pins its definition.
    pub fn admit(
        &mut self,
        tool: &str,
        request: Request,
        approver: Option<&mut dyn Approver>,
    ) -> Result<Admitted, Refusal> {
        let ticket = self.gate.authorize(request, approver)?;
        let authorized = self.gate.redeem(ticket)?;
        let admitted = Admitted { tool: tool.to_owned(), authorized, started: Start::now() };
        if let Err(refusal) = self.pin(tool) {
            self.finish(admitted, Some("not_started"))?;
            return Err(refusal);
        }
        Ok(admitted)
    }

    /// Whether a call that the server put off for more input may go on with this input. It is not asked about again.
    pub fn may_resume(&mut self, admitted: &Admitted, tool: &str, input: &Value) -> bool {
        let request = &admitted.authorized.request;
        admitted.tool == tool
            && matches!(&request.action, Action::Tool { input: first, .. } if first == input)
            && self.gate.refresh().is_ok()
            && self.gate.judge(request).verdict != Verdict::Deny
    }

    /// Notes that a session is about to read something of the server's. After an error it must not.
    pub fn reading(&mut self, session: &str) -> Result<(), Error> {
        self.gate.note_source(session, &server::source(&self.name))
    }

    /// Records how a call ended. `error_code` is `None` for a success.
    pub fn finish(&self, admitted: Admitted, error_code: Option<&str>) -> Result<(), Error> {
        let Admitted { authorized: Authorized { call, log, .. }, started, .. } = admitted;
        let extra = fields([("boundary", json!("gateway")), ("pid", json!(std::process::id()))]);
        log.append(&Record::Tool(started.ended(&call, error_code, extra)))?;
        Ok(())
    }
}
