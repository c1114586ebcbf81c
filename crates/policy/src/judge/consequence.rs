//! Judges what a command goes on to do.

use toprope_shell::{Access, Effect, External, ExternalKind, Network};

use super::command::{Cover, Step, shown};
use super::ruling::{Ruling, Weight, label, never};
use super::{Judge, remember};
use crate::Mode;
use crate::config::file::Preset;
use crate::decision::{EffectKind, Undo, Verdict};
use crate::host::Kind;
use crate::origin::{Address, Origin};
use crate::permit::{Operation, Permit};

impl<'a> Judge<'a> {
    pub(super) fn effects(&mut self, step: &Step<'a, '_>) {
        let reads_tree = |effect: &Effect| matches!(effect, Effect::File(file) if file.access == Access::Read && file.recursive && file.certain);
        let copies = step.command.effects.iter().any(reads_tree);
        self.needs.addresses.clear();
        for effect in &step.command.effects {
            match effect {
                Effect::File(file) => self.file_effect(file, step, copies),
                Effect::Network(network) => self.network(network, step),
                Effect::Credential(service) => self.credential(service, step.cover.as_ref()),
                Effect::External(_) if self.stays_inside(step) => {}
                Effect::External(external) => self.external(external, step),
                Effect::Discards(how) => self.discards(how, step),
                Effect::ChecksOut(name) if self.is_pathspec(name, step) => {
                    self.discards(&format!("Discard uncommitted changes to {name}"), step)
                }
                Effect::RevealsCredential(service) => {
                    self.forbid(
                        "hard:credentials",
                        &format!("Reveal your credential for {service}"),
                        "stored credentials are out of reach",
                    );
                }
                Effect::Wrecks(how) => self.forbid("hard:machine", how, "it could wreck the machine"),
                Effect::Controls(how) => {
                    self.forbid("hard:toprope", how, "only a person can approve requests or change toprope's set-up")
                }
                Effect::ChecksOut(_)
                | Effect::Checks
                | Effect::BuildsGo(_)
                | Effect::Poisons(_)
                | Effect::RunsCode
                | Effect::NotUnderstood(_) => {}
            }
        }
        self.note_changes(step.command, step.cover.as_ref().and_then(|cover| cover.push));
    }

    fn discards(&mut self, how: &str, step: &Step<'a, '_>) {
        let ruling = settled(step.cover.as_ref())
            .or_else(|| self.rehearsal())
            .unwrap_or_else(|| self.by_mode("it throws away uncommitted work"));
        let ruling = ruling.remedy(|| remember::remedy(remember::exact(step)));
        let consequence = || format!("{how} (`{}`)", shown(&step.command.words));
        self.record(EffectKind::Discard, how.to_owned(), true, ruling, |_| {
            (consequence(), Undo::Covered, remember::exact(step))
        });
    }

    /// Whether `git checkout` takes this name for a path. One that is missing now counts if it is named like a file,
    /// since the line may yet bring it back; a version number is no extension.
    fn is_pathspec(&self, name: &str, step: &Step<'a, '_>) -> bool {
        let like_a_file = name.contains('.') && !name.ends_with(|c: char| c.is_ascii_digit()) && !name.ends_with(".x");
        (like_a_file || self.host.resolve(&step.dir.join(name), false).kind != Kind::Missing)
            && !self.host.git_has_ref(step.dir, name)
    }

    fn forbid(&mut self, rule: &'static str, what: &str, why: &'static str) {
        self.record(EffectKind::Control, what.to_owned(), true, Ruling::hard(rule, why), |_| never(what));
    }

    /// The ruling on a consequence elsewhere.
    pub(super) fn elsewhere(&self, cover: Option<&Cover<'_>>) -> Ruling {
        settled(cover).unwrap_or_else(|| self.by_mode("its consequence lies beyond this machine"))
    }

