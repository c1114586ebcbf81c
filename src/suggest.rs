//! `toprope policy suggest`: turns what is asked again and again into a patch for the project's policy.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use serde::Deserialize;
use serde_json::json;
use toml_edit::{Array, DocumentMut};
use toprope_audit::{Permission, Record};
use toprope_gate::policy::permit::{Operation, Permit};
use toprope_gate::trust::PROJECT_FILE;
use toprope_gate::{Gate, Request};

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

    /// Returns whether it was missing.
    fn add_to(&self, policy: &mut DocumentMut) -> bool {
        let table = policy.entry(self.table).or_insert(toml_edit::table()).as_table_like_mut();
        let list =
            table.and_then(|table| table.entry(self.key).or_insert(toml_edit::value(Array::new())).as_array_mut());
        let list = list.filter(|list| list.iter().all(|entry| entry.as_str() != Some(&self.value)));
        list.map(|list| list.push(&self.value)).is_some()
    }
}

#[derive(Default)]
struct Tally {
    approved: usize,
    /// The id under which each unanswered ask waited.
    waited: Vec<String>,
    declined: bool,
}

/// What was asked in this workspace, less what a person turned down.
fn tallies(workspace: &Path) -> Result<BTreeMap<Addition, Tally>, Failure> {
    let log = crate::audit::open()?;
    let mut tallies = BTreeMap::<_, Tally>::new();
    let mut scan = log.scan(0, r#""permits":"#)?;
    while let Some(stored) = scan.read()? {
        let Record::Permission(Permission { extra, .. }) = stored.record else { continue };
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
                (Some(_), _) => tally.approved += 1,
                (_, Some(id)) => tally.waited.push(id.to_owned()),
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
    tallies.retain(|_, tally| !tally.declined && !tally.waited.iter().any(|id| denied.contains(id)));
    Ok(tallies)
}

pub fn main(gate: &Gate) -> Result<(), Failure> {
    let old = gate.project_policy().unwrap_or_default();
    let body = old.trim_start_matches('\u{feff}');
    let mut policy: DocumentMut = body.parse().map_err(|error| Failure::Invalid(format!("{PROJECT_FILE}: {error}")))?;
    let mut is_changed = false;
    for (addition, Tally { approved, waited, .. }) in tallies(gate.policy().workspace())? {
        if approved.max(waited.len()) >= REPEATED && addition.is_open(gate) && addition.add_to(&mut policy) {
            let Addition { table, key, value, .. } = addition;
            say(format_args!("{table}.{key} {value}: approved {approved} times, left waiting {} times", waited.len()));
            is_changed = true;
        }
    }
    if !is_changed {
        say("nothing to suggest");
        return Ok(());
    }
    let ending = if old.contains("\r\n") { "\r\n" } else { "\n" };
    let lines: String = policy.to_string().lines().flat_map(|line| [line, ending]).collect();
    let new = old[..old.len() - body.len()].to_owned() + &lines;
    let from = gate.project_policy().map_or("/dev/null".into(), |_| format!("a/{PROJECT_FILE}"));
    let diff = similar::TextDiff::from_lines(old, new.as_str());
    let patch = diff.unified_diff().header(&from, &format!("b/{PROJECT_FILE}")).to_string();
    // A patch that is saved must keep the file's own bytes.
    if io::stdout().is_terminal() {
        patch.lines().try_for_each(print)
    } else {
        io::stdout().write_all(patch.as_bytes())
    }?;
    say("to accept, pass this patch to `git apply` at the workspace root, then run `toprope trust`");
    Ok(())
}
