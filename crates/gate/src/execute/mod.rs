//! Runs what a ticket allows, in the jail, and records how it went.

mod agent;
mod report;
mod session;

use std::os::fd::BorrowedFd;

use toprope_audit::{Call, Record};
use toprope_journal::{Diff, Difference, Recorder};
use toprope_policy::{EffectKind, Verdict};
use toprope_sandbox::session::{Aftermath, News};
use toprope_sandbox::visit::Visitor;
use toprope_sandbox::{Changes, Extras, Job, Outcome, Preview};

pub(crate) use agent::Lodging;
pub use agent::{Agent, Hooks};
pub use report::{Ending, Report};
pub use session::{IN_BACKGROUND, Joining, end_session, stop_background};

use self::agent::Lodger;
use crate::nested::Reception;
use crate::network::Supply;
use crate::records::Start;
use crate::text::excerpt;
use crate::{Authorized, Error, Gate, Launch, Refusal, Ticket};

/// How a command is connected to its caller.
#[derive(Debug, Clone, Copy)]
pub struct Execution<'a> {
    /// Standard input, output and error.
    pub streams: [BorrowedFd<'a>; 3],
    /// Pass this process's signals on, and stop when the command stops, as a shell expects of its job.
    pub foreground: bool,
    /// Run on a throwaway view of the granted paths, and report the difference.
    pub dry_run: bool,
    /// How far it takes part in the session that its request names.
    pub joining: Joining,
    /// The command is killed once this can be read, as when its other end is closed.
    pub stop: Option<BorrowedFd<'a>>,
}

impl Default for Execution<'_> {
    fn default() -> Self {
        let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        Self { streams, foreground: false, dry_run: false, joining: Joining::Fully, stop: None }
    }
}

impl Gate {
    /// Redeems a ticket and runs its command to the end. `on_refusal` hears of each thing that the jail
    /// refuses, as it happens. After an `Err` nothing has run; any later trouble is in the report.
    pub fn execute(
        &mut self,
        ticket: Ticket,
        execution: Execution,
        on_refusal: &mut dyn FnMut(&toprope_sandbox::Refusal),
    ) -> Result<Report, Refusal> {
        let execution = Execution { dry_run: execution.dry_run || self.policy.is_dry_run(), ..execution };
        let beyond_undo = ticket.decision().effects.iter().filter(|effect| effect.kind == EffectKind::External);
        let beyond_undo = beyond_undo.map(|effect| excerpt(&effect.target)).collect();
        let was_asked = ticket.decision().verdict == Verdict::Ask;
        let mut authorized = self.redeem(ticket)?;
        authorized.grant.rules.extend(self.ceiling().into_iter().flat_map(|ceiling| ceiling.rules.iter().cloned()));
        // A lasting approval has made it an allow by now.
        let is_one_off = was_asked && self.judge(&authorized.request).verdict != Verdict::Allow;
        let is_privileged =
            is_one_off || !authorized.grant.access.secrets.is_empty() || authorized.grant.access.signer.is_some();
        let execution = Execution { joining: execution.joining.lessened(is_privileged), ..execution };
        self.carry_out(&authorized, execution, None, beyond_undo, on_refusal)
    }

    /// The ids under which a run's changes are journalled. Those of a run inside another are the outer one's, so that
    /// its undo and its contract cover them.
    pub(crate) fn journalled_as<'a>(&'a self, call: &'a Call) -> &'a Call {
        self.guest.as_ref().filter(|_| self.ceiling().is_some()).map_or(call, |guest| &guest.outer.call)
    }

