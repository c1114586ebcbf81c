//! A jail's way out. Its network namespace never has a route, so nothing leaves but through the proxy.
//!
//! The resolver gives each name a made-up address. When the command connects to one, or to any address beyond the
//! loopback, the broker connects the socket to a listener instead. The supervisor gets that listener, and starts the
//! proxy with the first.

mod inside;
mod outside;
mod trust;

use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use toprope_egress::{Access, parse_host};

pub use inside::Inside;
pub use outside::Outside;
pub use trust::Trust;

use crate::environment::Variables;
use crate::error::Step;
use crate::session::loopback;
use crate::view::{Cover, Node, View};
use crate::{Error, Job, paths};

const HOSTS_LIMIT: usize = 16 << 20;

/// Where the command means to connect.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Target {
    Remote(String, u16),
    HostPort(u16),
    /// The other way: a port of the jail's, served on the host.
    Published(u16),
}

/// Whose loopback a run is on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loopback {
    Own,
    Sessions,
    Hosts,
}

/// Adds to the view what the network needs, and returns the two sides of it.
pub fn prepare<'a>(
    access: &'a Access,
    job: &Job<'a>,
    trust: Option<Trust>,
    whose: Loopback,
    view: &mut View,
    variables: &Variables,
) -> Result<(Inside<'a>, Outside<'a>), Error> {
    for socket in &access.sockets {
        if !paths::lstat(socket).is_ok_and(|stat| paths::kind(&stat) == FileType::Socket) {
            return Err("it is not a socket; start its server first")
                .step(format_args!("grant {}", socket.display()))?;
        }
        view.set(socket, Node::Socket);
    }
    cover_hosts(access, view);
    trust.iter().for_each(|trust| trust.show(view, variables));
    let (inner, outer) = UnixStream::pair().step("make a socket")?;
    let (voucher, doorman) = (whose != Loopback::Own).then(loopback::pair).transpose().step("make a socket")?.unzip();
    Ok((Inside::new(access, job.env, inner, voucher, whose), Outside::new(access, job, outer, trust, doorman, whose)?))
}

/// The host's names must go through the resolver, or the proxy would hear only of an address.
fn cover_hosts(access: &Access, view: &mut View) {
    let Some(path) = Path::new("/etc/hosts").canonicalize().ok().filter(|path| view.shows(path)) else { return };
    let Ok(content) = toprope_git::file::read(&path, HOSTS_LIMIT) else { return };
    if let Some(kept) = own_names(&String::from_utf8_lossy(&content), |name| is_listed(access, name)) {
        view.set(&path, Node::Cover(Cover::Replaced(kept.into())));
    }
}

/// Ports of the loopback that are dialled as origins or as a proxy.
pub fn named_ports(access: &Access, env: &Variables) -> Vec<u16> {
    let private = access.listed.iter().filter(|grant| grant.private).map(|grant| grant.origin.origin());
    let local = private.filter(|origin| origin.is_loopback()).map(|origin| origin.port());
    local.chain(toprope_egress::loopback_proxy_ports(env)).collect()
}

/// Programs look up their own host and addresses, and go on without.
pub fn is_remote(name: &str) -> bool {
    name.contains('.') && !is_reserved(name)
}

fn is_reserved(name: &str) -> bool {
    name == "localhost" || name.ends_with(".localhost") || name.ends_with(".arpa")
}

/// Any other name may be a server's. Inside a company, many have no dot.
fn is_own(name: &str) -> bool {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    is_reserved(name) || host.split('.').next().is_some_and(|short| short.eq_ignore_ascii_case(name))
}

fn is_listed(access: &Access, name: &str) -> bool {
    name != "localhost"
        && parse_host(name).is_some_and(|host| access.listed.iter().any(|grant| grant.origin.covers(&host)))
}

/// A hosts file with only the unlisted names of the loopback, if it has any others.
fn own_names(hosts: &str, is_listed: impl Fn(&str) -> bool) -> Option<String> {
    let (mut kept, mut has_others) = (String::new(), false);
    let system = rustix::system::uname();
    for line in hosts.lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let Some(address) = words.next().and_then(|word| word.parse::<std::net::IpAddr>().ok()) else { continue };
        for name in words {
            let is_own = name.starts_with("ip6-") || name.as_bytes() == system.nodename().to_bytes();
            if (is_own || address.is_loopback() || address.is_unspecified()) && !is_listed(name) {
                kept += &format!("{address} {name}\n");
            } else {
                has_others = true;
            }
        }
    }
    has_others.then_some(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_loopbacks_unlisted_names_stay_in_the_hosts_file() {
        let hosts = "127.0.0.1\tlocalhost app.test mirror.test # note\r\n10.0.0.1 wiki.test\n";
        let kept = own_names(hosts, |name| name == "mirror.test");
        assert_eq!(kept.as_deref(), Some("127.0.0.1 localhost\n127.0.0.1 app.test\n"));
        assert_eq!(own_names("::1 localhost\n", |_| false), None);
    }
}
