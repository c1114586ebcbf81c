//! Writes the JKS format, which every JVM reads as a trust store.

use sha1::{Digest, Sha1};

const MAGIC: u32 = 0xfeed_feed;
const VERSION: u32 = 2;
const TRUSTED_CERTIFICATE: u32 = 2;
/// That of every stock `cacerts`. It guards nothing.
const PASSWORD: &str = "changeit";
/// The format's own.
const SALT: &str = "Mighty Aphrodite";

pub fn store(certificates: &[Vec<u8>]) -> Vec<u8> {
    let mut store = Vec::with_capacity(certificates.iter().map(|der| der.len() + 32).sum::<usize>() + 32);
    store.extend([MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).as_flattened());
    let text = |store: &mut Vec<u8>, text: &str| {
        store.extend((text.len() as u16).to_be_bytes());
        store.extend(text.as_bytes());
    };
    for (alias, der) in certificates.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        text(&mut store, &alias.to_string());
        // When the entry was made.
        store.extend(0u64.to_be_bytes());
        text(&mut store, "X.509");
        store.extend((der.len() as u32).to_be_bytes());
        store.extend(der);
    }
    let password: Vec<u8> = PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let digest = Sha1::new().chain_update(password).chain_update(SALT).chain_update(&store).finalize();
    store.extend(digest);
    store
}