    fn carry_out(
        &self,
        authorized: &Authorized,
        execution: Execution,
        lodger: Option<&Lodger>,
        beyond_undo: Vec<String>,
        on_refusal: &mut dyn FnMut(&toprope_sandbox::Refusal),
    ) -> Result<Report, Refusal> {
        let launch = authorized.launch.as_ref().ok_or(Refusal::NotACommand)?;
        let started = Start::now();
        let mut report = Report::new(Some(&authorized.call), execution.dry_run);
        report.boundary = Some(authorized.grant.boundary);
        let outcome = match &authorized.grant.access.host_command {
            Some(run) => self.run_on_host(run, authorized, &execution).map(|(ending, warning)| {
                report.conclude(ending, false, &authorized.grant.limits);
                report.problems.extend(warning);
            }),
            None => self.contain(authorized, launch, execution, lodger, beyond_undo, on_refusal, &mut report),
        };
        if let Err(error) = outcome {
            report.fail(error);
        }
        record_outcome(authorized, started, &mut report);
        Ok(report)
    }

    #[allow(clippy::too_many_arguments, reason = "it is one step, split off for its early returns")]
    fn contain(
        &self,
        authorized: &Authorized,
        launch: &Launch,
        execution: Execution,
        lodger: Option<&Lodger>,
        beyond_undo: Vec<String>,
        on_refusal: &mut dyn FnMut(&toprope_sandbox::Refusal),
        report: &mut Report,
    ) -> Result<(), Error> {
        let Execution { streams, foreground, dry_run, joining, stop } = execution;
        // An agent draws on its terminal, so nobody is asked there.
        let asking = Execution { foreground: foreground && lodger.is_none(), ..execution };
        let mut supply = Supply::prepare(self, authorized, launch, &asking)?;
        let skill = crate::skills::is_skill(authorized.request.actor.as_deref());
        // A cache beside a skill's scripts would count as drift.
        skill.iter().for_each(|_| supply.set("PYTHONDONTWRITEBYTECODE", "1"));
        let told =
            |refusal: &toprope_sandbox::Refusal, dry_run| crate::skills::with_remedy(told(refusal, dry_run), skill);
        lodger.iter().flat_map(|lodger| &lodger.variables).for_each(|(name, value)| supply.set(name, value));
        let fixtures = lodger.map(|lodger| (lodger.fixtures)(&supply.env)).unwrap_or_default();
        let guest = self.guest.as_ref().map(|guest| (guest, guest.variables(&mut supply, &authorized.grant)));
        let (grant, env, concealed) = (&*supply.grant, &supply.env, &supply.concealed);
        let job = Job {
            program: &launch.program,
            argv: &launch.argv,
            cwd: &launch.cwd,
            env,
            concealed,
            network: supply.access.as_ref(),
            streams,
            foreground,
            stop,
        };
        let mut recorder = (!dry_run)
            .then(|| self.recorder(self.journalled_as(&authorized.call), &authorized.request.summary()))
            .transpose()?;
        let changes = recorder.as_mut().map_or(Changes::Previewed, Changes::Journalled);
        let bound = authorized.request.ids.session.as_ref().map(|id| crate::hooked::bound_session(self.lodging(), id));
        report.problems.extend(
            (joining >= Joining::Briefly).then(|| session::out_of_reach(authorized, bound.as_deref())).flatten(),
        );
        let steward = session::Steward::new(authorized, &supply);
        let reception = Reception::new(self, authorized, execution, lodger.map(|lodger| &lodger.lodging));
        let extras = Extras {
            session: self.session(bound.as_deref(), authorized, launch, joining, &steward)?,
            on_visitor: Some(&|socket| reception.receive(socket)),
            visitor: guest.as_ref().map(|(guest, env)| Visitor { socket: &guest.socket, env, passed: &guest.passed }),
            fixtures: &fixtures,
        };
        let mut tell = |refusal: &toprope_sandbox::Refusal| on_refusal(&told(refusal, dry_run));
        let (outcome, Aftermath { survivors, mut news, footing }) =
            match toprope_sandbox::run_with(&job, grant, changes, extras, &mut tell) {
                Ok((outcome, aftermath)) => (Ok(outcome), aftermath),
                Err(error) => (Err(error), Aftermath::default()),
            };
        drop(reception);
        report.note_survivors(survivors);
        report.jail = footing;
        let (connections, problems) = supply.finish();
        news.connections.retain(|connection| !connections.contains(connection));
        news.connections.splice(..0, beyond_undo.into_iter().chain(connections));
        news.problems.extend(problems);
        settle(authorized, recorder, news, outcome, report)
    }
}

