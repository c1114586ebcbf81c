//! Judges connections, and what they would carry.

use std::path::Path;

use toprope_shell::{Access, Effect, Network};

use super::command::{Cover, Step};
use super::file::Use;
use super::ruling::{Ruling, label, never};
use super::{Judge, remember};
use crate::access::preset;
use crate::config::file::{Preset, Unlisted};
use crate::decision::{EffectKind, Undo, Verdict};
use crate::origin::{Address, OriginError};
use crate::permit::{Operation, Permit};
use crate::request::{Action, LIST_LIMIT};
use crate::rule::{Via, texts};

/// The address of a git remote, unless it is a local path. Credentials that it holds are left out.
pub(crate) fn remote_address(url: &str) -> Option<Address> {
    let url = match url.split_once(':') {
        Some((host, path)) if !path.starts_with("//") && !host.contains('/') => format!("ssh://{host}/{path}"),
        _ => String::from_utf8_lossy(&toprope_secrets::strip_url_credentials(url.as_bytes())).into_owned(),
    };
    Address::parse(&url).ok()
}

/// Whether a URL is that of the service which a client such as `gh` logs in to, and not one from its arguments.
fn picks(step: &Step<'_, '_>, url: &str) -> bool {
    let host = url.split("://").nth(1).and_then(|rest| rest.split(['/', ':']).next()).unwrap_or_default();
    let logs_in = step.command.effects.iter().any(|effect| matches!(effect, Effect::Credential(_)));
    let redirects =
        step.command.effects.iter().filter(|effect| matches!(effect, Effect::Network(Network::Url(_)))).count() > 1;
    logs_in && !redirects && !step.command.words.iter().any(|word| word.text().contains(host))
}

impl<'a> Judge<'a> {
    pub(super) fn network(&mut self, network: &Network, step: &Step<'a, '_>) {
        match network {
            Network::Url(url) => self.url(url, Via::Command, Some(step)),
            Network::GitRemote(name) => {
                let push = step.command.effects.iter().any(|effect| matches!(effect, Effect::External(_)));
                let Some(url) = self.host.git_remote(step.dir, name.as_deref(), push) else {
                    let target = name
                        .as_ref()
                        .map_or("the default git remote".into(), |name| format!("the git remote `{name}`"));
                    return self.somewhere(target, None, step);
                };
                match remote_address(&url) {
                    Some(address) => self.address(address, Via::Command, step.cover.as_ref(), true),
                    None if url.starts_with(['/', '.']) || url.starts_with("file://") => {
                        let access = if push { Access::Write } else { Access::Read };
                        let usage = Use { recursive: true, implied: true, ..Use::new(access, Via::Command) };
                        self.file(
                            &step.dir.join(Path::new(url.trim_start_matches("file://"))),
                            usage,
                            step.cover.as_ref(),
                        );
                    }
                    None => self.somewhere("a git remote whose address is unclear".into(), None, step),
                }
            }
            Network::Registry(name) => self.somewhere(format!("the {name} registry"), Some(Preset::Packages), step),
            Network::Unknown => {
                self.somewhere(format!("a host that `{}` picks when it runs", step.subject.program), None, step)
            }
        }
    }

    pub(super) fn url(&mut self, url: &str, via: Via, step: Option<&Step<'a, '_>>) {
        self.urls += 1;
        if self.urls > LIST_LIMIT {
            let ruling = Ruling::builtin(Verdict::Deny, "invalid", "split the request up");
            return self
                .record(EffectKind::Network, "more URLs".into(), false, ruling, |_| never("Use over 1,024 URLs"));
        }
        let why = match Address::parse(url) {
            Ok(address) => {
                return self.address(
                    address,
                    via,
                    step.and_then(|step| step.cover.as_ref()),
                    step.is_some_and(|step| picks(step, url)),
                );
            }
            Err(error) => error,
        };
        // It may be another argument that was taken for an address, or a pattern of several.
        let is_plain = |step: &&Step<'_, '_>| {
            url.starts_with("http")
                && !url.contains('{')
                && step.command.words.iter().any(|word| word.literal() == Some(url))
        };
        if let Some(step) = step.filter(|step| why != OriginError::UserInfo && !is_plain(step)) {
            return self.somewhere(format!("`{url}`, whose origin is unclear"), None, step);
        }
        let why = why.to_string();
        let target = String::from_utf8_lossy(&toprope_secrets::strip_url_credentials(url.as_bytes())).into_owned();
        let consequence = label(EffectKind::Network, &target);
        self.record(EffectKind::Network, target, false, Ruling::hard("hard:url", why), |_| never(&consequence));
    }

    /// `policy = "none"` or `unlisted = "deny"`, as a ruling.
    pub(super) fn closed(&self) -> Option<Ruling> {
        if let Some(offline) = self.policy.offline() {
            return Some(Ruling::set(Verdict::Deny, "network.policy", "the network policy is `none`", offline));
        }
        let unlisted = &self.policy.unlisted;
        (unlisted.value == Unlisted::Deny)
            .then(|| Ruling::set(Verdict::Deny, "network.unlisted", "unlisted origins are denied", unlisted))
    }

