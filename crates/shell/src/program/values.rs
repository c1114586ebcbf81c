//! Turns operands and the values of options into effects.

use std::{mem, slice};

use super::{Call, joined};
use crate::{
    Access, Effect, ExternalKind, FileEffect, Network, Role, Target, Word,
    catalogue::schema::{Fact, Kind, Operands, Reader},
    state,
    variables::Steering,
    walker::Walker,
};

impl Walker<'_> {
    pub(super) fn values<'a>(&mut self, call: &mut Call<'a>, operands: Option<&'a Operands>) {
        let options = mem::take(&mut call.arguments.options);
        let valued = || options.iter().filter_map(|given| Some((given.kind, given.value.as_deref()?, &given.name)));
        for (_, dir, _) in valued().filter(|(kind, ..)| *kind == Some(Kind::Dir)) {
            self.state.change_dir(dir);
            self.commands[call.at].dir = self.state.dir.as_deref().map(Into::into);
        }
        let mut command = Vec::new();
        for (kind, value, name) in valued() {
            match kind {
                Some(Kind::Dir | Kind::Archive) => {}
                Some(Kind::Command) => command.push(value.clone()),
                Some(kind) => {
                    if matches!(kind, Kind::Config | Kind::Profile | Kind::Setting | Kind::Program) {
                        let cause = format!("{} {name}", call.arguments.path[0].0);
                        self.state.steer(Steering::Possible, &cause);
                        self.commands[call.at].steered_by = Some(cause);
                    }
                    self.argument(call, kind, value);
                }
                None => self.guess(slice::from_ref(value), Access::Read, &mut call.effects),
            }
        }
        let archive = valued().rfind(|(kind, ..)| *kind == Some(Kind::Archive)).map(|(_, file, _)| file.clone());
        call.arguments.options = options;
        archive.iter().for_each(|file| self.archive(call, file));

        // BSD's `sed -i ''` gives the suffix as a word of its own.
        if call.arguments.path[0].0 == "sed"
            && call.arguments.operands.len() > 2
            && call.arguments.operands[0].text().is_empty()
        {
            call.arguments.operands.remove(0);
        }
        let typed: Vec<_> = call.arguments.typed(operands).collect();
        for (index, &(kind, word)) in typed.iter().enumerate() {
            let rest = || typed[index..].iter().map(|(_, word)| *word);
            match kind {
                _ if !command.is_empty() => command.push(word.clone()),
                // `env A=1 cmd`
                Kind::Command if word.assignment().is_some() => self.argument(call, Kind::Variable, word),
                Kind::Command if matches!(word.text(), "-" | "--") => {}
                // `hatch run environment:program`
                Kind::Command if call.arguments.path[0].0 == "hatch" => {
                    command.push(word.after(word.prefix().find(':').map_or(0, |at| at + 1)));
                }
                Kind::Command => command.push(word.clone()),
                Kind::Line => return self.inner(call, |walker| walker.shell_word(&joined(rest()))),
                _ => self.argument(call, kind, word),
            }
        }
        if call.arguments.spec.reader == Some(Reader::Xargs) {
            self.xargs(call, command);
        } else if !command.is_empty() {
            self.inner(call, |walker| walker.run(command));
        } else if self.commands[call.at].role == Role::Dressing
            && self.commands.len() == call.at + 1
            && !call.has(Fact::StdinShell)
        {
            self.commands[call.at].role = Role::Known;
        }
    }

    /// Walks what a wrapper runs. If that runs elsewhere, rules see it, but its paths are not this machine's.
    fn inner(&mut self, call: &Call<'_>, walk: impl FnOnce(&mut Self)) {
        let start = self.commands.len();
        walk(self);
        if call.has(Fact::Elsewhere) {
            for command in &mut self.commands[start..] {
                command.dir = None;
                command.effects.retain(|effect| matches!(effect, Effect::External(_) | Effect::NotUnderstood(_)));
            }
        }
    }

    pub(super) fn argument(&mut self, call: &mut Call<'_>, kind: Kind, word: &Word) {
        let effects = &mut call.effects;
        let mut touch = |access, recursive| {
            if word.text() != "-" && !word.text().is_empty() {
                self.touch(word, access, recursive, effects);
            }
        };
        match kind {
            Kind::Text | Kind::Attached | Kind::Pair | Kind::Profile | Kind::Command | Kind::Line => {}
            Kind::Maybe => self.guess(slice::from_ref(word), Access::Read, effects),
            Kind::Revision => {
                let path = word.after(word.prefix().find(':').map_or(0, |at| at + 1));
                self.guess(&[path], Access::Read, effects)
            }
            Kind::Read => touch(Access::Read, false),
            Kind::ReadTree => touch(Access::Read, true),
            Kind::Create => touch(Access::Create, false),
            Kind::Append => touch(Access::Append, false),
            Kind::Write => touch(Access::Write, false),
            Kind::WriteTree => touch(Access::Write, true),
            Kind::Delete => touch(Access::Delete, false),
            Kind::DeleteTree => touch(Access::Delete, true),
            Kind::Edit => {
                touch(Access::Read, false);
                touch(Access::Write, false);
            }
            Kind::Archive => self.archive(call, word),
            Kind::GoPackage => effects.push(match state::target(self.state.dir.as_deref(), word) {
                Target::Path(path) if is_go_directory(word.text()) => Effect::BuildsGo(path),
                _ => Effect::RunsCode,
            }),
            Kind::Checkout => effects.push(match word.literal().filter(|name| !name.contains(['*', '?', '['])) {
                Some(name) => Effect::ChecksOut(name.to_owned()),
                None => Effect::Discards(format!("Discard uncommitted changes to {word}")),
            }),
            Kind::Move => {
                touch(Access::Read, true);
                touch(Access::Delete, true);
            }
            Kind::Within => effects.push(self.inside(word, Access::Write)),
            Kind::Into => self.copy_into(call, word),
            Kind::Dir => self.state.change_dir(word),
            Kind::Data => {
                if let Some(at) =
                    word.prefix().find(['@', '<']).filter(|&at| at == 0 || word.prefix()[..at].ends_with('='))
                {
                    self.argument(call, Kind::Read, &word.after(at + 1));
                }
            }
            Kind::Url if word.prefix().starts_with("file://") => {
                self.touch(&word.after(7), Access::Read, false, effects)
            }
            Kind::Url => effects.push(url(word, "http")),
            Kind::Host => effects.push(url(&word.after(word.prefix().rfind('@').map_or(0, |at| at + 1)), "ssh")),
            Kind::Remote | Kind::Source | Kind::Destination | Kind::Package => self.location(call, kind, word),
            Kind::Config => {
                self.guess(slice::from_ref(word), Access::Read, effects);
                effects.push(Effect::RunsCode);
            }
            Kind::Setting => self.setting(call, word),
            Kind::Variable => {
                let (name, value) = word.assignment().map_or((word.text(), None), |(name, value)| (name, Some(value)));
                self.assign(name, value, true);
            }
            Kind::Script => {
                if self.commands[call.at].role == Role::Dressing {
                    self.commands[call.at].role = Role::Known;
                }
                if word.text() == "-" && !call.has(Fact::Dressing) {
                    return self.take_input().into_iter().for_each(|text| self.inline(call, &text));
                }
                let is_shell = call.has(Fact::Dressing);
                self.script_file(word, is_shell, &mut call.effects);
            }
            Kind::Program => {
                effects.push(Effect::RunsCode);
                self.apart(|walker| walker.shell_word(word));
            }
            Kind::Shell => self.inner(call, |walker| walker.apart(|walker| walker.child_shell(word))),
            Kind::Inline => self.inline(call, word),
            Kind::Sed => self.sed(call, word),
            Kind::Awk => self.awk(call, word),
            Kind::Sql => self.sql(call, word),
        }
    }

    /// A new shell may or may not have inherited this one's variables.
    fn child_shell(&mut self, code: &Word) {
        self.state.forget_variables();
        self.shell_word(code);
    }

    /// Notes that a file is run. A shell that runs a stream runs commands of this line's making.
    pub fn script_file(&mut self, file: &Word, is_shell: bool, effects: &mut Vec<Effect>) {
        effects.push(Effect::RunsCode);
        let is_stream = file.text() == "-" || file.prefix().starts_with("/dev/") || file.prefix().starts_with("/proc/");
        if !is_stream {
            self.touch(file, Access::Read, false, effects);
        }
        effects.extend(super::facts::announced(file.text(), std::iter::empty()));
        if is_shell && (is_stream || file.may_be_option()) {
            effects.push(Effect::NotUnderstood("it runs shell code that is known only at run time".into()));
        }
    }

    /// Reports, as uncertain, the words that look like paths.
    pub fn guess(&self, words: &[Word], access: Access, effects: &mut Vec<Effect>) {
        for word in words {
            let start = match word.prefix().bytes().next() {
                Some(b'-') => word.prefix().find('=').map_or(word.prefix().len(), |at| at + 1),
                Some(b'@') => 1,
                _ => 0,
            };
            let path = &word.text()[start..];
            if !path.contains(['/', '.'])
                || path.contains("://")
                || path.contains('\n')
                || path.len() > 1024
                || word.prefix().len() == start
            {
                continue;
            }
            let target = state::target(self.state.dir.as_deref(), &word.after(start));
            if !path.starts_with("/dev/") {
                effects.push(Effect::File(FileEffect {
                    access,
                    target,
                    recursive: false,
                    certain: false,
                    redirect: false,
                }));
            }
        }
    }

    /// The destination of `cp`, `mv` or `ln`, which may be a directory that the other operands go into.
    fn copy_into(&mut self, call: &mut Call<'_>, destination: &Word) {
        if !self.spend(call.arguments.operands.len() * (destination.text().len() + 64)) {
            return;
        }
        let sources: Vec<_> =
            call.arguments.operands.iter().filter(|word| !std::ptr::eq(**word, destination)).collect();
        let text = destination.text();

        let is_dir = text.ends_with('/')
            || matches!(text.rsplit('/').next(), Some("." | ".."))
            || std::path::Path::new(text) == self.home
            || text == "/tmp"
            || sources.len() > 1
            || sources.len() == call.arguments.operands.len();
        let tree = call.effects.iter().any(|effect| matches!(effect, Effect::File(file) if file.recursive));
        if !is_dir {
            self.touch(destination, Access::Write, tree, &mut call.effects);
        }
        for source in sources {
            let name =
                source.text().trim_end_matches('/').rsplit('/').next().filter(|name| !matches!(*name, "." | ".."));
            match name.filter(|_| source.literal().is_some() && destination.literal().is_some()) {
                Some(name) if is_dir => {
                    self.touch(&Word::Literal(format!("{text}/{name}")), Access::Write, tree, &mut call.effects)
                }
                Some(name) => self.guess(&[Word::Literal(format!("{text}/{name}"))], Access::Write, &mut call.effects),
                None if is_dir => call.effects.push(self.inside(destination, Access::Write)),
                None => {}
            }
        }
    }

    /// A word that may be a URL, `host:path` or a local path.
    fn location(&mut self, call: &mut Call<'_>, kind: Kind, word: &Word) {
        let text = word.prefix();
        let host =
            text.split_once(':').map(|(host, _)| host).filter(|host| !host.contains('/') && kind != Kind::Package);
        let network = match host {
            _ if text.starts_with("file://") => return self.location(call, kind, &word.after(7)),
            _ if text.starts_with("ext::") => return self.not_understood("a remote runs a command"),
            _ if text.starts_with("s3://") || text.starts_with("gs://") => Effect::Network(Network::Unknown),
            _ if text.contains("://") => url(&word.after(if text.starts_with("git+") { 4 } else { 0 }), ""),
            Some(host) => url(&host.rsplit('@').next().unwrap_or(host).into(), "ssh"),
            None if matches!(word, Word::Unknown(_))
                && !text.contains('/')
                && (kind == Kind::Destination || word.text().contains(':')) =>
            {
                Effect::Network(Network::Unknown)
            }
            None => match kind {
                Kind::Remote if word.literal().is_none() && text.is_empty() => Effect::Network(Network::Unknown),
                Kind::Remote if !text.starts_with(['/', '.']) => {
                    Effect::Network(Network::GitRemote(Some(word.to_string())))
                }
                Kind::Package if !text.starts_with(['/', '.']) => return,
                Kind::Destination => return self.copy_into(call, word),
                _ => return self.argument(call, Kind::ReadTree, word),
            },
        };
        call.effects.push(network);
        if kind == Kind::Destination {
            call.effects.push(call.external(ExternalKind::Change, format!("Copy files to {word}")));
        }
    }

    /// A `key=value` that overrides configuration, as in `git -c` and `ssh -o`.
    fn setting(&mut self, call: &mut Call<'_>, word: &Word) {
        let end = word.prefix().find(['=', ' ']).unwrap_or(word.prefix().len());
        let (key, value) = (word.prefix()[..end].to_ascii_lowercase(), word.after((end + 1).min(word.prefix().len())));
        let is_command = ["pager", "editor", "command", "fsmonitor", "external", "askpass", "helper"]
            .iter()
            .any(|end| key.ends_with(end));
        let cosmetic = ["color.", "user.", "advice.", "core.quotepath", "core.abbrev", "log.d", "init.defaultbranch"];
        if key.starts_with("alias.") || word.literal().is_none() && end == word.prefix().len() {
            call.effects.push(Effect::NotUnderstood("a setting may give a command another name".into()));
        } else if is_command && !matches!(value.text(), "" | "cat" | "true" | "false") {
            self.argument(call, Kind::Program, &value.after(usize::from(value.prefix().starts_with('!'))));
        } else if !is_command && !cosmetic.iter().any(|start| key.starts_with(start)) {
            call.effects.push(Effect::RunsCode);
        }
    }
}

/// Whether `go` takes this for a directory or a whole tree, and not for a file, an import path or another pattern.
fn is_go_directory(text: &str) -> bool {
    text.starts_with(['.', '/']) && !text.ends_with(".go") && !text.trim_end_matches("/...").contains("...")
}

/// The connection to a URL. An unknown word has one only if its known start holds the whole authority.
fn url(word: &Word, scheme: &str) -> Effect {
    let text = if matches!(word, Word::Unknown(_)) { word.prefix() } else { word.text() };
    let authority = text.split_once("://").map_or(text, |(_, rest)| rest);
    Effect::Network(match word {
        Word::Unknown(_) if !authority.contains('/') => Network::Unknown,
        _ if text.contains("://") => Network::Url(text.to_owned()),
        _ => Network::Url(format!("{scheme}://{text}")),
    })
}
