//! What an agent's own settings add to the policy. They can only tighten it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toprope_shell::{Catalogue, Context, Effect, Network, Word};

use super::{Authority, Policy, Setting};
use crate::diagnostic::Source;
use crate::host::Host;
use crate::origin::Address;
use crate::rule::{Anchors, Parts, Rule};
use crate::{Mode, Verdict};

/// One of an agent's own deny or ask rules.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentRule {
    pub verdict: Verdict,
    /// In toprope's spelling.
    pub rule: String,
    /// As the agent's settings have it.
    pub written: String,
    pub source: PathBuf,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentLimits {
    pub rules: Vec<AgentRule>,
    /// The loosest mode that holds.
    pub mode: Option<Mode>,
    /// The files that keep the agent's hooks in force. No action may change them.
    pub guarded: Vec<PathBuf>,
}

impl AgentLimits {
    /// The text of each command in a line, for matching it as an agent would.
    pub fn commands(line: &str, home: &Path) -> Vec<String> {
        let analysis = Catalogue::new().analyse_line(line, Context { cwd: home, home });
        let commands = analysis.commands.iter().filter(|command| !command.words.is_empty());
        let texts: Vec<_> =
            commands.map(|command| command.words.iter().map(Word::text).collect::<Vec<_>>().join(" ")).collect();
        if texts.is_empty() { vec![line.trim().to_owned()] } else { texts }
    }
}

impl Policy {
    /// Adds an agent's limits, after every layer. A rule that makes no sense binds the agent no more than it binds here.
    pub fn limit(&mut self, limits: &AgentLimits, host: &dyn Host) {
        let (workspace, home) = (self.workspace.clone(), self.dirs.home.clone());
        let anchors = Anchors { workspace: &workspace, home: &home, resolve: &|path| host.resolve(path, true).path };
        for AgentRule { verdict, rule, written, source } in &limits.rules {
            let set = match verdict {
                Verdict::Allow => continue,
                Verdict::Ask => &mut self.ask,
                Verdict::Deny => &mut self.deny,
            };
            if let Ok(matchers) = Parts::of(rule).and_then(|parts| parts.matchers(*verdict, &anchors)) {
                let (text, place) = (written.clone(), Source::new(source, "").at(0..0));
                set.add(Rule { verdict: *verdict, text, actor: None, place, managed: false }, matchers);
            }
        }
        if let Some(mode) = limits.mode.filter(|mode| *mode > self.mode.value) {
            self.mode = Setting { value: mode, by: Authority::BuiltIn };
        }
        limits.guarded.iter().for_each(|path| self.guard(path.clone()));
    }

    /// Whether the project's policy would loosen something if it were trusted.
    pub fn awaits_trust(&self) -> bool {
        self.awaits_trust
    }

    /// Where a line reads what strangers may have written, such as a page or an issue. The project's own remotes
    /// and registries do not count, and neither does the answer to a change.
    pub fn untrusted_source(&self, line: &str, cwd: &Path) -> Option<String> {
        let analysis = self.catalogue.analyse_line(line, Context { cwd, home: &self.dirs.home });
        let changes = |effect: &Effect| matches!(effect, Effect::External(_));
        let reading = analysis.commands.iter().filter(|command| !command.effects.iter().any(changes));
        reading.flat_map(|command| &command.effects).find_map(|effect| match effect {
            Effect::Network(Network::Url(url)) => match Address::parse(url) {
                Ok(address) => (!address.origin.is_loopback()).then(|| address.origin.to_string()),
                Err(_) => Some("the network".into()),
            },
            Effect::Network(Network::Unknown) => Some("the network".into()),
            _ => None,
        })
    }
}
