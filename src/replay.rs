//! `toprope policy test --replay`: what a policy would have changed of the decisions in an audit log.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Deserialize;
use serde_json::json;
use toprope_audit::{Permission, Record};
use toprope_gate::policy::tool::Tool;
use toprope_gate::{Decision, Gate, Mode, Options, Request, Verdict};
use toprope_secrets::REDACTED;

use crate::output::{Failure, Outcome, print};

/// A decision that the policy made by itself, when a request arrived.
#[derive(Deserialize)]
struct Past {
    request: String,
    verdict: Verdict,
    rule: String,
    workspace: PathBuf,
    cwd: PathBuf,
    actor: Option<String>,
}

impl Past {
    /// `None` if the log has too little of it. `here` stands in for a workspace that this machine lacks.
    fn request(&self, tool: &str, here: Option<&Path>) -> Option<Request> {
        let is_whole = !self.request.contains(REDACTED) && !self.request.ends_with(" more bytes)");
        let moved = |text: &str| match here.zip(self.workspace.to_str()) {
            Some((here, there)) => text.replace(there, &here.to_string_lossy()),
            None => text.to_owned(),
        };
        let text = is_whole.then(|| moved(&self.request))?;
        let rest = text.strip_prefix(tool).and_then(|rest| rest.strip_prefix(' '));
        let mut fields = match (tool, Tool::named(tool)) {
            ("bash", _) => json!({"capability": "process.run", "command": text}),
            ("net.request", _) => json!({"capability": tool, "network": rest?.split(' ').collect::<Vec<_>>()}),
            _ if tool.starts_with("fs.") => json!({"capability": tool, "paths": shlex::split(rest?)?}),
            (_, known) => {
                let whole = serde_json::from_str(rest?).ok().filter(serde_json::Value::is_object);
                let input = whole.or_else(|| Some(json!({*known?.keys().first()?: rest?})))?;
                json!({"capability": "tool.call", "tool": tool, "input": input})
            }
        };
        (fields["cwd"], fields["actor"]) = (json!(moved(self.cwd.to_str()?)), json!(self.actor));
        Request::from_json(&fields.to_string()).ok()
    }

    /// A replay has neither the grants that people made nor what the session had read. Those would hold again.
    fn differs_from(&self, now: &Decision) -> bool {
        let is_granted = self.rule.starts_with("grant:") && now.approvals.iter().all(|asked| asked.remember.is_some());
        match now.verdict {
            verdict if verdict == self.verdict => false,
            Verdict::Ask => !is_granted,
            Verdict::Allow => self.rule != "influence" || now.rule == "authorize",
            Verdict::Deny => true,
        }
    }
}

struct Replay {
    options: Options,
    here: PathBuf,
    /// By workspace, and whether the agent was in plan mode.
    gates: BTreeMap<(PathBuf, bool), Gate>,
    /// How often each request would go from one verdict to another, and why.
    changes: BTreeMap<(Verdict, Verdict, String), (usize, String)>,
    same: usize,
    skipped: usize,
}

impl Replay {
    fn add(&mut self, record: Record) -> Result<(), Failure> {
        let Record::Permission(Permission { call, mode, extra, .. }) = record else { return Ok(()) };
        // Neither is a decision of its own: one awaits its answer, and the other goes on from an earlier one.
        if extra.contains_key("waiting") || extra.get("rule").is_some_and(|rule| rule == "session") {
            return Ok(());
        }
        let Ok(past) = Past::deserialize(serde_json::Value::from(extra)) else { return Ok(()) };
        let stand_in = (!past.workspace.is_dir()).then_some(self.here.as_path());
        let Some(request) = past.request(&call.tool_name, stand_in) else {
            self.skipped += 1;
            return Ok(());
        };
        let gate = match self.gates.entry((stand_in.unwrap_or(&past.workspace).to_owned(), mode == "plan")) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(free) => {
                let mut options = Options { workspace: Some(free.key().0.clone()), ..self.options.clone() };
                options.overrides.mode = options.overrides.mode.or(free.key().1.then_some(Mode::Plan));
                free.insert(Gate::open(options)?)
            }
        };
        let now = gate.decide_afresh(&request);
        if past.differs_from(&now) {
            self.changes.entry((now.verdict, past.verdict, past.request)).or_insert((0, now.reason)).0 += 1;
        } else {
            self.same += 1;
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path) -> Result<(), Failure> {
        let file = File::open(path).map_err(|error| Failure::unreadable(path, error))?;
        for (line, number) in BufReader::new(file).lines().zip(1..) {
            let line = line.map_err(|error| Failure::unreadable(path, error))?;
            let line = line.trim_start_matches('\u{feff}').trim();
            if !line.is_empty() {
                let foreign = |_| {
                    Failure::unreadable(
                        path,
                        format!("line {number} is no audit record; save the output of `toprope log --json`"),
                    )
                };
                self.add(serde_json::from_str(line).map_err(foreign)?)?;
            }
        }
        Ok(())
    }
}

/// `file` is a log from elsewhere, in place of the user's own.
pub fn main(gate: &Gate, options: Options, file: Option<&Path>) -> Outcome {
    let (here, gates, changes) = (gate.policy().workspace().to_owned(), BTreeMap::new(), BTreeMap::new());
    let mut replay = Replay { options, here, gates, changes, same: 0, skipped: 0 };
    if let Some(path) = file {
        replay.add_file(path)?;
    } else {
        let mut scan = crate::audit::open()?.scan(0, r#""policyHash":"#)?;
        while let Some(stored) = scan.read()? {
            replay.add(stored.record)?;
        }
        replay.skipped += scan.damaged as usize;
    }
    let Replay { changes, same, skipped, .. } = replay;
    let (mut stricter, mut looser) = (0, 0);
    for ((now, was, request), (count, reason)) in changes.iter().rev() {
        *(if now > was { &mut stricter } else { &mut looser }) += count;
        print(format_args!("{was} -> {now}  {count}x  {request}"))?;
        print(format_args!("    {reason}"))?;
    }
    let skipped =
        if skipped > 0 { format!("; {skipped} not replayed, as the log has only part of them") } else { String::new() };
    print(format_args!("{same} unchanged, {stricter} stricter, {looser} looser{skipped}"))?;
    Ok(ExitCode::SUCCESS)
}
