//! Who may talk to the console. Sandboxes never get this far: their proxy refuses its port.

use std::net::SocketAddr;
use std::{fmt, fs};

use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HOST, HeaderName, ORIGIN};
use sha2::{Digest, Sha256};

/// The secret of one launch. It travels in a header: a cookie would be sent to every other port of the loopback too.
pub struct Token(String);

impl Token {
    pub fn new() -> Self {
        Self(toprope_gate::random_hex::<24>())
    }

    pub fn is_in(&self, headers: &HeaderMap) -> bool {
        let given = text(headers, AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
        // The time that it takes to compare digests says nothing of the token.
        given.is_some_and(|given| Sha256::digest(given) == Sha256::digest(&self.0))
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// Whether the request names the console itself, which a rebound name does not, and comes from no other site's page.
pub fn is_own_site(headers: &HeaderMap, port: u16) -> bool {
    let is_own = |host: &&str| ["127.0.0.1", "localhost"].iter().any(|name| *host == format!("{name}:{port}"));
    let Some(host) = text(headers, HOST).filter(is_own) else { return false };
    headers.get_all(ORIGIN).iter().all(|origin| *origin == format!("http://{host}"))
}

/// Whether the other end belongs to another user, where the kernel says. A link that is clicked in a terminal becomes
/// a browser's argument, so the token alone must not be enough for them.
pub fn is_another_users(peer: SocketAddr, own: SocketAddr) -> bool {
    let spelt = |address: SocketAddr| match address {
        SocketAddr::V4(v4) => format!("{:08X}:{:04X}", u32::from_ne_bytes(v4.ip().octets()), v4.port()),
        SocketAddr::V6(_) => String::new(),
    };
    let (peer, own, user) = (spelt(peer), spelt(own), rustix::process::getuid().as_raw().to_string());
    let is_foreign = |row: &str| match row.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, remote, _, _, _, _, uid, _, inode, ..] if local.ends_with(&peer) && remote.ends_with(&own) => {
            // A socket that was closed shows as root's, with no inode.
            inode == "0" || (uid != user && uid != "0")
        }
        _ => false,
    };
    let mut tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().filter_map(|path| fs::read_to_string(path).ok());
    tables.any(|table| table.lines().any(is_foreign))
}
