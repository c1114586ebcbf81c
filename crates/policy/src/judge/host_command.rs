//! Judges a command that the user declared to run outside the sandbox.

use super::Judge;
use super::ruling::{Ruling, Weight, never};
use crate::access::{HostCommand, HostRun};
use crate::config::Setting;
use crate::decision::{EffectKind, Verdict};
use crate::grant::Boundary;
use crate::host::{Pin, Standing};
use crate::request::{Action, SideEffect};
use crate::rule::quoted;
use crate::tool::Tool;

impl<'a> Judge<'a> {
    /// The declaration whose words are the whole request. One that narrows its own grant needs a sandbox to hold it.
    fn declared(&self) -> Option<&'a Setting<HostCommand>> {
        let (policy, request) = (self.policy, self.request);
        let narrows = !request.paths.is_empty()
            || request.network.is_some()
            || request.side_effect.is_some_and(|reach| reach != SideEffect::External);
        if policy.host_commands.is_empty() || self.cwd != policy.workspace || narrows || policy.dry_run {
            return None;
        }
        let split =
            |line: &str| shlex::split(line.trim().trim_end_matches(" 2>&1")).filter(|_| !line.trim().contains('\n'));
        let words = match &request.action {
            Action::Argv(argv) => argv.iter().map(|word| word.to_str().map(str::to_owned)).collect(),
            Action::Shell(line) => split(line),
            Action::Tool { name, input } if Tool::named(name) == Some(Tool::Bash) => split(Tool::Bash.argument(input)?),
            _ => None,
        }?;
        policy.host_commands.iter().find(|entry| entry.value.argv == words)
    }

    /// Puts the ruling on a host command in place of those on what it would do in a sandbox.
    pub(super) fn host_command(&mut self) {
        let Some(entry) = self.declared() else { return };
        let (command, line) = (&entry.value, quoted(&entry.value.argv));
        self.findings.retain(|found| {
            found.ruling.weight == Weight::Hard
                || (found.kind == EffectKind::Run
                    && found.ruling.verdict != Verdict::Allow
                    && found.ruling.weight == Weight::Written)
        });
        let ruling = |verdict, why: &str| Ruling::set(verdict, "host_commands", why, entry);
        let Pin { digest, standing } = match self.host.pin(command, self.actor, &self.policy.unreadable(self.actor)) {
            Ok(pin) => pin,
            Err(why) => {
                let consequence = format!("Run `{line}` outside the sandbox");
                return self
                    .record(EffectKind::External, line, true, ruling(Verdict::Deny, &why), |_| never(&consequence));
            }
        };
        let (ruling, diff) = match standing {
            Standing::Approved => (ruling(Verdict::Allow, "it is a host command, and its files are as approved"), None),
            Standing::New(diff) => (ruling(Verdict::Ask, "this is the host command's first use here"), Some(diff)),
            Standing::Changed(diff) => (ruling(Verdict::Ask, "what the host command reads has changed"), Some(diff)),
        };
        let target = format!("Run `{line}` outside the sandbox");
        let consequence = format!("{target}, now and until its files ({}) change", &digest[..12]);
        self.record(EffectKind::External, target, true, ruling, |_| never(&consequence));
        if let Some(approval) = self.findings.last_mut().and_then(|found| found.approval.as_mut()) {
            approval.diff = diff;
        }
        self.needs.host_run = Some(HostRun { command: command.clone(), digest });
        self.demands.least =
            self.demands.least.map(|least| if least == Boundary::Jail { Boundary::Process } else { least });
    }

    /// Refuses a host command for which something asks for a boundary. Call it once that is settled.
    pub(super) fn keep_host_command_contained(&mut self) {
        let Some(least) = self.demands.least.filter(|least| *least != Boundary::Process) else { return };
        if let Some(HostRun { command, .. }) = self.needs.host_run.take() {
            let why = format!("it is a host command, and the policy asks for the {least} here");
            let consequence = format!("Run `{}` outside the sandbox", quoted(&command.argv));
            let ruling = Ruling::builtin(Verdict::Deny, "host_commands", why);
            self.record(EffectKind::Control, consequence.clone(), true, ruling, |_| never(&consequence));
        }
    }
}
