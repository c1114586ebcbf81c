//! The pattern of a `WebFetch` rule.

use super::{RuleError, wildcard};
use crate::Verdict;
use crate::origin::Address;

/// A pattern over URLs. The host is matched apart from the path, so that a path can never pose as a host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct UrlPattern {
    /// `None` for any.
    scheme: Option<String>,
    host: String,
    port: Option<String>,
    rest: Option<String>,
    /// The pattern as written, if it starts with `*`: a restriction also tries it on the whole URL.
    loose: Option<String>,
}

impl UrlPattern {
    pub fn new(text: &str) -> Result<Self, RuleError> {
        let text = text.strip_suffix(":*").map_or(text.to_owned(), |head| format!("{head}*"));
        let (scheme, after) = match text.split_once("://") {
            Some((scheme, after)) => (Some(scheme.trim_start_matches("domain:").to_lowercase()), after),
            None => (None, text.strip_prefix("domain:").unwrap_or(&text).trim()),
        };
        let (authority, rest) = after.split_at(after.find('/').unwrap_or(after.len()));
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, Some(port.to_owned())),
            None => (authority, None),
        };
        let host = url::Host::parse(host.trim_end_matches('.')).map_err(|error| {
            RuleError::new(format!("this rule's host is invalid: {error}"), "write `WebFetch(domain:example.test)`")
        })?;
        let rest = (!rest.is_empty()).then(|| rest.to_owned());
        Ok(Self { scheme, host: host.to_string(), port, rest, loose: text.starts_with('*').then(|| text.clone()) })
    }

    /// The one host that it can match, if there is only one.
    pub fn host(&self) -> Option<&str> {
        (!self.host.contains('*') && self.loose.is_none()).then_some(&self.host)
    }

    /// Whether it tells some URLs of an origin from others.
    pub fn is_about_paths(&self) -> bool {
        self.loose.is_some() || self.rest.as_ref().is_some_and(|rest| rest != "/*")
    }

    /// Whether only a request's path can say if it restricts a request to this address's origin.
    pub fn needs_path(&self, address: &Address) -> bool {
        let host = address.origin.host().to_string();
        self.is_about_paths() && (self.loose.is_some() || wildcard::matches(&self.host, &host))
    }

    pub fn matches(&self, address: &Address, host: &str, verdict: Verdict) -> bool {
        let origin = &address.origin;
        let restricts = verdict != Verdict::Allow;
        let port = match &self.port {
            Some(port) => wildcard::matches(port, &origin.port().to_string()),
            None => restricts || self.scheme.is_none() || origin.has_usual_port(),
        };
        let fits = |rest: &String| {
            let decoded = || percent_encoding::percent_decode_str(&address.rest).decode_utf8_lossy();
            wildcard::matches(rest, &address.rest) || (restricts && wildcard::matches(rest, &decoded()))
        };
        let by_parts = port
            && wildcard::matches(&self.host, host)
            && (restricts || self.scheme.as_ref().is_none_or(|scheme| wildcard::matches(scheme, origin.scheme())))
            && self.rest.as_ref().is_none_or(fits);
        by_parts
            || (restricts && self.loose.as_ref().is_some_and(|loose| wildcard::matches(loose, &address.to_string())))
    }
}
