//! Turns the facts of a description into effects.

use super::Call;
use crate::{
    Access, Effect, External, ExternalKind, FileEffect, Network, Target, Word,
    catalogue::schema::{Fact, Kind},
    walker::Walker,
};

pub(super) fn external_kind(fact: Fact) -> Option<ExternalKind> {
    Some(match fact {
        Fact::Push => ExternalKind::Push,
        Fact::Publish => ExternalKind::Publish,
        Fact::Deploy => ExternalKind::Deploy,
        Fact::Comment => ExternalKind::Comment,
        Fact::Destroy => ExternalKind::Destroy,
        Fact::Change => ExternalKind::Change,
        _ => return None,
    })
}

/// What a script or a subcommand that no description covers does elsewhere, going by its name.
pub(super) fn announced<'a>(program: &str, operands: impl Iterator<Item = &'a Word>) -> Option<Effect> {
    let kind = |name: &str| match name {
        "deploy" | "gh-deploy" => Some(ExternalKind::Deploy),
        "publish" | "upload" => Some(ExternalKind::Publish),
        "push" => Some(ExternalKind::Push),
        _ => None,
    };
    let words: Vec<_> = operands.map(Word::text).filter(|text| !text.starts_with('-')).take(3).collect();
    let stem = program.rsplit('/').next()?.split('.').next()?;
    // Code in a file named `upload.py` or `push.js` is as often a library.
    let kind =
        kind(stem).filter(|_| matches!(stem, "deploy" | "publish")).or_else(|| words.iter().copied().find_map(kind))?;
    let summary = format!("Run `{}`", [&[program], &words[..]].concat().join(" "));
    let targets = words.into_iter().map(str::to_owned).collect();
    Some(Effect::External(External { kind, summary, targets, reversible: false }))
}

impl Walker<'_> {
    pub(super) fn facts(&mut self, call: &mut Call<'_>, say: &str) {
        for index in 0..call.facts.len() {
            let (fact, subject) = call.facts[index];
            let has_file = || call.effects.iter().any(|effect| matches!(effect, Effect::File(_)));
            let has_network = || call.effects.iter().any(|effect| matches!(effect, Effect::Network(_)));
            let effect = match fact {
                Fact::Code => Effect::RunsCode,
                Fact::Checks => Effect::Checks,
                Fact::Opaque => {
                    Effect::NotUnderstood(format!("`{}` runs commands that the line does not show", call.name()))
                }
                Fact::Lists | Fact::Reads if !has_file() => {
                    self.touch(&".".into(), Access::Read, *fact == Fact::Reads, &mut call.effects);
                    continue;
                }
                Fact::Writes => self.inside(&".".into(), Access::Write),
                Fact::Steers => {
                    self.commands[call.at].steered_by = Some(call.name());
                    Effect::RunsCode
                }
                Fact::StdinShell | Fact::StdinInline | Fact::StdinSql => {
                    self.read_input(call, *fact);
                    continue;
                }
                Fact::Network if !has_network() => Effect::Network(Network::Unknown),
                Fact::Remote if !has_network() => Effect::Network(Network::GitRemote(None)),
                Fact::Url => Effect::Network(Network::Url(subject.clone())),
                Fact::Write => {
                    let path = subject
                        .strip_prefix('~')
                        .map_or(subject.clone(), |rest| format!("{}{rest}", self.home.display()));
                    self.touch(&Word::Literal(path), Access::Write, false, &mut call.effects);
                    continue;
                }
                Fact::Registry => Effect::Network(Network::Registry(subject.clone())),
                Fact::Credential => Effect::Credential(subject.clone()),
                Fact::Reveals => Effect::RevealsCredential(subject.clone()),
                Fact::Discards => Effect::Discards(call.sentence(say)),
                Fact::Wrecks => Effect::Wrecks(call.sentence(say)),
                Fact::Controls => Effect::Controls(call.sentence(say)),
                _ => match external_kind(*fact) {
                    Some(kind) => call.external(kind, call.sentence(say)),
                    None => continue,
                },
            };
            call.effects.push(effect);
        }
    }

    /// A use of some paths beneath `dir`.
    pub(super) fn inside(&self, dir: &Word, access: Access) -> Effect {
        let target = match crate::state::target(self.state.dir.as_deref(), dir) {
            Target::Path(dir) | Target::Glob { base: dir, .. } => Target::Within(dir),
            other => other,
        };
        Effect::File(FileEffect { access, target, recursive: false, certain: true, redirect: false })
    }

    /// Walks the code that a program takes from its standard input when its arguments give it none.
    fn read_input(&mut self, call: &mut Call<'_>, fact: Fact) {
        let is_code = |kind| matches!(kind, Some(Kind::Shell | Kind::Inline | Kind::Sql | Kind::Command));
        if call.arguments.options.iter().any(|given| is_code(given.kind)) {
            return;
        }
        match (fact, self.take_input()) {
            (Fact::StdinSql, input) => self.sql(call, &input.unwrap_or_else(|| Word::unknown("", false).into())),
            (Fact::StdinShell, Some(text)) => self.shell_word(&text),
            (_, Some(text)) => self.inline(call, &text),
            (_, None) => {
                self.commands[call.at].role = crate::Role::Known;
                call.effects.push(Effect::RunsCode);
            }
        }
    }
}

impl Call<'_> {
    pub(super) fn external(&self, kind: ExternalKind, summary: String) -> Effect {
        let targets = self.arguments.operands.iter().map(|word| word.to_string()).collect();
        Effect::External(External { kind, summary, targets, reversible: self.has(Fact::Reversible) })
    }

    /// Fills in `{1}` (an operand), `{2..}` (operands from there on) and `{--option}`, each with an optional `|default`.
    fn sentence(&self, say: &str) -> String {
        let operands = &self.arguments.operands;
        if say.is_empty() {
            let words = operands.iter().map(|word| format!(" {word}"));
            return format!("Run `{}{}`", self.name(), words.collect::<String>());
        }
        let fill = |slot: &str| {
            let (key, default) = slot.split_once('|').unwrap_or((slot, ""));
            let words: Vec<&str> = match key.trim_end_matches('.').parse::<usize>() {
                Ok(first) => {
                    let count = if key.ends_with('.') { usize::MAX } else { 1 };
                    operands.iter().skip(first.saturating_sub(1)).take(count).map(|word| word.text()).collect()
                }
                Err(_) => {
                    let given = self.arguments.options.iter().filter(|given| given.name == key);
                    given.filter_map(|given| given.value.as_deref()).map(Word::text).collect()
                }
            };
            if words.is_empty() { default.to_owned() } else { words.join(" ") }
        };
        let parts =
            say.split('{').map(|part| part.split_once('}').map_or(part.to_owned(), |(slot, rest)| fill(slot) + rest));
        parts.collect::<String>().trim_end().to_owned()
    }
}
