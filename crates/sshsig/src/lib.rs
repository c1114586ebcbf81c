//! Signatures in the format of `ssh-keygen -Y sign`, and the lines of an allowed-signers file.
//!
//! Checking starts no program. Signing is left to `ssh-keygen`, which knows agents, passphrases and hardware keys.

mod key;

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, SHA512, digest};

pub use key::PublicKey;
use key::Wire;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is not an SSH signature")]
    Malformed,
    #[error("it was made for another purpose than `{0}`")]
    Namespace(String),
    #[error("its kind of key is not supported; use Ed25519, ECDSA P-256 or P-384, or RSA")]
    Unsupported,
    #[error("it does not match what it signs")]
    Mismatch,
}

/// Signs with a private key, or with a public key whose other half an agent holds. Returns the armoured signature.
pub fn sign(key: &Path, namespace: &str, message: &[u8]) -> io::Result<String> {
    let mut command = Command::new("ssh-keygen");
    command.args(["-q", "-Y", "sign", "-n", namespace, "-f"]).arg(key);
    let mut child = (command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn())
        .map_err(|error| io::Error::other(format!("cannot run ssh-keygen ({error}); install OpenSSH's client")))?;
    let sent = child.stdin.take().map_or(Ok(()), |mut input| input.write_all(message));
    let output = child.wait_with_output()?;
    if !output.status.success() {
        return Err(io::Error::other(format!("ssh-keygen: {}", String::from_utf8_lossy(&output.stderr).trim())));
    }
    sent.and(String::from_utf8(output.stdout).map_err(io::Error::other))
}

/// The key that signed `message` for `namespace`. Anyone can sign: look the key up with [`Signer::allows`].
pub fn verify(armoured: &str, namespace: &str, message: &[u8]) -> Result<PublicKey, Error> {
    let body = armoured.trim_start_matches('\u{feff}').trim().strip_prefix("-----BEGIN SSH SIGNATURE-----");
    let body = body.and_then(|body| body.strip_suffix("-----END SSH SIGNATURE-----")).ok_or(Error::Malformed)?;
    let blob = BASE64_STANDARD.decode(body.split_whitespace().collect::<String>()).map_err(|_| Error::Malformed)?;
    let mut wire = Wire(blob.strip_prefix(b"SSHSIG\0\0\0\x01").ok_or(Error::Malformed)?);
    let [key, purpose, reserved, hash, signature] = wire.strings()?;
    if purpose != namespace.as_bytes() {
        return Err(Error::Namespace(namespace.to_owned()));
    }
    let hashed = match hash {
        b"sha256" => digest(&SHA256, message),
        b"sha512" => digest(&SHA512, message),
        _ => return Err(Error::Malformed),
    };
    let mut signed = b"SSHSIG".to_vec();
    for field in [purpose, reserved, hash, hashed.as_ref()] {
        signed.extend((field.len() as u32).to_be_bytes());
        signed.extend(field);
    }
    let key = PublicKey(key.to_vec());
    key.verify(&signed, signature).map(|()| key)
}

/// One line of an allowed-signers file: `NAME [namespaces="a,b"] KEY-TYPE KEY [COMMENT]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signer {
    pub name: String,
    namespaces: Option<Vec<String>>,
    key: PublicKey,
}

impl Signer {
    pub fn allows(&self, key: &PublicKey, namespace: &str) -> bool {
        self.key == *key && self.namespaces.as_ref().is_none_or(|own| own.iter().any(|own| own == namespace))
    }
}

impl FromStr for Signer {
    type Err = &'static str;

    fn from_str(line: &str) -> Result<Self, Self::Err> {
        let words: Vec<_> = line.split_whitespace().collect();
        let key_at = |at: usize| PublicKey::parse(words.get(at)?, words.get(at + 1)?);
        let (namespaces, key) = match (key_at(1), key_at(2)) {
            (Some(key), _) => (None, key),
            (None, Some(key)) => {
                // To pass over another option, such as an expiry, would allow more than the line does.
                let list = words[1].strip_prefix("namespaces=\"").and_then(|list| list.strip_suffix('"'));
                let list = list.filter(|list| !list.contains(['"', '*', '?', '!']));
                let list = list.ok_or("the only option that a signer may have is namespaces=\"a,b\"")?;
                (Some(list.split(',').map(str::to_owned).collect()), key)
            }
            _ => return Err("expected a name and a public key, as in `ada@example.test ssh-ed25519 AAAA…`"),
        };
        Ok(Self { name: words[0].to_owned(), namespaces, key })
    }
}
