//! Origins: a scheme, a host and an effective port, normalised so that two spellings compare equal.

use std::fmt;

use serde::{Serialize, Serializer};
use url::{Host, Url};

/// Where a connection goes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    scheme: String,
    host: Host,
    port: u16,
}

/// Why a URL or an origin is refused. The messages never repeat the text, which may hold a password.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum OriginError {
    #[error("it is malformed ({0})")]
    Malformed(#[from] url::ParseError),
    #[error("it holds a control character, or a space or backslash before its path")]
    Ambiguous,
    #[error("it does not start with a scheme and a host, as in https://example.test")]
    NoHost,
    #[error("it holds a user name or a password")]
    UserInfo,
    #[error("its scheme has no usual port, and it names none")]
    NoPort,
    #[error("it has a path, a query or a fragment")]
    NotBare,
    #[error("`*` may only stand first in a host name, as in https://*.example.test")]
    Wildcard,
}

/// A URL that is safe to judge: every client would read the same host from it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    pub origin: Origin,
    /// The path and the query.
    pub rest: String,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, OriginError> {
        let text = text.trim_matches(' ');
        let (_, after) = text.split_once("://").ok_or(OriginError::NoHost)?;
        let authority = after.split(['/', '?', '#']).next().unwrap_or_default();
        // URL libraries repair these in different ways.
        if text.contains(char::is_control) || authority.contains([' ', '\\']) {
            return Err(OriginError::Ambiguous);
        }
        if authority.is_empty() {
            return Err(OriginError::NoHost);
        }
        let url = Url::parse(text)?;
        let scheme = url.scheme().rsplit('+').next().unwrap_or_default();
        // SSH has no other way to name the account, and the name is no secret.
        if url.password().is_some() || (authority.contains('@') && scheme != "ssh") {
            return Err(OriginError::UserInfo);
        }
        let host = url.host_str().ok_or(OriginError::NoHost)?;
        // A final dot may be spelt `%2e`, so it goes only once the name is decoded.
        let host = match Host::parse(host)? {
            Host::Domain(name) if name.ends_with("..") => return Err(url::ParseError::EmptyHost.into()),
            Host::Domain(name) if name.ends_with('.') => Host::parse(&name[..name.len() - 1])?,
            host => host,
        };
        let port = url.port().or(usual_port(scheme)).ok_or(OriginError::NoPort)?;
        let rest = url[url::Position::BeforePath..url::Position::AfterQuery].to_owned();
        Ok(Self { origin: Origin { scheme: scheme.to_owned(), host, port }, rest })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin, self.rest)
    }
}

fn usual_port(scheme: &str) -> Option<u16> {
    Some(match scheme {
        "https" | "wss" | "oci" => 443,
        "http" | "ws" => 80,
        "ssh" | "sftp" | "scp" => 22,
        "git" => 9418,
        "ftp" => 21,
        "ftps" => 990,
        "rsync" => 873,
        "postgres" | "postgresql" => 5432,
        "mysql" => 3306,
        "redis" | "rediss" => 6379,
        "mongodb" => 27017,
        _ => return None,
    })
}

impl Origin {
    pub fn new(scheme: &str, host: Host, port: u16) -> Self {
        Self { scheme: scheme.to_owned(), host, port }
    }

    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn has_usual_port(&self) -> bool {
        usual_port(&self.scheme) == Some(self.port)
    }

    /// Whether it names the machine that connects, which inside a sandbox is the sandbox itself.
    pub fn is_loopback(&self) -> bool {
        match &self.host {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(address) => address.is_loopback() || address.is_unspecified(),
            Host::Ipv6(address) => address.is_loopback(),
        }
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, before_host: &str) -> fmt::Result {
        write!(f, "{}://{before_host}{}", self.scheme, self.host)?;
        if self.has_usual_port() { Ok(()) } else { write!(f, ":{}", self.port) }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, "")
    }
}

/// One origin, or with `*.` every subdomain of its host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OriginPattern {
    origin: Origin,
    subdomains: bool,
}

impl OriginPattern {
    /// Reads a bare origin: one with no path, query or user name.
    pub fn parse(text: &str) -> Result<Self, OriginError> {
        let text = text.trim();
        let plain = text.replacen("://*.", "://", 1);
        if plain.contains('*') {
            return Err(OriginError::Wildcard);
        }
        let Address { origin, rest } = Address::parse(&plain)?;
        if plain.contains('@') {
            return Err(OriginError::UserInfo);
        }
        if rest.len() > 1 || plain.contains('#') {
            return Err(OriginError::NotBare);
        }
        let subdomains = plain.len() != text.len();
        if subdomains && !matches!(origin.host, Host::Domain(_)) {
            return Err(OriginError::Wildcard);
        }
        Ok(Self { origin, subdomains })
    }

    /// With `*.`, the parent of the origins that it matches.
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn matches(&self, origin: &Origin) -> bool {
        self.covers(&origin.host) && self.origin.port == origin.port && self.origin.scheme == origin.scheme
    }

    pub fn covers(&self, host: &Host) -> bool {
        match (&self.origin.host, host) {
            (Host::Domain(parent), Host::Domain(name)) if self.subdomains => {
                name.strip_suffix(parent.as_str()).is_some_and(|head| head.len() > 1 && head.ends_with('.'))
            }
            (own, other) => own == other,
        }
    }
}

impl From<Origin> for OriginPattern {
    fn from(origin: Origin) -> Self {
        Self { origin, subdomains: false }
    }
}

impl fmt::Display for OriginPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.origin.write(f, if self.subdomains { "*." } else { "" })
    }
}

impl Serialize for OriginPattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Origins that an action may connect to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct OriginGrant {
    pub origin: OriginPattern,
    /// It may resolve to a private or loopback address.
    pub private: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_final_dot_makes_no_other_host() {
        let origin = |text| Address::parse(text).map(|address| address.origin.to_string());
        for text in ["ssh://a.test.", "ssh://a.test%2e", "ssh://A.test\u{3002}"] {
            assert_eq!(origin(text).as_deref(), Ok("ssh://a.test"), "{text}");
        }
        assert!(origin("https://a.test..").is_err());
    }
}
