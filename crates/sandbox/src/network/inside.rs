//! Init's side: made-up addresses, a listener for each target, and sockets for published ports.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, sockopt};
use toprope_egress::{Access, parse_host};

use super::{Loopback, Target, is_listed};
use crate::channel::{Message, Reporter};
use crate::environment::Variables;
use crate::refusal::Objection;
use crate::session::loopback::{self, Voucher};

/// In 198.18.0.0/15, which is reserved for benchmarks.
const FIRST_MADE_UP: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const MOST_NAMES: usize = 65_000;
const MOST_TARGETS: usize = 8192;
/// Where the listeners are, out of the way of the command's own servers.
const DOORS: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 1);
const BACKLOG: i32 = 4096;

pub struct Inside<'a> {
    pub access: &'a Access,
    /// Each byte from the supervisor asks for a socket, of the family that it names.
    link: Reporter,
    /// Present if other runs are on this loopback.
    voucher: Option<Voucher>,
    whose: Loopback,
    /// Ports of the loopback that are dialled as origins or as a proxy.
    named_ports: Vec<u16>,
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    names: Vec<String>,
    numbers: HashMap<String, u32>,
    doors: HashMap<Target, u16>,
}

impl<'a> Inside<'a> {
    pub(super) fn new(
        access: &'a Access,
        env: &Variables,
        link: UnixStream,
        voucher: Option<Voucher>,
        whose: Loopback,
    ) -> Self {
        let named_ports = super::named_ports(access, env);
        Self { access, link: Reporter::new(link), voucher, whose, named_ports, tables: Mutex::default() }
    }

    /// The same for another jail on the session's loopback, with the sockets for [`super::Outside::rewire`].
    pub fn renewed(&self) -> std::io::Result<(Self, [UnixStream; 2])> {
        let ((link, outer_link), (door, outer_door)) = (UnixStream::pair()?, UnixStream::pair()?);
        let (link, voucher, named_ports) = (Reporter::new(link), Some(Voucher(door)), self.named_ports.clone());
        Ok((
            Self { whose: self.whose, access: self.access, link, voucher, named_ports, tables: Mutex::default() },
            [outer_link, outer_door],
        ))
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.voucher.iter().map(AsFd::as_fd).chain([self.link.as_fd()])
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The address that stands for `name`. Nothing is looked up.
    pub fn address_of(&self, name: &str) -> Option<Ipv4Addr> {
        let name = parse_host(name)?.to_string();
        if super::is_own(&name) && !is_listed(self.access, &name) {
            return None;
        }
        let Tables { names, numbers, .. } = &mut *self.tables();
        if names.len() < MOST_NAMES && !numbers.contains_key(&name) {
            numbers.insert(name.clone(), names.len() as u32);
            names.push(name.clone());
        }
        numbers.get(&name).map(|number| (FIRST_MADE_UP + number).into())
    }

    /// What a connection to `address` is for. `None` if it stays in the jail.
    pub fn target(&self, address: SocketAddr, is_served_inside: bool) -> Option<Target> {
        let (ip, port) = (address.ip(), address.port());
        if !ip.is_loopback() && !ip.is_unspecified() {
            let number = if let IpAddr::V4(ip) = ip { ip.to_bits().checked_sub(FIRST_MADE_UP) } else { None };
            let name = number.and_then(|number| self.tables().names.get(number as usize).cloned());
            return Some(Target::Remote(name.unwrap_or_else(|| ip.to_string()), port));
        }
        let leads_out = self.access.host_ports.contains(&port) || self.named_ports.contains(&port);
        if is_served_inside
            || ip == DOORS
            || (leads_out && self.whose == Loopback::Sessions && loopback::is_served(port))
        {
            return None;
        }
        if self.access.host_ports.contains(&port) {
            return Some(Target::HostPort(port));
        }
        let is_literal = self
            .access
            .listed
            .iter()
            .map(|grant| grant.origin.origin())
            .any(|origin| origin.port() == port && parse_host(&ip.to_string()).as_ref() == Some(origin.host()));
        let host = if is_literal { ip.to_string() } else { "localhost".into() };
        self.named_ports.contains(&port).then_some(Target::Remote(host, port))
    }

    /// Connects the command's `socket` to the listener for `target`. The result is that of its own call.
    pub fn connect(&self, reporter: &Reporter, socket: &OwnedFd, target: Target) -> Result<()> {
        let port = self.door(reporter, target)?;
        let voucher = self.voucher.as_ref().filter(|_| rustix::net::getpeername(socket).is_err());
        let connected = if sockopt::socket_domain(socket)? == AddressFamily::INET {
            rustix::net::connect(socket, &SocketAddrV4::new(DOORS, port))
        } else {
            // This fails on a socket that is bound already, as it is when the call is repeated.
            let _ = sockopt::set_ipv6_v6only(socket, false);
            rustix::net::connect(socket, &SocketAddr::from((DOORS.to_ipv6_mapped(), port)))
        };
        if let (Some(voucher), Ok(()) | Err(Errno::INPROGRESS)) = (voucher, connected) {
            voucher.vouch(port, socket);
        }
        connected
    }

    fn door(&self, reporter: &Reporter, target: Target) -> Result<u16> {
        let doors = &mut self.tables().doors;
        if let Some(&port) = doors.get(&target) {
            return Ok(port);
        }
        if doors.len() >= MOST_TARGETS {
            let objection =
                Objection::new("network.limit", format_args!("one run may dial {MOST_TARGETS} hosts and ports"));
            reporter.send(&Message::Refused(objection.unless("split the work").to("connect to", "one more address")));
            return Err(Errno::NETUNREACH);
        }
        let listener = stream_socket(AddressFamily::INET)?;
        rustix::net::bind(&listener, &SocketAddrV4::new(DOORS, 0))?;
        rustix::net::listen(&listener, BACKLOG)?;
        let port = SocketAddrV4::try_from(rustix::net::getsockname(&listener)?)?.port();
        reporter.send_with(&Message::Listening(target.clone()), Some(listener.as_fd()));
        doors.insert(target, port);
        Ok(port)
    }

    /// Answers one waiting request for a socket, if there is one. Call it in the jail's network namespace.
    pub fn answer(&self) {
        let mut family = [0];
        if let Ok((1, _)) = rustix::net::recv(&self.link, &mut family, RecvFlags::DONTWAIT) {
            let socket = stream_socket(AddressFamily::from_raw(family[0].into())).ok();
            self.link.send_with(&Message::Socket, socket.as_ref().map(AsFd::as_fd));
        }
    }
}

/// By all that init knows of the network.
impl Hash for Inside<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Access { listed, host_ports, sockets, .. } = self.access;
        (format!("{listed:?}"), host_ports, sockets, &self.named_ports).hash(state);
    }
}

impl AsFd for Inside<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.link.as_fd()
    }
}

fn stream_socket(family: AddressFamily) -> Result<OwnedFd> {
    rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)
}
