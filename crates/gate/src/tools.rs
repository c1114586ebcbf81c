//! Performs a request whose output is its result: a typed tool, or anything with an idempotency key.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toprope_audit::Timestamp;
use toprope_policy::request::InvalidRequest;
use toprope_policy::tool::Tool;
use toprope_policy::{Action, Decision, Request, Verdict};
use toprope_secrets::redact_certain;

use crate::approval::Approver;
use crate::idempotency::Key;
use crate::verify::Checks;
use crate::{Ending, Error, Execution, Gate, Joining, Refusal, Report, Ticket};

/// How much of each stream a result holds: its start and its end.
pub const OUTPUT_LIMIT: usize = 1 << 20;

/// What a request gave. It holds no secret, but it comes from a command: escape it before it reaches a terminal.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Output {
    pub exit_status: u8,
    pub stdout: String,
    pub stderr: String,
    /// What toprope had to say, a line each.
    pub notices: Vec<String>,
    /// As `run --report` writes it.
    pub report: Value,
    pub finished_at: Timestamp,
    /// An earlier attempt gave it, and nothing ran now.
    #[serde(default)]
    pub replayed: bool,
}

impl Output {
    /// What to say of a result that is given again.
    pub fn replay_notice(&self) -> Option<String> {
        let at = humantime::format_rfc3339_seconds(self.finished_at.0);
        self.replayed
            .then(|| format!("nothing ran: this is the result of {at} under the same key; a new key acts again"))
    }
}

/// A request that holds its idempotency key, if it has one.
pub struct Claim {
    request: Request,
    key: Option<Key>,
}

impl Claim {
    /// The request, if it has yet to act.
    pub fn outstanding(&self) -> Option<&Request> {
        self.key.as_ref().and_then(Key::recorded).is_none().then_some(&self.request)
    }
}

/// How a request is connected to its caller.
pub struct Performance<'a> {
    pub approver: Option<&'a mut dyn Approver>,
    pub execution: Execution<'a>,
    /// Pass output on to the execution's streams as it comes, besides keeping it.
    pub echo: bool,
    /// A contract to hold it to, in place of a typed tool's own.
    pub verify: Option<&'a str>,
    /// Hears each line that toprope has to say, not yet escaped.
    pub say: &'a mut dyn FnMut(&str),
}

impl Gate {
    /// Takes the request's idempotency key. This waits while another attempt holds it.
    pub fn claim(&mut self, mut request: Request) -> Result<Claim, Refusal> {
        request.validate()?;
        self.refresh()?;
        if let Action::Tool { name, input } = &request.action
            && let Some(Err(why)) = self.policy.typed_tool(name).map(|tool| tool.invoke(input))
        {
            return Err(InvalidRequest(format!("for the tool `{name}`, {why}")).into());
        }
        let key = Key::take(self, &mut request)?;
        Ok(Claim { request, key })
    }

    /// Authorises a claim, runs it, verifies it and stores its output; or gives the output that is stored already.
    pub fn perform(&mut self, claim: Claim, performance: Performance) -> Result<Output, Refusal> {
        let Claim { request, key } = claim;
        let Performance { mut approver, execution, echo, verify, say } = performance;
        if let Some(recorded) = key.as_ref().and_then(Key::recorded) {
            return self.replay(&request, recorded.clone());
        }
        let typed = self.policy.typed_tool(request.tool_name());
        let own = typed.and_then(|tool| tool.verify.as_deref());
        let names = own.into_iter().chain(verify.filter(|name| Some(*name) != own));
        let contracts = names.filter(|_| !self.policy.is_dry_run()).map(|name| self.contract(name));
        let contracts = contracts.collect::<Result<Vec<_>, _>>()?;
        // Nothing may outlive a result, and a tool with a grant of its own shares nothing with the agent's commands.
        let is_command = Tool::named(request.tool_name()) == Some(Tool::Bash);
        let joining = if is_command { execution.joining.min(Joining::Briefly) } else { Joining::Not };
        let (execution, actor) = (Execution { joining, ..execution }, request.actor.clone());
        let ticket = self.authorize(request, approver.as_mut().map(|approver| &mut **approver as _))?;

        let mut notices = Vec::new();
        let mut note = |line: &str| {
            say(line);
            notices.push(redact_certain(line).into_owned());
        };
        key.iter().try_for_each(|key| key.store(None))?;
        let (mut report, [stdout, stderr]) = match self.capture(ticket, execution, echo, &mut note) {
            Ok(ran) => ran,
            Err(refusal) => return key.iter().try_for_each(Key::release).map_err(Into::into).and(Err(refusal)),
        };
        report.lines().iter().for_each(|line| note(line));
        let never_ran = report.never_ran();
        for terms in &contracts {
            let approver = approver.as_mut().map(|approver| &mut **approver as _);
            let checks = Checks { approver, actor: actor.clone(), foreground: execution.foreground, say: &mut note };
            self.verify_run(terms, &mut report, checks);
            if let Some(failed) = report.verification.as_ref().filter(|verification| !verification.passed) {
                failed.lines().iter().for_each(|line| note(line));
                failed.external.iter().for_each(|effect| note(&format!("no rollback takes this back: {effect}")));
                break;
            }
        }
        let (exit_status, finished_at) = (report.exit_status, Timestamp::now());
        let mut output =
            Output { exit_status, stdout, stderr, notices, report: json!(report), finished_at, replayed: false };
        let stored = key.iter().try_for_each(|key| match report.ending {
            Ending::Exited => key.store(Some(&output)),
            _ if never_ran => key.release(),
            // Nobody knows how far it got.
            _ => Ok(()),
        });
        if let Err(error) = stored {
            let line = format!("the outcome is not stored under its key, so a retry will be asked about: {error}");
            say(&line);
            output.notices.push(line);
        }
        Ok(output)
    }

