//! OpenSSF model-signing bundles: an in-toto statement in a DSSE envelope, under a certificate chain.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls_pki_types::{CertificateDer, UnixTime};
use serde_json::Value;
use webpki::ring::{ECDSA_P256_SHA256, ECDSA_P384_SHA384};
use webpki::{EndEntityCert, KeyUsage};

use super::Statement;

pub(super) const BUNDLE: &str = "skill.oms.sig";
const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const PREDICATE_TYPE: &str = "https://model_signing/signature/v1.0";
/// The object identifiers 1.3.6.1.5.5.7.3.3 and, with its tag and length, 2.5.4.3.
const CODE_SIGNING: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 3, 3];
const COMMON_NAME: &[u8] = &[6, 3, 0x55, 4, 3];

fn decoded(value: &Value) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(value.as_str()?).ok()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub(super) fn statement(bundle: &[u8], roots: &[CertificateDer<'_>]) -> Result<Statement, String> {
    let bundle: Value = serde_json::from_slice(bundle).map_err(|_| "it is not JSON")?;
    let (material, envelope) = (&bundle["verificationMaterial"], &bundle["dsseEnvelope"]);
    let chain = items(&material["x509CertificateChain"]["certificates"]).chain(material.get("certificate"));
    let chain: Vec<_> = chain.take(8).map_while(|item| decoded(&item["rawBytes"])).map(CertificateDer::from).collect();
    let (leaf, intermediates) = chain.split_first().ok_or("it carries no certificate to check it with")?;
    let leaf = EndEntityCert::try_from(leaf).map_err(|error| format!("its certificate is unreadable ({error})"))?;

    let payload = decoded(&envelope["payload"]).filter(|_| envelope["payloadType"] == PAYLOAD_TYPE);
    let (payload, signature) = payload.zip(decoded(&envelope["signatures"][0]["sig"])).ok_or("it has no envelope")?;
    let mut signed = format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), payload.len()).into_bytes();
    signed.extend(&payload);
    if ![ECDSA_P384_SHA384, ECDSA_P256_SHA256]
        .iter()
        .any(|how| leaf.verify_signature(*how, &signed, &signature).is_ok())
    {
        return Err("it does not match what it signs".into());
    }
    let anchors: Vec<_> = roots.iter().filter_map(|root| webpki::anchor_from_trusted_cert(root).ok()).collect();
    let (algorithms, usage) = (webpki::ALL_VERIFICATION_ALGS, KeyUsage::required_if_present(CODE_SIGNING));
    let allowed =
        leaf.verify_for_usage(algorithms, &anchors, intermediates, UnixTime::now(), usage, None, None).is_ok();

    let statement: Value = serde_json::from_slice(&payload).unwrap_or_default();
    let predicate = &statement["predicate"];
    let entry = |resource: &Value| {
        let hash = resource["digest"].as_str().filter(|_| resource["algorithm"] == "sha256")?;
        Some((resource["name"].as_str()?.to_owned(), hash.to_owned()))
    };
    let hashes: Option<_> = items(&predicate["resources"]).map(entry).collect();
    let hashes = hashes.filter(|_| statement["predicateType"] == PREDICATE_TYPE);
    let ignored = items(&predicate["serialization"]["ignore_paths"]).filter_map(Value::as_str);
    Ok(Statement {
        signer: common_name(leaf.subject()).unwrap_or_else(|| "a certificate with no name".into()),
        allowed,
        hashes: hashes.ok_or("it is no list of files with their SHA-256")?,
        ignored: ignored.filter(|path| !path.is_empty()).map(str::to_owned).collect(),
    })
}

fn common_name(subject: &[u8]) -> Option<String> {
    let rest = &subject[memchr::memmem::find(subject, COMMON_NAME)? + COMMON_NAME.len()..];
    let [_tag, length, name @ ..] = rest else { return None };
    Some(String::from_utf8_lossy(name.get(..usize::from(*length))?).into_owned())
}
