//! A tool's call, on its way to the server.

use rmcp::model::ErrorData;
use serde_json::{Value, json};
use toprope_gate::mcp::{Admitted, unguessable};
use toprope_gate::{Refusal, Request};

use super::{Purpose, Relay};
use crate::mcp::client::{CONTINUATION, Call, Caller};
use crate::mcp::message::{Kind, Message};

impl Relay {
    pub(super) fn call(&mut self, call: Call) {
        if self.guard.input_schema(&call.tool).is_some() {
            return self.known_call(call);
        }
        if !self.pending.values().any(|pending| matches!(pending.purpose, Purpose::Learn(_))) {
            self.pages = 0;
            let fields = call.message.meta().as_object().into_iter().flatten();
            let shared = fields.filter(|(key, _)| key.starts_with("io.modelcontextprotocol/"));
            self.learn(shared.map(|(key, value)| (key.clone(), value.clone())).collect(), None);
        }
        self.parked.push(call);
    }

    /// Asks for a page of the tools, since no call can be judged without its tool's definition.
    pub(super) fn learn(&mut self, meta: Value, cursor: Option<&Value>) {
        let mut params = json!({"_meta": meta});
        cursor.into_iter().for_each(|cursor| params["cursor"] = cursor.clone());
        let request = json!({"id": unguessable(), "method": "tools/list", "params": params});
        self.request(Message::new(Kind::Request, request), Purpose::Learn(meta));
    }

    /// Goes on with the calls that waited for the list.
    pub(super) fn unpark(&mut self) {
        for call in std::mem::take(&mut self.parked) {
            if self.guard.input_schema(&call.tool).is_some() {
                self.known_call(call);
            } else {
                let caller = Caller::from(&call.message);
                match self.guard.unlisted(&call.tool, call.input, call.ids, call.actor) {
                    Ok(why) => caller.error(ErrorData::invalid_params(format!("toprope: {why}"), None)),
                    Err(error) => caller.refuse(&error.into()),
                }
            }
        }
    }

    fn known_call(&mut self, call: Call) {
        let caller = Caller::from(&call.message);
        let mut request = self.guard.request(&call.tool, call.input.clone(), call.ids.clone());
        request.actor = call.actor.clone().or(request.actor);
        match self.admit(call, request) {
            Ok(Some((call, admitted))) => {
                let expectation = self.guard.expectation(&call.tool);
                self.request(call.message, Purpose::Call(admitted, expectation));
            }
            Ok(None) => {}
            Err(refusal) => caller.refuse(&refusal),
        }
    }

    /// `None` if a person is being asked.
    fn admit(&mut self, mut call: Call, request: Request) -> Result<Option<(Call, Box<Admitted>)>, Refusal> {
        self.guard.screen(&call.tool, &request)?;
        if let Some(admitted) = self.resumed(&call) {
            return Ok(Some((call, admitted)));
        }
        if call.answered.is_none()
            && let Some(question) = self.guard.question(&request)?
        {
            let Some(unasked) = self.client.ask(call, question) else { return Ok(None) };
            call = unasked;
        }
        let admitted = self.guard.admit(&call.tool, request, call.answered.as_mut().map(|answered| answered as _))?;
        Ok(Some((call, admitted.into())))
    }

    /// The leave that a call had before the server asked for more input.
    fn resumed(&mut self, call: &Call) -> Option<Box<Admitted>> {
        let params = call.message.params();
        CONTINUATION.iter().find(|field| params.get(field).is_some())?;
        let at = self.suspended.iter().position(|suspended| {
            suspended.state == params["requestState"]
                && self.guard.may_resume(&suspended.admitted, &call.tool, &call.input)
        })?;
        Some(self.suspended.remove(at).admitted)
    }
}
