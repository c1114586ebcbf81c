//! The fields that chain a line to the one before it.
//!
//! They come last and in one spelling, so that appending reads a few bytes and verifying parses no JSON:
//! `{…,"version":1,"seq":7,"prev":"…","hash":"…"}`. The hash covers the line up to its own field.

use sha2::{Digest, Sha256};

const DOMAIN: &str = "toprope audit record\n";
const SEQ: &[u8] = br#","version":1,"seq":"#;
const PREV: &[u8] = br#","prev":""#;
const HASH: &[u8] = br#"","hash":""#;
const END: &[u8] = b"\"}\n";

/// More than the chain's fields can take up.
pub const TRAILER_LIMIT: usize = 256;

/// SHA-256, in hexadecimal.
type Hash = [u8; 64];

/// One record's place in the chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub seq: u64,
    pub hash: Hash,
}

impl Link {
    /// What the first record follows.
    pub const ORIGIN: Self = Self { seq: 0, hash: [b'0'; 64] };

    /// Makes the JSON object in `line` the record after this one.
    pub fn extend(self, line: &mut Vec<u8>) -> Self {
        let seq = self.seq.saturating_add(1);
        line.pop();
        line.extend([SEQ, seq.to_string().as_bytes(), PREV, &self.hash].concat());
        let hash = hash(line);
        line.extend([HASH, &hash, END].concat());
        Self { seq, hash }
    }
}

/// A line, or the end of one, split at the chain's fields.
pub struct Line<'a> {
    /// The record's JSON, less its closing brace.
    pub body: &'a [u8],
    pub prev: Hash,
    pub link: Link,
    hashed: &'a [u8],
}

impl<'a> Line<'a> {
    pub fn split(line: &'a [u8]) -> Option<Self> {
        let (rest, &hash) = line.strip_suffix(END)?.split_last_chunk()?;
        let hashed = rest.strip_suffix(HASH)?;
        let (rest, &prev) = hashed.split_last_chunk()?;
        let rest = rest.strip_suffix(PREV)?;
        let (rest, digits) = rest.split_at(rest.iter().rposition(|byte| !byte.is_ascii_digit())? + 1);
        let link = Link { seq: str::from_utf8(digits).ok()?.parse().ok()?, hash };
        Some(Self { body: rest.strip_suffix(SEQ)?, prev, link, hashed })
    }

    pub fn is_intact(&self) -> bool {
        hash(self.hashed) == self.link.hash
    }
}

fn hash(bytes: &[u8]) -> Hash {
    let mut hash = [0; 64];
    let digest = Sha256::new_with_prefix(DOMAIN).chain_update(bytes).finalize();
    hex::encode_to_slice(digest, &mut hash).expect("32 bytes make 64 digits");
    hash
}
