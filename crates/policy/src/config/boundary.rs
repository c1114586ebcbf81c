//! The `[boundary]` table.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::describe::{list, toml_string, word};
use super::file::Entries;
use super::layer::Merge;
use super::{Authority, Forbidden, Layer, Policy, Setting};
use crate::Verdict;
use crate::diagnostic::{Diagnostic, Place};
use crate::grant::{Base, Boundary, Container, Promise};
use crate::rule::{Matcher, Parts, Rule, RuleSet};

/// Which boundary a command runs under. The strongest that any entry of any layer asks for holds.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BoundaryTable {
    /// For every command. "jail" forbids `process`.
    #[schemars(with = "Option<Boundary>")]
    minimum: Option<Spanned<Boundary>>,
    /// For a request or a session that untrusted content has influenced.
    #[schemars(with = "Option<Boundary>")]
    influenced: Option<Spanned<Boundary>>,
    /// For a skill that has no valid signature.
    #[schemars(with = "Option<Boundary>")]
    unsigned: Option<Spanned<Boundary>>,
    /// For the actors whose name matches the key, in which `*` matches anything.
    #[schemars(with = "BTreeMap<String, Boundary>")]
    actors: BTreeMap<String, Spanned<Boundary>>,
    /// Rules such as `Bash(npm install:*)`, for commands that need at least a container.
    #[schemars(with = "Vec<String>")]
    container: Entries,
    /// Rules for commands that need a microVM.
    #[schemars(with = "Vec<String>")]
    microvm: Entries,
    /// Rules for reviewed programs that run uncontained. Only in the user's or the managed policy.
    #[schemars(with = "Vec<String>")]
    process: Entries,
    /// The container's image, as `NAME@sha256:DIGEST`.
    #[schemars(with = "Option<String>")]
    image: Option<Spanned<String>>,
    /// A directory to be the container's root, in place of an image.
    #[schemars(with = "Option<String>")]
    root: Option<Spanned<String>>,
    /// Podman or Docker, and its global options. Only in the user's or the managed policy.
    #[schemars(with = "Option<Vec<String>>")]
    engine: Option<Spanned<Vec<String>>>,
    /// A directory that `toprope guest prepare --to` made. Only in the user's or the managed policy.
    #[schemars(with = "Option<String>")]
    guest: Option<Spanned<String>>,
    /// Promises to do without on a machine that cannot keep them. Only in the user's or the managed policy.
    #[schemars(with = "Vec<Promise>")]
    waive: Vec<Spanned<Promise>>,
}

/// What the one who starts toprope says about the boundary.
#[derive(Debug, Clone, Copy, Default)]
pub struct BoundaryOverrides {
    /// The least that will do. `Process` holds only where a rule selects it.
    pub wanted: Option<Boundary>,
    /// The commands are those of a skill that has no valid signature.
    pub unsigned: bool,
}

/// Which requests a minimum is for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum When {
    Always,
    Influenced,
    Unsigned,
    Actor(String),
}

#[derive(Debug, Default)]
pub(crate) struct Settings {
    pub minimums: Vec<(When, Setting<Boundary>)>,
    pub process: RuleSet,
    pub container: RuleSet,
    pub microvm: RuleSet,
    pub typed: BoundaryOverrides,
    base: Setting<Option<Base>>,
    engine: Setting<Vec<String>>,
    guest: Setting<Option<PathBuf>>,
    waived: Vec<Setting<Promise>>,
}

