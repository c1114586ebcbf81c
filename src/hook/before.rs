//! The event before a tool runs.

use std::path::Path;

use toprope_gate::approval::{Answer, Approver, Console, Question};
use toprope_gate::hooked::{Admission, Asking, Prompt, Setting};
use toprope_gate::policy::EffectKind;
use toprope_gate::policy::request::Ids;
use toprope_gate::policy::tool::is_conversational;
use toprope_gate::{Action, Gate, Mode, Request};

use super::watchdog::Watchdog;
use super::{Hook, binary, launch, told};
use crate::hosts::reply::Reply;
use crate::hosts::tools::Proposal;
use crate::hosts::{CALL_TIMEOUT, Host};
use crate::output::Failure;

/// An ask must end, and be left for `toprope approve`, before the hook's own time does.
const LONGEST_WAIT: std::time::Duration = std::time::Duration::from_secs(90);

/// The console, for which the hook may take longer.
struct Patient<'a>(Console, &'a Watchdog);

impl Approver for Patient<'_> {
    fn name(&self) -> String {
        self.0.name()
    }

    fn ask(&mut self, question: &Question) -> Answer {
        self.1.wait_within(CALL_TIMEOUT);
        self.0.ask(question)
    }
}

impl Hook {
    pub(super) fn before(&self) -> Result<Reply, Failure> {
        let Self { host, event, .. } = self;
        let Proposal { mut request, pinned } = host.proposal(event, &self.root, &self.dirs.home)?;
        let binary = binary()?;
        if let Action::Shell(line) = &mut request.action
            && let Some(meant) = launch::imitated(&binary, line)
        {
            *line = meant;
        }
        let is_remembered = event.turn().is_none() || *host == Host::Codex;
        let turn = if is_remembered { self.conversation.turn()? } else { None };
        let ids = Ids {
            session: Some(event.session_id.clone()),
            turn: event.turn().or(turn.as_ref().map(|turn| turn.id.clone())),
            call: event.tool_use_id.clone(),
        };
        (request.actor, request.ids) = (Some(host.name().into()), ids);

        let mut setting = self.setting();
        let planning = (event.permission_mode.as_deref() == Some("plan")).then_some(Mode::Plan);
        setting.limits.mode = planning.max(turn.and_then(|turn| turn.mode));
        setting.limits.guarded = host.hook_files(&self.dirs.home).chain([binary.clone()]).collect();
        setting.open_own_places(&request, || host.own_places(event, &self.dirs.home), host.project_plans());
        match &request.action {
            Action::Shell(line) => {
                setting.limits.rules = host.rules(event, line, &self.root, &self.dirs.home)?;
                setting.reports_directory = *host == Host::Claude && launch::may_move(line);
                self.command(&setting, request, &binary)
            }
            _ => self.tool(setting.open()?, request, pinned),
        }
    }

    fn command(&self, setting: &Setting, request: Request, binary: &Path) -> Result<Reply, Failure> {
        let (mut gate, line) = (setting.open()?, request.summary());
        let admission = self.admit(&mut gate, request)?;
        let mut input = self.event.tool_input.clone();
        input["command"] = launch::command(binary, &gate.issue(&admission)?, &line, setting.reports_directory).into();
        Ok(reply(&admission, Some(input)))
    }

    fn tool(&self, mut gate: Gate, request: Request, pinned: Option<serde_json::Value>) -> Result<Reply, Failure> {
        if let Some(results) = super::search::in_place_of(&mut gate, self.host, &request)? {
            return Ok(Reply::Deny(results));
        }
        if gate.hand_over(&request)? {
            return Ok(Reply::Allow(pinned));
        }
        // An allow would skip the agent's own questions, such as whether a plan is good.
        let is_agents_affair = is_conversational(request.tool_name());
        let key = self.key(&request);
        let admission = self.admit(&mut gate, request)?;
        gate.begin_call(&self.conversation, &key, &admission)?;
        Ok(if is_agents_affair && admission.prompt.is_none() { Reply::Pass } else { reply(&admission, pinned) })
    }

    fn admit(&self, gate: &mut Gate, request: Request) -> Result<Admission, Failure> {
        if self.host == Host::Codex
            && gate
                .decide(&request)
                .effects
                .iter()
                .any(|effect| matches!(effect.kind, EffectKind::External | EffectKind::Tool))
            && self.host.has_searched_unseen(&self.event)
        {
            gate.mark_influenced(&self.event.session_id, "the web")?;
        }
        // An event from inside a jail could be anyone's, so its prompt proves nothing.
        if self.host.prompts() && self.setting().workspace.is_none() {
            let attended = std::env::var_os("CLAUDE_CODE_SESSION_ATTENDED").is_none_or(|value| value != "0");
            // With nobody at the agent, an open console is the better place to ask.
            if attended || Console::attended(&self.dirs.state).is_none() {
                return Ok(gate.admit(request, Asking::Agent { attended })?);
            }
        }
        let mut console =
            Console::attended(&self.dirs.state).map(|console| Patient(console.within(LONGEST_WAIT), &self.watchdog));
        Ok(gate.admit(request, Asking::Approver(console.as_mut().map(|console| console as _)))?)
    }
}

fn reply(admission: &Admission, input: Option<serde_json::Value>) -> Reply {
    let Some(Prompt { question, waiting }) = &admission.prompt else { return Reply::Allow(input) };
    let mut lines = vec!["this needs approval.".to_owned()];
    // The agent shows the request itself.
    lines.extend(question.lines().into_iter().skip(1 + question.request.lines().count()));
    lines.extend(
        waiting.iter().map(|id| format!("A person can run `toprope approve {id}`, and a retry will then pass.")),
    );
    Reply::Ask { reason: told(&lines), input }
}
