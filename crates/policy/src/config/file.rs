//! `policy.toml` and `toprope.toml`, as written. The doc comments are the schema's descriptions.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use toml::Spanned;

use super::Forbidden;
use super::boundary::BoundaryTable;
use super::git::{AuthorizeTable, GitTable};
use super::host_command::HostCommandTable;
use super::network::HttpTable;
use super::reveal::RevealTable;
use super::secret::SecretTable;
use super::server::ServerTable;
use super::skills::SkillsTable;
use super::trust::TrustTable;
use super::typed::ToolTable;
use super::undo::{ContractTable, JournalTable};
use crate::access::Reach;
use crate::grant::Limits;
use crate::{Mode, Verdict};

pub type Entries = Vec<Spanned<String>>;

/// A toprope policy.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyFile {
    /// The version of this format: 1.
    #[schemars(with = "Option<u32>")]
    pub version: Option<Spanned<u32>>,
    #[schemars(with = "Option<Mode>")]
    pub mode: Option<Spanned<Mode>>,
    /// What no lower layer or option may use. Only for the managed policy.
    #[schemars(with = "Vec<Forbidden>")]
    pub forbid: Vec<Spanned<Forbidden>>,
    /// Named bundles of network access.
    #[schemars(with = "Vec<Preset>")]
    pub presets: Vec<Spanned<Preset>>,
    pub rules: Rules,
    /// Rules for the actors whose name matches the key, in which `*` matches anything.
    pub actors: BTreeMap<String, Rules>,
    pub filesystem: Filesystem,
    pub network: Network,
    /// Rules on the requests to an origin.
    pub http: Vec<HttpTable>,
    pub trust: TrustTable,
    pub git: GitTable,
    pub authorize: Vec<AuthorizeTable>,
    #[schemars(with = "BTreeMap<String, HostCommandTable>")]
    pub host_commands: BTreeMap<Spanned<String>, HostCommandTable>,
    pub reveal: Vec<RevealTable>,
    pub environment: Environment,
    pub limits: LimitsTable,
    pub boundary: BoundaryTable,
    pub skills: SkillsTable,
    pub plan: Plan,
    #[schemars(with = "Option<JournalTable>")]
    pub journal: Option<Spanned<JournalTable>>,
    /// Contracts for `run --verify NAME` and `toprope verify NAME`.
    #[schemars(with = "BTreeMap<String, ContractTable>")]
    pub verify: BTreeMap<Spanned<String>, ContractTable>,
    #[schemars(with = "BTreeMap<String, SecretTable>")]
    pub secrets: BTreeMap<Spanned<String>, SecretTable>,
    #[schemars(with = "BTreeMap<String, ServerTable>")]
    pub servers: BTreeMap<Spanned<String>, ServerTable>,
    #[schemars(with = "BTreeMap<String, ToolTable>")]
    pub tools: BTreeMap<Spanned<String>, ToolTable>,
    /// Requests with the verdict that each must get. `toprope policy test` checks them.
    #[schemars(with = "Vec<Example>")]
    pub examples: Vec<Spanned<Example>>,
}

/// A named bundle of network access.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    /// Reading from GitHub with the user's login. Changes are asked.
    Github,
    /// Downloads from package registries.
    Packages,
}

/// Rules such as `Bash(npm test:*)`, `bash:git log*` or `Read(./private/**)`. Deny beats ask, and ask beats allow.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    #[schemars(with = "Vec<String>")]
    pub allow: Entries,
    #[schemars(with = "Vec<String>")]
    pub ask: Entries,
    #[schemars(with = "Vec<String>")]
    pub deny: Entries,
}

/// What happens to something that the policy does not list.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Unlisted {
    #[default]
    Ask,
    Deny,
}

/// Paths beyond the workspace, and files in it that need an approval.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Filesystem {
    #[schemars(with = "Vec<String>")]
    pub read: Entries,
    /// New files may be made here. Existing ones stay as they are.
    #[schemars(with = "Vec<String>")]
    pub create: Entries,
    #[schemars(with = "Vec<String>")]
    pub append: Entries,
    /// Reading, creating, appending and overwriting, but not deleting.
    #[schemars(with = "Vec<String>")]
    pub write: Entries,
    #[schemars(with = "Vec<String>")]
    pub delete: Entries,
    /// Patterns of files that may be read, and changed only by an approval.
    #[schemars(with = "Vec<String>")]
    pub protect: Entries,
    /// Paths beyond every grant.
    #[schemars(with = "Option<Unlisted>")]
    pub outside: Option<Spanned<Unlisted>>,
}

/// Where actions may connect.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// The default is "none", or "allowlist" once something is listed.
    #[schemars(with = "Option<Reach>")]
    pub policy: Option<Spanned<Reach>>,
    /// Bare origins, such as `https://example.test:8443` or `https://*.example.test`.
    #[schemars(with = "Vec<String>")]
    pub allow: Entries,
    /// Allowed origins that may resolve to a private or loopback address.
    #[schemars(with = "Vec<String>")]
    pub private: Entries,
    #[schemars(with = "Option<Unlisted>")]
    pub unlisted: Option<Spanned<Unlisted>>,
    /// Ports on the host's loopback.
    #[schemars(with = "Vec<NonZeroU16>")]
    pub host_ports: Vec<Spanned<NonZeroU16>>,
    /// Unix sockets of the host.
    #[schemars(with = "Vec<String>")]
    pub sockets: Entries,
    /// Ports of the sandbox to offer on the host's loopback.
    #[schemars(with = "Vec<NonZeroU16>")]
    pub publish: Vec<Spanned<NonZeroU16>>,
}

/// The environment inside the sandbox.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Environment {
    /// Variables to pass besides the built-in ones. A final `*` matches any ending.
    #[schemars(with = "Vec<String>")]
    pub pass: Entries,
}

/// Bounds on each run. The tightest of all layers holds.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LimitsTable {
    /// Wall-clock time, such as "10m".
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "Option<String>")]
    timeout: Option<Duration>,
    /// A size, such as "2GiB".
    #[serde(deserialize_with = "size")]
    #[schemars(with = "Option<String>")]
    memory: Option<u64>,
    processes: Option<NonZeroU32>,
    cpus: Option<NonZeroU32>,
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "Option<String>")]
    cpu_time: Option<Duration>,
    #[serde(deserialize_with = "size")]
    #[schemars(with = "Option<String>")]
    file_size: Option<u64>,
    #[serde(deserialize_with = "size")]
    #[schemars(with = "Option<String>")]
    output: Option<u64>,
    /// How long a session lasts once no command runs in it. The default is "30m".
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "Option<String>")]
    idle: Option<Duration>,
}

impl From<LimitsTable> for Limits {
    fn from(LimitsTable { timeout, memory, processes, cpus, cpu_time, file_size, output, idle }: LimitsTable) -> Self {
        Self { timeout, memory, processes, cpus, cpu_time, file_size, output, idle }
    }
}

pub(super) fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    crate::grant::parse_duration(&String::deserialize(input)?).map(Some).map_err(de::Error::custom)
}

pub(super) fn size<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    crate::grant::parse_size(&String::deserialize(input)?).map(Some).map_err(de::Error::custom)
}

/// Plan mode.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Plan {
    /// Where `.md` files may be written. The default is `.toprope/plans`.
    #[schemars(with = "Option<String>")]
    pub directory: Option<Spanned<String>>,
}

/// A shell line or a request, with the verdict that it must get.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Example {
    pub command: Option<String>,
    pub request: Option<serde_json::Map<String, serde_json::Value>>,
    pub expect: Verdict,
}
