//! `bind`, which can make a file, and `connect`, which the broker leads to the proxy, or watches in order to explain a failure.

mod datagrams;
mod handshakes;
mod lent;
mod reach;
mod send;

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use rustix::net::{SocketAddrUnix, SocketType, sockopt};

pub use lent::Lent;
pub use reach::Own;
pub use send::Outgoing;

use super::call::At;
use super::caller::Caller;
use super::resolve::{Place, Walk};
use super::{Broker, Reply};
use crate::channel::Message;
use crate::paths::{self, Inode};
use crate::refusal::Objection;

enum Address<'a> {
    Path(&'a [u8]),
    Internet(SocketAddr),
    Other,
}

impl<'a> Address<'a> {
    fn parse(raw: &'a [u8]) -> Self {
        let Some((family, rest)) = raw.split_first_chunk() else { return Self::Other };
        let internet = |ip: Option<IpAddr>| {
            let address = ip.zip(rest.first_chunk().copied().map(u16::from_be_bytes));
            address.map_or(Self::Other, |(ip, port)| Self::Internet((ip.to_canonical(), port).into()))
        };
        match i32::from(u16::from_ne_bytes(*family)) {
            libc::AF_UNIX => {
                rest.split(|&byte| byte == 0).next().filter(|path| !path.is_empty()).map_or(Self::Other, Self::Path)
            }
            libc::AF_INET => internet(rest.get(2..).and_then(<[u8]>::first_chunk::<4>).map(|ip| (*ip).into())),
            libc::AF_INET6 => internet(rest.get(6..).and_then(<[u8]>::first_chunk::<16>).map(|ip| (*ip).into())),
            _ => Self::Other,
        }
    }
}

fn closed_socket(path: &Path) -> Objection {
    if ["docker.sock", "podman.sock", "containerd.sock"].iter().any(|name| path.ends_with(name)) {
        let remedy = "the user declares the exact command under [host_commands.NAME] in their policy, and it then runs outside the sandbox";
        return Objection::new("jail.socket", "a container engine's socket is a way out of the sandbox").unless(remedy);
    }
    Objection::new("jail.socket", "the host's sockets are out of reach").unless_given("--socket", path)
}

impl Broker<'_, '_> {
    pub(super) fn bind(&mut self, caller: &Caller, socket: i32, address: &[u8]) -> Result<Reply> {
        let path = match Address::parse(address) {
            Address::Path(path) => path,
            _ if self.unmounted.is_some() => return self.bind_for(caller, socket, address),
            Address::Internet(address) => {
                let (access, port) = (&self.grant.access, address.port());
                if self.remarks.bound_ports.insert(port) && access.publish.contains(&port) && !access.publishes_at_once
                {
                    self.reporter.send(&Message::Bound(port));
                }
                return Ok(Reply::Continue);
            }
            Address::Other => return Ok(Reply::Continue),
        };
        let socket = self.socket(caller, socket)?.ok_or(Errno::INVAL)?;
        let at = At { dir: libc::AT_FDCWD, path: path.to_owned() };
        let entry = self
            .vacancy(caller, &at, false)
            .map_err(|error| if error == Errno::EXIST { Errno::ADDRINUSE } else { error })?;
        // The socket keeps the path that it is bound by. The caller's is used if it is sure to mean the same here.
        let cwd = caller.file(libc::AT_FDCWD)?;
        let parent = paths::of(path).parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        let inode = |dir| rustix::fs::fstat(dir).map(|stat| Inode::of(&stat));
        let is_plain = rustix::fs::openat2(
            &cwd,
            parent,
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
            ResolveFlags::NO_MAGICLINKS,
        )
        .is_ok_and(|dir| rustix::fs::fstat(dir).map(|stat| Inode::of(&stat)) == inode(&entry.dir));
        let (start, name) = if is_plain { (&cwd, path) } else { (&entry.dir, entry.name.as_slice()) };
        self.make_special(caller, &entry, || {
            rustix::process::fchdir(start)?;
            rustix::net::bind(&socket, &SocketAddrUnix::new(name)?)
        })?;
        if self.kernel.needs_socket_broker() {
            self.own.add_file(&entry)?;
        }
        self.remarks.bound_paths.insert(entry.path);
        Ok(Reply::Done)
    }

    pub(super) fn connect(&mut self, caller: &Caller, socket: i32, address: &[u8]) -> Result<Reply> {
        match self.lead_or_explain(caller, socket, address)? {
            Reply::Continue if self.kernel.needs_socket_broker() => self.connect_for(caller, socket, address),
            reply => Ok(reply),
        }
    }

    fn serves(&self, address: SocketAddr) -> bool {
        match self.unmounted {
            Some(_) => address.ip().is_loopback() && self.are_own(&crate::bare::ports::servers(address.port(), true)),
            None => self.remarks.bound_ports.contains(&address.port()),
        }
    }

    /// The kernel, the proxy or `connect_for` decides, so it does no harm if what is read here is stale.
    fn lead_or_explain(&mut self, caller: &Caller, socket: i32, address: &[u8]) -> Result<Reply> {
        let address = Address::parse(address);
        if let (Some(network), &Address::Internet(address)) = (self.network, &address)
            && let Some(target) = network.target(address, self.serves(address))
        {
            let socket = self.socket(caller, socket)?.ok_or(Errno::ISCONN)?;
            if sockopt::socket_type(&socket)? == SocketType::STREAM {
                if self.unmounted.is_some() {
                    toprope_sys::net::keep_on_loopback(&socket)?;
                }
                let connected = network.connect(self.reporter, &socket, target);
                self.lent.release_when_done(&socket)?(matches!(connected, Ok(()) | Err(Errno::INPROGRESS)));
                return connected.map(|()| Reply::Done);
            }
            // Programs also do this only to learn their own address.
            let objection = Objection::new("jail.network", "only TCP leaves the jail");
            self.reporter.send(&Message::Suspected(objection.to("send datagrams to", address)));
            return Ok(Reply::Continue);
        }
        match address {
            Address::Internet(address) if address.ip().is_loopback() || address.ip().is_unspecified() => {
                self.remark_dialled(address.port());
            }
            Address::Internet(address) => {
                let scheme = match address.port() {
                    80 => "http",
                    443 => "https",
                    _ => "tcp",
                };
                let objection = Objection::no_network(format_args!("{scheme}://{address}"));
                self.reporter.send(&Message::Refused(objection.to("connect to", address)));
            }
            Address::Path(path) => {
                let at = At { dir: libc::AT_FDCWD, path: path.to_owned() };
                let real = match Walk::new(caller, &self.names, None).place(&at, true) {
                    Ok(Place::Entry(entry)) => Ok(entry.path),
                    _ => self.walk(caller).literal(&at),
                };
                // The C library tries the name service's socket on its own, and does as well without.
                let is_hosts = |real: &Path| {
                    let flags = ResolveFlags::IN_ROOT;
                    !real.ends_with("nscd/socket")
                        && rustix::fs::openat2(&self.host, real, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), flags)
                            .is_ok()
                };
                let is_granted =
                    |real: &&PathBuf| self.network.is_some_and(|network| network.access.sockets.contains(real));
                if let Some(real) = real.as_ref().ok().filter(is_granted) {
                    self.reporter.send(&Message::Dialled(real.display().to_string()));
                } else if let Some(real) =
                    real.ok().filter(|real| !self.remarks.bound_paths.contains(real) && is_hosts(real))
                {
                    let objection = closed_socket(&real);
                    self.reporter.send(&Message::Suspected(objection.to("connect to", real.display())));
                }
            }
            Address::Other => {}
        }
        Ok(Reply::Continue)
    }
}