impl Merge<'_> {
    pub(super) fn boundary(&mut self, table: BoundaryTable) -> Result<(), Diagnostic> {
        let risks =
            [(When::Always, table.minimum), (When::Influenced, table.influenced), (When::Unsigned, table.unsigned)];
        let actors = table.actors.into_iter().map(|(actor, entry)| (When::Actor(actor.trim().into()), Some(entry)));
        for (when, entry) in risks.into_iter().chain(actors).filter_map(|(when, entry)| Some((when, entry?))) {
            let (least, place) = (*entry.get_ref(), self.place(&entry));
            if least == Boundary::Process {
                return Err(place.error("`process` is no minimum").help("list its programs under `process = […]`"));
            }
            let setting = self.setting(least, place);
            self.policy.boundary.minimums.push((when, setting));
        }
        table.process.iter().try_for_each(|entry| self.boundary_rule(Boundary::Process, entry))?;
        table.container.iter().try_for_each(|entry| self.boundary_rule(Boundary::Container, entry))?;
        table.microvm.iter().try_for_each(|entry| self.boundary_rule(Boundary::Microvm, entry))?;

        let base = match (&table.image, &table.root) {
            (Some(_), Some(root)) => return Err(self.place(root).error("give `image` or `root`, not both")),
            (Some(image), None) => Some((self.image(image)?, self.place(image))),
            (None, Some(root)) => Some((Base::Root((self.anchors.resolve)(&self.path(root)?)), self.place(root))),
            (None, None) => None,
        };
        if let Some((base, place)) = base
            && self.may_replace(self.policy.boundary.base.by.clone(), &place)
        {
            self.policy.boundary.base = self.setting(Some(base), place);
        }
        for entry in table.waive {
            let place = self.place(&entry);
            if let Some(by) = self.policy.forbids(Forbidden::Waivers).filter(|_| self.layer != Layer::Managed).cloned()
            {
                self.overruled(&place, &by);
            } else if self.is_a_persons(&place) {
                let waiver = self.setting(*entry.get_ref(), place);
                self.policy.boundary.waived.push(waiver);
            }
        }
        if let Some(engine) = table.engine {
            let place = self.place(&engine);
            if self.is_a_persons(&place) && self.may_replace(self.policy.boundary.engine.by.clone(), &place) {
                self.policy.boundary.engine = self.setting(engine.into_inner(), place);
            }
        }
        if let Some(guest) = table.guest {
            let (dir, place) = ((self.anchors.resolve)(&self.path(&guest)?), self.place(&guest));
            if self.is_a_persons(&place) && self.may_replace(self.policy.boundary.guest.by.clone(), &place) {
                self.policy.boundary.guest = self.setting(Some(dir), place);
            }
        }
        Ok(())
    }

    /// An agent can write a project's file, or name one with `--policy`, so neither may start anything uncontained.
    pub(super) fn is_a_persons(&mut self, place: &Place) -> bool {
        let counts = matches!(self.layer, Layer::Managed | Layer::User);
        if !counts {
            self.policy
                .notes
                .push(place.warning("this has no effect: only the user's or the managed policy can say it"));
        }
        counts
    }

    fn may_replace(&mut self, current: Authority, place: &Place) -> bool {
        match current.place().filter(|_| current.is_managed()) {
            Some(by) => {
                self.overruled(place, by);
                false
            }
            None => self.may_loosen(place),
        }
    }

    fn image(&self, entry: &Spanned<String>) -> Result<Base, Diagnostic> {
        let text = entry.get_ref().trim();
        let is_pinned = text.split_once("@sha256:").is_some_and(|(name, digest)| {
            let is_name = name.starts_with(char::is_alphanumeric) && !name.contains(char::is_whitespace);
            is_name && digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit())
        });
        let help = "write NAME@sha256:DIGEST; `podman images --digests` shows it";
        let unpinned = || self.place(entry).error("this image is not pinned by its digest").help(help);
        is_pinned.then(|| Base::Image(text.to_owned())).ok_or_else(unpinned)
    }

    fn boundary_rule(&mut self, boundary: Boundary, entry: &Spanned<String>) -> Result<(), Diagnostic> {
        // A rule that weakens is matched as narrowly as an allow rule, and one that strengthens as widely as an ask.
        let verdict = if boundary == Boundary::Process { Verdict::Allow } else { Verdict::Ask };
        let place = self.place(entry);
        let matchers = Parts::of(entry.get_ref()).and_then(|parts| parts.matchers(verdict, &self.anchors));
        let matchers = matchers.map_err(|error| place.error(error.message).help(error.help))?;
        match &matchers[..] {
            [Matcher::Command(Some(pattern))] if pattern.literal(0).is_some() && !pattern.is_compound() => {}
            [Matcher::Command(_)] if boundary != Boundary::Process => {}
            _ => return Err(place.error("this rule names no single program").help("write `Bash(PROGRAM:*)`")),
        }
        if boundary == Boundary::Process {
            if let Some(by) = self.policy.ban_on_process().filter(|_| self.layer != Layer::Managed) {
                self.overruled(&place, &by);
                return Ok(());
            }
            if !self.is_a_persons(&place) {
                return Ok(());
            }
        }
        let (text, managed) = (entry.get_ref().trim().to_owned(), self.layer == Layer::Managed);
        let Settings { process, container, microvm, .. } = &mut self.policy.boundary;
        let set = match boundary {
            Boundary::Process => process,
            Boundary::Microvm => microvm,
            Boundary::Jail | Boundary::Container => container,
        };
        set.add(Rule { verdict, text, actor: None, place, managed }, matchers);
        Ok(())
    }
}

