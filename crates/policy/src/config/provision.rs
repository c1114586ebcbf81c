//! The `grant` of a server or a typed tool. The doc comments of the table are the schema's descriptions.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::file::Entries;
use super::layer::Merge;
use super::secret_name;
use crate::diagnostic::Diagnostic;
use crate::grant::{PathGrant, Rights};
use crate::origin::OriginPattern;

/// All that it may do besides reading the workspace.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GrantTable {
    #[schemars(with = "Vec<String>")]
    read: Entries,
    /// Paths that it may read, change and delete. "." is the workspace.
    #[schemars(with = "Vec<String>")]
    write: Entries,
    /// Bare origins.
    #[schemars(with = "Vec<String>")]
    network: Entries,
    /// Ports on the host's loopback.
    #[schemars(with = "Vec<NonZeroU16>")]
    host_ports: Vec<Spanned<NonZeroU16>>,
    /// Names from [secrets]. Each opens its own origins.
    #[schemars(with = "Vec<String>")]
    secrets: Entries,
    /// Variables to pass in. A final `*` matches any ending.
    #[schemars(with = "Vec<String>")]
    env: Entries,
}

/// The entries of a `grant` that count.
#[derive(Debug, Clone, Default)]
pub(crate) struct Provision {
    pub paths: Vec<PathGrant>,
    pub origins: Vec<OriginPattern>,
    pub host_ports: Vec<u16>,
    pub secrets: Vec<String>,
    pub env: Vec<String>,
}

impl Provision {
    pub fn add(&mut self, other: &Self) {
        self.paths.extend_from_slice(&other.paths);
        self.origins.extend_from_slice(&other.origins);
        self.host_ports.extend_from_slice(&other.host_ports);
        self.secrets.extend_from_slice(&other.secrets);
        self.env.extend_from_slice(&other.env);
    }

    /// Whether it leads anywhere that undo does not.
    pub fn reaches_out(&self) -> bool {
        self.origins.len() + self.host_ports.len() + self.secrets.len() > 0
    }

    pub fn writes(&self) -> bool {
        self.paths.iter().any(|path| path.rights.intersects(Rights::CHANGE))
    }
}

impl Merge<'_> {
    pub(super) fn provision(&mut self, table: GrantTable) -> Result<Provision, Diagnostic> {
        let mut provision = Provision::default();
        for (rights, entries) in [(Rights::READ, &table.read), (Rights::all(), &table.write)] {
            for entry in entries {
                // Protected files and ask rules hold beneath it, and for it.
                provision.paths.extend(self.granted(entry, rights)?.map(|path| PathGrant { named: false, ..path }));
            }
        }
        for entry in &table.network {
            let origin = self.origin(entry)?;
            provision.origins.extend(self.may_open_network(&self.place(entry)).then_some(origin));
        }
        provision.host_ports = self.ports(table.host_ports).into_iter().map(|port| port.value).collect();
        type Check = fn(&str) -> Result<String, &'static str>;
        for (entries, check, names) in [
            (&table.secrets, secret_name as Check, &mut provision.secrets),
            (&table.env, crate::variable_name, &mut provision.env),
        ] {
            for entry in entries {
                let place = self.place(entry);
                let name = check(entry.get_ref().trim()).map_err(|why| place.error(why))?;
                names.extend(self.may_loosen(&place).then_some(name));
            }
        }
        Ok(provision)
    }
}
