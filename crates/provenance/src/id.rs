//! The name of a git object.

use sha1::{Digest, Sha1};
use sha2::Sha256;

/// A SHA-1 or SHA-256 name. Its length tells which, so the repository's configuration is never consulted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Id {
    Sha1([u8; 20]),
    Sha256([u8; 32]),
}

/// The start of an id. Two ids that share one are both distrusted, which errs on the safe side.
pub type Mark = [u8; 8];

/// The value of each hexadecimal digit, and 0xff for other bytes. `packed-refs` can hold megabytes of them.
const DIGITS: [u8; 256] = {
    let mut table = [0xff; 256];
    let mut byte = 0;
    while byte < 256 {
        if let Some(value) = (byte as u8 as char).to_digit(16) {
            table[byte] = value as u8;
        }
        byte += 1;
    }
    table
};

fn unhex<const N: usize>(text: &[u8]) -> Option<[u8; N]> {
    let (mut bytes, mut all) = ([0; N], 0);
    for (byte, pair) in bytes.iter_mut().zip(text.get(..2 * N)?.as_chunks::<2>().0) {
        let [high, low] = pair.map(|digit| DIGITS[usize::from(digit)]);
        all |= high | low;
        *byte = high << 4 | low;
    }
    (all < 16).then_some(bytes)
}

fn digest<D: Digest>(kind: &str, content: &[u8]) -> sha1::digest::Output<D> {
    D::new_with_prefix(format!("{kind} {}\0", content.len())).chain_update(content).finalize()
}

impl Id {
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().map(Self::Sha1).or_else(|_| bytes.try_into().map(Self::Sha256)).ok()
    }

    /// The id that `text` starts with, in hexadecimal.
    pub fn parse(text: &[u8]) -> Option<Self> {
        match text.get(40) {
            Some(digit) if digit.is_ascii_hexdigit() => unhex(text).map(Self::Sha256),
            _ => unhex(text).map(Self::Sha1),
        }
    }

    /// The names that a blob has in each kind of repository.
    pub fn of_blob(content: &[u8]) -> [Self; 2] {
        [Self::Sha1(digest::<Sha1>("blob", content).into()), Self::Sha256(digest::<Sha256>("blob", content).into())]
    }

    pub fn names(&self, kind: &str, content: &[u8]) -> bool {
        match self {
            Self::Sha1(bytes) => digest::<Sha1>(kind, content)[..] == *bytes,
            Self::Sha256(bytes) => digest::<Sha256>(kind, content)[..] == *bytes,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Sha1(bytes) => bytes,
            Self::Sha256(bytes) => bytes,
        }
    }

    pub fn mark(&self) -> Mark {
        std::array::from_fn(|at| self.bytes()[at])
    }
}
