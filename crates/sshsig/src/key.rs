//! Public keys in SSH's wire format.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use ring::digest::{SHA256, digest};
use ring::signature::{self as algorithms, RsaPublicKeyComponents, UnparsedPublicKey};

use crate::Error;

/// What is left to read of a run of strings, each with its length in front.
pub(crate) struct Wire<'a>(pub &'a [u8]);

impl<'a> Wire<'a> {
    pub fn strings<const N: usize>(&mut self) -> Result<[&'a [u8]; N], Error> {
        let mut strings = [&[][..]; N];
        for string in &mut strings {
            let (length, rest) = self.0.split_first_chunk().ok_or(Error::Malformed)?;
            (*string, self.0) = rest.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or(Error::Malformed)?;
        }
        Ok(strings)
    }
}

/// A public key. It is shown as its fingerprint, as `ssh-keygen -l` prints it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PublicKey(pub(crate) Vec<u8>);

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SHA256:{}", BASE64_STANDARD_NO_PAD.encode(digest(&SHA256, &self.0)))
    }
}

fn unpadded(number: &[u8]) -> &[u8] {
    &number[number.iter().take_while(|byte| **byte == 0).count()..]
}

impl PublicKey {
    pub(crate) fn parse(kind: &str, encoded: &str) -> Option<Self> {
        let blob = BASE64_STANDARD.decode(encoded).ok()?;
        (Wire(&blob).strings() == Ok([kind.as_bytes()])).then_some(Self(blob))
    }

    pub(crate) fn verify(&self, message: &[u8], signature: &[u8]) -> Result<(), Error> {
        let (mut key, mut rest) = (Wire(&self.0), Wire(signature));
        let ([kind], [method, signature]) = (key.strings()?, rest.strings()?);
        let ed25519 = |point, message| UnparsedPublicKey::new(&algorithms::ED25519, point).verify(message, signature);
        let outcome = match kind {
            b"ssh-rsa" => {
                let [e, n] = key.strings()?.map(unpadded);
                let algorithm = match method {
                    b"rsa-sha2-256" => &algorithms::RSA_PKCS1_2048_8192_SHA256,
                    b"rsa-sha2-512" => &algorithms::RSA_PKCS1_2048_8192_SHA512,
                    _ => return Err(Error::Unsupported),
                };
                RsaPublicKeyComponents { n, e }.verify(algorithm, message, signature)
            }
            _ if method != kind => return Err(Error::Mismatch),
            b"ssh-ed25519" => ed25519(key.strings::<1>()?[0], message),
            b"ecdsa-sha2-nistp256" | b"ecdsa-sha2-nistp384" => {
                let (algorithm, width) = match kind.ends_with(b"256") {
                    true => (&algorithms::ECDSA_P256_SHA256_FIXED, 32),
                    false => (&algorithms::ECDSA_P384_SHA384_FIXED, 48),
                };
                let mut fixed = Vec::new();
                for number in Wire(signature).strings::<2>()?.map(unpadded) {
                    fixed.extend(std::iter::repeat_n(0, usize::saturating_sub(width, number.len())));
                    fixed.extend(number);
                }
                UnparsedPublicKey::new(algorithm, key.strings::<2>()?[1]).verify(message, &fixed)
            }
            _ => return Err(Error::Unsupported),
        };
        outcome.map_err(|_| Error::Mismatch)
    }
}
