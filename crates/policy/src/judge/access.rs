//! Which secrets a request uses, and how its command may use the network.

use toprope_shell::{Analysis, Command, Effect, ExternalKind, Network};

use super::Judge;
use super::ruling::{Finding, Ruling, Weight};
use crate::access::{Access, HostRun, HttpRule, Push, Reach, SecretGrant, UrlRule, preset};
use crate::config::file::{Preset, Unlisted};
use crate::config::{Authority, Setting};
use crate::decision::{EffectKind, Mode, Verdict};
use crate::origin::{Address, Origin, OriginGrant, OriginPattern};
use crate::permit::Operation;
use crate::request::SideEffect;

/// What the effects need of the network, besides their origins.
#[derive(Default)]
pub(super) struct Needs {
    /// It connects to somewhere that it does not spell out.
    pub somewhere: bool,
    /// That place is a package index.
    pub packages: bool,
    /// Where a command of it changes something.
    changes: Vec<Origin>,
    pushes: Vec<Push>,
    changes_packages: bool,
    /// The addresses that were named since the last command began.
    pub addresses: Vec<Address>,
    /// The trusted program that the whole action consists of.
    pub sole_program: Option<String>,
    /// The identity that git is to sign as.
    pub signer: Option<String>,
    pub host_run: Option<HostRun>,
}

/// The name of the only command, if it runs as written: nothing can then show the program's variables to another.
pub(super) fn sole_program(analysis: &Analysis) -> Option<&str> {
    let [command] = analysis.commands.as_slice() else { return None };
    let is_plain = |effect: &Effect| match effect {
        Effect::File(file) => !file.redirect,
        other => !matches!(other, Effect::NotUnderstood(_) | Effect::Poisons(_)),
    };
    let plain = command.steered_by.is_none()
        && command.words.iter().all(|word| word.literal().is_some())
        && command.effects.iter().all(is_plain);
    command.program().filter(|_| plain)
}

