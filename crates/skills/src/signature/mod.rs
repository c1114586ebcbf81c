//! Who vouches for a package's files. It is checked offline, and it grants nothing.

mod oms;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;
use serde::Serialize;
use toprope_sshsig::Signer;

use crate::{Error, Package};

/// Each file's hash, as `sha256sum` writes them, and the SSH signature of that list.
const SUMS: &str = "SKILL.sums";
const SUMS_SIGNATURE: &str = "SKILL.sums.sig";
const NAMESPACE: &str = "toprope-skill-v1";

pub(crate) fn is_signature_file(path: &str) -> bool {
    [SUMS, SUMS_SIGNATURE, oms::BUNDLE].contains(&path)
}

/// The signers that a policy allows.
pub struct Trust {
    signers: Vec<Signer>,
    roots: Vec<CertificateDer<'static>>,
}

impl Trust {
    /// `certificates` are PEM files of root certificates.
    pub fn new(signers: &[Signer], certificates: &[PathBuf]) -> Result<Self, Error> {
        let mut roots = Vec::new();
        for path in certificates {
            let pem = toprope_git::file::read(path, 1 << 20).map_err(Error::io("read the certificate", path))?;
            let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
            let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
            let found = found.ok().filter(|found| !found.is_empty());
            roots.extend(found.ok_or_else(|| Error::Invalid(format!("{} is no PEM certificate", path.display())))?);
        }
        Ok(Self { signers: signers.to_vec(), roots })
    }
}

/// What one signature shows. Its signer and its files are separate matters.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Signature {
    pub file: &'static str,
    /// The policy's name for an allowed key, else a fingerprint or the name that a certificate claims.
    pub signer: String,
    pub allowed: bool,
    /// Why it is no signature of anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invalid: Option<String>,
    pub changed: Vec<String>,
    pub missing: Vec<String>,
    pub unlisted: Vec<String>,
}

/// What a sound signature says.
struct Statement {
    signer: String,
    allowed: bool,
    hashes: BTreeMap<String, String>,
    /// Files and directories that it leaves out on purpose.
    ignored: Vec<String>,
}

impl Signature {
    fn new(file: &'static str, statement: Result<Statement, String>, package: &Package) -> Self {
        let Statement { signer, allowed, mut hashes, ignored } = match statement {
            Ok(statement) => statement,
            Err(why) => return Self { file, invalid: Some(why), ..Self::default() },
        };
        let mut signature = Self { file, signer, allowed, ..Self::default() };
        let is_ignored =
            |path: &str| is_signature_file(path) || ignored.iter().any(|own| Path::new(path).starts_with(own));
        for (path, hash) in package.manifest().hashes() {
            match hashes.remove(path) {
                Some(signed) if signed != hash => signature.changed.push(path.to_owned()),
                None if !is_ignored(path) => signature.unlisted.push(path.to_owned()),
                _ => {}
            }
        }
        Self { missing: hashes.into_keys().collect(), ..signature }
    }

    /// Each fault, as a file and what is wrong with it.
    pub fn faults(&self) -> Vec<(&str, String)> {
        let lists = [
            (&self.changed, "changed since it was signed"),
            (&self.missing, "signed, and missing"),
            (&self.unlisted, "unlisted: the signature does not cover it"),
        ];
        let files = lists.into_iter().flat_map(|(list, why)| list.iter().map(move |path| (&**path, why.to_owned())));
        self.invalid.iter().map(|why| (self.file, format!("invalid: {why}"))).chain(files).collect()
    }
}

/// Checks each signature that a package carries.
pub fn check(package: &Package, trust: &Trust) -> Vec<Signature> {
    let bytes = |name: &str| package.tree().files().get(name).map(|file| &file.bytes[..]);
    let ssh = (bytes(SUMS).or(bytes(SUMS_SIGNATURE))).map(|_| {
        (SUMS_SIGNATURE, ssh(bytes(SUMS).unwrap_or_default(), bytes(SUMS_SIGNATURE).unwrap_or_default(), trust))
    });
    let bundle = bytes(oms::BUNDLE).map(|bundle| (oms::BUNDLE, oms::statement(bundle, &trust.roots)));
    ssh.into_iter().chain(bundle).map(|(file, statement)| Signature::new(file, statement, package)).collect()
}

fn ssh(sums: &[u8], signature: &[u8], trust: &Trust) -> Result<Statement, String> {
    let key = toprope_sshsig::verify(&String::from_utf8_lossy(signature), NAMESPACE, sums);
    let key = key.map_err(|error| error.to_string())?;
    let known = trust.signers.iter().find(|signer| signer.allows(&key, NAMESPACE));
    let entry = |line: &str| line.split_once("  ").map(|(hash, path)| (path.to_owned(), hash.to_owned()));
    let hashes = String::from_utf8_lossy(sums).lines().map(entry).collect::<Option<_>>();
    Ok(Statement {
        signer: known.map_or_else(|| key.to_string(), |signer| signer.name.clone()),
        allowed: known.is_some(),
        hashes: hashes.ok_or("SKILL.sums is no list of hashes")?,
        ignored: Vec::new(),
    })
}

/// Signs the package that was read from `dir`, and writes the two files there.
pub fn sign(package: &Package, dir: &Path, key: &Path) -> Result<(), Error> {
    let listed = package.manifest().hashes().filter(|(path, _)| !is_signature_file(path));
    let sums: String = listed.map(|(path, hash)| format!("{hash}  {path}\n")).collect();
    let signature = toprope_sshsig::sign(key, NAMESPACE, sums.as_bytes()).map_err(Error::io("sign with", key))?;
    [(SUMS, sums), (SUMS_SIGNATURE, signature)].into_iter().try_for_each(|(name, text)| {
        let path = dir.join(name);
        std::fs::write(&path, text).map_err(Error::io("write", &path))
    })
}
