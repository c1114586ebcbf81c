//! Judges each connection and request of a running command by its grant.

use super::{Access, Bounds, HttpRule, Reach, UrlRule, preset};
use crate::Verdict;
use crate::origin::{Address, Origin, OriginGrant};

/// Why a connection or a request does not pass as it is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Objection {
    pub rule: String,
    pub reason: String,
    /// Completes "To allow it, ".
    pub remedy: Option<String>,
    /// A person's yes settles it.
    pub askable: bool,
    /// So would a grant of the origin.
    pub unlisted: bool,
}

/// How connections to one origin are treated.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Route {
    /// It may resolve to a private address.
    pub private: bool,
    /// Each request must be reviewed.
    pub opened: bool,
    /// A request that would change something is asked about.
    read_only: bool,
    pub objection: Option<Objection>,
}

/// One request.
#[derive(Debug, Clone, Copy)]
pub struct Exchange<'a> {
    pub origin: &'a Origin,
    pub method: &'a str,
    /// As it will be sent. The proxy has refused one with a `.` or `..` segment, however it is encoded.
    pub path: &'a str,
    pub query: Option<&'a str>,
    /// Present for a review that needs it, or its start.
    pub body: Option<&'a [u8]>,
}

fn pushed_repository<'a>(exchange: &Exchange<'a>) -> Option<&'a str> {
    exchange.path.strip_suffix("/git-receive-pack")
}

impl Objection {
    pub(super) fn denial(rule: impl Into<String>, reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { rule: rule.into(), reason: reason.into(), remedy: Some(remedy.into()), askable: false, unlisted: false }
    }

    fn of(rule: &UrlRule) -> Self {
        let denial =
            Self::denial(&rule.cited, format!("it matches a rule under `{}`", rule.verdict), "change that rule");
        Self { askable: rule.verdict == Verdict::Ask, ..denial }
    }
}

impl Access {
    /// `listed` is the grant's origins. `is_index` is called only if the answer matters, as it may be slow.
    pub fn route(&self, listed: &[OriginGrant], origin: &Origin, is_index: impl FnOnce() -> bool) -> Route {
        let root = Address { origin: origin.clone(), rest: "/".into() };
        let restriction = self.restriction(&root, false).map(Objection::of);
        if restriction.as_ref().is_some_and(|objection| !objection.askable) {
            return Route { objection: restriction, ..Route::default() };
        }
        let entries = || listed.iter().filter(|entry| entry.origin.matches(origin));
        let is_listed = entries().next().is_some();
        let index = (!is_listed || self.named.contains(origin))
            && self.packages
            && self.reach != Reach::Unrestricted
            && is_index();
        let read_only = (index && !self.changes_packages && !self.may_change(origin))
            || self.read_only.iter().any(|pattern| pattern.matches(origin))
            || (origin.scheme() != "ssh" && self.limits_pushes_to(origin));
        // A client that is silent at first is taken for plain TCP, and may go on to speak HTTP.
        let speaks_http = matches!(origin.scheme(), "http" | "https" | "ws" | "wss" | "oci")
            || (origin.scheme() == "tcp" && !is_listed);
        let opened = read_only
            || self.http.iter().any(|rule| rule.origin.matches(origin))
            || self.secrets.iter().any(|secret| secret.header(origin).is_some())
            || (speaks_http && self.urls.iter().any(|rule| rule.pattern.needs_path(&root)));
        let unlisted = (!is_listed && !index && self.reach <= Reach::Allowlist).then(|| self.unlisted(origin));
        Route {
            private: index || self.reach == Reach::Unrestricted || entries().any(|entry| entry.private),
            opened,
            read_only,
            objection: match unlisted {
                Some(denial) if !denial.askable => Some(denial),
                question => restriction.or(question),
            },
        }
    }

    fn unlisted(&self, origin: &Origin) -> Objection {
        let listing = format!("add \"{origin}\" to `allow` under [network]");
        let objection = match &self.closed_by {
            Some(rule) => Objection::denial(rule, "the origin is not listed", listing),
            None => {
                let remedy = format!("run again with --net {origin}, or {listing}");
                Objection { askable: true, ..Objection::denial("network.unlisted", "the origin is not listed", remedy) }
            }
        };
        Objection { unlisted: true, ..objection }
    }

    /// The first rule, deny rules first, that is about whole origins or else about paths.
    fn restriction(&self, address: &Address, about_paths: bool) -> Option<&UrlRule> {
        let host = address.origin.host().to_string();
        self.urls.iter().find(|rule| {
            rule.pattern.is_about_paths() == about_paths
                && !rule.answered.contains(&address.origin)
                && rule.pattern.matches(address, &host, rule.verdict)
        })
    }

    /// Whether [`Access::review`] must see the request's body.
    pub fn needs_body(&self, exchange: &Exchange) -> bool {
        preset::is_graphql(exchange) && self.read_only.iter().any(|pattern| pattern.matches(exchange.origin))
    }

    /// Whether [`Access::review`] must see the start of the request's body.
    pub fn needs_start(&self, exchange: &Exchange) -> bool {
        pushed_repository(exchange).is_some_and(|path| self.limits_push(exchange.origin, path))
    }

    /// The bounds on a request over an opened route, which hold also if a person settles its objection.
    pub fn review(&self, route: &Route, exchange: &Exchange) -> (Bounds, Option<Objection>) {
        let Exchange { origin, method, path, query, .. } = *exchange;
        let bounds = match HttpRule::bounds(&self.http, origin, method, path) {
            Ok(bounds) => bounds,
            Err(source) => {
                let reason = format!("no [[http]] entry for the origin allows {method} {path}");
                return (
                    Bounds::default(),
                    Some(Objection::denial(format!("http ({source})"), reason, "add one that does")),
                );
            }
        };
        let rest = query.map_or(path.to_owned(), |query| format!("{path}?{query}"));
        let restriction = self.restriction(&Address { origin: origin.clone(), rest }, true).map(Objection::of);
        if let Some(repository) = pushed_repository(exchange).filter(|_| self.needs_start(exchange))
            && let Err(objection) = self.review_push(origin, repository, exchange.body.unwrap_or_default())
        {
            return (bounds, Some(objection));
        }
        let is_fetch = || path.ends_with("/git-upload-pack") && self.limits_pushes_to(origin);
        let is_pushed = || self.pushes.iter().any(|push| push.covers(exchange)) || is_fetch();
        let change = || {
            (route.read_only && !preset::only_reads(exchange) && !is_pushed()).then(|| Objection {
                rule: match preset::is_github(origin) {
                    true => "preset:github",
                    false if self.limits_pushes_to(origin) => "authorize",
                    false => "preset:packages",
                }
                .into(),
                reason: format!("{method} {path} may change something there, and this run may only read"),
                remedy: None,
                askable: true,
                unlisted: false,
            })
        };
        (bounds, restriction.or_else(change))
    }
}
