//! The jail's network: loopback, and a name server there that never asks another.
//! With a network it makes addresses up. Without, a look-up fails at once, and the refusal names the host.

use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use toprope_sys::process::Trail;

use super::dns::{HEADER, question};
use crate::channel::{Message, Reporter};
use crate::error::{Failure, Step};
use crate::network::{Inside, is_remote};
use crate::refusal::Objection;

/// The jail's resolv.conf. With no such file, the C library asks 127.0.0.1.
pub fn settings(address: Ipv4Addr) -> Vec<u8> {
    format!("nameserver {address}\nsearch .\n").into()
}

/// Brings up the loopback of the network namespace that `socket` belongs to.
pub fn raise_loopback(socket: &UdpSocket, is_online: bool) -> Result<(), Failure> {
    toprope_sys::net::raise_loopback(socket).step("bring up the loopback interface")?;
    if is_online {
        // The C library looks up no IPv4 address for some programs while 127.0.0.1 is the only one here.
        toprope_sys::net::add_loopback_address(socket, Ipv4Addr::new(127, 0, 0, 2)).step("add an address")?;
    }
    Ok(())
}

/// Type A, class IN.
const IPV4_QUESTION: &[u8] = &[0, 1, 0, 1];

pub struct Resolver(UdpSocket);

impl Resolver {
    /// Moves this thread to new network and IPC namespaces, and also returns the way for another to follow.
    pub fn in_new_network(is_online: bool) -> Result<(Self, Trail), Failure> {
        let namespace = toprope_sys::process::unshare_network_and_ipc().step("create a network namespace")?;
        let any = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 53)).step("start the jail's resolver")?;
        raise_loopback(&any, is_online)?;
        Ok((Self::on(&any)?, namespace))
    }

    pub fn on(socket: &UdpSocket) -> Result<Self, Failure> {
        socket.set_nonblocking(true).and_then(|()| socket.try_clone()).map(Self).step("start the jail's resolver")
    }

    /// Answers one waiting query, if there is one.
    pub fn answer(&self, reporter: &Reporter, network: Option<&Inside>) {
        let mut packet = [0; 512];
        let Ok((length, asker)) = self.0.recv_from(&mut packet) else { return };
        let Some((name, end)) = question(&packet[..length]) else { return };
        let address = network.and_then(|network| network.address_of(&name));
        if address.is_none() && is_remote(&name) {
            let objection = match network {
                None => Objection::no_network(format_args!("https://{name}")),
                Some(_) => Objection::new("network.malformed", "it is no valid name, or one too many for a run"),
            };
            reporter.send(&Message::Refused(objection.to("look up", name)));
        }
        let record = address.filter(|_| packet[..end].ends_with(IPV4_QUESTION));
        // A response with recursion available, "no such name" or no error, the question, and one record or none.
        let code = if address.is_some() { 0x80 } else { 0x83 };
        packet[2..HEADER].copy_from_slice(&[0x81, code, 0, 1, 0, record.is_some().into(), 0, 0, 0, 0]);
        let mut response = packet[..end].to_vec();
        if let Some(address) = record {
            // A pointer to the question's name, an hour to live, and four bytes of data.
            response.extend([&[0xc0, HEADER as u8], IPV4_QUESTION, &[0, 0, 14, 16, 0, 4], &address.octets()].concat());
        }
        let _ = self.0.send_to(&response, asker);
    }
}

impl AsFd for Resolver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
