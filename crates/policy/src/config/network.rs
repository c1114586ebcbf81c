//! The network policy, `[[http]]`, ports and sockets: as written, and merged. The doc comments of the tables are the
//! schema's descriptions.

use std::fmt;
use std::num::NonZeroU16;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::describe::{list, toml_string, word};
use super::file::{Entries, Preset, size};
use super::layer::Merge;
use super::secret::Secret;
use super::{Authority, Layer, OverrideError, Policy, Setting};
use crate::access::{Bounds, HttpRule, Reach, SIGNING, preset};
use crate::diagnostic::{Diagnostic, Place};
use crate::grant::Rights;
use crate::host::Host;
use crate::origin::{OriginGrant, OriginPattern};

/// What may be asked of an origin. It does not allow the origin itself.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpTable {
    #[schemars(with = "String")]
    origin: Spanned<String>,
    /// Such as "GET". The default is any.
    #[schemars(with = "Option<Vec<String>>")]
    methods: Option<Spanned<Entries>>,
    /// Such as "/v1/*", in which `*` matches anything. The default is any.
    #[schemars(with = "Option<Vec<String>>")]
    paths: Option<Spanned<Entries>>,
    /// The largest body of a request, such as "1MiB".
    #[serde(default, deserialize_with = "size")]
    #[schemars(with = "Option<String>")]
    max_request: Option<u64>,
    /// Such as "application/json" or "text/*". The default is any.
    #[schemars(with = "Option<Vec<String>>")]
    response_types: Option<Spanned<Entries>>,
    #[serde(default, deserialize_with = "size")]
    #[schemars(with = "Option<String>")]
    max_response: Option<u64>,
}

/// What the person who starts toprope opens.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct NetworkOverrides {
    pub origins: Vec<OriginPattern>,
    /// Names from `[secrets]`.
    pub secrets: Vec<String>,
    pub host_ports: Vec<NonZeroU16>,
    /// Absolute paths.
    pub sockets: Vec<PathBuf>,
    pub publish: Vec<NonZeroU16>,
}

/// What all layers say, besides their origins.
#[derive(Debug, Default)]
pub(crate) struct Settings {
    /// `None` unless a layer chose one.
    pub reach: Option<Setting<Reach>>,
    /// The widest that the managed policy permits.
    ceiling: Option<(Reach, Place)>,
    pub http: Vec<HttpRule>,
    pub host_ports: Vec<Setting<u16>>,
    pub sockets: Vec<Setting<PathBuf>>,
    pub publish: Vec<Setting<u16>>,
    pub secrets: Vec<Setting<Secret>>,
    /// The secrets that were granted on the command line.
    pub typed_secrets: Vec<String>,
}

pub(super) fn is_token(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

impl Merge<'_> {
    pub(super) fn reach(&mut self, entry: Option<Spanned<Reach>>) {
        let Some((reach, place)) = entry.map(|entry| (*entry.get_ref(), self.place(&entry))) else { return };
        let network = &self.policy.network;
        let current = network.reach.as_ref().map_or(Reach::Allowlist, |setting| setting.value);
        if let Some((_, by)) = network.ceiling.clone().filter(|(ceiling, _)| reach > *ceiling) {
            return self.overruled(&place, &by);
        }
        if reach == Reach::Unrestricted && matches!(self.layer, Layer::Project { .. }) {
            let warning = place.warning("this has no effect: only your own policy can choose `unrestricted`");
            return self.policy.notes.push(warning);
        }
        // Even an empty allowlist opens more than the default, which lets no command ask for an origin.
        let loosens = reach > current || (reach == Reach::Allowlist && network.reach.is_none());
        if loosens && !self.may_loosen(&place) {
            return;
        }
        if self.layer == Layer::Managed {
            self.policy.network.ceiling = Some((reach, place.clone()));
        }
        self.policy.network.reach = Some(self.setting(reach, place));
    }

    pub(super) fn ports(&mut self, entries: Vec<Spanned<NonZeroU16>>) -> Vec<Setting<u16>> {
        let mut ports = Vec::new();
        for entry in entries {
            let place = self.place(&entry);
            if self.may_open_network(&place) {
                ports.push(self.setting(entry.get_ref().get(), place));
            }
        }
        ports
    }

    pub(super) fn socket(&mut self, entry: &Spanned<String>) -> Result<(), Diagnostic> {
        let (written, place) = (self.path(entry)?, self.place(entry));
        let path = self.anchors.opened(&written);
        let forbidden = self.policy.hard_boundary(&written, &path, Rights::READ).map(|(_, why)| why);
        let linked =
            || ((self.anchors.resolve)(&path) != path).then_some("it is a link in the workspace; name its target");
        if let Some(why) = forbidden.or_else(linked) {
            self.policy.notes.push(place.warning(format!("this has no effect: {why}")));
        } else if self.may_open_network(&place) {
            self.policy.network.sockets.push(self.setting(path, place));
        }
        Ok(())
    }

    /// An origin whose requests can be read.
    pub(super) fn http_origin(&self, entry: &Spanned<String>) -> Result<OriginPattern, Diagnostic> {
        let origin = self.origin(entry)?;
        let text = origin.to_string();
        if !text.starts_with("https://") && !text.starts_with("http://") {
            return Err(self.place(entry).error("this origin must start with https:// or http://"));
        }
        Ok(origin)
    }

    /// These only restrict, so they count also in a project that is not trusted.
    pub(super) fn http(&mut self, table: HttpTable) -> Result<(), Diagnostic> {
        let words = |list: Option<Spanned<Entries>>, expected: &str, read: fn(&str) -> Option<String>| {
            let Some(list) = list else { return Ok(Vec::new()) };
            if list.get_ref().is_empty() {
                return Err(self.place(&list).error("this list is empty").help("leave the key out to allow any"));
            }
            let word = |entry: &Spanned<String>| {
                read(entry.get_ref().trim()).ok_or_else(|| self.place(entry).error(format!("expected {expected}")))
            };
            list.get_ref().iter().map(word).collect()
        };
        let methods =
            words(table.methods, "a method, such as GET", |text| is_token(text).then(|| text.to_uppercase()))?;
        let paths = words(table.paths, "a path with no query, such as /v1/*", |text| {
            (text.starts_with('/') && !text.contains(['?', '#', ' '])).then(|| text.to_owned())
        })?;
        let response_types = words(table.response_types, "a type, such as application/json or text/*", |text| {
            let (kind, subtype) = text.split_once('/')?;
            (is_token(kind) && (subtype == "*" || is_token(&subtype.replace(['.', '+'], ""))))
                .then(|| text.to_lowercase())
        })?;
        let (source, max_request, max_response) =
            (self.place(&table.origin).to_string(), table.max_request, table.max_response);
        let bounds = Bounds { source, max_request, max_response, response_types };
        let (origin, layer) = (self.http_origin(&table.origin)?, self.policy.layers.len());
        self.policy.network.http.push(HttpRule { origin, methods, paths, bounds, layer });
        Ok(())
    }
}