/// Seals a run's changes, keeps those that are held, and completes its report. A dry run has no `recorder`.
fn settle(
    authorized: &Authorized,
    recorder: Option<Recorder>,
    News { connections, problems }: News,
    outcome: Result<Outcome, toprope_sandbox::Error>,
    report: &mut Report,
) -> Result<(), Error> {
    let (grant, dry_run) = (&authorized.grant, report.dry_run);
    report.problems.extend(problems);
    // Even a jail that broke down may have changed files.
    match recorder.map(|mut recorder| recorder.seal(connections)).transpose() {
        Ok(summary) => report.changes = summary,
        Err(error) => report.problems.push(format!("the record of this run's changes is not complete: {error}")),
    }
    let Outcome { ending, interrupted, refusals, masked, mut held, unkept, preview } = outcome?;
    held.retain(|held| !crate::held::notice::is_litter(held));
    report.problems.extend(unkept.map(|error| format!("the downloads are not kept for later runs: {error}")));
    report.conclude(ending, interrupted, &grant.limits);
    (report.refusals, report.masked) = (refusals.iter().map(|refusal| told(refusal, dry_run)).collect(), masked);
    report.held = held.iter().map(|held| held.path.to_string_lossy().into_owned()).collect();
    if !dry_run && !held.is_empty() {
        let (call, command) = (&authorized.call, authorized.request.summary());
        match crate::held::keep(&grant.dirs.state, &grant.workspace, call, &command, &held) {
            Ok(id) => report.held_id = Some(id),
            Err(error) => report.problems.push(format!("the held changes could not be kept: {error}")),
        }
    }
    match preview.as_ref().map(differences).transpose() {
        Ok(differences) => report.diff = differences.map(|differences| Diff::new(&grant.workspace, &differences)),
        Err(error) => report.problems.push(format!("the dry run's changes cannot be shown: {error}")),
    }
    Ok(())
}

/// Writes the `tool` record.
fn record_outcome(authorized: &Authorized, started: Start, report: &mut Report) {
    let record = started.ended(&authorized.call, report.error_code().as_deref(), report.audit_fields());
    report.duration_ms = record.duration_ms;
    if let Err(error) = authorized.log.append(&Record::Tool(record)) {
        report.problems.push(format!("the command ran, but its outcome is missing from the audit log: {error}"));
    }
}

/// A refusal with no secret in it, and with a remedy that works in this run.
fn told(refusal: &toprope_sandbox::Refusal, dry_run: bool) -> toprope_sandbox::Refusal {
    let mut told = refusal.clone();
    if dry_run && told.rule == "jail.network" && told.remedy.as_ref().is_some_and(|remedy| remedy.contains("--net ")) {
        told.remedy = told.remedy.map(|remedy| format!("{remedy}, and without --dry-run"));
    }
    for text in [&mut told.target, &mut told.reason].into_iter().chain(&mut told.remedy) {
        *text = toprope_secrets::redact(text).to_string();
    }
    told
}

fn differences(preview: &Preview) -> toprope_journal::Result<Vec<Difference<'static>>> {
    let compare = |path: &std::path::PathBuf| {
        // Beneath a link of the host's there was nothing, whatever lies where the link leads.
        let is_direct = path.parent().is_some_and(|dir| dir.canonicalize().is_ok_and(|real| real == dir));
        preview.with_file(path, |after| Difference::between(path.clone(), is_direct.then_some(path), after)).transpose()
    };
    preview.touched.iter().filter_map(compare).collect()
}
