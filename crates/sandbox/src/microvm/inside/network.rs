//! The guest's network. The monitor makes each of its connections anew in the jail, where the broker sees it.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, netdevice};

use crate::error::{Failure, Step};
use crate::microvm::wire::{FIRST_ENTRANCE, GATEWAY, GUEST, Start};

const DNS: u16 = 53;

/// What leads from the guest's loopback to the jail's, and back. It listens before the command starts.
pub struct Forwards {
    names: UdpSocket,
    ports: Vec<(TcpListener, SocketAddr)>,
}

pub fn raise(start: &Start) -> Result<Forwards, Failure> {
    configure().step("bring up the network")?;
    let mut exits = start.exits.clone();
    exits.sort_unstable();
    exits.dedup();
    let exits = exits.into_iter().map(|port| ((Ipv4Addr::LOCALHOST, port), (GATEWAY, port)));
    let entrances = start.published.iter().zip(FIRST_ENTRANCE..);
    let entrances = entrances.map(|(&port, entrance)| ((GUEST, entrance), (Ipv4Addr::LOCALHOST, port)));
    let ports = exits.chain(entrances).map(|(from, to)| Ok((TcpListener::bind(from)?, to.into())));
    Ok(Forwards {
        names: UdpSocket::bind((Ipv4Addr::LOCALHOST, DNS)).step("listen for look-ups")?,
        ports: ports.collect::<io::Result<_>>().step("listen on a port")?,
    })
}

fn configure() -> io::Result<()> {
    let route = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    let request = |kind: u16, parts: &[&[u8]]| {
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
        let body = parts.concat();
        // The header is the length, the kind, flags, a sequence number and the sender.
        let length = (16 + body.len() as u32).to_ne_bytes();
        let message = [&length[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat();
        rustix::net::send(&route, &message, SendFlags::empty())?;
        let mut answer = [[0; 4]; 5];
        rustix::net::recv(&route, answer.as_flattened_mut(), RecvFlags::empty())?;
        match i32::from_ne_bytes(answer[4]) {
            0 => Ok(()),
            error => Err(io::Error::from_raw_os_error(-error)),
        }
    };
    let attribute = |kind: u16, ip: Ipv4Addr| [&8u16.to_ne_bytes()[..], &kind.to_ne_bytes(), &ip.octets()].concat();
    let index =
        |name| netdevice::name_to_index(UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?, name).map_err(io::Error::from);
    let (inet, up, card) = (libc::AF_INET as u8, (libc::IFF_UP as u32).to_ne_bytes(), index("eth0")?.to_ne_bytes());
    for device in [index("lo")?.to_ne_bytes(), card] {
        request(libc::RTM_NEWLINK, &[&[0; 4], &device, &up, &up])?;
    }
    request(libc::RTM_NEWADDR, &[&[inet, 24, 0, 0], &card, &attribute(libc::IFA_LOCAL, GUEST)])?;
    let default = [inet, 0, 0, 0, libc::RT_TABLE_MAIN, libc::RTPROT_BOOT, libc::RT_SCOPE_UNIVERSE, libc::RTN_UNICAST];
    request(libc::RTM_NEWROUTE, &[&default, &[0; 4], &attribute(libc::RTA_GATEWAY, GATEWAY)])
}

impl Forwards {
    pub fn serve(self) {
        thread::spawn(move || {
            loop {
                // The asker tries again after a look-up that is lost.
                let _ = look_up(&self.names);
            }
        });
        for (listener, to) in self.ports {
            thread::spawn(move || {
                for near in listener.incoming().flatten() {
                    thread::spawn(move || {
                        TcpStream::connect(to).or_else(|error| by_ipv6(to).ok_or(error)).map(|far| join(&near, &far))
                    });
                }
            });
        }
    }
}

/// A published server may listen on either loopback address.
fn by_ipv6(address: SocketAddr) -> Option<TcpStream> {
    address.ip().is_loopback().then(|| TcpStream::connect((Ipv6Addr::LOCALHOST, address.port())).ok())?
}

fn look_up(names: &UdpSocket) -> io::Result<()> {
    let mut packet = [0; 512];
    let (length, asker) = names.recv_from(&mut packet)?;
    let jails = UdpSocket::bind((GUEST, 0))?;
    jails.set_read_timeout(Some(Duration::from_secs(2)))?;
    jails.send_to(&packet[..length], (GATEWAY, DNS))?;
    let length = jails.recv(&mut packet)?;
    names.send_to(&packet[..length], asker).map(drop)
}

fn join(near: &TcpStream, far: &TcpStream) {
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    };
    thread::scope(|threads| {
        threads.spawn(|| pass(near, far));
        pass(far, near);
    });
}
