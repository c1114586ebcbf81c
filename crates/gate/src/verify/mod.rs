//! The last step of the path: keep what a run changed, or take it back.

mod clauses;
mod turn;
mod undo;

pub use turn::TURN_CONTRACT;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;
use serde_json::json;
use toprope_audit::{Call, Log, Record};
use toprope_journal::{self as journal, History, Journal, OnConflict, Selector, Status, Undone};
use toprope_policy::Contract;

use crate::approval::Approver;
use crate::ids::{fresh_id, ids_of, lone_call};
use crate::records::{Start, fields};
use crate::text::excerpt;
use crate::{Ending, Error, Execution, Gate, Report, Request};

/// The exit status of a failed contract.
pub const FAILED: u8 = 123;

/// A contract as it stood when it was taken, so that nothing that runs afterwards can alter it.
#[derive(Debug, Clone)]
pub struct Terms {
    name: String,
    contract: Contract,
    taken: SystemTime,
}

/// How a contract's checks meet their caller. What they print goes to standard error.
pub struct Checks<'a> {
    pub approver: Option<&'a mut dyn Approver>,
    pub actor: Option<String>,
    /// As in [`Execution`].
    pub foreground: bool,
    /// Hears each line that toprope has to say about a check, not yet escaped.
    pub say: &'a mut dyn FnMut(&str),
}

/// A clause, by its key in the policy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Clause {
    Changes,
    MaxDeleted,
    Run,
    Exists,
    Sha256,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Breach {
    pub clause: Clause,
    pub why: String,
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", json!(self.clause).as_str().unwrap_or_default(), self.why)
    }
}

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    pub contract: String,
    pub passed: bool,
    pub breaches: Vec<Breach>,
    /// Of each artefact that is a file.
    pub sha256: BTreeMap<String, String>,
    /// The ID of the undo that rolled the changes back.
    pub rollback: Option<String>,
    /// The IDs of the held changes that went with them.
    pub dropped: Vec<String>,
    /// Why the contract could not be judged, or the changes not rolled back.
    pub errors: Vec<String>,
    /// What the rollback did and left.
    #[serde(skip)]
    pub undone: Undone,
    /// What no rollback can reach.
    #[serde(skip)]
    pub unsaved: Vec<PathBuf>,
    #[serde(skip)]
    pub external: Vec<String>,
}

impl Verification {
    /// Which clauses failed and what was rolled back, a line each. They are not yet escaped.
    pub fn lines(&self) -> Vec<String> {
        let causes = self.breaches.iter().map(ToString::to_string).chain(self.errors.iter().cloned());
        let mut lines: Vec<_> = causes.map(|why| format!("contract {} failed: {why}", self.contract)).collect();
        lines.extend(
            self.rollback.iter().map(|id| format!("rolled the changes back; `toprope undo {id}` brings them back")),
        );
        if !self.dropped.is_empty() {
            lines.push(format!("dropped the held changes too: {}", self.dropped.join(", ")));
        }
        lines
    }
}

/// The runs that are being verified.
struct Subject {
    selector: Selector,
    since: SystemTime,
    /// The IDs that the checks run under. The selector covers them, so a rollback does too.
    call: Call,
    rolls_back: bool,
}

impl Gate {
    /// The contract of this name. Take it before the run that it is to judge.
    pub fn contract(&self, name: &str) -> Result<Terms, Error> {
        let contracts = self.policy.contracts();
        let Some(contract) = contracts.get(name).cloned() else {
            return Err(Error::NoSuchContract { name: name.to_owned(), known: contracts.keys().cloned().collect() });
        };
        if !self.journal_settings().enabled {
            return Err(Error::NoJournal);
        }
        Ok(Terms { name: name.to_owned(), contract, taken: SystemTime::now() })
    }

    /// Holds a run that has just ended to a contract, and puts the result in its report.
    pub fn verify_run(&mut self, terms: &Terms, report: &mut Report, checks: Checks) {
        let never_ran = matches!(report.ending, Ending::Failed { .. } | Ending::Refused { .. })
            && report.changes.as_ref().is_none_or(|changes| changes.changed() == 0);
        let Some(call) = report.call.clone().filter(|_| !never_ran) else { return };
        if report.interrupted {
            return (checks.say)("interrupted, so the changes are not verified; `toprope undo` takes them back");
        }
        let selector = Selector { session: Some(call.session_id.clone()), ..Selector::call(&call.tool_call_id) };
        let verification =
            self.hold_to(terms, &Subject { selector, since: terms.taken, call, rolls_back: true }, checks);
        if !verification.passed {
            report.exit_status = FAILED;
            report.held_id.take_if(|id| verification.dropped.contains(id));
        }
        report.verification = Some(verification);
    }

