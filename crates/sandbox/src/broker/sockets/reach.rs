//! Which addresses the command may reach, where the kernel does not decide that. The broker then makes the call itself,
//! on its own copy of the socket and of the address.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType, sockopt};
use toprope_sys::net::{RawAddress, keep_on_loopback};

use super::{Address, handshakes};
use crate::bare::ports;
use crate::broker::call::At;
use crate::broker::caller::Caller;
use crate::broker::resolve::{Entry, Walk};
use crate::broker::{Broker, Reply};
use crate::paths::{self, Inode};
use crate::view::Node;

const DNS: u16 = 53;

#[derive(Default)]
pub struct Own {
    /// The socket files that the command has made. Each descriptor keeps a file's number from reuse.
    files: HashMap<Inode, OwnedFd>,
    handshakes: handshakes::Handshakes,
}

impl Own {
    pub fn add_file(&mut self, entry: &Entry) -> Result<()> {
        if self.files.len().is_power_of_two() {
            self.files.retain(|_, file| rustix::fs::fstat(file).is_ok_and(|stat| stat.st_nlink > 0));
        }
        let object = entry.object()?;
        self.files.insert(Inode::of(&object.stat), object.file);
        Ok(())
    }
}

/// An address that has been judged.
pub struct Destination {
    pub address: RawAddress,
    pledge: Pledge,
}

/// What keeps an address from meaning a socket of the host's by the time that it is used.
enum Pledge {
    None,
    /// A socket's file, which the address names by this descriptor, or the socket that has an abstract name.
    Held {
        _file: OwnedFd,
    },
    /// The inode of a UDP socket that the broker holds.
    Receiver(u64),
    Handshake {
        _attempt: handshakes::Attempt,
    },
}

impl Broker<'_, '_> {
    pub(super) fn connect_for(&mut self, caller: &Caller, number: i32, raw: &[u8]) -> Result<Reply> {
        let socket = self.socket(caller, number)?.ok_or(Errno::ISCONN)?;
        let disconnects = raw.starts_with(&(libc::AF_UNSPEC as u16).to_ne_bytes());
        if self.unmounted.is_some() && is_udp(&socket)? {
            // So that a server which has ended is refused at once.
            if matches!(Address::parse(raw), Address::Internet(address) if is_local(address) && address.port() != DNS) {
                self.lent.drop_closed();
            }
            let to = match (!disconnects).then(|| self.destination(caller, &socket, raw)).transpose() {
                Err(Errno::CONNREFUSED) => return self.await_receiver(socket, raw).map(|()| Reply::Done),
                to => to?,
            };
            let to =
                to.map(|to| (to.address, if let Pledge::Receiver(inode) = to.pledge { Some(inode) } else { None }));
            return self.connect_datagrams(socket, to).map(|()| Reply::Done);
        }
        if disconnects {
            return rustix::net::connect_unspec(&socket).map(|()| Reply::Done);
        }
        let to = self.destination(caller, &socket, raw)?;
        let lent = self.lent.release_when_done(&socket)?;
        let connect = move || {
            let result = rustix::net::connect(&socket, &to.address);
            drop(to);
            lent(matches!(result, Ok(()) | Err(Errno::INPROGRESS)));
            result.map(|()| Reply::Done)
        };
        // Even one that should not wait goes to a thread, since the command can change that meanwhile.
        Ok(Reply::Later(Box::new(connect)))
    }

    /// Where a connection or a datagram to `raw` goes, or the error that a jail with its own network would give.
    pub(super) fn destination(&mut self, caller: &Caller, socket: &OwnedFd, raw: &[u8]) -> Result<Destination> {
        let pledged = |pledge| Ok(Destination { address: RawAddress(raw.into()), pledge });
        match (sockopt::socket_domain(socket)?, Address::parse(raw), &self.unmounted) {
            (AddressFamily::UNIX, Address::Path(path), _) => {
                let at = At { dir: libc::AT_FDCWD, path: path.to_owned() };
                let object = Walk::new(caller, &self.names, None).place(&at, true)?.object()?;
                let node = object.path.as_ref().and_then(|path| self.view.enclosing(path));
                if !self.own.files.contains_key(&Inode::of(&object.stat)) && !matches!(node, Some((_, Node::Socket))) {
                    return Err(Errno::ACCESS);
                }
                let address = [&raw[..2], paths::bytes(&paths::by_descriptor(&object.file))].concat();
                Ok(Destination { address: RawAddress(address), pledge: Pledge::Held { _file: object.file } })
            }
            (_, _, None) | (AddressFamily::NETLINK, ..) => pledged(Pledge::None),
            (AddressFamily::UNIX, ..) => {
                let server = self.abstract_server(socket, raw.get(2..).unwrap_or_default());
                self.adopt(socket)?;
                pledged(Pledge::Held { _file: server.ok_or(Errno::CONNREFUSED)? })
            }
            (_, Address::Internet(address), _) if !is_local(address) => Err(Errno::NETUNREACH),
            (family, Address::Internet(address), Some(unmounted)) => {
                let resolver = unmounted.resolver().local_addr().map_err(crate::error::errno)?.port();
                let is_stream = is_stream(socket)?;
                keep_on_loopback(socket)?;
                if !is_stream {
                    self.adopt(socket)?;
                }
                if !is_stream && address.port() == DNS {
                    Ok(Destination { address: RawAddress(loopback(family, resolver)), pledge: Pledge::None })
                } else if !is_stream {
                    pledged(self.hold_receiver(address)?.map_or(Pledge::None, Pledge::Receiver))
                } else if self.are_own(&ports::servers(address.port(), true)) && self.has_listener(address) {
                    pledged(Pledge::Handshake { _attempt: self.own.handshakes.begin(socket, address)? })
                } else {
                    Err(Errno::CONNREFUSED)
                }
            }
            _ => Err(Errno::AFNOSUPPORT),
        }
    }

