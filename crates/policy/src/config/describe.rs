//! The merged policy as TOML, with each entry's source beside it.

use std::fmt::{self, Display};

use super::{Authority, Policy, Setting};
use crate::grant::Rights;
use crate::rule::Rule;

/// A TOML string. JSON's escapes are also TOML's.
pub(crate) fn toml_string(text: impl Display) -> String {
    serde_json::Value::from(text.to_string()).to_string()
}

impl Display for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn => f.write_str("default"),
            Self::File { place, .. } => place.fmt(f),
            Self::Typed => f.write_str("command line"),
        }
    }
}

pub(super) fn list(
    f: &mut fmt::Formatter<'_>,
    key: &str,
    items: impl Iterator<Item = (impl Display, impl Display)>,
) -> fmt::Result {
    let lines: String = items.map(|(value, by)| format!("    {},  # {by}\n", toml_string(value))).collect();
    if lines.is_empty() { Ok(()) } else { writeln!(f, "{key} = [\n{lines}]") }
}

pub(super) fn word(f: &mut fmt::Formatter<'_>, key: &str, setting: &Setting<impl fmt::Debug>) -> fmt::Result {
    writeln!(f, "{key} = {}  # {}", toml_string(format!("{:?}", setting.value).to_lowercase()), setting.by)
}

/// The pattern, if the rule stands for a `protect` entry.
fn protected(rule: &Rule) -> Option<&str> {
    rule.text.strip_prefix("protect ")
}

impl Policy {
    fn write_rules(&self, f: &mut fmt::Formatter<'_>, actor: Option<&str>) -> fmt::Result {
        for (key, set) in [("deny", &self.deny), ("ask", &self.ask), ("allow", &self.allow)] {
            let rules = set.rules().iter().filter(|rule| rule.actor.as_deref() == actor && protected(rule).is_none());
            list(f, key, rules.map(|rule| (&rule.text, &rule.place)))?;
        }
        Ok(())
    }

    fn write_limits(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |time| toml_string(humantime::format_duration(time));
        let size = |bytes| format!("\"{bytes}B\"");
        let limits = [
            ("timeout", self.limits.timeout.map(time)),
            ("memory", self.limits.memory.map(size)),
            ("processes", self.limits.processes.map(|count| count.to_string())),
            ("cpus", self.limits.cpus.map(|count| count.to_string())),
            ("cpu_time", self.limits.cpu_time.map(time)),
            ("file_size", self.limits.file_size.map(size)),
            ("output", self.limits.output.map(size)),
            ("idle", self.limits.idle.map(time)),
        ];
        let lines: String =
            limits.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}\n", value?))).collect();
        if lines.is_empty() { Ok(()) } else { write!(f, "\n[limits]  # the tightest of all layers\n{lines}") }
    }
}

impl Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# Workspace: {}", self.workspace.display())?;
        for (path, layer) in &self.layers {
            writeln!(f, "# Layer: {} ({layer})", path.display())?;
        }
        writeln!(f)?;
        word(f, "mode", &self.mode)?;
        self.write_forbidden(f)?;
        list(
            f,
            "presets",
            self.presets.iter().map(|preset| (format!("{:?}", preset.value).to_lowercase(), &preset.by)),
        )?;

        writeln!(f, "\n[rules]")?;
        self.write_rules(f, None)?;
        let rules = [&self.deny, &self.ask, &self.allow].into_iter().flat_map(|set| set.rules());
        for actor in rules.filter_map(|rule| rule.actor.as_deref()).collect::<std::collections::BTreeSet<_>>() {
            writeln!(f, "\n[actors.{}]", toml_string(actor))?;
            self.write_rules(f, Some(actor))?;
        }

        writeln!(f, "\n[filesystem]")?;
        for (key, right) in Rights::all().iter_names() {
            // `write` stands for the rights that it brings along.
            let shown = |rights: Rights| {
                rights == right || (rights.contains(right) && (Rights::WRITE | Rights::DELETE).contains(right))
            };
            let entries = self.paths.iter().filter(|entry| shown(entry.value.rights));
            list(f, &key.to_lowercase(), entries.map(|entry| (entry.value.path.display(), &entry.by)))?;
        }
        list(f, "protect", self.ask.rules().iter().filter_map(|rule| Some((protected(rule)?, &rule.place))))?;
        word(f, "outside", &self.outside)?;

        writeln!(f, "\n[network]")?;
        for (key, private) in [("allow", false), ("private", true)] {
            let entries = self.origins.iter().filter(|entry| entry.value.private == private);
            list(f, key, entries.map(|entry| (&entry.value.origin, &entry.by)))?;
        }
        word(f, "unlisted", &self.unlisted)?;
        self.write_network(f)?;
        self.write_revealed(f)?;
        self.write_trust(f)?;
        self.write_git(f)?;
        self.write_host_commands(f)?;

        if !self.env.is_empty() {
            writeln!(f, "\n[environment]")?;
            list(f, "pass", self.env.iter().map(|entry| (&entry.value, &entry.by)))?;
        }
        if let Some(directory) = &self.plans.value {
            writeln!(f, "\n[plan]\ndirectory = {}  # {}", toml_string(directory.display()), self.plans.by)?;
        }
        self.write_boundary(f)?;
        self.write_skills(f)?;
        self.write_limits(f)?;
        self.write_tools(f)?;
        self.write_undo(f)
    }
}
