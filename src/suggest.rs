//! `toprope policy suggest`: turns what is asked or refused again and again into a patch for the project's policy.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::env;
use std::ffi::OsStr;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use serde::Deserialize;
use serde_json::json;
use toml_edit::{Array, DocumentMut};
use toprope_audit::{Call, Connection, Log, Permission, Record, Tool};
use toprope_gate::journal::hunks;
use toprope_gate::policy::origin::Address;
use toprope_gate::policy::permit::{Operation, Permit};
use toprope_gate::policy::server;
use toprope_gate::trust::PROJECT_FILE;
use toprope_gate::{Gate, Request};

use crate::hosts::saved::Toml;
use crate::output::{Failure, print, say};

/// How often counts as again and again.
const REPEATED: usize = 2;

/// One entry of one list of a policy.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Addition {
    table: &'static str,
    key: &'static str,
    value: String,
    /// A request that it would allow, as JSON.
    example: String,
}

impl Addition {
    fn of(Permit { operation, target }: Permit, request: &str) -> Option<Self> {
        let file = |key| ("filesystem", key, target.clone(), json!({"capability": operation, "paths": [target]}));
        let (table, key, value, example) = match operation {
            Operation::Run => {
                // Unlike a grant, a rule would also allow the consequences of other arguments.
                let is_plain = request.chars().all(|c| c.is_ascii_alphanumeric() || " -_./=:@,+".contains(c));
                let command = match target.strip_suffix(":*") {
                    Some(task) => (is_plain && request.starts_with(task)).then_some(request)?,
                    None => &target,
                };
                ("rules", "allow", format!("Bash({command})"), json!({"capability": operation, "command": command}))
            }
            Operation::Read => file("read"),
            Operation::Create => file("create"),
            Operation::Append => file("append"),
            Operation::Write => file("write"),
            Operation::Delete => file("delete"),
            Operation::Connect => {
                ("network", "allow", target.clone(), json!({"capability": operation, "network": [target]}))
            }
            Operation::Tool if !is_one_tool(&target) => return None,
            Operation::Tool => {
                ("rules", "allow", target.clone(), json!({"capability": operation, "tool": target, "input": {}}))
            }
            Operation::Credential => return None,
        };
        (!value.contains('*')).then(|| Self { table, key, value, example: example.to_string() })
    }

    /// Whether the policy as it is now asks about this, and would let a person allow it for good.
    fn is_open(&self, gate: &Gate) -> bool {
        let approvals = Request::from_json(&self.example).map(|request| gate.decide_afresh(&request).approvals);
        approvals.is_ok_and(|asked| !asked.is_empty() && asked.iter().all(|approval| approval.remember.is_some()))
    }

    /// An agent can cause refusals at will, so those alone must not win it a place where programs find code or settings.
    fn needs_a_persons_yes(&self) -> bool {
        let path = Path::new(&self.value);
        let is_loaded = |name: &OsStr| name.as_encoded_bytes().starts_with(b".") || name == "bin";
        let is_searched = |dir: &Path| env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|own| own == dir);
        let is_users = |dir: &Path| rustix::fs::access(dir, rustix::fs::Access::WRITE_OK).is_ok();
        self.table == "filesystem"
            && (path.iter().any(is_loaded)
                || (self.key != "read" && path.parent().is_none_or(|dir| is_searched(dir) || !is_users(dir))))
    }

    /// Returns whether it was missing.
    fn add_to(&self, policy: &mut DocumentMut) -> bool {
        let table = policy.entry(self.table).or_insert(toml_edit::table()).as_table_like_mut();
        let list =
            table.and_then(|table| table.entry(self.key).or_insert(toml_edit::value(Array::new())).as_array_mut());
        let list = list.filter(|list| list.iter().all(|entry| entry.as_str() != Some(&self.value)));
        list.map(|list| list.push(&self.value)).is_some()
    }
}

/// The caller chooses a tool's name, and as a rule `read(/)` or `mcp__db` would allow far more than that tool.
fn is_one_tool(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        && (!name.starts_with("mcp__") || server::split(name).is_some_and(|(_, tool)| !tool.is_empty()))
}

#[derive(Default)]
struct Tally {
    approved: usize,
    /// The id under which each unanswered ask waited.
    waited: Vec<String>,
    /// The runs in which the jail or the proxy refused it.
    refused: usize,
    declined: bool,
}

