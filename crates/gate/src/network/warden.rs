//! Answers the proxy from the grant, and writes each connection to the audit log.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError, Weak};

use toprope_audit::{Call, Connection, Log, Record, Timestamp};
use toprope_egress::{self as egress, Denial, Event, Pass, Stage, Terms};
use toprope_policy::access::{Access, Exchange, Route};
use toprope_policy::origin::{Origin, OriginGrant};
use toprope_secrets::{Lookout, find_known};

use super::ask::Asker;
use super::bridge::Bridge;
use super::indexes::Indexes;
use crate::ids::short_digest;
use crate::secrets::Resolved;
use crate::text::excerpt;

/// How many of a run's connections undo lists by name.
const MOST_LISTED: usize = 50;

pub(super) struct Warden {
    pub own: Weak<Self>,
    pub listed: Vec<OriginGrant>,
    pub access: Access,
    pub secrets: Vec<Resolved>,
    pub indexes: Indexes,
    pub asker: Asker,
    pub bridge: Option<Bridge>,
    pub log: Log,
    pub call: Call,
    pub reached: Mutex<BTreeSet<String>>,
    pub problems: Mutex<Vec<String>>,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn carries_no_secret<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<(), Denial> {
    let holds = |text| find_known(&percent_encoding::percent_decode_str(text).decode_utf8_lossy()).or(find_known(text));
    texts.into_iter().find_map(holds).map_or(Ok(()), |_| Err(Denial::carries_secret()))
}

impl Warden {
    pub fn route(&self, origin: &Origin) -> Route {
        self.access.route(&self.listed, origin, || self.indexes.holds(origin))
    }

    /// Has the user told this when the run ends.
    pub fn complain(&self, problem: String) {
        let mut problems = lock(&self.problems);
        if problems.len() < MOST_LISTED && !problems.contains(&problem) {
            problems.push(problem);
        }
    }

    pub fn finish(&self) -> (Vec<String>, Vec<String>) {
        self.asker.stop();
        self.bridge.iter().for_each(Bridge::stop);
        (self.connections(), std::mem::take(&mut lock(&self.problems)))
    }

    pub fn connections(&self) -> Vec<String> {
        let reached = lock(&self.reached);
        let mut listed: Vec<_> =
            reached.iter().take(MOST_LISTED).map(|target| format!("Connect to {target}")).collect();
        listed.extend((reached.len() > MOST_LISTED).then(|| "Connect to more, which the audit log lists".into()));
        listed
    }
}

impl egress::Warden for Warden {
    fn admit(&self, origin: &Origin) -> Result<Pass, Denial> {
        carries_no_secret([origin.to_string().as_str()])?;
        let route = self.route(origin);
        // Any name that may be private may lead to the loopback.
        if route.private || origin.is_loopback() {
            self.asker.spare_console(origin.port())?;
        }
        route.objection.iter().try_for_each(|objection| self.asker.connection(origin, objection))?;
        Ok(Pass { private: route.private, opened: route.opened })
    }

    fn needs_body(&self, request: &Exchange) -> bool {
        self.access.needs_body(request)
    }

    fn needs_start(&self, request: &Exchange) -> bool {
        self.access.needs_start(request)
    }

    fn screen(&self, request: &Exchange) -> Result<(), Denial> {
        carries_no_secret([request.path].into_iter().chain(request.query))
    }

    fn lookout(&self, origin: &Origin) -> Lookout {
        let may_go = |secret: &&Resolved| secret.grant.program.is_some() || secret.grant.header(origin).is_some();
        Lookout::except(self.secrets.iter().filter(may_go).map(|secret| secret.value.as_str()))
    }

    fn review(&self, request: &Exchange) -> Result<Terms, Denial> {
        let Exchange { origin, method, path, query, body } = *request;
        let body = body.map(String::from_utf8_lossy);
        self.screen(request).and(carries_no_secret(body.as_deref()))?;
        let (bounds, objection) = self.access.review(&self.route(origin), request);
        if let Some(objection) = objection {
            let query = query.map(|query| format!("?{query}")).unwrap_or_default();
            let body = body.map(|body| format!(" with the body {}: {body}", short_digest(&*body, 16)));
            let what = format!("Send {method} {origin}{path}{query}{}", body.unwrap_or_default());
            self.asker.change(origin, &excerpt(&what), &objection)?;
        }
        let sent = |secret: &Resolved| {
            let header = secret.grant.header(origin)?.clone();
            let (name, placeholder, value) =
                (secret.grant.name.clone(), secret.placeholder.clone(), secret.value.clone());
            Some(egress::Secret { name, placeholder, value, header })
        };
        Ok(Terms {
            rule: format!("http ({})", bounds.source),
            max_request: bounds.max_request,
            max_response: bounds.max_response,
            response_types: bounds.response_types,
            secrets: self.secrets.iter().filter_map(sent).collect(),
        })
    }

    fn record(&self, event: &Event) -> Result<(), Denial> {
        // The bridge records the hosts that it reaches.
        if let Some(bridge) = self.bridge.as_ref().filter(|bridge| event.target == format!("localhost:{}", bridge.port))
        {
            bridge.start(&self.own);
            return Ok(());
        }
        let host_port = event.target.strip_prefix("localhost:").and_then(|port| port.parse().ok());
        if let (Some(port), Stage::Allowed) = (host_port, event.stage) {
            self.asker.spare_console(port)?;
        }
        let origin = excerpt(event.target);
        let mut record = Connection {
            call: self.call.clone(),
            origin: origin.clone(),
            verdict: "allow".into(),
            event: "opened".into(),
            rule: None,
            reason: None,
            bytes_sent: None,
            bytes_received: None,
            secrets: Vec::new(),
            created_at: Timestamp::now(),
        };
        match event.stage {
            Stage::Allowed => drop(lock(&self.reached).insert(origin)),
            Stage::Refused(denial) => {
                (record.verdict, record.event) = ("deny".into(), "refused".into());
                (record.rule, record.reason) = (Some(excerpt(&denial.rule)), Some(excerpt(&denial.reason)));
            }
            Stage::Closed { sent, received, secrets } => {
                (record.event, record.secrets) = ("closed".into(), secrets.to_vec());
                (record.bytes_sent, record.bytes_received) = (Some(sent), Some(received));
            }
        }
        self.log.append(&Record::Connection(record)).map(drop).map_err(|error| Denial {
            rule: "audit".into(),
            reason: format!("the audit log cannot be written: {error}"),
            remedy: None,
        })
    }
}