    /// Holds earlier runs to a contract. After an `Err`, nothing has run and nothing is rolled back.
    pub fn verify(&mut self, terms: &Terms, selector: &Selector, checks: Checks) -> Result<Verification, Error> {
        let journal = self.journal()?;
        if journal.has_dropped(self.policy.workspace(), selector) {
            return Err(journal::Error::Dropped.into());
        }
        let history = self.history(&journal, selector)?;
        let mut runs: Vec<_> = history.iter().flat_map(History::runs).cloned().collect();
        // To roll an undo back would restore the very changes that were turned down.
        if *selector == Selector::default() && runs.last().is_some_and(journal::Run::is_undo) {
            runs = journal.last_work(self.policy.workspace())?.into_iter().collect();
        }
        if let Some(run) = runs.iter().find(|run| run.summary().is_none()) {
            return Err(journal::Error::StillRunning(run.info().call.clone()).into());
        }
        let (mut selector, id) = (selector.clone(), fresh_id());
        if let Some(last) = runs.last().map(|run| run.info()) {
            if selector.call.is_some() || selector == Selector::default() {
                (selector.call, selector.turn) = (Some(last.call.clone()), Some(last.turn.clone()));
            }
            if runs.iter().all(|run| run.info().session == last.session) {
                selector.session = Some(last.session.clone());
            }
        } else if selector == Selector::default() {
            selector = Selector::call(&id);
        }
        let or_own = |given: &Option<String>| given.clone().unwrap_or_else(|| id.clone());
        let call = Call {
            session_id: or_own(&selector.session),
            turn_id: or_own(&selector.turn),
            tool_call_id: or_own(&selector.call),
            tool_name: String::new(),
        };
        Ok(self.hold_to(terms, &Subject { selector, since: UNIX_EPOCH, call, rolls_back: true }, checks))
    }

    fn hold_to(&mut self, terms: &Terms, subject: &Subject, checks: Checks) -> Verification {
        let started = Start::now();
        let mut result = Verification { contract: terms.name.clone(), ..Verification::default() };
        let judged = self.judge_clauses(&terms.contract, subject, checks, &mut result);
        result.errors.extend(judged.err().map(|error| format!("it cannot be checked: {error}")));
        result.passed = result.breaches.is_empty() && result.errors.is_empty();
        let rolls_back = subject.rolls_back && !result.passed;
        if rolls_back && let Err(error) = self.roll_back(subject, &mut result) {
            result.errors.push(format!("the changes are not rolled back: {error}"));
        }
        if rolls_back {
            let (state, workspace) = (&self.policy.dirs().state, self.policy.workspace());
            match crate::held::discard(state, workspace, &subject.selector, subject.since) {
                Ok(dropped) => result.dropped = dropped,
                Err(error) => result.errors.push(format!("the held changes are not dropped: {error}")),
            }
        }
        result.breaches.iter_mut().for_each(|breach| breach.why = excerpt(&breach.why));
        result.errors.iter_mut().for_each(|error| *error = excerpt(error));

        let call = Call { tool_name: "verify".into(), ..subject.call.clone() };
        let error = (!result.passed).then_some("verification_failed");
        let record = Record::Tool(started.ended(&call, error, fields([("verification", json!(result))])));
        if let Err(error) = Log::open(&self.policy.dirs().state).and_then(|log| log.append(&record)) {
            result.errors.push(format!("its result is missing from the audit log: {error}"));
            result.passed = false;
        }
        result
    }