impl Policy {
    /// The setting `policy = "none"`, if that is what holds.
    pub(crate) fn offline(&self) -> Option<&Setting<Reach>> {
        self.network.reach.as_ref().filter(|reach| reach.value == Reach::None)
    }

    pub fn has_preset(&self, preset: Preset) -> bool {
        self.in_force(&self.presets).any(|entry| entry.value == preset)
    }

    /// Those of `entries` that the network policy leaves in force.
    pub(crate) fn in_force<'a, T>(
        &self,
        entries: &'a [Setting<T>],
    ) -> impl Iterator<Item = &'a Setting<T>> + use<'a, T> {
        let offline = self.offline().is_some();
        entries.iter().filter(move |entry| !offline || entry.by == Authority::Typed)
    }

    /// Where the managed policy keeps lower layers from opening anything, if it does.
    pub(crate) fn network_lock(&self) -> Option<&Place> {
        let offline = self.network.ceiling.as_ref().filter(|(ceiling, _)| *ceiling == Reach::None);
        offline.map(|(_, place)| place).or(self.unlisted.by.place().filter(|_| self.unlisted.is_final()))
    }

    pub(super) fn open_network(&mut self, typed: &NetworkOverrides, host: &dyn Host) -> Result<(), OverrideError> {
        fn by_hand<T>(value: T) -> Setting<T> {
            Setting { value, by: Authority::Typed }
        }
        let NetworkOverrides { origins, secrets, host_ports, sockets, publish } = typed;
        let listed = |origin: &OriginPattern| self.origins.iter().any(|entry| entry.value.origin == *origin);
        let opens = !origins.iter().all(listed) || host_ports.len() + sockets.len() + publish.len() > 0;
        if let Some(place) = self.network_lock().filter(|_| opens) {
            return Err(OverrideError::Network { place: place.clone() });
        }
        if let Some(name) = secrets
            .iter()
            .find(|name| self.secret(name).is_none() && ![preset::GITHUB, SIGNING].contains(&name.as_str()))
        {
            return Err(OverrideError::NoSuchSecret(name.clone()));
        }
        for written in sockets {
            let path = host.resolve(written, true).path;
            if let Some((_, why)) = self.hard_boundary(written, &path, Rights::READ) {
                return Err(OverrideError::Forbidden { path, why: why.into() });
            }
            self.network.sockets.push(by_hand(path));
        }
        if self.network_lock().is_none() {
            self.origins
                .extend(origins.iter().map(|origin| by_hand(OriginGrant { origin: origin.clone(), private: false })));
        }
        self.network.host_ports.extend(host_ports.iter().map(|port| by_hand(port.get())));
        self.network.publish.extend(publish.iter().map(|port| by_hand(port.get())));
        self.network.typed_secrets.clone_from(secrets);
        Ok(())
    }

    /// The rest of `[network]`, and the tables that follow it.
    pub(super) fn write_network(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { reach, http, host_ports, sockets, publish, .. } = &self.network;
        reach.iter().try_for_each(|reach| word(f, "policy", reach))?;
        for (key, ports) in [("host_ports", host_ports), ("publish", publish)] {
            let lines: String = ports.iter().map(|port| format!("    {},  # {}\n", port.value, port.by)).collect();
            if !lines.is_empty() {
                writeln!(f, "{key} = [\n{lines}]")?;
            }
        }
        list(f, "sockets", sockets.iter().map(|entry| (entry.value.display(), &entry.by)))?;
        for HttpRule { origin, methods, paths, bounds, .. } in http {
            writeln!(f, "\n[[http]]  # {}\norigin = {}", bounds.source, toml_string(origin))?;
            let lists = [("methods", methods), ("paths", paths), ("response_types", &bounds.response_types)];
            for (key, words) in lists.into_iter().filter(|(_, words)| !words.is_empty()) {
                writeln!(f, "{key} = {}", serde_json::json!(words))?;
            }
            for (key, size) in [("max_request", bounds.max_request), ("max_response", bounds.max_response)] {
                size.iter().try_for_each(|bytes| writeln!(f, "{key} = \"{bytes}B\""))?;
            }
        }
        self.write_secrets(f)
    }
}
