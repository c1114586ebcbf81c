//! The way to a server at a URL: the same proxy that a sandbox has, so its rules, secrets and records are the same.

use std::io;

use toprope_egress::{Denial, Line, Proxy, Setup};
use toprope_policy::origin::Address;

use super::Admitted;
use crate::network::Supply;
use crate::records::Start;
use crate::{Error, Execution, Gate, Launch, Refusal, Ticket};

pub struct Remote {
    proxy: Proxy,
    address: Address,
}

impl Remote {
    /// Redeems the ticket of [`Guard::open`](super::Guard::open). When the connection is over, give the other part to `finish`.
    pub fn connect(gate: &mut Gate, ticket: Ticket) -> Result<(Self, Admitted), Refusal> {
        let authorized = gate.redeem(ticket)?;
        let address = authorized.request.urls().first().and_then(|url| Address::parse(url).ok());
        let address = address.ok_or(Refusal::NotACommand)?;
        let nothing = Launch { program: Default::default(), argv: Vec::new(), cwd: gate.policy.workspace().to_owned() };
        let Supply { access, env, .. } = Supply::prepare(gate, &authorized, &nothing, &Execution::default())?;
        let on_refusal = Box::new(|action: &str, target: &str, denial: &Denial| {
            let Denial { rule, reason, remedy } = denial.clone();
            toprope_sandbox::Refusal { action: action.into(), target: target.into(), rule, reason, remedy }.to_string()
        });
        let setup = Setup { access: &access.ok_or(Refusal::NotACommand)?, env: &env, authority: None, on_refusal };
        let proxy = Proxy::start(setup).map_err(Error::io("start", "the proxy".as_ref()))?;

        Ok((Self { proxy, address }, Admitted { tool: String::new(), authorized, started: Start::now() }))
    }

    /// The path and query of the server's URL.
    pub fn path(&self) -> &str {
        &self.address.rest
    }

    /// A line on which one request in plain HTTP goes to the server, with its credential put in.
    pub fn line(&self) -> io::Result<Line> {
        self.proxy.line(self.address.origin.clone())
    }
}
