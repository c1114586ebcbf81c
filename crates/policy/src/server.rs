//! MCP servers: their names, what each is granted, and which of its tools an agent sees.

use std::path::PathBuf;
use std::time::Duration;

use crate::config::Provision;
use crate::decision::Scope;
use crate::diagnostic::Place;
use crate::rule::wildcard;

const SOURCE: &str = "the MCP server ";

/// What a gate is opened for, if not for an agent's own requests.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Front {
    /// To start the server of this name, or to connect to it.
    Starting(String),
    /// To judge calls of a server's tools.
    Server(Box<Started>),
    /// To be a server of this name itself. The program performs a file tool when it is run with `mcp file TOOL`.
    Own { name: String, program: PathBuf },
}

/// A server with the grant that it really has, whatever the policy has said since.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Started {
    pub name: String,
    /// It runs in a sandbox here, and not at a URL.
    pub is_local: bool,
    pub scope: Scope,
}

impl Started {
    /// Whether undo covers all that its tools can do.
    pub(crate) fn is_contained(&self) -> bool {
        let Scope { network, access, .. } = &self.scope;
        self.is_local && network.len() + access.host_ports.len() + access.sockets.len() + access.publish.len() == 0
    }
}

/// What all layers say of one server.
#[derive(Debug, Default)]
pub struct Server {
    pub(crate) provision: Provision,
    /// A tool is exposed only if each list has a pattern that matches it.
    pub(crate) exposed: Vec<(Vec<String>, Place)>,
    pub(crate) read_only: Vec<String>,
    pub(crate) places: Vec<Place>,
    pub timeout: Option<Duration>,
    pub max_result: Option<u64>,
}

fn lists(patterns: &[String], tool: &str) -> bool {
    patterns.iter().any(|pattern| wildcard::matches(pattern, tool))
}

impl Server {
    /// The `tools` list that leaves this tool out. Its name is in lower case.
    pub(crate) fn hides(&self, tool: &str) -> Option<&Place> {
        self.exposed.iter().find(|(patterns, _)| !lists(patterns, tool)).map(|(_, place)| place)
    }

    pub(crate) fn only_reads(&self, tool: &str) -> bool {
        lists(&self.read_only, tool)
    }
}

/// Checks a server's name, and gives it in lower case.
pub fn server_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim().to_ascii_lowercase();
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if !is_plain || name.is_empty() || name.len() > 64 || name.contains("__") || name.ends_with('_') {
        return Err("a server's name has up to 64 letters, digits, `-` and single `_`, and does not end with `_`");
    }
    Ok(name)
}

/// A name as hosts spell it in the names of tools.
pub fn spelt(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// The name by which rules know a server's tool.
pub fn tool_name(server: &str, tool: &str) -> String {
    format!("mcp__{server}__{tool}")
}

/// The server and the tool in such a name.
pub fn split(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix("mcp__")?.split_once("__")
}

/// A server as the source of untrusted content.
pub fn source(server: &str) -> String {
    format!("{SOURCE}{server}")
}

/// The server, if `source` is one server and nothing else.
pub fn sole_source(source: &str) -> Option<&str> {
    source.strip_prefix(SOURCE).filter(|name| !name.contains(' '))
}