    /// `picked` says that the program chose the address, and not the text of the command.
    fn address(&mut self, address: Address, via: Via, cover: Option<&Cover<'_>>, picked: bool) {
        let (policy, origin) = (self.policy, &address.origin);
        let target = origin.to_string();
        let restriction = self.restriction(|set| set.url(&address, via, self.actor));
        if restriction.is_none() && via == Via::Command && origin.is_loopback() && !(picked && origin.scheme() == "ssh")
        {
            let ruling = Ruling::routine("private-loopback", "the sandbox has a loopback of its own");
            return self
                .record(EffectKind::Network, target, false, ruling, |_| never("Connect to the sandbox's loopback"));
        }

        let host = origin.host().to_string();
        let online = policy.offline().is_none();
        let open = online && !policy.unlisted.is_final();
        let listed = || {
            let entry = policy.in_force(&policy.origins).find(|entry| entry.value.origin.matches(origin))?;
            Some(Ruling::set(Verdict::Allow, "network.allow", "the origin is listed", entry))
        };
        let on_github = || self.request.payload.is_none() && preset::is_github(origin);
        let granted = self.permit(Operation::Connect, &target).filter(|_| open);
        let allowed = granted
            .or_else(listed)
            .or_else(|| {
                policy
                    .allow
                    .url(&address, via, self.actor)
                    .filter(|rule| open || (online && rule.managed))
                    .map(Ruling::rule)
            })
            .or_else(|| self.preset(Preset::Github).filter(|_| on_github()))
            .or_else(|| self.opened_by_secret(origin).filter(|_| open && via == Via::Command))
            .or_else(|| self.wide_open(Some(origin)));
        // A rule for a command covers the origin that the program picks, or one that the rule itself names.
        let by_command = || {
            let cover = cover?;
            (picked || cover.pattern.is_some_and(|pattern| pattern.spells_host(&host))).then(|| cover.ruling.clone())
        };
        let ruling = allowed
            .or_else(|| self.closed())
            .or_else(by_command)
            .unwrap_or_else(|| self.by_mode("the origin is not listed"));
        let ruling = ruling.remedy(|| match (online, via == Via::Command && policy.network_lock().is_none()) {
            (false, _) => "change `policy` under [network]".into(),
            (true, false) => format!("add \"{target}\" to `allow` under [network]"),
            (true, true) => format!("run again with --net {target}, or add \"{target}\" to `allow` under [network]"),
        });
        let ruling = (via != Via::Command).then(|| self.against_http_rules(&address)).flatten().unwrap_or(ruling);
        let ruling = restriction.filter(|found| found.verdict >= ruling.verdict).unwrap_or(ruling);
        self.origins.push(origin.clone());
        self.needs.addresses.push(address);
        self.record(EffectKind::Network, target.clone(), false, ruling, |_| {
            (
                label(EffectKind::Network, &target),
                Undo::Impossible,
                Some(Permit { operation: Operation::Connect, target }),
            )
        });
    }

    /// A person who types `--net` has said where the command may connect, and the proxy holds it to that.
    pub(super) fn typed_origin(&self) -> Option<Ruling> {
        let entry = self.policy.origins.iter().find(|entry| entry.by == crate::config::Authority::Typed)?;
        Some(Ruling::set(Verdict::Allow, "network.allow", "it can reach only the listed origins", entry))
    }

    /// A connection whose origin the command does not spell out. It adds no origin to the grant.
    fn somewhere(&mut self, target: String, preset: Option<Preset>, step: &Step<'a, '_>) {
        self.needs.somewhere = true;
        self.needs.packages |= preset == Some(Preset::Packages);
        let cover = step.cover.as_ref().map(|cover| cover.ruling.clone());
        let ruling = preset
            .and_then(|preset| self.preset(preset))
            .or_else(|| self.wide_open(None))
            .or_else(|| self.typed_origin())
            .or_else(|| self.closed().filter(|_| self.policy.in_force(&self.policy.origins).next().is_none()))
            .or(cover)
            .unwrap_or_else(|| self.by_mode("it uses the network"))
            .remedy(|| preset.map_or_else(|| remember::rule_remedy(step), |_| "add \"packages\" to `presets`".into()));
        let consequence = label(EffectKind::Network, &target);
        self.record(EffectKind::Network, target, false, ruling, |_| {
            (consequence, Undo::Impossible, remember::command(step))
        });
    }

    /// A hard boundary: nothing that leaves the machine may hold a secret.
    pub(super) fn outgoing_secret(&mut self) {
        let request = self.request;
        if !self.sends {
            return;
        }
        let (line, input) = match &request.action {
            Action::Tool { input, .. } => (None, Some(input)),
            Action::Argv(_) | Action::Shell(_) => (Some(request.summary()), None),
            _ => (None, None),
        };
        let decoded: Vec<_> =
            request.urls().iter().map(|url| percent_encoding::percent_decode_str(url).decode_utf8_lossy()).collect();
        // Each string as it will arrive, and the JSON as a whole for the names of its fields.
        let json: Vec<_> =
            request.payload.iter().chain(input).filter(|value| !value.is_string()).map(ToString::to_string).collect();
        let values = request.payload.iter().chain(input).flat_map(texts).chain(json.iter().map(String::as_str));
        let mut outgoing = values.chain(line.as_deref()).chain(decoded.iter().map(AsRef::as_ref));
        if let Some(token) = outgoing.find_map(toprope_secrets::find_secret) {
            let what = format!("Send a secret ({})", token.kind);
            let ruling = Ruling::hard("hard:secret", "a secret may not leave the machine in a request");
            self.record(EffectKind::Control, what.clone(), false, ruling, |_| never(&what));
        }
    }
}