impl Judge<'_> {
    fn has(&self, kind: EffectKind) -> bool {
        self.findings.iter().any(|finding| finding.kind == kind)
    }

    fn uses_credential(&self, name: &str) -> bool {
        self.findings.iter().any(|finding| finding.kind == EffectKind::Credential && finding.target == name)
    }

    fn is_typed_secret(&self, secret: &str) -> bool {
        self.policy.network.typed_secrets.iter().any(|name| name == secret)
    }

    /// Notes where one command changes something.
    pub(super) fn note_changes(&mut self, command: &Command, authorized: Option<&Push>) {
        let (effects, addresses) = (&command.effects, &self.needs.addresses);
        let is_push = |effect: &Effect| matches!(effect, Effect::External(change) if change.kind == ExternalKind::Push);
        // Its hooks, and the rest of the line, run with the same grant.
        if let Some(push) = authorized {
            self.needs.pushes.push(push.clone());
        } else if command.program() == Some("git") && effects.iter().any(is_push) {
            self.needs.pushes.extend(addresses.iter().map(Push::to));
        } else if effects.iter().any(|effect| matches!(effect, Effect::External(_))) {
            self.needs.changes.extend(addresses.iter().map(|address| address.origin.clone()));
            self.needs.changes_packages |=
                effects.iter().any(|effect| matches!(effect, Effect::Network(Network::Registry(_))));
        }
    }

    /// The ruling on a secret that needs no asking.
    pub(super) fn standing_secret(&self, name: &str) -> Option<Ruling> {
        let why = match self.policy.secret(name) {
            _ if self.is_typed_secret(name) => "it was granted on the command line",
            Some(secret) if secret.always => "its table says `always`",
            _ => return None,
        };
        Some(Ruling::builtin(Verdict::Allow, "secrets", why).weighing(Weight::Written))
    }

    /// A secret that is granted opens its own origins.
    pub(super) fn opened_by_secret(&self, origin: &Origin) -> Option<Ruling> {
        let github = self.standing_secret(preset::GITHUB).filter(|_| preset::is_github(origin));
        let mut own = self
            .policy
            .secrets()
            .filter(|secret| self.secret(&secret.name).is_some_and(|own| own.header(origin).is_some()));
        own.find_map(|secret| self.standing_secret(&secret.name)).or(github)
    }

    /// `policy = "audited"` or `"unrestricted"`, as a ruling. `origin` is `None` if only the proxy will learn it.
    pub(super) fn wide_open(&self, origin: Option<&Origin>) -> Option<Ruling> {
        let reach = self.policy.network.reach.as_ref().filter(|_| self.policy.unlisted.value != Unlisted::Deny)?;
        // It would be reached with the user's key.
        if origin.is_some_and(|origin| origin.scheme() == "ssh") {
            return None;
        }
        let is_name = |origin: &Origin| matches!(origin.host(), url::Host::Domain(_)) && !origin.is_loopback();
        (reach.value == Reach::Unrestricted || (reach.value == Reach::Audited && origin.is_none_or(is_name)))
            .then(|| Ruling::set(Verdict::Allow, "network.policy", "the network policy allows it", reach))
    }

    /// The denial of a request that its caller makes, where no proxy would hold it to the `[[http]]` entries.
    pub(super) fn against_http_rules(&self, address: &Address) -> Option<Ruling> {
        let payload = self.request.payload.as_ref();
        let size = || payload.map_or(0, |value| value.as_str().map_or_else(|| value.to_string().len(), str::len));
        let path = address.rest.split('?').next().unwrap_or_default();
        let bounds = |method| HttpRule::bounds(&self.policy.network.http, &address.origin, method, path);
        let methods: &[&str] = if payload.is_some() { &["POST", "PUT", "PATCH"] } else { &["GET"] };
        let source = match methods.iter().map(|method| bounds(method)).reduce(Result::or)? {
            Ok(bounds) if bounds.max_request.is_none_or(|most| size() as u64 <= most) => return None,
            Ok(bounds) => bounds.source,
            Err(source) => source,
        };
        let ruling =
            Ruling::builtin(Verdict::Deny, "http", format!("no [[http]] entry for the origin allows it ({source})"));
        Some(Ruling { source: Some(source), ..ruling.weighing(Weight::Written) })
    }

    /// Lists each secret that the request evidently means to use, though it does not name it.
    pub(super) fn implied_secrets(&mut self) {
        let policy = self.policy;
        let logs_in = self.has(EffectKind::Credential);
        for secret in policy.secrets().filter_map(|secret| policy.secret(&secret.name)).map(|secret| &secret.grant) {
            let mentioned = |env: &String| {
                let line = self.request.summary();
                line.contains(&format!("${env}")) || line.contains(&format!("${{{env}"))
            };
            let wanted = || {
                logs_in
                    || secret.env.as_ref().is_some_and(mentioned)
                    || self.permit(Operation::Credential, &secret.name).is_some()
            };
            if (self.origins.iter().any(|origin| secret.header(origin).is_some()) && wanted()) || self.is_handed(secret)
            {
                self.credential(&secret.name, None);
            }
        }
    }

    fn is_handed(&self, secret: &SecretGrant) -> bool {
        secret.program.is_some() && secret.program == self.needs.sole_program
    }

    pub(super) fn secret(&self, name: &str) -> Option<SecretGrant> {
        let own = self.policy.secret(name).map(|secret| secret.grant.clone());
        let mut secret = own.or_else(|| (name == preset::GITHUB).then(preset::github_secret))?;
        if !self.is_handed(&secret) {
            secret.program = None;
        }
        Some(secret)
    }

    /// The secrets of the grant. `standing` adds those that every command with a network gets.
    fn secrets(&self, standing: bool) -> Vec<SecretGrant> {
        let on_github = (self.preset(Preset::Github).is_some() || self.uses_credential("git"))
            && self.origins.iter().any(preset::is_github);
        let mut names: Vec<_> =
            self.policy.secrets().map(|secret| secret.name.as_str()).chain([preset::GITHUB]).collect();
        names.sort_unstable();
        names.dedup();
        names.retain(|name| {
            self.is_typed_secret(name)
                || self.uses_credential(name)
                || (*name == preset::GITHUB && on_github)
                || (standing && self.policy.secret(name).is_some_and(|own| own.always && !own.grant.origins.is_empty()))
        });
        names.into_iter().filter_map(|name| self.secret(name)).collect()
    }

    /// A command's origins and the rest of its access. `trusted` is false if untrusted content led to it unasked.
    pub(super) fn access(&self, trusted: bool) -> (Vec<OriginGrant>, Access) {
        let (policy, request) = (self.policy, self.request);
        if policy.dry_run || !trusted {
            return Default::default();
        }
        // Declared origins replace all that is standing.
        let declared = request.network.is_some();
        let standing = !declared && (self.changes || self.sends);
        let frozen = request.side_effect == Some(SideEffect::ReadOnly) || self.mode() == Mode::Plan;
        let open = policy.network_lock().is_none() && policy.offline().is_none();
        let counts =
            |by: &Authority, local: bool| (*by == Authority::Typed && !declared) || (standing && !(local && frozen));
        fn kept<'a, T: Clone + PartialEq + 'a>(
            entries: impl Iterator<Item = &'a Setting<T>>,
            counts: impl Fn(&Authority) -> bool,
        ) -> Vec<T> {
            entries.filter(|entry| counts(&entry.by)).fold(Vec::new(), |mut list, entry| {
                if !list.contains(&entry.value) {
                    list.push(entry.value.clone());
                }
                list
            })
        }

        let secrets = self.secrets(standing && !frozen);
        let mut network = kept(policy.in_force(&policy.origins), |by| counts(by, false));
        self.add_named(&mut network);
        let has_token = secrets.iter().any(|secret| secret.name == preset::GITHUB);
        let github = has_token || (standing && self.preset(Preset::Github).is_some());
        let mut further: Vec<OriginPattern> = Vec::new();
        if !declared && github && (open || self.preset(Preset::Github).is_some()) {
            further.extend_from_slice(preset::github_origins());
        }
        if !declared && open {
            further.extend(secrets.iter().flat_map(|secret| &secret.origins).map(|(origin, _)| origin.clone()));
            let permitted = self.session.permits.iter().filter(|_| standing).filter_map(|held| held.origin());
            further.extend(permitted);
        }
        for origin in further {
            if !network.iter().any(|entry| entry.origin == origin) {
                network.push(OriginGrant { origin, private: false });
            }
        }

        // A request that says so of itself was judged as one change, at all of its origins.
        let is_announcement =
            |finding: &Finding| finding.kind == EffectKind::External && finding.target == request.summary();
        let announced = request.side_effect == Some(SideEffect::External) && self.findings.iter().any(is_announcement);
        let changes = if announced { &self.origins } else { &self.needs.changes };
        let changes: Vec<_> = changes.iter().filter(|_| !frozen).cloned().map(OriginPattern::from).collect();
        let is_listed = |origin: &OriginPattern| policy.origins.iter().any(|entry| entry.value.origin == *origin);
        let guarded = if github || self.preset(Preset::Github).is_some() && !network.is_empty() {
            preset::github_origins()
        } else {
            &[]
        };
        let read_only = guarded.iter().filter(|origin| (has_token || !is_listed(origin)) && !changes.contains(origin));
        let settings = &policy.network;
        let indexes_approved = self.needs.packages && self.closed().or_else(|| self.typed_origin()).is_none();
        let packages = standing && (indexes_approved || self.preset(Preset::Packages).is_some());
        let is_only_named = |origin: &&Origin| {
            packages
                && !declared
                && !preset::is_github(origin)
                && !policy.origins.iter().any(|entry| entry.value.origin.matches(origin))
        };
        let mut access = Access {
            reach: Reach::None,
            closed_by: declared.then(|| "request.network".into()).or(self.closed().map(|ruling| ruling.rule.into())),
            packages,
            named: self.origins.iter().filter(is_only_named).cloned().collect(),
            read_only: read_only.cloned().collect(),
            changes,
            pushes: self.needs.pushes.iter().filter(|_| !frozen).cloned().collect(),
            changes_packages: self.needs.changes_packages && !frozen,
            http: Vec::new(),
            urls: Vec::new(),
            host_ports: kept(policy.in_force(&settings.host_ports), |by| counts(by, true)),
            sockets: kept(policy.in_force(&settings.sockets), |by| counts(by, true)),
            publish: kept(policy.in_force(&settings.publish), |by| counts(by, true)),
            publishes_at_once: settings.publish.iter().any(|port| port.by == Authority::Typed),
            secrets,
            revealed: kept(policy.revealed.iter(), |_| !declared),
            signer: self.needs.signer.clone().filter(|_| !frozen),
            host_command: self.needs.host_run.clone(),
        };
        let opens = network.len() + access.host_ports.len() + access.sockets.len() + access.publish.len() > 0
            || access.packages
            || (standing && self.needs.somewhere);
        let chosen =
            settings.reach.as_ref().filter(|_| standing && access.closed_by.is_none()).map(|reach| reach.value);
        access.reach = chosen.unwrap_or_default().max(if opens { Reach::Allowlist } else { Reach::None });
        if access.is_online() {
            (access.http, access.urls) = (settings.http.clone(), self.url_rules());
        }
        (network, access)
    }

    /// Adds the origins that the effects name, unless the request declares others.
    pub(super) fn add_named(&self, network: &mut Vec<OriginGrant>) {
        let listed = |origin: &Origin| {
            let mut entries = self.policy.origins.iter().map(|entry| &entry.value);
            entries.any(|grant| grant.private && grant.origin.matches(origin))
        };
        let declared: Option<Vec<_>> =
            self.request.network.as_ref().map(|urls| urls.iter().filter_map(|url| Address::parse(url).ok()).collect());
        for origin in &self.origins {
            let claimed = declared.as_ref().is_none_or(|urls| urls.iter().any(|address| address.origin == *origin));
            if claimed && !network.iter().any(|grant| grant.origin.matches(origin)) {
                network.push(OriginGrant { origin: origin.clone().into(), private: listed(origin) });
            }
        }
    }

    pub(super) fn url_rules(&self) -> Vec<UrlRule> {
        let restrictions = self.policy.deny.url_patterns().chain(self.policy.ask.url_patterns());
        let rules = restrictions.filter(|(rule, _)| rule.binds(self.actor)).map(|(rule, pattern)| {
            let asked = |origin: &&Origin| {
                let target = origin.to_string();
                self.findings.iter().any(|finding| finding.ruling.rule == rule.text && finding.target == target)
            };
            let answered = self.origins.iter().filter(asked).cloned().collect();
            UrlRule { verdict: rule.verdict, pattern: pattern.clone(), cited: rule.cited(), answered }
        });
        rules.collect()
    }
}