/// What was asked in this workspace, less what a person turned down.
fn tallies(workspace: &Path) -> Result<BTreeMap<Addition, Tally>, Failure> {
    let log = crate::audit::open()?;
    let mut tallies = BTreeMap::<_, Tally>::new();
    let mut scan = log.scan(0, r#""permits":"#)?;
    while let Some(stored) = scan.read()? {
        let Record::Permission(Permission { call, decision, extra, .. }) = stored.record else { continue };
        let text = |key| extra.get(key).and_then(|value| value.as_str());
        let is_here = match text("workspace") {
            Some(named) => Path::new(named) == workspace,
            None => text("cwd").is_some_and(|cwd| Path::new(cwd).starts_with(workspace)),
        };
        let permits = extra.get("permits").filter(|_| is_here).and_then(|list| Vec::<Permit>::deserialize(list).ok());
        for permit in permits.into_iter().flatten().collect::<HashSet<_>>() {
            let Some(addition) = Addition::of(permit, text("request").unwrap_or_default()) else { continue };
            let tally = tallies.entry(addition).or_default();
            match (text("approver"), text("approvalId")) {
                _ if call.tool_name == "toprope.deny" => tally.declined = true,
                (Some(_), _) => tally.approved += 1,
                (_, Some(id)) => tally.waited.push(id.to_owned()),
                // The agent put it to a person, whose yes is a record of its own.
                _ if decision == "ask" => {}
                _ => tally.declined = true,
            }
        }
    }
    let (mut scan, mut denied) = (log.scan(0, r#""toolName":"toprope.deny""#)?, HashSet::new());
    while let Some(stored) = scan.read()? {
        if let Record::Permission(Permission { reason, .. }) = stored.record {
            denied.extend(reason.strip_prefix("denied ").and_then(|rest| Some(rest.split_once(':')?.0.to_owned())));
        }
    }
    for (permit, is_declined) in refusals(&log, workspace)? {
        let Some(addition) = Addition::of(permit, "") else { continue };
        let tally = tallies.entry(addition).or_default();
        tally.refused += 1;
        tally.declined |= is_declined;
    }
    tallies.retain(|_, tally| !tally.declined && !tally.waited.iter().any(|id| denied.contains(id)));
    Ok(tallies)
}

/// What would have let runs in this workspace past the jail or the proxy, once a run, and whether a person said no.
fn refusals(log: &Log, workspace: &Path) -> Result<Vec<(Permit, bool)>, Failure> {
    let mut met = HashMap::<Call, Vec<(Permit, bool)>>::new();
    let mut scan = log.scan(0, r#""refusals":"#)?;
    while let Some(stored) = scan.read()? {
        let Record::Tool(Tool { call, extra, .. }) = stored.record else { continue };
        // A dry run has no network, whatever the policy allows.
        let listed = extra.get("refusals").filter(|_| !extra.contains_key("dryRun")).and_then(|list| list.as_array());
        let permits: HashSet<_> = listed.into_iter().flatten().filter_map(lifted_by).collect();
        met.entry(call).or_default().extend(permits.into_iter().map(|permit| (permit, false)));
    }
    let mut scan = log.scan(0, "denied at the prompt")?;
    while let Some(stored) = scan.read()? {
        if let Record::Connection(Connection { call, origin, .. }) = stored.record {
            met.entry(call).or_default().push((Permit { operation: Operation::Connect, target: origin }, true));
        }
    }
    let mut here = Vec::new();
    let mut scan = log.scan(0, &format!(r#""workspace":{}"#, json!(workspace.to_string_lossy())))?;
    while !met.is_empty()
        && let Some(stored) = scan.read()?
    {
        here.extend(stored.record.call().and_then(|call| met.remove(call)).into_iter().flatten());
    }
    Ok(here)
}

/// Only refusals for want of a grant count: never those of a protected file, a secret, a rule or a hard boundary.
fn lifted_by(refusal: &serde_json::Value) -> Option<Permit> {
    let operation = match (refusal["rule"].as_str()?, refusal["action"].as_str()?) {
        ("network.unlisted" | "jail.network", "connect to") => Operation::Connect,
        ("jail.outside" | "jail.rights", "show") => Operation::Read,
        ("jail.outside" | "jail.rights", "create") => Operation::Create,
        ("jail.outside" | "jail.rights", "append") => Operation::Append,
        ("jail.outside" | "jail.rights", "write") => Operation::Write,
        ("jail.outside" | "jail.rights", "delete") => Operation::Delete,
        _ => return None,
    };
    let target = refusal["target"].as_str()?.to_owned();
    let is_sound = match operation {
        Operation::Connect => Address::parse(&target).is_ok_and(|address| !address.origin.is_loopback()),
        // A directory would stand for all that is beneath it.
        _ => target.starts_with('/') && !Path::new(&target).is_dir(),
    };
    is_sound.then_some(Permit { operation, target })
}

pub fn main(gate: &Gate) -> Result<(), Failure> {
    let old = gate.project_policy().unwrap_or_default();
    let mut policy = Toml::parse(old).map_err(|why| Failure::unreadable(PROJECT_FILE.as_ref(), why))?;
    let mut is_changed = false;
    for (addition, Tally { approved, waited, refused, .. }) in tallies(gate.policy().workspace())? {
        let unanswered = if addition.needs_a_persons_yes() { 0 } else { waited.len() + refused };
        if approved.max(unanswered) >= REPEATED && addition.is_open(gate) && addition.add_to(&mut policy.document) {
            let Addition { table, key, value, .. } = addition;
            say(format_args!(
                "{table}.{key} {value}: approved {approved} times, left waiting {} times, refused in {refused} runs",
                waited.len()
            ));
            is_changed = true;
        }
    }
    if !is_changed {
        say("nothing to suggest");
        return Ok(());
    }

    let from = gate.project_policy().map_or("/dev/null".into(), |_| format!("a/{PROJECT_FILE}"));
    let patch = format!("--- {from}\n+++ b/{PROJECT_FILE}\n{}", hunks(old, &policy.to_string(), 3));
    // A patch that is saved must keep the file's own bytes.
    if io::stdout().is_terminal() {
        patch.lines().try_for_each(print)
    } else {
        io::stdout().write_all(patch.as_bytes())
    }?;
    say("to accept, pass this patch to `git apply` at the workspace root, then run `toprope trust`");
    Ok(())
}
