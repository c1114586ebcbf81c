//! Turns other agents' permission settings into a policy file, and names whatever does not carry over.
//!
//! Nothing is widened on the way: an allow rule with a condition that has no counterpart is left out.

mod claude;
mod codex;
mod gemini;

use std::collections::HashSet;
use std::fmt;
use std::path::Path;

pub use claude::from_user_settings;

use crate::config::toml_string;
use crate::diagnostic::{Diagnostic, Source};
use crate::rule::{Anchors, Parts};
use crate::{Mode, Verdict};

/// A policy gathered from other agents' files. It shows as TOML.
#[derive(Debug, Default)]
pub struct Import {
    mode: Option<Mode>,
    /// By verdict.
    rules: [Vec<String>; 3],
    directories: Vec<String>,
    origins: Vec<String>,
    losses: Vec<String>,
}

impl Import {
    /// Adds Claude Code's settings (`.json`), Codex's rules (`.rules`) or a Gemini CLI policy (`.toml`).
    pub fn add(&mut self, path: &Path, text: &str, home: &Path) -> Result<(), Diagnostic> {
        let source = Source::new(path, text);
        let known = self.losses.len();
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "json" => claude::read(self, &source, home)?,
            "rules" => codex::read(self, &source)?,
            "toml" => gemini::read(self, &source)?,
            _ => {
                let help = "name Claude Code's settings (.json), Codex's rules (.rules) or a Gemini CLI policy (.toml)";
                return Err(source.at(0..0).error("this kind of file is unknown").help(help));
            }
        }
        for list in self.rules.iter_mut().chain([&mut self.directories, &mut self.origins]) {
            let mut seen = HashSet::new();
            list.retain(|item| seen.insert(item.clone()));
        }
        for loss in &mut self.losses[known..] {
            *loss = format!("{}: {loss}", path.display());
        }
        Ok(())
    }

    /// What did not carry over, or changed its meaning on the way.
    pub fn losses(&self) -> &[String] {
        &self.losses
    }

    /// The deny and ask rules that carried over.
    pub fn restrictions(&self) -> impl Iterator<Item = (Verdict, &str)> {
        let of = |verdict: Verdict| self.rules[verdict as usize].iter().map(move |rule| (verdict, rule.as_str()));
        of(Verdict::Deny).chain(of(Verdict::Ask))
    }

    fn lose(&mut self, what: impl Into<String>) {
        self.losses.push(what.into());
    }

    fn rule(&mut self, verdict: Verdict, text: String) {
        let anchors =
            Anchors { workspace: Path::new("/workspace"), home: Path::new("/home"), resolve: &Path::to_owned };
        match Parts::of(&text).and_then(|parts| parts.matchers(verdict, &anchors)) {
            Ok(_) if toprope_secrets::redact(&text) != text => {
                self.lose(format!("the {verdict} rule `{text}` holds a secret"))
            }
            Ok(_) => self.rules[verdict as usize].push(text),
            Err(error) => self.lose(format!("the {verdict} rule `{text}`: {}", error.message)),
        }
    }

    /// Of several files' modes, the strictest holds.
    fn mode(&mut self, mode: Mode) {
        self.mode = self.mode.max(Some(mode));
    }
}

impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for loss in &self.losses {
            writeln!(f, "# Not carried over: {}", loss.replace(char::is_control, " "))?;
        }
        if let Some(mode) = self.mode {
            writeln!(f, "mode = \"{mode}\"")?;
        }
        let [allow, ask, deny] = &self.rules;
        let tables = [
            ("rules", &[("deny", deny), ("ask", ask), ("allow", allow)][..]),
            ("filesystem", &[("write", &self.directories), ("delete", &self.directories)]),
            ("network", &[("allow", &self.origins)]),
        ];
        for (table, lists) in tables.into_iter().filter(|(_, lists)| lists.iter().any(|(_, list)| !list.is_empty())) {
            writeln!(f, "\n[{table}]")?;
            for (key, list) in lists.iter().filter(|(_, list)| !list.is_empty()) {
                let lines: String = list.iter().map(|item| format!("    {},\n", toml_string(item))).collect();
                writeln!(f, "{key} = [\n{lines}]")?;
            }
        }
        Ok(())
    }
}
