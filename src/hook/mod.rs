//! `toprope hook`: takes one event of an agent's through the gate.

mod before;
pub mod launch;
mod search;
mod turn;
mod watchdog;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use toprope_gate::hooked::{Conversation, LODGING, Moment, Setting, bound_session};
use toprope_gate::policy::grant::UserDirs;
use toprope_gate::policy::request::json_fault;
use toprope_gate::policy::server;
use toprope_gate::policy::tool::{PATCH, Tool, is_conversational};
use toprope_gate::{Action, Request, escaped, user_dirs};
use toprope_secrets::redact;

use crate::hosts::Host;
use crate::hosts::event::{Event, Kind};
use crate::hosts::reply::Reply;
use crate::options::read_text;
use crate::output::{Failure, Outcome};
use watchdog::Watchdog;

#[derive(clap::Args)]
pub struct Args {
    /// The agent whose event is on standard input
    host: Host,
}

/// One event, and where it comes from.
struct Hook {
    host: Host,
    event: Event,
    /// The directory that the agent was started in.
    root: PathBuf,
    dirs: UserDirs,
    /// The name that its session is kept under.
    session: String,
    conversation: Conversation,
    watchdog: Watchdog,
}

/// Every way out but a reply is exit status 2 with a line on standard error, which each agent takes for a refusal.
pub fn main(Args { host }: Args) -> Outcome {
    let watchdog = Watchdog::start();
    let event: Event =
        serde_json::from_str(read_text(Path::new("-"))?.trim_start_matches('\u{feff}')).map_err(|error| {
            Failure::Invalid(format!("this is no hook event of {}: {}", host.title(), json_fault(&error)))
        })?;
    let (kind, was_sent_back) = (event.kind, event.stop_hook_active);
    let reply = Hook::new(host, event, watchdog).and_then(|hook| match kind {
        Kind::Before => hook.before().map(Some),
        Kind::After | Kind::Failed => hook.after().map(|()| None),
        Kind::TurnStart => hook.start_turn().map(|()| None),
        Kind::Typed => hook.typed_skill().map(|()| None),
        Kind::TurnEnd => hook.end_turn(),
        Kind::SessionEnd => hook.end_session().map(|()| None),
    });
    let reply = reply.unwrap_or_else(|failure| {
        let mut lines = failure.lines();
        lines.extend(lines.iter().any(|line| names_option(line)).then(|| NO_OPTIONS.into()));
        let text = told(&lines);
        Some(match kind {
            Kind::Before => Reply::Deny(text),
            Kind::Typed => Reply::Block(text),
            // Sending it back more than once would never end.
            Kind::TurnEnd if !was_sent_back && matches!(failure, Failure::Policy(_)) => Reply::Block(text),
            _ => Reply::Notice(text),
        })
    });
    if let Some(reply) = reply.and_then(|reply| host.render(reply)) {
        io::stdout().write_all(format!("{reply}\n").as_bytes()).map_err(|error| Failure::Invalid(error.to_string()))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Follows a remedy that only `toprope run` could take.
const NO_OPTIONS: &str = "an agent cannot pass such an option; the user can grant the same in the policy, under [filesystem], [network] or [environment]";

fn names_option(remedy: &str) -> bool {
    remedy.contains("again with --") || remedy.contains("pass --")
}

/// Whether toprope knows where a tool's results come from. Any other may have read anything.
fn is_known(tool: &str) -> bool {
    Tool::named(tool).is_some()
        || is_conversational(tool)
        || tool == PATCH
        || server::split(&tool.to_lowercase()).is_some()
}

/// Lines of toprope's own, for a model to read and an agent to show.
fn told(lines: &[String]) -> String {
    format!("toprope: {}", plain(&lines.join("\n")))
}

/// Text without its secrets, and with nothing in it that a terminal would act on.
fn plain(text: &str) -> String {
    redact(text).lines().map(|line| escaped(&line.replace('\t', "    ")).into_owned()).collect::<Vec<_>>().join("\n")
}

/// The path that the agent's settings name this program by, which outlasts an upgrade where the file's own may not.
fn binary() -> io::Result<PathBuf> {
    let given = std::env::args_os().next().map(PathBuf::from).filter(|path| path.is_absolute());
    given.map_or_else(std::env::current_exe, Ok)
}

impl Hook {
    fn new(host: Host, event: Event, watchdog: Watchdog) -> Result<Self, Failure> {
        if let Some(root) = host.root() {
            let entered = std::env::set_current_dir(&root);
            entered.map_err(|error| Failure::Invalid(format!("cannot enter {}: {error}", root.display())))?;
        }
        let dirs = user_dirs()?;
        let root = std::env::current_dir()?;
        if dirs.home.starts_with(&root) && std::env::var_os("TOPROPE_AGENT_WORKSPACE").is_none() {
            let why = format!(
                "{} is too wide to be a workspace; start {} in a project's directory",
                root.display(),
                host.title()
            );
            return Err(Failure::Invalid(why));
        }
        let session = bound_session(std::env::var(LODGING).ok().as_deref(), &event.session_id);
        let conversation = Conversation::of(&dirs.state, &session);
        Ok(Self { host, event, root, dirs, session, conversation, watchdog })
    }

    fn setting(&self) -> Setting {
        let workspace = std::env::var_os("TOPROPE_AGENT_WORKSPACE").map(PathBuf::from);
        Setting { root: self.root.clone(), workspace, lodging: std::env::var(LODGING).ok(), ..Setting::default() }
    }

    /// What the two events of one call have in common.
    fn key(&self, request: &Request) -> String {
        self.event.tool_use_id.clone().unwrap_or_else(|| request.summary())
    }

    fn after(&self) -> Result<(), Failure> {
        let mut request = self.host.proposal(&self.event, &self.root, &self.dirs.home)?.request;
        // A command's outcome is its launcher's to record.
        let Action::Tool { name, input } = &request.action else { return Ok(()) };
        let resources = ["ReadMcpResourceTool", "read_mcp_resource"].contains(&name.as_str());
        let source = match name.as_str() {
            _ if resources => Some(server::source(&input["server"].as_str().unwrap_or("?").to_lowercase())),
            // With no command, it listens to a WebSocket.
            "Monitor" => Some("the network".to_owned()),
            _ if is_known(name) => None,
            _ => Some(format!("the tool {name}")),
        };
        let name = name.clone();
        request.actor = Some(self.host.name().into());
        let mut gate = self.setting().open()?;
        let ended = gate.end_call(&self.conversation, &self.key(&request), request, self.event.has_failed());
        gate.note_result(&self.event.session_id, &name)?;
        source.map_or(Ok(()), |source| gate.mark_influenced(&self.event.session_id, &source))?;
        Ok(ended?)
    }

    fn end_session(&self) -> Result<(), Failure> {
        toprope_gate::end_session(&self.dirs, &self.session)?;
        Ok(self.setting().open()?.settle_calls(&self.conversation, Moment::SessionEnd)?)
    }
}