    /// A recorded result needs no approval, but what is denied now is not given out.
    fn replay(&self, request: &Request, recorded: Output) -> Result<Output, Refusal> {
        let decision = self.judge(request);
        if decision.verdict == Verdict::Deny {
            let refusal = Refusal::Denied(decision.clone().into());
            self.record_only(request, &decision, Some(&refusal))?;
            return Err(refusal);
        }
        let first = recorded.report["toolCallId"].as_str().unwrap_or_default();
        let reason = format!("the call {first} had this idempotency key, so its result is given and nothing runs");
        let replay = Decision::fixed(Verdict::Allow, "idempotency", decision.mode, reason);
        self.record_only(request, &replay, None)?;
        Ok(Output { replayed: true, ..recorded })
    }

    fn capture(
        &mut self,
        ticket: Ticket,
        execution: Execution,
        echo: bool,
        say: &mut dyn FnMut(&str),
    ) -> Result<(Report, [String; 2]), Refusal> {
        let pipe = || io::pipe().map_err(Error::io("make", "a pipe".as_ref()));
        let ((out, to_out), (err, to_err)) = (pipe()?, pipe()?);
        let [input, echo_out, echo_err] = execution.streams;
        std::thread::scope(|threads| {
            let readers = [(out, echo_out), (err, echo_err)]
                .map(|(from, to)| threads.spawn(move || kept(from, echo.then_some(to))));
            let streams = [input, to_out.as_fd(), to_err.as_fd()];
            let report =
                self.execute(ticket, Execution { streams, ..execution }, &mut |refusal| say(&refusal.to_string()));
            drop((to_out, to_err));
            Ok((report?, readers.map(|reader| reader.join().unwrap_or_default())))
        })
    }
}

impl Report {
    /// Whether the command is known not to have started.
    fn never_ran(&self) -> bool {
        matches!(&self.ending, Ending::Failed { error } if self.exit_status != 125 || error.starts_with("missing_api_key"))
    }
}

/// Reads a stream to its end, and gives what a result keeps of it.
fn kept(mut from: PipeReader, echo: Option<BorrowedFd>) -> String {
    // So much more is held on each side of the cut that a secret which lies across it is still recognised.
    const MARGIN: usize = 128 << 10;
    const HALF: usize = OUTPUT_LIMIT / 2;
    let mut echo = echo.and_then(|to| to.try_clone_to_owned().ok()).map(std::fs::File::from);
    let (mut all, mut buffer, mut dropped) = (Vec::new(), vec![0; 64 << 10], 0);
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        // The command must get to finish, also when nobody reads on.
        echo.take_if(|to| to.write_all(&buffer[..length]).is_err());
        all.extend_from_slice(&buffer[..length]);
        if all.len() > 2 * OUTPUT_LIMIT {
            dropped += all.drain(HALF + MARGIN..all.len() - HALF - MARGIN).len();
        }
    }
    let text = redact_certain(&String::from_utf8_lossy(&all)).into_owned();
    if text.len() <= OUTPUT_LIMIT && dropped == 0 {
        return text;
    }
    let half = HALF.min(text.len() / 2);
    let (head, tail) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    format!("{}\n[toprope: {} bytes are left out]\n{}", &text[..head], dropped + tail - head, &text[tail..])
}
