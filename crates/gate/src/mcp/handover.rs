//! A call that both a host's hook and a gateway see is the gateway's to ask about, under the hook's ids.
//!
//! A gateway holds a lock on a file that is named for its server and for the process that started it. A hook of that
//! same process appends a note there. A note says whose call it is, and allows nothing.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toprope_policy::request::Ids;
use toprope_policy::{Action, Decision, Request, Verdict, server};

use crate::files::{is_locked, private_dir};
use crate::ids::{fresh_id, short_digest};
use crate::{Error, Gate};

/// In the state directory. Its last part is the version of the notes.
const PLACE: &str = "mcp/live/1";
/// Starts the id of a session that toprope made up.
pub(crate) const UNNAMED: &str = "mcp-client-";
/// Notes of calls that never came are dropped past this many.
const MOST_NOTES: usize = 256;

#[derive(Serialize, Deserialize)]
struct Note {
    /// A digest of the tool and its input.
    what: String,
    actor: Option<String>,
    session: Option<String>,
    turn: Option<String>,
    call: Option<String>,
}

fn what(tool: &str, input: &Value) -> String {
    short_digest(format!("{} {input}", server::spelt(tool).to_lowercase()), 16)
}

/// The nearest ancestor that is no shell, by its id and its start. With no /proc, the hook asks for itself.
fn host() -> Option<String> {
    let mut pid = std::os::unix::process::parent_id().to_string();
    loop {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let field = |number: usize| rest.split_whitespace().nth(number - 3);
        if !["sh", "bash", "dash", "zsh", "fish"].contains(&name) {
            return Some(format!("{pid}-{}", field(22)?));
        }
        pid = field(4)?.to_owned();
    }
}

/// The session of a client that names none. All the gateways that it starts share it.
pub fn unnamed_session() -> String {
    format!("{UNNAMED}{}", host().unwrap_or_else(fresh_id))
}

fn path(state: &Path, server: &str) -> Option<PathBuf> {
    Some(state.join(PLACE).join(format!("{}-{server}", host()?)))
}

/// A gateway's end.
pub struct Inbox {
    path: PathBuf,
    file: BufReader<File>,
    line: String,
    notes: VecDeque<Note>,
}

impl Inbox {
    /// `None` if hooks cannot be told of this gateway.
    pub fn open(gate: &Gate, server: &str) -> Option<Self> {
        let path = path(&gate.policy.dirs().state, server)?;
        let dir = path.parent()?;
        private_dir(dir).ok()?;
        for left in dir.read_dir().ok()?.flatten().map(|entry| entry.path()) {
            if left.extension().is_none() && File::open(&left).is_ok_and(|file| !is_locked(&file)) {
                let _ = fs::remove_file(left);
            }
        }
        // It is locked before it has its name. A client may start a server twice, and then keeps the later one.
        let draft = path.with_extension(std::process::id().to_string());
        let file = File::options().read(true).write(true).create(true).truncate(true).open(&draft).ok()?;
        file.lock().and_then(|()| fs::rename(&draft, &path)).ok()?;
        Some(Self { path, file: BufReader::new(file), line: String::new(), notes: VecDeque::new() })
    }

    /// The ids and the actor that a hook had for this call. `call` is the id that came with it, if one did.
    pub fn take(&mut self, tool: &str, input: &Value, call: Option<&str>) -> Option<(Ids, Option<String>)> {
        while self.file.read_line(&mut self.line).is_ok() && self.line.ends_with('\n') {
            self.notes.extend(serde_json::from_str(&std::mem::take(&mut self.line)).ok());
            self.notes.drain(..self.notes.len().saturating_sub(MOST_NOTES));
        }
        let by_id = self.notes.iter().position(|note| call.is_some() && note.call.as_deref() == call);
        let by_content = || {
            let what = (!self.notes.is_empty()).then(|| what(tool, input))?;
            self.notes.iter().rposition(|note| note.what == what)
        };
        let Note { session, turn, call, actor, .. } = self.notes.remove(by_id.or_else(by_content)?)?;
        Some((Ids { session, turn, call }, actor))
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        let own = self.file.get_ref().metadata().ok().map(|own| crate::files::Stamp::new(&own));
        if own == crate::files::Stamp::of(&self.path) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl Gate {
    /// The notes of the gateway that this process's host has for a server's tool, if it has one.
    fn gateway(&self, server: &str, tool: &str) -> Option<(File, PathBuf)> {
        // `mcp__a__b__c` may as well be a tool of a server `a__b`, which no gateway fronts.
        if tool.contains("__") || tool.starts_with('_') {
            return None;
        }
        let path = path(&self.policy.dirs().state, &server::server_name(server).ok()?)?;
        Some((File::options().append(true).open(&path).ok().filter(is_locked)?, path))
    }

    /// For a hook: marks a session that has had a tool's result, unless a gateway sees to that.
    pub fn note_result(&mut self, session: &str, tool: &str) -> Result<(), Error> {
        match server::split(&tool.to_lowercase()) {
            Some((name, tool)) if self.gateway(name, tool).is_none() => {
                self.note_source(session, &server::source(name))
            }
            _ => Ok(()),
        }
    }

    /// For a hook: leaves a call to the gateway that it is about to pass, if there is one, and records that.
    /// What the policy denies is not left.
    pub fn hand_over(&self, request: &Request) -> Result<bool, Error> {
        let Action::Tool { name, input } = &request.action else { return Ok(false) };
        let lower = name.to_lowercase();
        let Some((name, tool)) = server::split(&lower) else { return Ok(false) };
        let Some((mut file, path)) = self.gateway(name, tool) else { return Ok(false) };
        // The gateway knows the server's own grant, so only it can say that a path or an origin is beyond every grant.
        let decision = self.judge(request);
        let is_the_gateways = |rule: &str| ["filesystem.outside", "network.unlisted", "network.policy"].contains(&rule);
        if decision.effects.iter().any(|effect| effect.verdict == Verdict::Deny && !is_the_gateways(&effect.rule)) {
            return Ok(false);
        }
        let Ids { session, turn, call } = request.ids.clone();
        let line =
            serde_json::to_string(&Note { what: what(tool, input), actor: request.actor.clone(), session, turn, call });
        let written = line.map_err(io::Error::from).and_then(|line| file.write_all((line + "\n").as_bytes()));
        written.map_err(Error::io("write", &path))?;
        let reason = format!("the gateway of the server {name} decides this call");
        let left = Decision::fixed(Verdict::Allow, "gateway", decision.mode, reason);
        self.record_only(request, &left, None).map(|()| true)
    }
}
