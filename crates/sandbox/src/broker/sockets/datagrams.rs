//! UDP on the host's loopback. A connected socket sends with no call that the broker sees, to whoever has the port. So
//! the broker holds each socket that is sent to, and before it lets go, turns that one's clients to port 0, which nobody
//! can have. They are turned back once the jail serves their address again.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use rustix::io::{Errno, Result};
use rustix::net::sockopt;
use toprope_sys::net::RawAddress;

use super::Address;
use crate::bare::ports;
use crate::broker::Broker;

/// A connected socket.
pub struct Client {
    pub socket: OwnedFd,
    to: RawAddress,
    /// The inode of the held socket at that address. `None` while it is turned away.
    pub server: Option<u64>,
}

impl Client {
    pub fn turn_away(&mut self) {
        let mut nowhere = self.to.clone();
        nowhere.0[2..4].fill(0);
        self.server = None;
        // Disconnecting cannot fail, and costs the socket its own port.
        let _ = rustix::net::connect(&self.socket, &nowhere).or_else(|_| rustix::net::connect_unspec(&self.socket));
    }
}

impl Broker<'_, '_> {
    /// Holds the command's socket at `address`, and gives its inode. `None` if it is that of another run in the session.
    pub(super) fn hold_receiver(&mut self, address: SocketAddr) -> Result<Option<u64>> {
        let servers = ports::servers(address.port(), false);
        if !self.are_own(&servers) {
            return Err(Errno::CONNREFUSED);
        }
        for &inode in &servers {
            if let Some(server) = self.lent.find(inode).filter(|server| receives_at(server, address)) {
                self.lent.hold(inode, server);
                return Ok(Some(inode));
            }
        }
        servers.iter().any(|inode| !self.lent.has_made(*inode)).then_some(None).ok_or(Errno::CONNREFUSED)
    }

    /// Connects a UDP `socket`, which never waits, or with no address disconnects it.
    pub(super) fn connect_datagrams(&mut self, socket: OwnedFd, to: Option<(RawAddress, Option<u64>)>) -> Result<()> {
        let inode = rustix::fs::fstat(&socket)?.st_ino;
        // Either can make it give up its own address.
        self.lent.turn_away_clients_of(inode);
        let result = match &to {
            Some((to, _)) => rustix::net::connect(&socket, to),
            None => rustix::net::connect_unspec(&socket),
        };
        match to {
            _ if result.is_err() => {}
            // It may have been its own server.
            Some((to, Some(server))) => {
                let mut client = Client { socket, to, server: Some(server) };
                if server == inode {
                    client.turn_away();
                }
                self.lent.clients.insert(inode, client);
            }
            _ => _ = self.lent.clients.remove(&inode),
        }
        self.turn_clients_back();
        result
    }

    /// Connects a UDP `socket` to an address that the jail does not serve yet, which is no error.
    pub(super) fn await_receiver(&mut self, socket: OwnedFd, to: &[u8]) -> Result<()> {
        let inode = rustix::fs::fstat(&socket)?.st_ino;
        self.lent.turn_away_clients_of(inode);
        let mut client = Client { socket, to: RawAddress(to.into()), server: None };
        client.turn_away();
        self.lent.clients.insert(inode, client);
        self.turn_clients_back();
        Ok(())
    }

    pub(super) fn turn_clients_back(&mut self) {
        let waiting = self.lent.clients.iter().filter(|(_, client)| client.server.is_none());
        for (inode, to) in waiting.map(|(inode, client)| (*inode, client.to.clone())).collect::<Vec<_>>() {
            if let Address::Internet(address) = Address::parse(&to.0)
                && let Ok(Some(server)) = self.hold_receiver(address)
                && let Some(client) = self.lent.clients.get_mut(&inode)
                && rustix::net::connect(&client.socket, &to).is_ok()
            {
                client.server = Some(server);
            }
        }
    }
}

/// Whether `socket` keeps others from binding `address`.
fn receives_at(socket: &OwnedFd, address: SocketAddr) -> bool {
    let Ok(Ok(own)) = rustix::net::getsockname(socket).map(SocketAddr::try_from) else { return false };
    ports::serves(own, address, || sockopt::ipv6_v6only(socket) != Ok(false))
}
