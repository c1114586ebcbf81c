//! A whole agent in the jail. It reaches its model and its own state; its hooks and its commands run outside that jail.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use toprope_audit::{Call, Log};
use toprope_journal::RunInfo;
use toprope_policy::access::{Reach, SecretGrant};
use toprope_policy::grant::{Boundary, Limits};
use toprope_policy::origin::{OriginGrant, OriginPattern};
use toprope_policy::{Action, Decision, Request, Verdict};
use toprope_sandbox::{Fixture, visit};

use super::{Execution, Joining, Report};
use crate::ids::lone_call;
use crate::records::Decided;
use crate::{Authorized, Error, Gate, Refusal};

pub type Variables = BTreeMap<OsString, OsString>;

/// An agent that a person starts.
pub struct Agent<'a> {
    /// With the program's name first.
    pub argv: Vec<OsString>,
    /// Where its model is. The person chose these, so they may be private addresses.
    pub origins: Vec<OriginPattern>,
    /// It gets a placeholder for each, and its commands get nothing.
    pub keys: Vec<SecretGrant>,
    /// Patterns of further variables to pass in.
    pub passed: Vec<String>,
    pub variables: Vec<(String, String)>,
    /// Is given the variables that it will have, placeholders included.
    pub fixtures: &'a dyn Fn(&Variables) -> Vec<Fixture>,
    pub hooks: Hooks,
}

type Accepts = dyn Fn(&[OsString]) -> bool + Send + Sync;

/// How a hook call from inside is served: by this program, on the host.
pub struct Hooks {
    pub program: PathBuf,
    /// Whether the program is safe with these arguments, whoever chose them.
    pub accepts: Box<Accepts>,
    pub variables: Vec<(OsString, OsString)>,
}

/// What the toprope outside needs in order to serve an agent.
pub(crate) struct Lodging {
    /// Of the `agent` call.
    id: String,
    hooks: Hooks,
    cwd: PathBuf,
    /// The variables that hold the model's keys.
    pub withheld: Vec<String>,
}

impl Gate {
    /// Runs an agent to its end, with the grant of an unknown program and what `agent` adds.
    pub fn lodge(
        &mut self,
        agent: Agent,
        on_refusal: &mut dyn FnMut(&toprope_sandbox::Refusal),
    ) -> Result<Report, Refusal> {
        let authorized = self.authorize_agent(&agent)?;
        let cwd = self.directory(&authorized.request);
        let withheld = agent.keys.iter().flat_map(SecretGrant::variables).map(Into::into).collect();
        let lodging = Arc::new(Lodging { id: authorized.call.tool_call_id.clone(), hooks: agent.hooks, cwd, withheld });
        let execution = Execution { foreground: true, joining: Joining::Not, ..Execution::default() };
        let lodger = Lodger { lodging, variables: agent.variables, fixtures: agent.fixtures };
        let mut report = self.carry_out(&authorized, execution, Some(&lodger), Vec::new(), on_refusal)?;
        // Nothing can join them any more, and an agent that crashed has not ended them.
        if let Err(error) = toprope_sandbox::session::end_group(&self.policy.dirs().state, &lodger.lodging.id) {
            report.problems.push(format!("the agent's sessions stay until they have been idle for long: {error}"));
        }
        Ok(report)
    }

    /// Starting an agent is the person's own act, so it is recorded and not judged.
    fn authorize_agent(&self, agent: &Agent) -> Result<Authorized, Refusal> {
        // An administrator's lock on the network holds for the model too.
        self.recipe().open(|overrides| overrides.network.origins.extend(agent.origins.iter().cloned()))?;
        let call = Call { turn_id: RunInfo::EVERY_TURN.into(), ..lone_call("agent") };
        let mut request = Request::from(Action::Argv(agent.argv.clone()));
        request.validate()?;
        request.ids.call = Some(call.tool_call_id.clone());
        let target = self.target(&request)?;

        // Where the mode denies unknown programs, the agent may still read.
        let unknown = self.decide_afresh(&Request::argv(["agent"]));
        let scope = unknown.grant.clone().or_else(|| self.decide_afresh(&Request::shell("true")).grant);
        let mut scope = scope.ok_or_else(|| Refusal::Denied(unknown.clone().into()))?;
        scope.network.extend(agent.origins.iter().map(|origin| OriginGrant { origin: origin.clone(), private: true }));
        scope.access.reach = scope.access.reach.max(Reach::Allowlist);
        // Its own errands, such as looking for updates, must not fill the list of what waits for a person.
        scope.access.closed_by.get_or_insert("agent".into());
        (scope.access.secrets, scope.access.publish) = (agent.keys.clone(), Vec::new());
        scope.env.extend(agent.passed.iter().cloned());
        // Limits and stronger boundaries are for its commands.
        (scope.limits, scope.boundary) = (Limits::default(), Some(Boundary::Jail));
        let grant = self.policy.grant(&scope, None);

        let reason = "a person started the agent, and each of its calls is decided by itself".to_owned();
        let decision =
            Decision { grant: Some(scope), ..Decision::fixed(Verdict::Allow, "agent", unknown.mode, reason) };
        let log = Log::open(&self.policy.dirs().state).map_err(Error::from)?;
        let decided = Decided { call: &call, request: &request, decision: &decision, outcome: Ok(None) };
        decided.record(&log, &self.directory(&request), self.circumstances(&decision, Some(&target)))?;
        Ok(Authorized {
            launch: target.map(|(launch, _)| launch),
            grant,
            mode: decision.mode,
            policy_hash: self.policy_hash.clone(),
            request,
            call,
            log,
        })
    }
}

/// What an agent's run has that others lack.
pub(super) struct Lodger<'a> {
    pub lodging: Arc<Lodging>,
    pub variables: Vec<(String, String)>,
    pub fixtures: &'a dyn Fn(&Variables) -> Vec<Fixture>,
}

impl Lodging {
    /// Runs one hook call on the visitor's streams, and returns its exit status.
    pub fn serve(&self, arguments: &[OsString], streams: [OwnedFd; 3], visitor: &UnixStream) -> Result<u8, String> {
        if !(self.hooks.accepts)(arguments) {
            return Err("only this agent's own hook calls are served from inside".into());
        }
        let [input, output, error] = streams;
        let mut command = Command::new(&self.hooks.program);
        command.args(arguments).current_dir(&self.cwd).envs(self.hooks.variables.iter().cloned());
        command.env(crate::hooked::LODGING, &self.id);
        for name in &self.withheld {
            command.env_remove(name);
        }
        let started = visit::detached(command.stdin(input).stdout(output).stderr(error)).spawn();
        drop(command);
        let mut child =
            started.map_err(|error| format!("{} cannot be started: {error}", self.hooks.program.display()))?;
        let pid = Pid::from_child(&child);
        std::thread::scope(|threads| {
            threads.spawn(|| {
                // It is not collected yet, so its number stays its own while signals are passed on.
                let _ = rustix::io::retry_on_intr(|| {
                    rustix::process::waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
                });
                let _ = visitor.shutdown(Shutdown::Read);
            });
            for signal in std::iter::from_fn(|| visit::next_signal(visitor)).chain([Signal::KILL]) {
                let _ = rustix::process::kill_process(pid, signal);
            }
        });
        let status = child.wait().map_err(|error| error.to_string())?;
        Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(125) as u8)
    }
}
