//! Puts a running command's connection or request to a person: at the terminal or a console, or else for `toprope approve`.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use toprope_audit::{Call, Log};
use toprope_egress::Denial;
use toprope_policy::access::Objection;
use toprope_policy::origin::Origin;
use toprope_policy::permit::{Operation, Permit};
use toprope_policy::{Approval, Decision, EffectKind, Mode, Request, Undo, Verdict};

use super::warden::lock;
use crate::approval::{self, Answer, Approver, Console, Duration, Ledger, Question, Terminal, person};
use crate::authorize::Approved;
use crate::records::{Decided, fields};
use crate::text::excerpt;
use crate::trail::PolicyHash;
use crate::{Authorized, Error, Launch};

/// Past this many questions, a run's further ones are plainly refused.
const MOST_QUESTIONS: usize = 16;

pub(super) struct Asker {
    request: Request,
    lodging: Option<String>,
    state: PathBuf,
    workspace: PathBuf,
    cwd: PathBuf,
    mode: Mode,
    policy_hash: PolicyHash,
    call: Call,
    log: Log,
    at_terminal: bool,
    /// By consequence. Holding the lock makes other questions wait their turn.
    answers: Mutex<HashMap<String, Result<(), Denial>>>,
    stopped: AtomicBool,
}

fn denial(objection: &Objection) -> Denial {
    Denial { reason: excerpt(&objection.reason), ..objection.clone().into() }
}

impl Asker {
    pub fn new(authorized: &Authorized, lodging: Option<&str>, launch: &Launch, at_terminal: bool) -> Self {
        Self {
            request: authorized.request.clone(),
            lodging: lodging.map(str::to_owned),
            state: authorized.grant.dirs.state.clone(),
            workspace: authorized.grant.workspace.clone(),
            cwd: launch.cwd.clone(),
            mode: authorized.mode,
            policy_hash: authorized.policy_hash.clone(),
            call: authorized.call.clone(),
            log: authorized.log.clone(),
            at_terminal,
            answers: Mutex::default(),
            stopped: AtomicBool::new(false),
        }
    }

    /// Gives up a question that is still open.
    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    /// A command that reached the console could try to answer its own questions.
    pub fn spare_console(&self, port: u16) -> Result<(), Denial> {
        if !approval::is_console_port(&self.state, port) {
            return Ok(());
        }
        Err(Denial { rule: "hard:console".into(), reason: "that port is toprope's own console".into(), remedy: None })
    }

    pub fn connection(&self, origin: &Origin, objection: &Objection) -> Result<(), Denial> {
        let target = origin.to_string();
        let can_remember = objection.unlisted && self.request.influenced_by.is_empty();
        let approval = Approval {
            kind: EffectKind::Network,
            consequence: format!("Connect to {target}"),
            undo: Undo::Impossible,
            reason: objection.reason.clone(),
            remember: can_remember.then(|| Permit { operation: Operation::Connect, target: target.clone() }),
            target,
            diff: None,
        };
        self.settle(approval, objection, Some(&origin.host().to_string()))
    }

    /// Never asked at the terminal: the command can draw there, and could pass one change off as another.
    pub fn change(&self, origin: &Origin, what: &str, objection: &Objection) -> Result<(), Denial> {
        let approval = Approval {
            kind: EffectKind::External,
            target: origin.to_string(),
            consequence: what.to_owned(),
            undo: Undo::Impossible,
            reason: denial(objection).reason,
            remember: None,
            diff: None,
        };
        let forbidden =
            self.mode == Mode::Plan || self.request.side_effect == Some(toprope_policy::request::SideEffect::ReadOnly);
        if forbidden { Err(denial(objection)) } else { self.settle(approval, objection, None) }
    }

    fn settle(&self, approval: Approval, objection: &Objection, host: Option<&str>) -> Result<(), Denial> {
        if !objection.askable {
            return Err(denial(objection));
        }
        let mut answers = lock(&self.answers);
        if let Some(answer) = answers.get(&approval.consequence) {
            return answer.clone();
        }
        if answers.len() >= MOST_QUESTIONS || self.stopped.load(Ordering::Relaxed) {
            return Err(denial(objection));
        }
        let key = approval.consequence.clone();
        let failed = |error| Err(Denial { reason: format!("{}, and {error}", objection.reason), ..denial(objection) });
        let answer = self.ask(approval, objection, host).unwrap_or_else(failed);
        answers.entry(key).or_insert(answer).clone()
    }

    fn ask(&self, approval: Approval, objection: &Objection, host: Option<&str>) -> Result<Result<(), Denial>, Error> {
        let reason = format!("{}: {}", approval.consequence, approval.reason);
        let decision =
            Decision { approvals: vec![approval], ..Decision::fixed(Verdict::Ask, &objection.rule, self.mode, reason) };
        let question = Question::new(&self.request, self.lodging.as_deref(), &self.workspace, &self.cwd, &decision);
        let approved = match Ledger::spend(&self.state, &question.fingerprint)? {
            Some(grant) => Approved { by: grant.granted_by, duration: Duration::Once },
            None => match self.put(&question, host) {
                Some((by, Answer::Allow(duration))) => {
                    if duration != Duration::Once {
                        Ledger::grant(&self.state, &question, duration, &by)?;
                    }
                    Approved { by, duration }
                }
                Some((by, Answer::Deny)) => {
                    return Ok(Err(Denial {
                        reason: format!("it was denied at the prompt, by {by}"),
                        ..denial(objection)
                    }));
                }
                None | Some((_, Answer::Cancel | Answer::Missed)) => {
                    let id = approval::leave(&self.state, &question)?;
                    let lasting =
                        if question.permits().is_some() { " (with --always, it is not asked again)" } else { "" };
                    let other = objection.remedy.as_ref().map(|remedy| format!("; or {remedy}")).unwrap_or_default();
                    let remedy = format!("the user runs `toprope approve {id}`{lasting} before a retry{other}");
                    return Ok(Err(Denial { remedy: Some(remedy), ..denial(objection) }));
                }
            },
        };
        let decided =
            Decided { call: &self.call, request: &self.request, decision: &decision, outcome: Ok(Some(&approved)) };
        decided.record(&self.log, &self.cwd, fields([self.policy_hash.field()]))?;
        Ok(Ok(()))
    }

    /// Who was asked, and the answer.
    fn put(&self, question: &Question, host: Option<&str>) -> Option<(String, Answer)> {
        let at_terminal = |host| Terminal::open()?.ask_beside_command(question, host, &self.stopped).ok();
        match host.filter(|_| self.at_terminal).and_then(at_terminal) {
            Some(answer) if answer != Answer::Missed => Some((person(), answer)),
            _ => Console::attended(&self.state)
                .map(|console| (console.name(), console.ask_until(question, &self.stopped))),
        }
    }
}
