//! What all of a run's connections share, and the one way to get leave to connect.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use toprope_policy::origin::Origin;
use url::Host;

use crate::http::Clients;
use crate::meter::Meter;
use crate::proxy::OnRefusal;
use crate::trust::{Authority, Roots};
use crate::upstream::{Route, Upstream};
use crate::{Access, Denial, Event, Setup, Stage, Warden};

pub struct Context {
    pub access: Access,
    pub authority: Option<Authority>,
    pub upstream: Upstream,
    roots: Roots,
    clients: OnceLock<Result<Clients, Denial>>,
    on_refusal: OnRefusal,
}

/// A connection that may be made. It is in the record, and its end will be.
pub struct Admitted {
    pub origin: Origin,
    pub opened: bool,
    pub route: Route,
    pub meter: Arc<Meter>,
}

/// A refusal that has been reported, with its explanation for the client.
#[derive(Debug)]
pub struct Refused(pub String);

impl Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refused {}

impl Context {
    pub fn new(Setup { access, env, authority, on_refusal }: Setup) -> Self {
        let (upstream, roots) = (Upstream::new(env), Roots::locate(env));
        Self { access: access.clone(), authority, upstream, roots, clients: OnceLock::new(), on_refusal }
    }

    pub fn warden(&self) -> &Arc<dyn Warden> {
        &self.access.warden
    }

    pub fn clients(&self) -> Result<&Clients, Denial> {
        self.clients.get_or_init(|| Clients::new(&self.roots)).as_ref().map_err(Denial::clone)
    }

    /// The schemes under which the grant lists this host and port.
    pub fn listed_schemes<'a>(&'a self, host: &'a Host, port: u16) -> impl Iterator<Item = &'a str> {
        let patterns = self.access.listed.iter().map(|grant| &grant.origin);
        patterns
            .filter(move |listed| listed.origin().port() == port && listed.covers(host))
            .map(|listed| listed.origin().scheme())
    }

    /// Asks the warden, and only after its yes looks the name up.
    pub async fn admit(self: &Arc<Self>, origin: Origin) -> Result<Admitted, Refused> {
        self.blocking(move |context| {
            let admit = || {
                let pass = context.warden().admit(&origin)?;
                let route = context.upstream.route(&origin, pass.private)?;
                let meter = Meter::open(context.warden(), &origin)?;
                Ok(Admitted { origin: origin.clone(), opened: pass.opened, route, meter })
            };
            admit().map_err(|denial| context.refuse(&origin, &denial))
        })
        .await
    }

    /// Runs what may wait for a person or a name server.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, Refused> + Send + 'static,
    ) -> Result<T, Refused> {
        let context = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&context)).await;
        done.unwrap_or_else(|_| Err(Refused("the run has ended".into())))
    }

    pub fn refuse(&self, target: impl Display, denial: &Denial) -> Refused {
        self.refuse_to("connect to", target, denial)
    }

    pub fn refuse_to(&self, action: &str, target: impl Display, denial: &Denial) -> Refused {
        let target = target.to_string();
        // It is refused whether or not that can be recorded.
        let _ = self.warden().record(&Event { target: &target, stage: Stage::Refused(denial) });
        Refused((self.on_refusal)(action, &target, denial))
    }
}
