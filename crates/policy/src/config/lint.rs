//! Finds rules that can never apply.

use std::collections::{HashMap, HashSet};

use toprope_shell::Match;

use super::Policy;
use crate::Verdict;
use crate::diagnostic::{Diagnostic, nearest};
use crate::rule::{Parts, Rule, RuleSet, Subject, Via};
use crate::tool::Tool;

impl Policy {
    /// What the policy's author should know: entries that have no effect, and rules that can never apply.
    pub fn warnings(&self) -> Vec<Diagnostic> {
        let mut warnings = self.notes.clone();
        let is_typed = |rule: &Rule| Parts::of(&rule.text).is_ok_and(|parts| self.typed_tool(parts.tool).is_some());
        let rules = [&self.deny, &self.ask, &self.allow].into_iter().flat_map(RuleSet::rules);
        warnings.extend(rules.filter(|rule| !is_typed(rule)).filter_map(misspelt));
        warnings.extend(self.tool_warnings());
        let mut seen = HashSet::new();
        for (loose, strict) in [(&self.allow, &self.deny), (&self.allow, &self.ask), (&self.ask, &self.deny)] {
            let hidden =
                self.hidden(loose, strict).into_iter().filter(|(rule, _)| seen.insert(std::ptr::from_ref(*rule)));
            warnings.extend(hidden.map(|(rule, by)| {
                let message = format!("this rule can never apply: the {} rule {} comes first", by.verdict, by.cited());
                rule.place
                    .warning(message)
                    .help("deny beats ask, and ask beats allow, however specific a rule is; narrow the other rule")
            }));
        }
        for (rule, _) in self.allow.line_patterns().filter(|(_, pattern)| !pattern.is_exact()) {
            let warning = rule.place.warning("this rule can never apply: each command of a line is judged by itself");
            warnings.push(warning.help("write one rule for each command"));
        }
        warnings
    }

    /// Each rule of `loose` that a rule of `strict` wholly covers.
    fn hidden<'a>(&'a self, loose: &'a RuleSet, strict: &'a RuleSet) -> Vec<(&'a Rule, &'a Rule)> {
        let mut hidden = Vec::new();
        for (rule, pattern) in loose.command_patterns() {
            let (actor, words) = (rule.actor.as_deref(), pattern.as_words());
            let caught = || {
                let (how, by, outer) =
                    strict.catching(&Subject::written(&words, &self.catalogue), actor, &self.catalogue)?;
                (how == Match::Yes && (outer.is_open() || pattern.is_exact())).then_some(by)
            };
            hidden.extend(strict.every_command(actor).or_else(caught).map(|by| (rule, by)));
        }
        for (rule, matcher) in loose.path_matchers().filter(|(rule, _)| rule.verdict == Verdict::Allow) {
            let base = matcher.pattern.base();
            let mut covering = strict.above(base, rule.actor.as_deref()).filter(|(_, outer)| {
                outer.binds_commands()
                    && outer.rights.contains(matcher.rights)
                    && (outer.pattern == matcher.pattern
                        || outer.root(base, matcher.rights, Via::Command, true).is_some())
            });
            hidden.extend(covering.next().map(|(by, _)| (rule, by)));
        }
        let written: HashMap<_, _> = strict.rules().iter().map(|rule| ((&rule.text, &rule.actor), rule)).collect();
        hidden.extend(loose.rules().iter().filter_map(|rule| Some((rule, *written.get(&(&rule.text, &rule.actor))?))));
        hidden
    }
}

/// A warning if the rule's tool is nearly, but not quite, a known one.
fn misspelt(rule: &Rule) -> Option<Diagnostic> {
    let tool = Parts::of(&rule.text).ok()?.tool;
    if Tool::named(tool).is_some() || tool.contains('*') || tool.starts_with("mcp_") {
        return None;
    }
    let name = nearest(tool, Tool::all().flat_map(|(_, names)| names.iter().copied()), 0.74)?;
    Some(
        rule.place
            .warning(format!("this rule can never apply unless a tool is named `{tool}`"))
            .help(format!("did you mean `{name}`?")),
    )
}
