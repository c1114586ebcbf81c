//! Whom the proxy trusts, and the files that make a command trust the same, and toprope's own authority.

mod authority;
mod java;

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::memmem;

pub use authority::Authority;

use crate::Variables;

/// Where distributions keep their roots.
const SYSTEM: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

const BEGIN: &[u8] = b"-----BEGIN CERTIFICATE-----";
const END: &[u8] = b"-----END CERTIFICATE-----";

#[expect(deprecated, reason = "it lacks only post-quantum key exchange, which would need a far larger library")]
pub(crate) fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// The file of root certificates that upstream servers are verified against.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Roots {
    System(&'static Path),
    /// The caller's `SSL_CERT_FILE`.
    Callers(PathBuf),
    Missing,
}

impl Roots {
    pub fn locate(env: &Variables) -> Self {
        match env.get(OsStr::new("SSL_CERT_FILE")).filter(|path| !path.is_empty()) {
            Some(path) if !SYSTEM.iter().any(|system| path == system) => Self::Callers(path.into()),
            _ => SYSTEM.into_iter().map(Path::new).find(|path| path.exists()).map_or(Self::Missing, Self::System),
        }
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::System(path) => Some(path),
            Self::Callers(path) => Some(path),
            Self::Missing => None,
        }
    }

    pub fn read(&self) -> io::Result<Certificates> {
        let Some(path) = self.path() else { return Ok(Certificates::default()) };
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
        Ok(Certificates::among(&std::fs::read(path).map_err(named)?))
    }
}

/// Certificates in PEM, and nothing else: the file that they came from may hold a key too.
#[derive(Debug, Default)]
pub struct Certificates(Vec<u8>);

impl Certificates {
    fn among(text: &[u8]) -> Self {
        let mut found = Self(Vec::with_capacity(text.len() + 1024));
        found.extend(text);
        found
    }

    fn push(&mut self, body: &[u8]) {
        [BEGIN, b"\n", body, b"\n", END, b"\n"].iter().for_each(|part| self.0.extend_from_slice(part));
    }

    /// Adds the certificates among `text`.
    pub fn extend(&mut self, text: &[u8]) {
        bodies(text).for_each(|body| self.push(body));
    }

    pub fn add(&mut self, der: &[u8]) {
        let encoded = STANDARD.encode(der);
        self.push(&encoded.as_bytes().chunks(64).collect::<Vec<_>>().join(&b'\n'));
    }

    pub fn pem(&self) -> &[u8] {
        &self.0
    }

    /// The same, as a JVM's `cacerts`.
    pub fn java_store(&self) -> Vec<u8> {
        java::store(&self.der().collect::<Vec<_>>())
    }

    pub(crate) fn der(&self) -> impl Iterator<Item = Vec<u8>> {
        let mut encoded = Vec::new();
        bodies(&self.0).filter_map(move |mut body| {
            encoded.clear();
            while !body.is_empty() {
                let (line, rest) = body.split_at(memchr::memchr(b'\n', body).map_or(body.len(), |end| end + 1));
                encoded.extend_from_slice(line.trim_ascii());
                body = rest;
            }
            STANDARD.decode(&encoded).ok()
        })
    }
}

fn bodies(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    memmem::find_iter(text, BEGIN).filter_map(|at| {
        let rest = &text[at + BEGIN.len()..];
        let (body, after) = rest.split_at(memchr::memchr(b'-', rest)?);
        after.starts_with(END).then(|| body.trim_ascii())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_certificates_are_kept_however_the_file_was_saved() {
        let text = "\u{feff}-----BEGIN CERTIFICATE-----\r\nAQID \r\nBA==\r\n-----END CERTIFICATE-----\r\n\
                    -----BEGIN PRIVATE KEY-----\nBQYH\n-----END PRIVATE KEY-----\n";
        let found = Certificates::among(text.as_bytes());
        assert_eq!(found.der().collect::<Vec<_>>(), [[1, 2, 3, 4]]);
        assert_eq!(memmem::find(found.pem(), b"BQYH"), None);
    }
}
