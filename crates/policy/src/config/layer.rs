//! Merges one policy file into the layers above it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::Spanned;

use super::file::{self, Entries, Filesystem, Network, PolicyFile, Rules};
use super::{Authority, Example, Policy, Setting, pilotdeck};
use crate::diagnostic::{Diagnostic, Place, Source};
use crate::grant::{PathGrant, Rights, normalised};
use crate::host::{Host, Kind};
use crate::origin::{OriginGrant, OriginPattern};
use crate::request::Request;
use crate::rule::{Anchors, Matcher, Parts, Rule, RuleError, Spelling};
use crate::{Mode, Verdict};

/// Whose file it is, which sets what it may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    /// An administrator's. No lower layer lifts its restrictions.
    Managed,
    User,
    /// The workspace's own. Until it is trusted, only its restrictions count.
    Project {
        trusted: bool,
    },
    /// Named on the command line.
    Option,
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Managed => "managed",
            Self::User => "user",
            Self::Project { trusted: true } => "project, trusted",
            Self::Project { trusted: false } => "project, not trusted",
            Self::Option => "--policy",
        })
    }
}

impl Policy {
    /// Adds a policy file: PilotDeck's if its name ends in `.json`, else TOML. After an error, discard the policy.
    pub fn add_layer(&mut self, layer: Layer, path: &Path, text: &str, host: &dyn Host) -> Result<(), Diagnostic> {
        let source = Source::new(path, text);
        let is_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        let file = if is_json { pilotdeck::read(&source)? } else { source.toml()? };
        self.layers.push((path.to_owned(), layer));
        let (workspace, home) = (self.workspace.clone(), self.dirs.home.clone());
        let anchors = Anchors { workspace: &workspace, home: &home, resolve: &|path| host.resolve(path, true).path };
        Merge { policy: self, layer, source, anchors, host, held_back: None }.file(file)
    }
}

/// The path that an entry names, if it has no wildcards but a final `/*` or `/**`.
pub(crate) fn plain_path(text: &str) -> Option<&str> {
    let text = text.trim();
    let text = text.strip_suffix("/**").or(text.strip_suffix("/*")).unwrap_or(text);
    (!text.is_empty() && !text.contains(['*', '\0']) && !text.starts_with('$')).then_some(text)
}

pub(super) struct Merge<'a> {
    pub policy: &'a mut Policy,
    pub layer: Layer,
    pub source: Arc<Source>,
    pub anchors: Anchors<'a>,
    host: &'a dyn Host,
    /// The first entry that waits for trust.
    held_back: Option<Place>,
}

