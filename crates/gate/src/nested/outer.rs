//! Receives the topropes inside a run's jail, each on a thread of its own.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use toprope_audit::Call;
use toprope_policy::grant::Grant;
use toprope_policy::request::{Ids, SIZE_LIMIT};
use toprope_policy::{Action, Mode, Request};
use toprope_sandbox::frames;

use super::{Answer, Arrival, Form, Run, Said, Visit};
use crate::execute::Lodging;
use crate::gate::Recipe;
use crate::network::Supply;
use crate::{Authorized, Execution, Gate, Joining, Refusal, Report};

/// Visits under way at once, at all depths beneath one outermost run.
const MOST_GUESTS: usize = 64;

/// The run whose jail a request comes from.
pub(crate) struct Outer {
    pub grant: Grant,
    /// Present if it is an agent's, whose commands each get a grant of their own.
    pub lodging: Option<Arc<Lodging>>,
    pub call: Call,
    /// The name that its session is kept under.
    session: String,
    recipe: Recipe,
    mode: Mode,
    actor: Option<String>,
    influenced_by: Vec<String>,
    joining: Joining,
    dry_run: bool,
    /// Each visit holds a reference.
    crowd: Arc<()>,
}

/// A run that a process in another jail asked for.
pub(crate) struct Guest {
    pub outer: Arc<Outer>,
    pub socket: UnixStream,
    env: BTreeMap<OsString, OsString>,
    pub passed: Vec<String>,
}

impl Guest {
    /// The visitor's variables, without those that this run has its own values for. An agent's keys leave `supply`.
    pub fn variables(&self, supply: &mut Supply, granted: &Grant) -> BTreeMap<OsString, OsString> {
        let mut variables = self.env.clone();
        let withheld = self.outer.lodging.iter().flat_map(|lodging| &lodging.withheld);
        withheld.clone().for_each(|name| drop(supply.env.remove(OsStr::new(name))));
        let supplied = supply.grant.env.iter().filter(|name| !granted.env.contains(name));
        supplied.chain(withheld).for_each(|name| drop(variables.remove(OsStr::new(name))));
        variables
    }
}

/// Dropping it ends the visits that are under way, and waits for their records.
pub(crate) struct Reception<'a> {
    gate: &'a Gate,
    authorized: &'a Authorized,
    execution: Execution<'a>,
    lodging: Option<&'a Arc<Lodging>>,
    crowd: Arc<()>,
    guests: RefCell<Vec<(UnixStream, JoinHandle<()>)>>,
}

impl<'a> Reception<'a> {
    pub fn new(
        gate: &'a Gate,
        authorized: &'a Authorized,
        execution: Execution<'a>,
        lodging: Option<&'a Arc<Lodging>>,
    ) -> Self {
        let crowd = gate.guest.as_ref().map(|guest| Arc::clone(&guest.outer.crowd)).unwrap_or_default();
        Self { gate, authorized, execution, lodging, crowd, guests: RefCell::default() }
    }

    pub fn receive(&self, socket: UnixStream) {
        let mut guests = self.guests.borrow_mut();
        guests.retain(|(_, thread)| !thread.is_finished());
        // A run that is under way holds two references, and a hook call one.
        if Arc::strong_count(&self.crowd) > 2 * MOST_GUESTS || guests.len() >= MOST_GUESTS {
            let _ = socket.set_nonblocking(true);
            return turn_away(&socket, &format!("{MOST_GUESTS} runs inside this one are under way already"));
        }
        let Authorized { grant, mode, request, call, .. } = self.authorized;
        let outer = Arc::new(Outer {
            grant: grant.clone(),
            lodging: self.lodging.cloned(),
            call: self.gate.journalled_as(call).clone(),
            session: crate::hooked::bound_session(self.gate.lodging(), &self.gate.journalled_as(call).session_id),
            recipe: self.gate.recipe(),
            mode: *mode,
            actor: request.actor.clone(),
            influenced_by: request.influenced_by.clone(),
            joining: if request.ids.session.is_some() { self.execution.joining } else { Joining::Not },
            dry_run: self.execution.dry_run,
            crowd: self.crowd.clone(),
        });
        let serve = |own: UnixStream| {
            std::thread::Builder::new().spawn(move || {
                outer.serve(&own).unwrap_or_else(|why| turn_away(&own, &why));
                let _ = own.shutdown(Shutdown::Both);
            })
        };
        guests.extend(socket.try_clone().and_then(serve).map(|thread| (socket, thread)));
    }
}

impl Drop for Reception<'_> {
    fn drop(&mut self) {
        let guests = self.guests.take();
        guests.iter().for_each(|(socket, _)| drop(socket.shutdown(Shutdown::Both)));
        guests.into_iter().for_each(|(_, thread)| drop(thread.join()));
    }
}

/// A visitor that has gone needs no answer.
fn tell(socket: &UnixStream, said: &Said) {
    let _ = serde_json::to_string(said).map(|text| frames::send(socket, &text, &[]));
}

fn turn_away(socket: &UnixStream, why: &str) {
    tell(socket, &Said::Line(format!("nothing ran, because {why}")));
    tell(socket, &Said::Done(Answer { exit_status: 125, report: None }));
}

