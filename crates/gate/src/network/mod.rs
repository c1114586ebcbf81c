//! Turns a grant's origins and secrets into what one run needs: the proxy's warden, and the command's variables.

mod ask;
mod bridge;
mod indexes;
mod signer;
mod ssh;
mod warden;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use toprope_policy::access::SecretGrant;
use toprope_policy::file::Preset;
use toprope_policy::grant::{Grant, PathGrant, Rights};
use toprope_policy::origin::OriginGrant;

use self::ask::Asker;
use self::bridge::Bridge;
use self::indexes::Indexes;
use self::signer::Signer;
use self::warden::Warden;
use crate::{Authorized, Error, Execution, Gate, Launch};

impl Gate {
    /// The origins that the `packages` preset opens, if it is on. This may run the user's package managers.
    pub fn package_indexes(&self) -> Option<Vec<String>> {
        let indexes = || Indexes::new(self.policy.dirs().clone(), self.machine.search_path.clone());
        self.policy.has_preset(Preset::Packages).then(|| indexes().all().to_vec())
    }
}

/// All that a run gets from beyond its jail.
pub(crate) struct Supply<'a> {
    pub grant: Cow<'a, Grant>,
    /// The caller's environment, with placeholders and without the sources of secrets.
    pub env: BTreeMap<OsString, OsString>,
    /// Real values that the command holds, and that its output must not show.
    pub concealed: Vec<String>,
    pub access: Option<toprope_egress::Access>,
    warden: Option<Arc<Warden>>,
}

impl<'a> Supply<'a> {
    /// Fails, before anything has run, if a secret has no value.
    pub fn prepare(
        gate: &Gate,
        authorized: &'a Authorized,
        launch: &Launch,
        execution: &Execution,
    ) -> Result<Self, Error> {
        let (grant, env) = (Cow::Borrowed(&authorized.grant), std::env::vars_os().collect());
        let mut supply = Self { grant, env, concealed: Vec::new(), access: None, warden: None };
        for variable in gate.policy.secrets().chain(&authorized.grant.access.secrets).flat_map(SecretGrant::variables) {
            supply.env.remove(OsStr::new(variable));
        }
        if execution.dry_run {
            let grant = supply.grant.to_mut();
            (grant.network, grant.access) = Default::default();
            return Ok(supply);
        }
        let Grant { network, access, dirs, .. } = &authorized.grant;
        let mut secrets = Vec::new();
        for secret in &access.secrets {
            secrets.extend(gate.resolve_secret(secret)?);
        }
        for secret in &secrets {
            let is_handed = secret.grant.program.is_some();
            supply.concealed.extend(is_handed.then(|| secret.value.clone()));
            if let Some(name) = &secret.grant.env {
                supply.set(name, if is_handed { &secret.value } else { &secret.placeholder });
            }
        }
        if !access.is_online() && access.signer.is_none() {
            return Ok(supply);
        }

        let programs = &gate.machine.search_path;
        let signer = access.signer.as_ref().map(|identity| Signer::new(gate, identity, authorized.mode)).transpose()?;
        if let Some(Signer { dir, .. }) = &signer {
            supply.grant.to_mut().paths.push(PathGrant { path: dir.clone(), rights: Rights::READ, named: false });
        }
        let bridge = Bridge::open(ssh::Ssh::for_grant(&authorized.grant, programs), signer)?;
        for (name, value) in bridge.iter().flat_map(Bridge::variables) {
            supply.set(name, &value);
        }
        let host_ports = access.host_ports.iter().copied().chain(bridge.as_ref().map(|bridge| bridge.port)).collect();
        let warden = Arc::new_cyclic(|own| Warden {
            own: own.clone(),
            listed: network.clone(),
            access: access.clone(),
            secrets,
            indexes: Indexes::new(dirs.clone(), programs.clone()),
            // An agent draws on its terminal, and may type there too.
            asker: Asker::new(authorized, gate.lodging(), launch, execution.foreground && gate.agent().is_none()),
            bridge,
            log: authorized.log.clone(),
            call: authorized.call.clone(),
            reached: Default::default(),
            problems: Default::default(),
        });
        // The proxy must know that a port with rules speaks HTTP, or a silent client would get a tunnel there.
        let ruled = access.http.iter().map(|rule| OriginGrant { origin: rule.origin.clone(), private: false });
        supply.access = Some(toprope_egress::Access {
            listed: network.iter().cloned().chain(ruled).collect(),
            opens_tls: access.inspects(),
            host_ports,
            sockets: access.sockets.clone(),
            publish: access.publish.clone(),
            warden: warden.clone(),
        });
        supply.warden = Some(warden);
        Ok(supply)
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.env.insert(name.into(), value.into());
        self.grant.to_mut().env.push(name.to_owned());
    }

    /// The run's connections so far.
    pub fn connections(&self) -> Vec<String> {
        self.warden.as_deref().map(Warden::connections).unwrap_or_default()
    }

    /// Ends the run's network. Returns its connections, which no undo takes back, and what else the user must hear.
    pub fn finish(&self) -> (Vec<String>, Vec<String>) {
        self.warden.as_deref().map(Warden::finish).unwrap_or_default()
    }
}
