//! The jail's network: loopback, and a name server there that knows no name.
//! It exists so that a look-up fails at once, and so that the refusal can name the host.

use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use crate::channel::{Message, Reporter};
use crate::error::{Failure, Step};
use crate::refusal::Objection;

/// The jail's resolv.conf. With no such file, the C library asks the same address.
pub const SETTINGS: &[u8] = b"nameserver 127.0.0.1\nsearch .\n";

const HEADER: usize = 12;

pub struct Resolver(UdpSocket);

impl Resolver {
    /// Moves this thread to a new network namespace, which it also returns.
    pub fn in_new_network() -> Result<(Self, OwnedFd), Failure> {
        toprope_sys::process::unshare_network().step("create a network namespace")?;
        let any = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 53)).step("start the jail's resolver")?;
        toprope_sys::net::raise_loopback(&any).step("bring up the loopback interface")?;
        any.set_nonblocking(true).step("start the jail's resolver")?;
        let namespace = toprope_sys::net::namespace_of(&any).step("name the network namespace")?;
        Ok((Self(any), namespace))
    }

    /// Answers one waiting query, if there is one.
    pub fn answer(&self, reporter: &Reporter) {
        let mut packet = [0; 512];
        let Ok((length, asker)) = self.0.recv_from(&mut packet) else { return };
        let Some((name, end)) = question(&packet[..length]) else { return };
        // Programs look up their own host and addresses, and go on without.
        if name.contains('.') && !name.ends_with(".arpa") && !name.ends_with(".localhost") {
            reporter.send(&Message::Refused(Objection::no_network().to("look up", name)));
        }
        // A response with recursion available, "no such name", the question, and no records.
        packet[2..HEADER].copy_from_slice(&[0x81, 0x83, 0, 1, 0, 0, 0, 0, 0, 0]);
        let _ = self.0.send_to(&packet[..end], asker);
    }
}

/// The name that a query asks about, and where its question ends.
fn question(packet: &[u8]) -> Option<(String, usize)> {
    let (mut labels, mut at) = (Vec::new(), HEADER);
    while let length @ 1.. = usize::from(*packet.get(at)?) {
        labels.push(String::from_utf8_lossy(packet.get(at + 1..at + 1 + length)?));
        at += 1 + length;
    }
    // The root label, the type and the class.
    let end = at + 5;
    (end <= packet.len()).then(|| (labels.join("."), end))
}

impl AsFd for Resolver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_is_read_only_when_it_is_whole() {
        let query = [&[0; HEADER][..], b"\x03pkg\x07example\x04test\0\0\x01\0\x01"].concat();
        assert_eq!(question(&query), Some(("pkg.example.test".into(), query.len())));
        assert!((0..query.len()).all(|cut| question(&query[..cut]).is_none()));
    }
}