    fn judge_clauses(
        &mut self,
        contract: &Contract,
        subject: &Subject,
        mut checks: Checks,
        result: &mut Verification,
    ) -> Result<(), Error> {
        let (journal, workspace) = (self.journal()?, self.policy.workspace().to_owned());
        let standing = || {
            let history = journal.history_since(&workspace, &subject.selector, subject.since)?;
            Ok::<_, Error>(history.map(|history| history.net().differences()).unwrap_or_default())
        };
        let differences = standing()?;
        result.breaches.extend(clauses::changes(contract, &workspace, &differences));
        result.breaches.extend(clauses::deletions(contract, &workspace, &differences));
        if !result.breaches.is_empty() {
            return Ok(());
        }
        if !contract.run.is_empty() {
            let began = SystemTime::now();
            for line in &contract.run {
                if let Err(why) = self.check(line, &subject.call, &mut checks) {
                    result.breaches.push(Breach { clause: Clause::Run, why: format!("`{line}` {why}") });
                    return Ok(());
                }
            }
            // A check runs the run's code, so it must not become a way round the other clauses.
            self.tidy(contract, &journal, &subject.call, began)?;
            result.breaches.extend(clauses::deletions(contract, &workspace, &standing()?));
        }
        for (path, wanted) in &contract.artefacts {
            let (sum, breach) = clauses::artefact(&workspace, path, wanted.as_deref());
            result.sha256.extend(sum.map(|sum| (path.display().to_string(), sum)));
            result.breaches.extend(breach);
        }
        Ok(())
    }

    /// Takes one check along the same path as any command. The error says how it failed.
    fn check(&mut self, line: &str, call: &Call, checks: &mut Checks) -> Result<(), String> {
        let mut request = Request { ids: ids_of(call), ..Request::shell(line) };
        (request.cwd, request.actor) = (Some(self.policy.workspace().to_owned()), checks.actor.clone());
        let input = File::open("/dev/null").map_err(|error| format!("did not run: {error}"))?;
        let streams = [input.as_fd(), rustix::stdio::stderr(), rustix::stdio::stderr()];
        let execution =
            Execution { streams, foreground: checks.foreground, joining: crate::Joining::Not, ..Execution::default() };
        let report = self
            .authorize(request, checks.approver.as_mut().map(|approver| &mut **approver as _))
            .and_then(|ticket| self.execute(ticket, execution, &mut |refusal| (checks.say)(&refusal.to_string())))
            .map_err(|refusal| format!("did not run: {}", refusal.lines().join("; ")))?;
        report.lines().iter().for_each(|line| (checks.say)(line));
        if report.exit_status == 0 { Ok(()) } else { Err(format!("ended with status {}", report.exit_status)) }
    }

    /// Takes back what the checks changed where the contract allows no change.
    fn tidy(&self, contract: &Contract, journal: &Journal, call: &Call, began: SystemTime) -> Result<(), Error> {
        let workspace = self.policy.workspace();
        let selector = Selector { session: Some(call.session_id.clone()), ..Selector::call(&call.tool_call_id) };
        let Some(history) = journal.history_since(workspace, &selector, began)? else { return Ok(()) };
        let is_artefact =
            |path: &Path| contract.artefacts.iter().any(|(name, _)| path.starts_with(workspace.join(name)));
        let holds_artefact =
            |dir: &Path| contract.artefacts.iter().any(|(name, _)| workspace.join(name).starts_with(dir));
        let mut strays = Vec::new();
        for difference in history.differences() {
            let path = &difference.path;
            if !(difference.status() == Status::Created && (is_artefact(path) || holds_artefact(path))) {
                strays.extend(difference.renamed_from.into_iter().chain([difference.path]));
            }
        }
        strays.retain(|path| !contract.may_change(path));
        if !strays.is_empty() {
            let call = Call { tool_name: "undo".into(), ..call.clone() };
            self.undo_as(call, history.exactly(strays), OnConflict::Stop, "a check changed what its contract forbids")?;
        }
        Ok(())
    }

    fn roll_back(&self, subject: &Subject, result: &mut Verification) -> Result<(), Error> {
        let journal = self.journal()?;
        let history = journal.history_since(self.policy.workspace(), &subject.selector, subject.since)?;
        let Some(history) = history else { return Ok(()) };
        result.unsaved = history.unsaved().into_iter().map(Path::to_owned).collect();
        result.external = history.external().into_iter().map(str::to_owned).collect();
        let call = lone_call("undo");
        result.undone = self.undo_as(call.clone(), history, OnConflict::Skip, "a contract failed")?;
        result.rollback = (result.undone.summary.changed() > 0).then_some(call.tool_call_id);
        Ok(())
    }
}