impl Outer {
    fn serve(self: Arc<Self>, socket: &UnixStream) -> Result<(), String> {
        let unreadable = |error: &dyn std::fmt::Display| format!("the request from inside cannot be read: {error}");
        let (text, streams): (String, _) =
            frames::receive_within(socket, SIZE_LIMIT).map_err(|error| unreadable(&error))?;
        let streams: [OwnedFd; 3] = streams.try_into().map_err(|_| unreadable(&"it lacks a standard stream"))?;
        let Arrival { version, visit, cwd, env } = serde_json::from_str(&text).map_err(|error| unreadable(&error))?;
        if version != env!("CARGO_PKG_VERSION") {
            return Err(format!("the toprope outside has version {}; use that one", env!("CARGO_PKG_VERSION")));
        }
        let answer = match (visit, &self.lodging) {
            (Visit::Run(run), _) => self.clone().run(*run, cwd, env.into_iter().collect(), &streams, socket)?,
            (Visit::Stop, _) if self.joining < Joining::Briefly => {
                return Err("this command has no part in a session's processes".into());
            }
            (Visit::Stop, _) => {
                crate::stop_background(&self.grant.dirs, &self.session).map_err(|error| error.to_string())?;
                Answer { exit_status: 0, report: None }
            }
            (Visit::Hook(arguments), Some(lodging)) => {
                Answer { exit_status: lodging.serve(&arguments, streams, socket)?, report: None }
            }
            (Visit::Hook(_), None) => {
                return Err("hooks do not work inside `toprope run`; start the agent with `toprope agent`".into());
            }
        };
        tell(socket, &Said::Done(answer));
        Ok(())
    }

    fn run(
        self: Arc<Self>,
        Run { form, program, mode, limits, env: passed }: Run,
        cwd: PathBuf,
        env: BTreeMap<OsString, OsString>,
        streams: &[OwnedFd; 3],
        socket: &UnixStream,
    ) -> Result<Answer, String> {
        let shared = self.grant.limits;
        if self.dry_run {
            return Err("a second jail would not see a dry run's changes; run the command directly".into());
        } else if shared.memory.is_some() || shared.processes.is_some() || shared.cpus.is_some() {
            return Err("a second jail would not count against this one's limits; run the command directly".into());
        }
        let socket_copy = socket.try_clone().map_err(|error| error.to_string())?;
        let guest = Guest { outer: self.clone(), socket: socket_copy, env, passed };
        let say = |line: String| tell(socket, &Said::Line(line));
        let attempt = || -> Result<Report, Refusal> {
            let mut gate = self.recipe.open(|overrides| {
                overrides.mode = mode.filter(|mode| *mode > self.mode).or(overrides.mode);
                // Its variables come from inside a jail, and could steer an uncontained program.
                overrides.boundary.wanted = overrides.boundary.wanted.max(Some(toprope_policy::Boundary::Jail));
                overrides.limits = overrides.limits.tightened(limits);
            })?;
            gate.guest = Some(Arc::new(guest));
            let request = self.request(&gate, form, program, &cwd)?;
            let ticket = gate.authorize(request, None)?;
            let streams = streams.each_ref().map(AsFd::as_fd);
            let execution = Execution { streams, joining: self.joining.min(Joining::Briefly), ..Execution::default() };
            gate.execute(ticket, execution, &mut |refusal| say(refusal.to_string()))
        };
        let (lines, report) = match attempt() {
            Ok(report) => (report.lines(), report),
            Err(refusal) => (refusal.lines(), Report::refused(&refusal, false)),
        };
        lines.into_iter().for_each(say);
        Ok(Answer { exit_status: report.exit_status, report: serde_json::to_value(&report).ok() })
    }

    /// The request, under the outer run's actor and ids.
    fn request(&self, gate: &Gate, form: Form, program: Option<PathBuf>, cwd: &Path) -> Result<Request, Refusal> {
        let is_structured = matches!(form, Form::Json(_));
        let mut request = form.request()?;
        if request.idempotency_key.is_some() || gate.policy.typed_tool(request.tool_name()).is_some() {
            let why = "inside a sandbox there are no typed tools or idempotency keys; run this outside it";
            return Err(toprope_policy::request::InvalidRequest(why.into()).into());
        }
        if is_structured {
            request.attempt = toprope_policy::request::Attempt::Guarded;
        }
        if let (Action::Argv(argv), Some(program)) = (&mut request.action, program)
            && let Some(name) = argv.first_mut()
            && gate.machine.search_path.find(OsStr::new(name), cwd).as_ref() != Some(&program)
        {
            *name = program.into();
        }
        request.cwd = Some(request.cwd.map_or_else(|| cwd.to_owned(), |own| cwd.join(own)));
        request.actor.clone_from(&self.actor);
        request.influenced_by.extend(self.influenced_by.iter().cloned());
        let Call { session_id, turn_id, .. } = self.call.clone();
        // Under an agent it is a turn of its own.
        let turn = self.lodging.is_none().then_some(turn_id);
        request.ids = Ids { session: Some(session_id), turn, call: None };
        Ok(request)
    }
}