impl Merge<'_> {
    pub fn place<T>(&self, entry: &Spanned<T>) -> Place {
        self.source.at(entry.span())
    }

    pub fn setting<T>(&self, value: T, place: Place) -> Setting<T> {
        Setting { value, by: Authority::File { place, managed: self.layer == Layer::Managed } }
    }

    fn is_untrusted(&self) -> bool {
        self.layer == Layer::Project { trusted: false }
    }

    /// Whether an entry that loosens the policy counts.
    pub fn may_loosen(&mut self, place: &Place) -> bool {
        if self.is_untrusted() {
            self.held_back.get_or_insert_with(|| place.clone());
        }
        !self.is_untrusted()
    }

    pub fn overruled(&mut self, place: &Place, by: &Place) {
        self.policy.notes.push(place.warning(format!("this has no effect: the managed policy is stricter ({by})")));
    }

    fn file(mut self, file: PolicyFile) -> Result<(), Diagnostic> {
        if let Some(version) = file.version.filter(|version| *version.get_ref() != 1) {
            return Err(self.place(&version).error("this version is unknown").help("this toprope reads version 1"));
        }
        self.forbid(file.forbid);
        if let Some(mode) = file.mode {
            self.mode(*mode.get_ref(), self.place(&mode));
        }
        self.rules(file.rules, None)?;
        for (actor, rules) in file.actors {
            self.rules(rules, Some(actor.trim()))?;
        }
        self.filesystem(file.filesystem)?;
        self.network(file.network, file.presets)?;
        self.trust(file.trust)?;
        self.git(file.git);
        file.authorize.into_iter().try_for_each(|table| self.authorize(table))?;
        file.host_commands.into_iter().try_for_each(|(name, table)| self.host_command(&name, table))?;
        file.reveal.into_iter().try_for_each(|table| self.reveal(table))?;
        for name in file.environment.pass {
            self.variable(&name)?;
        }
        self.policy.limits = self.policy.limits.tightened(file.limits.into());
        self.boundary(file.boundary)?;
        self.skills(file.skills)?;
        if let Some(directory) = file.plan.directory {
            let (path, place) = (self.path(&directory)?, self.place(&directory));
            let managed_plan =
                self.policy.ceiling.clone().filter(|(mode, _)| *mode == Mode::Plan && self.layer != Layer::Managed);
            if let Some((_, by)) = managed_plan {
                self.overruled(&place, &by);
            } else if self.may_loosen(&place) {
                self.policy.plans = self.setting(Some(self.anchors.opened(&path)), place);
            }
        }
        for (name, secret) in file.secrets {
            self.secret(&name, secret)?;
        }
        file.http.into_iter().try_for_each(|table| self.http(table))?;
        if let Some(table) = file.journal.filter(|table| self.may_loosen(&self.place(table))) {
            let Policy { managed_journal, journal, .. } = &mut *self.policy;
            let merged = if self.layer == Layer::Managed { managed_journal } else { journal };
            *merged = table.into_inner().or(merged.clone());
        }
        for (name, table) in file.verify {
            let place = self.place(&name);
            let contract = self.policy.contracts.entry(name.into_inner()).or_default();
            contract.add(table, place, &self.source, self.anchors.workspace)?;
        }
        file.servers.into_iter().try_for_each(|(name, table)| self.server(&name, table))?;
        file.tools.into_iter().try_for_each(|(name, table)| self.typed_tool(&name, table))?;
        for example in file.examples {
            self.example(example)?;
        }
        if let Some(place) = self.held_back {
            self.policy.awaits_trust = true;
            let warning = place.warning("this file is not trusted, so only its restrictions count");
            self.policy.notes.push(warning.help("read it, then run `toprope trust`"));
        }
        Ok(())
    }

    fn mode(&mut self, mode: Mode, place: Place) {
        let current = self.policy.mode.value;
        if let Some((_, by)) = self.policy.ceiling.clone().filter(|(ceiling, _)| mode < *ceiling) {
            return self.overruled(&place, &by);
        }
        if mode < current && !self.may_loosen(&place) {
            return;
        }
        if self.layer == Layer::Managed {
            self.policy.ceiling = Some((mode, place.clone()));
        }
        // Writing a plan unasked is the one thing that `plan` allows and `ask` does not.
        if self.is_untrusted() && (current, mode) == (Mode::Ask, Mode::Plan) {
            self.policy.plans = self.setting(None, place.clone());
        }
        self.policy.mode = self.setting(mode, place);
    }

    fn rules(&mut self, rules: Rules, actor: Option<&str>) -> Result<(), Diagnostic> {
        for (verdict, entries) in
            [(Verdict::Deny, rules.deny), (Verdict::Ask, rules.ask), (Verdict::Allow, rules.allow)]
        {
            for entry in entries {
                let matchers = Parts::of(entry.get_ref()).and_then(|parts| parts.matchers(verdict, &self.anchors));
                self.rule(verdict, entry.get_ref().trim().to_owned(), actor, self.place(&entry), matchers)?;
            }
        }
        Ok(())
    }

    fn rule(
        &mut self,
        verdict: Verdict,
        text: String,
        actor: Option<&str>,
        place: Place,
        matchers: Result<Vec<Matcher>, RuleError>,
    ) -> Result<(), Diagnostic> {
        let matchers = matchers.map_err(|error| place.error(error.message).help(error.help))?;
        if verdict != Verdict::Allow || self.may_loosen(&place) {
            let rule =
                Rule { verdict, text, actor: actor.map(str::to_owned), place, managed: self.layer == Layer::Managed };
            let Policy { allow, ask, deny, .. } = &mut *self.policy;
            [allow, ask, deny][verdict as usize].add(rule, matchers);
        }
        Ok(())
    }

    /// A path with no wildcards.
    pub fn path(&self, entry: &Spanned<String>) -> Result<PathBuf, Diagnostic> {
        let Some(text) = plain_path(entry.get_ref()) else {
            let help = "name a file or a directory in full, or with `~/`; patterns belong in rules such as `Read(…)`";
            return Err(self.place(entry).error("this is not a plain path").help(help));
        };
        Ok(normalised(&self.policy.dirs.absolute(Path::new(text), self.anchors.workspace)))
    }

    /// The setting after this file has had its say.
    fn unlisted(
        &mut self,
        current: Setting<file::Unlisted>,
        entry: Option<Spanned<file::Unlisted>>,
    ) -> Setting<file::Unlisted> {
        let Some(entry) = entry else { return current };
        let (value, place) = (*entry.get_ref(), self.place(&entry));
        match current.by.place().filter(|_| current.is_final()) {
            Some(by) if value < current.value => self.overruled(&place, by),
            None if value >= current.value || self.may_loosen(&place) => return self.setting(value, place),
            _ => {}
        }
        current
    }

    /// What an entry that names a path grants, if it counts.
    pub fn granted(&mut self, entry: &Spanned<String>, rights: Rights) -> Result<Option<PathGrant>, Diagnostic> {
        let (written, place) = (self.path(entry)?, self.place(entry));
        if !self.may_loosen(&place) {
            return Ok(None);
        }
        let path = self.anchors.opened(&written);
        let refusal = self.policy.forbids_grant(&written, &path, rights, self.layer == Layer::Managed);
        // A path in the workspace is kept as written, so it must not lead elsewhere.
        let linked =
            || ((self.anchors.resolve)(&path) != path).then(|| "it is a link in the workspace; name its target".into());
        if let Some(why) = refusal.or_else(linked) {
            self.policy.notes.push(place.warning(format!("this has no effect: {why}")));
            return Ok(None);
        }
        // A sandbox insists on a named path, and an entry may be for one that this machine lacks.
        let named = self.host.resolve(&path, true).kind != Kind::Missing || self.policy.is_inside(&path);
        Ok(Some(PathGrant { path, rights, named }))
    }

    fn filesystem(&mut self, table: Filesystem) -> Result<(), Diagnostic> {
        let Filesystem { read, create, append, write, delete, protect, outside } = table;
        self.policy.outside = self.unlisted(self.policy.outside.clone(), outside);
        let lists = [
            (Rights::READ, read),
            (Rights::CREATE, create),
            (Rights::APPEND, append),
            (Rights::all() - Rights::DELETE, write),
            (Rights::DELETE, delete),
        ];
        for (rights, entry) in
            lists.into_iter().flat_map(|(rights, list)| list.into_iter().map(move |entry| (rights, entry)))
        {
            if let Some(granted) = self.granted(&entry, rights)? {
                self.policy.paths.push(self.setting(granted, self.place(&entry)));
            }
        }
        for entry in protect {
            let pattern = entry.get_ref().trim();
            if pattern.is_empty() {
                return Err(self.place(&entry).error("this pattern is empty"));
            }
            let matchers = self.anchors.matchers(pattern, Spelling::Claude, Verdict::Ask, Rights::CHANGE);
            let matchers = matchers.map(|found| found.into_iter().map(Matcher::Path).collect());
            self.rule(Verdict::Ask, format!("protect {pattern}"), None, self.place(&entry), matchers)?;
        }
        Ok(())
    }

    pub fn origin(&self, entry: &Spanned<String>) -> Result<OriginPattern, Diagnostic> {
        OriginPattern::parse(entry.get_ref()).map_err(|error| {
            let help = "write a scheme, a host and perhaps a port, as in https://example.test:8443";
            self.place(entry).error(format!("this is not a bare origin: {error}")).help(help)
        })
    }

    pub fn may_open_network(&mut self, place: &Place) -> bool {
        match self.policy.network_lock().filter(|_| self.layer != Layer::Managed).cloned() {
            Some(by) => {
                self.overruled(place, &by);
                false
            }
            None => self.may_loosen(place),
        }
    }

    fn network(&mut self, table: Network, presets: Vec<Spanned<file::Preset>>) -> Result<(), Diagnostic> {
        self.policy.unlisted = self.unlisted(self.policy.unlisted.clone(), table.unlisted);
        self.reach(table.policy);
        let marked = |list: Entries, private| list.into_iter().map(move |entry| (entry, private));
        for (entry, private) in marked(table.allow, false).chain(marked(table.private, true)) {
            let (origin, place) = (self.origin(&entry)?, self.place(&entry));
            if self.may_open_network(&place) {
                self.policy.origins.push(self.setting(OriginGrant { origin, private }, place));
            }
        }
        for preset in presets {
            let place = self.place(&preset);
            if self.may_open_network(&place) {
                self.policy.presets.push(self.setting(preset.into_inner(), place));
            }
        }
        let (host_ports, publish) = (self.ports(table.host_ports), self.ports(table.publish));
        self.policy.network.host_ports.extend(host_ports);
        self.policy.network.publish.extend(publish);
        table.sockets.iter().try_for_each(|entry| self.socket(entry))
    }

    fn variable(&mut self, entry: &Spanned<String>) -> Result<(), Diagnostic> {
        let (name, place) = (entry.get_ref().trim(), self.place(entry));
        let name = crate::variable_name(name).map_err(|why| place.error(why))?;
        if self.may_loosen(&place) {
            self.policy.env.push(self.setting(name, place));
        }
        Ok(())
    }

    fn example(&mut self, entry: Spanned<file::Example>) -> Result<(), Diagnostic> {
        let place = self.place(&entry);
        let file::Example { command, request, expect } = entry.into_inner();
        let request = match (command.map(Request::shell), request) {
            (Some(request), None) => request.validate().map(|()| request),
            (None, Some(fields)) => Request::from_json(&serde_json::Value::from(fields).to_string()),
            _ => return Err(place.error("an example needs exactly one of `command` and `request`")),
        };
        let request = request.map_err(|error| place.error(error.to_string()))?;
        self.policy.examples.push(Example { request, expect, place });
        Ok(())
    }
}