impl Policy {
    /// What the `container` boundary is made from.
    pub fn container(&self) -> Container {
        Container { base: self.boundary.base.value.clone(), engine: self.boundary.engine.value.clone() }
    }

    pub fn waived(&self) -> Vec<Promise> {
        self.boundary.waived.iter().map(|waiver| waiver.value).collect()
    }

    /// Where the microVM's guest is, if not in the state directory.
    pub fn guest(&self) -> Option<PathBuf> {
        self.boundary.guest.value.clone()
    }

    /// The managed entry that a lower layer's `process` rule would lift, if there is one.
    fn ban_on_process(&self) -> Option<Place> {
        let always = self.boundary.minimums.iter().filter(|(when, _)| *when == When::Always);
        let minimum = always.filter(|(_, least)| least.by.is_managed()).find_map(|(_, least)| least.by.place());
        let outside = self.outside.by.place().filter(|_| self.outside.is_final());
        let on_paths = self.deny.path_matchers().chain(self.ask.path_matchers()).map(|(rule, _)| rule);
        let mut rules = on_paths.chain(self.deny.url_patterns().map(|(rule, _)| rule));
        let rule = rules.find(|rule| rule.managed).map(|rule| &rule.place);
        self.forbids(Forbidden::Process).or(minimum).or(outside).or(self.network_lock()).or(rule).cloned()
    }

    pub(super) fn write_boundary(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { minimums, process, container, microvm, base, engine, guest, waived, .. } = &self.boundary;
        let sets = [("process", process), ("container", container), ("microvm", microvm)];
        let has_rules = sets.iter().any(|(_, set)| !set.rules().is_empty());
        if minimums.is_empty()
            && !has_rules
            && base.value.is_none()
            && engine.value.is_empty()
            && guest.value.is_none()
            && waived.is_empty()
        {
            return Ok(());
        }
        writeln!(f, "\n[boundary]")?;
        let mut strongest: Vec<_> = minimums.iter().collect();
        strongest.sort_by_key(|(_, least)| least.value);
        let key = |when: &When| match when {
            When::Always => "minimum".into(),
            When::Influenced => "influenced".into(),
            When::Unsigned => "unsigned".into(),
            When::Actor(actor) => format!("actors.{}", toml_string(actor)),
        };
        let by_key: BTreeMap<_, _> = strongest.into_iter().map(|(when, least)| (key(when), least)).collect();
        by_key.into_iter().try_for_each(|(key, least)| word(f, &key, least))?;
        for (key, set) in sets {
            list(f, key, set.rules().iter().map(|rule| (&rule.text, &rule.place)))?;
        }
        match &base.value {
            Some(Base::Image(image)) => writeln!(f, "image = {}  # {}", toml_string(image), base.by)?,
            Some(Base::Root(root)) => writeln!(f, "root = {}  # {}", toml_string(root.display()), base.by)?,
            None => {}
        }
        if let Some(dir) = &guest.value {
            writeln!(f, "guest = {}  # {}", toml_string(dir.display()), guest.by)?;
        }
        list(f, "waive", waived.iter().map(|waiver| (waiver.value, &waiver.by)))?;
        list(f, "engine", engine.value.iter().map(|word| (word, &engine.by)))
    }
}