    /// Whether all that a command reaches is the sandbox's own loopback, where a development server listens.
    fn stays_inside(&self, step: &Step<'a, '_>) -> bool {
        let policy = self.policy;
        let is_own = |origin: Origin| {
            origin.is_loopback()
                && policy.network.host_ports.iter().all(|port| port.value != origin.port())
                && policy.origins.iter().all(|entry| !entry.value.origin.origin().is_loopback())
        };
        let mut reached = step.command.effects.iter().filter_map(|effect| match effect {
            Effect::Network(Network::Url(url)) => Some(Address::parse(url).is_ok_and(|url| is_own(url.origin))),
            Effect::Network(_) | Effect::Credential(_) | Effect::RunsCode | Effect::NotUnderstood(_) => Some(false),
            _ => None,
        });
        // An uncontained command's loopback is the host's.
        let is_contained =
            || policy.boundary.process.covering(&step.subject, self.actor, &policy.catalogue).next().is_none();
        // Such a request still changes the server, so only `auto` lets it by.
        policy.mode() == Mode::Auto && reached.next() == Some(true) && reached.all(|is_own| is_own) && is_contained()
    }

    fn external(&mut self, external: &External, step: &Step<'a, '_>) {
        let ruling = self.elsewhere(step.cover.as_ref()).remedy(|| remember::remedy(remember::exact(step)));
        // It is the headline of any prompt that it is part of.
        let ruling = if ruling.weight < Weight::Written { ruling.weighing(Weight::Elsewhere) } else { ruling };
        let undo = if external.reversible { Undo::Withdrawable } else { Undo::Impossible };
        self.record(EffectKind::External, external.summary.clone(), true, ruling, |judge| {
            let consequence = match external.kind {
                ExternalKind::Push => judge.push(external, step),
                ExternalKind::Publish => judge
                    .host
                    .package(step.dir)
                    .map(|package| format!("{} (the package here is {package})", external.summary)),
                _ => None,
            };
            (consequence.unwrap_or_else(|| external.summary.clone()), undo, remember::exact(step))
        });
    }

    /// A push with its remote resolved: "Push 3 commits to main at github.com".
    fn push(&self, external: &External, step: &Step<'a, '_>) -> Option<String> {
        let remote = step.command.effects.iter().find_map(|effect| match effect {
            Effect::Network(Network::GitRemote(name)) => Some(name.as_deref()),
            _ => None,
        })?;
        let url = self.host.git_remote(step.dir, remote, true)?;
        let place = super::network::remote_address(&url).map_or(url, |address| address.origin.host().to_string());
        let command = step.subject.canonical();
        let routine = |name: &str| ["-u", "--set-upstream", "-q", "--quiet", "-v", "--verbose"].contains(&name);
        let plain = command.path == ["git", "push"] && command.options.iter().all(|(name, _)| routine(name));
        let outgoing = match command.operands.as_slice() {
            [] | [_] if plain => self.host.git_outgoing(step.dir, remote, None),
            [_, branch] if plain => {
                branch.literal().and_then(|branch| self.host.git_outgoing(step.dir, remote, Some(branch)))
            }
            _ => None,
        };
        Some(outgoing.map_or_else(
            || format!("{} at {place}", external.summary),
            |outgoing| format!("Push {outgoing} at {place}"),
        ))
    }

    pub(super) fn preset(&self, preset: Preset) -> Option<Ruling> {
        let setting = self.policy.in_force(&self.policy.presets).find(|setting| setting.value == preset)?;
        let rule = match preset {
            Preset::Github => "preset:github",
            Preset::Packages => "preset:packages",
        };
        Some(Ruling::set(Verdict::Allow, rule, "a preset allows it", setting))
    }

    pub(super) fn credential(&mut self, name: &str, cover: Option<&Cover<'_>>) {
        let ruling = self
            .permit(Operation::Credential, name)
            .or_else(|| self.standing_secret(name))
            .or_else(|| cover.map(|cover| cover.ruling.clone()))
            .or_else(|| self.preset(Preset::Github).filter(|_| name == "github"))
            .unwrap_or_else(|| self.by_mode("it acts with your identity"));
        let ruling = if self.policy.secret(name).is_some() {
            ruling.remedy(|| format!("run again with --secret {name}, or set `always = true` under [secrets.{name}]"))
        } else {
            ruling
        };
        self.record(EffectKind::Credential, name.to_owned(), false, ruling, |_| {
            let permit = Permit { operation: Operation::Credential, target: name.to_owned() };
            (label(EffectKind::Credential, name), Undo::NotNeeded, Some(permit))
        });
    }
}

/// The ruling of a cover that also settles consequences.
pub(super) fn settled(cover: Option<&Cover<'_>>) -> Option<Ruling> {
    cover.filter(|cover| cover.settles).map(|cover| cover.ruling.clone())
}
