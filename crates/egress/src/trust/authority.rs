//! The certificate authority of one run. Its key is only ever in this process's memory.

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

/// Longer than an agent's session. The key is gone when the run ends.
const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
const CLOCK_SLACK: Duration = Duration::from_secs(3600);
const MOST_REMEMBERED: usize = 256;

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
    issued: Mutex<HashMap<Host, Arc<ServerConfig>>>,
}

impl Authority {
    pub fn new() -> io::Result<Self> {
        let build = || {
            let mut params = params("toprope, for one run", Vec::new())?;
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
            let key = KeyPair::generate()?;
            let certificate = params.self_signed(&key)?.into();
            Ok(Self { issuer: Issuer::new(params, key), certificate, issued: Mutex::default() })
        };
        build().map_err(io::Error::other::<rcgen::Error>)
    }

    pub(super) fn certificate(&self) -> &[u8] {
        &self.certificate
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

fn params(subject: &str, names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, subject);
    params.not_before = (SystemTime::now() - CLOCK_SLACK).into();
    params.not_after = (SystemTime::now() + LIFETIME).into();
    Ok(params)
}
