//! The `[servers.NAME]` tables. The doc comments of the table are the schema's descriptions.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::Policy;
use super::file::{duration, size};
use super::layer::Merge;
use super::provision::GrantTable;
use crate::diagnostic::{Diagnostic, Place};
use crate::server::{Front, Server, Started, server_name};

/// An MCP server behind `toprope mcp --name NAME`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServerTable {
    grant: GrantTable,
    /// The only tools that an agent sees. `*` matches anything.
    #[schemars(with = "Option<Vec<String>>")]
    tools: Option<Spanned<Vec<String>>>,
    /// Tools that you know to change nothing. They are allowed in every mode.
    #[schemars(with = "Option<Vec<String>>")]
    read_only: Option<Spanned<Vec<String>>>,
    /// How long a request may go without an answer or progress. The default is "5m".
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "Option<String>")]
    timeout: Option<Duration>,
    /// The largest result. The default is "8MiB".
    #[serde(deserialize_with = "size")]
    #[schemars(with = "Option<String>")]
    max_result: Option<u64>,
}

impl Merge<'_> {
    pub(super) fn server(&mut self, name: &Spanned<String>, table: ServerTable) -> Result<(), Diagnostic> {
        let place = self.place(name);
        let name = server_name(name.get_ref()).map_err(|why| place.error(why))?;
        let patterns = |list: &Spanned<Vec<String>>| -> Vec<_> {
            list.get_ref().iter().map(|pattern| pattern.trim().to_lowercase()).collect()
        };
        let provision = self.provision(table.grant)?;
        let exposed = table.tools.map(|list| (patterns(&list), self.place(&list)));
        let read_only = table.read_only.filter(|list| self.may_loosen(&self.place(list)));
        let server = self.policy.servers.entry(name).or_default();
        server.provision.add(&provision);
        server.exposed.extend(exposed);
        server.read_only.extend(read_only.iter().flat_map(patterns));
        server.timeout = server.timeout.into_iter().chain(table.timeout).min();
        server.max_result = server.max_result.into_iter().chain(table.max_result).min();
        server.places.push(place);
        Ok(())
    }
}

impl Policy {
    pub fn server(&self, name: &str) -> Option<&Server> {
        self.servers.get(name)
    }

    /// The server whose calls this policy judges, if it is a gateway's.
    pub fn fronted(&self) -> Option<&Started> {
        match &self.front {
            Some(Front::Server(started)) => Some(started),
            _ => None,
        }
    }

    /// Whether it is a gateway's, which records the outcome of each call that it passes on.
    pub fn is_gateways(&self) -> bool {
        matches!(self.front, Some(Front::Starting(_) | Front::Server(_)))
    }

    pub(super) fn write_tools(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, server) in &self.servers {
            let places: Vec<_> = server.places.iter().map(Place::to_string).collect();
            writeln!(f, "\n# Server {name}: {}", places.join(" and "))?;
        }
        self.typed_tools().try_for_each(|tool| writeln!(f, "\n# Tool {}: {}", tool.name, tool.place))
    }
}