    /// The run's socket that `client` would reach at an abstract `name`. While it is open, no other can have the name.
    fn abstract_server(&mut self, client: &OwnedFd, name: &[u8]) -> Option<OwnedFd> {
        let kind = sockopt::socket_type(client).ok()?;
        // Each type has its own names, and an accepted socket shows a name that it does not hold.
        let has_it = |server: &OwnedFd| {
            sockopt::socket_type(server) == Ok(kind)
                && (kind == SocketType::DGRAM || sockopt::socket_acceptconn(server) == Ok(true))
                && abstract_name(server).is_some_and(|own| name.split_first() == Some((&0, &own)))
        };
        self.lent.drop_closed();
        let own = ports::abstract_servers(name).into_iter().filter(|inode| self.are_own(&[*inode]));
        own.filter_map(|inode| self.lent.find(inode)).find(has_it)
    }

    /// Binds to what is not a path, on the host's network.
    pub(super) fn bind_for(&mut self, caller: &Caller, number: i32, raw: &[u8]) -> Result<Reply> {
        self.lent.drop_closed();
        let socket = self.socket(caller, number)?.ok_or(Errno::INVAL)?;
        let port = match (sockopt::socket_domain(&socket)?, Address::parse(raw)) {
            (AddressFamily::UNIX | AddressFamily::NETLINK, _) => None,
            (_, Address::Internet(address)) if is_local(address) => Some(address.port()),
            (_, Address::Internet(_)) => return Err(Errno::ADDRNOTAVAIL),
            _ => return Err(Errno::AFNOSUPPORT),
        };
        if let Some(port) = port {
            // With the right options it could share a port with a server of the host's, and take its traffic.
            let servers = if port == 0 { Vec::new() } else { ports::servers(port, is_stream(&socket)?) };
            if !servers.is_empty() && !self.are_own(&servers) {
                return Err(Errno::ADDRINUSE);
            }
            keep_on_loopback(&socket)?;
        }
        rustix::net::bind(&socket, &RawAddress(raw.into()))?;
        self.remarks.bound_ports.extend(port);
        self.adopt(&socket)?;
        self.turn_clients_back();
        Ok(Reply::Done)
    }

    /// A socket that was never bound would listen on every interface.
    pub(in crate::broker) fn listen(&mut self, caller: &Caller, number: i32, backlog: i32) -> Result<()> {
        let Some(socket) = self.socket(caller, number)? else { return Ok(()) };
        if sockopt::socket_domain(&socket)? != AddressFamily::UNIX {
            keep_on_loopback(&socket)?;
            handshakes::mark_listener(&socket)?;
            if let (Some(own), Ok(true)) = (&self.unmounted, sockopt::ipv6_v6only(&socket)) {
                own.claims.add_ipv6_only(rustix::fs::fstat(&socket)?.st_ino);
            }
        }
        rustix::net::listen(&socket, backlog)?;
        self.lent.release_when_done(&socket)?(abstract_name(&socket).is_none());
        self.adopt(&socket)
    }

    fn adopt(&self, socket: &OwnedFd) -> Result<()> {
        rustix::fs::fstat(socket).map(|stat| self.unmounted.iter().for_each(|own| own.claims.add_socket(stat.st_ino)))
    }

    /// Programs try `::1` and 127.0.0.1 in turn, and the kernel's refusal of one would not get through.
    fn has_listener(&self, address: SocketAddr) -> bool {
        self.unmounted.as_ref().is_some_and(|own| ports::has_listener(address, |inode| own.claims.is_ipv6_only(inode)))
    }

    pub(super) fn are_own(&self, sockets: &[u64]) -> bool {
        self.unmounted.as_ref().is_some_and(|own| own.claims.are_own(sockets))
    }
}

pub fn is_stream(socket: &OwnedFd) -> Result<bool> {
    Ok([SocketType::STREAM, SocketType::SEQPACKET].contains(&sockopt::socket_type(socket)?))
}

pub fn is_udp(socket: &OwnedFd) -> Result<bool> {
    Ok([AddressFamily::INET, AddressFamily::INET6].contains(&sockopt::socket_domain(socket)?) && !is_stream(socket)?)
}

fn abstract_name(socket: &OwnedFd) -> Option<Vec<u8>> {
    SocketAddrUnix::try_from(rustix::net::getsockname(socket).ok()?).ok()?.abstract_name().map(Vec::from)
}

fn is_local(address: SocketAddr) -> bool {
    address.ip().is_loopback() || address.ip().is_unspecified()
}

/// The address of a `port` on 127.0.0.1, for a socket of `family`.
fn loopback(family: AddressFamily, port: u16) -> Vec<u8> {
    let start = [family.as_raw().to_ne_bytes(), port.to_be_bytes()].concat();
    match family {
        AddressFamily::INET => [&start[..], &Ipv4Addr::LOCALHOST.octets(), &[0; 8]].concat(),
        _ => [&start[..], &[0; 4], &Ipv4Addr::LOCALHOST.to_ipv6_mapped().octets(), &[0; 4]].concat(),
    }
}
