//! Key files.

use super::Masked;
use crate::find_token;

/// How the labels of PEM blocks that hold nothing secret end.
const PUBLIC_LABELS: [&str; 8] =
    ["CERTIFICATE", "REQUEST", "PUBLIC KEY", "PUBLIC KEY BLOCK", "PARAMETERS", "CRL", "PKCS7", "SIGNATURE"];
/// How other files that share a key's extension start: SSH public keys, and zip archives such as Keynote's.
const PUBLIC_STARTS: [&str; 4] = ["ssh-rsa ", "ssh-ed25519 ", "ecdsa-sha2-", "PK\x03\x04"];

/// Whether the text shows itself to hold only public material.
pub fn is_public(text: &str) -> bool {
    let mut blocks = blocks(text).peekable();
    let is_known = blocks.peek().is_some() || PUBLIC_STARTS.iter().any(|start| text.starts_with(start));
    is_known && blocks.all(is_public_block) && !text.to_ascii_lowercase().contains("private-key:")
}

/// Whether the text shows itself to be a private key, or is one bare token.
pub fn is_private(text: &str) -> bool {
    let word = text.trim();
    let is_token = word.len() >= 12 && word.chars().all(|c| c.is_ascii_alphanumeric() || "+/=-_.".contains(c));
    // Source code that only mentions the opening line has it in quotes.
    let opens_key = |line: &str| line.trim().starts_with("-----BEGIN ") && line.contains("PRIVATE KEY");
    is_token || text.lines().any(opens_key) || text.starts_with("PuTTY-User-Key-File") || find_token(text).is_some()
}

/// Keeps the certificates that share a file with their key, and nothing else.
pub fn mask(text: &str) -> Masked {
    let mut masked = Masked::notice();
    for block in blocks(text).filter(|block| is_public_block(block)) {
        if let Some((body, _)) = block.split_once("-----END ") {
            masked.content.extend(format!("-----BEGIN {body}-----END {}-----\n", label(block)).bytes());
        }
    }
    masked
}

/// Each PEM block, from its label up to the next block.
fn blocks(text: &str) -> impl Iterator<Item = &str> {
    text.split("-----BEGIN ").skip(1)
}

fn label(block: &str) -> &str {
    block.split('-').next().unwrap_or(block)
}

fn is_public_block(block: &str) -> bool {
    PUBLIC_LABELS.iter().any(|public| label(block).ends_with(public))
}
