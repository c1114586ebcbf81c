//! The certificate authority that only sandboxes trust. Its key enters none of them.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use url::Host;

const CLOCK_SLACK: Duration = Duration::from_secs(3600);
const MOST_REMEMBERED: usize = 256;

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    issued: Mutex<HashMap<Host, Arc<ServerConfig>>>,
}

impl Authority {
    /// A day of starting runs, and a week for the last of them.
    pub const LIFETIME: Duration = Duration::from_secs(8 * 24 * 3600);

    /// A new authority's key and certificate, both in DER.
    pub fn generate() -> io::Result<(Vec<u8>, CertificateDer<'static>)> {
        let build = || {
            let key = KeyPair::generate()?;
            Ok((key.serialize_der(), own_params()?.self_signed(&key)?.into()))
        };
        build().map_err(io::Error::other::<rcgen::Error>)
    }

    /// The authority that has this key.
    pub fn of(key: &[u8]) -> io::Result<Self> {
        let build =
            || Ok(Self { issuer: Issuer::new(own_params()?, KeyPair::try_from(key)?), issued: Mutex::default() });
        build().map_err(io::Error::other::<rcgen::Error>)
    }

    /// What it takes to answer as `host`.
    pub(crate) fn settings_for(&self, host: &Host) -> Option<Arc<ServerConfig>> {
        let mut issued = self.issued.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(settings) = issued.get(host) {
            return Some(settings.clone());
        }
        let mut params = params("toprope", vec![host.to_string().trim_matches(['[', ']']).to_owned()]).ok()?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().ok()?;
        let chain = vec![params.signed_by(&key, &self.issuer).ok()?.into()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let builder = ServerConfig::builder_with_provider(super::provider());
        let builder = builder.with_safe_default_protocol_versions().ok()?;
        let mut settings = builder.with_no_client_auth().with_single_cert(chain, key).ok()?;
        settings.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        if issued.len() >= MOST_REMEMBERED {
            issued.clear();
        }
        Some(issued.entry(host.clone()).or_insert(settings.into()).clone())
    }
}

fn own_params() -> Result<CertificateParams, rcgen::Error> {
    let mut params = params("toprope, for its sandboxes", Vec::new())?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(params)
}

fn params(subject: &str, names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, subject);
    params.not_before = (SystemTime::now() - CLOCK_SLACK).into();
    params.not_after = (SystemTime::now() + Authority::LIFETIME).into();
    Ok(params)
}
