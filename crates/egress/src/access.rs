//! What the proxy is told, and what it asks. It enforces the answers and decides nothing itself.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::Arc;

use toprope_policy::access::{Exchange, Header, Objection};
use toprope_policy::origin::{Origin, OriginGrant};

/// A run's network. A run without one has no `Access`.
#[derive(Clone)]
pub struct Access {
    /// The origins known at the start. They say which protocol a port speaks; `warden` still decides.
    pub listed: Vec<OriginGrant>,
    /// Whether any `Pass` may be `opened`, so that the command must trust the run's authority.
    pub opens_tls: bool,
    /// Ports of the host's loopback that the command may connect to.
    pub host_ports: Vec<u16>,
    /// Unix sockets of the host that the command may connect to, with links resolved.
    pub sockets: Vec<PathBuf>,
    /// Ports of the jail that are served on the host's loopback.
    pub publish: Vec<u16>,
    pub warden: Arc<dyn Warden>,
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Access").field("listed", &self.listed).finish_non_exhaustive()
    }
}

/// The policy's side of the proxy. Calls come from many threads, and may block while a person is asked.
pub trait Warden: Send + Sync {
    /// Asked for each connection, before its name is looked up.
    /// The scheme is `https` for TLS, `http` for plain HTTP, and otherwise the listed or usual one, or `tcp`.
    fn admit(&self, origin: &Origin) -> Result<Pass, Denial>;

    /// Whether `review` needs this request's body, which is then refused if it is over 1 MiB. Must not block.
    fn needs_body(&self, request: &Exchange) -> bool;

    /// Whether `review` needs the first 64 KiB or more of this request's body. Must not block.
    fn needs_start(&self, request: &Exchange) -> bool;

    /// Asked in place of `review` for a request in plain HTTP to an origin whose pass is not `opened`. Must not block.
    fn screen(&self, request: &Exchange) -> Result<(), Denial>;

    /// The secrets that no header or body may carry to this origin.
    fn lookout(&self, origin: &Origin) -> toprope_secrets::Lookout;

    /// Asked for each request to an origin whose pass is `opened`.
    fn review(&self, request: &Exchange) -> Result<Terms, Denial>;

    /// Hears of each connection as it happens. If this fails, the connection is not made.
    fn record(&self, event: &Event) -> Result<(), Denial>;
}

/// Leave to connect to one origin.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Pass {
    /// It may resolve to a private, loopback or link-local address.
    pub private: bool,
    /// It has rules or a secret, so each request is reviewed.
    pub opened: bool,
}

/// Why something was refused. The command's user sees it, so it must hold no secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Denial {
    pub rule: String,
    pub reason: String,
    /// Completes "To allow it, ". `None` where nothing allows it.
    pub remedy: Option<String>,
}

impl From<Objection> for Denial {
    fn from(Objection { rule, reason, remedy, .. }: Objection) -> Self {
        Self { rule, reason, remedy }
    }
}

impl Denial {
    pub fn carries_secret() -> Self {
        Self { rule: "hard:secret".into(), reason: "the request carries one of your secrets".into(), remedy: None }
    }

    pub(crate) fn new(rule: impl Display, reason: impl Display, remedy: impl Display) -> Self {
        Self { rule: rule.to_string(), reason: reason.to_string(), remedy: Some(remedy.to_string()) }
    }
}

/// The conditions on one allowed request.
#[derive(Clone, Default)]
pub struct Terms {
    /// Names the rule in a refusal.
    pub rule: String,
    pub max_request: Option<u64>,
    pub max_response: Option<u64>,
    /// Media types such as `application/json` or `text/*`. Empty allows any.
    pub response_types: Vec<String>,
    /// Put in the request and removed from the response.
    pub secrets: Vec<Secret>,
}

/// It takes its placeholder's place in its header, also within basic credentials.
/// A request without that header gets one.
#[derive(Clone)]
pub struct Secret {
    pub name: String,
    pub placeholder: String,
    pub value: String,
    pub header: Header,
}

/// Something that happened to a connection.
#[derive(Debug, Clone, Copy)]
pub struct Event<'a> {
    /// An origin, `localhost:PORT` for a host port, or a socket's path.
    pub target: &'a str,
    pub stage: Stage<'a>,
}

#[derive(Debug, Clone, Copy)]
pub enum Stage<'a> {
    /// By the warden, or by the proxy's own checks.
    Refused(&'a Denial),
    Allowed,
    /// `secrets` names those that were sent over it.
    Closed {
        sent: u64,
        received: u64,
        secrets: &'a [String],
    },
}
