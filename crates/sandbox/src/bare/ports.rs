//! Whose sockets the host's ports and abstract names are, from the kernel's tables.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use bstr::ByteSlice;

/// As the table of TCP writes it.
const LISTENING: &str = "0A";

struct Row {
    address: SocketAddr,
    is_listening: bool,
    inode: u64,
}

fn rows(table: String) -> impl Iterator<Item = Row> {
    let lines = File::open(format!("/proc/net/{table}")).into_iter().flat_map(|file| BufReader::new(file).lines());
    lines.map_while(Result::ok).filter_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        Some(Row {
            address: address(fields.get(1)?)?,
            is_listening: *fields.get(3)? == LISTENING,
            inode: fields.get(9)?.parse().ok()?,
        })
    })
}

/// The tables write an address as words in the machine's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    let bytes = hex::decode(ip).ok()?;
    let bytes: Vec<_> = bytes.as_chunks().0.iter().flat_map(|word| u32::from_be_bytes(*word).to_ne_bytes()).collect();
    let ip = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from).or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from));
    Some((ip.ok()?, u16::from_str_radix(port, 16).ok()?).into())
}

fn server_rows(port: u16, is_stream: bool) -> impl Iterator<Item = Row> {
    let protocol = if is_stream { "tcp" } else { "udp" };
    // Listeners come first.
    let table =
        move |version| rows(format!("{protocol}{version}")).take_while(move |row| row.is_listening || !is_stream);
    ["", "6"].into_iter().flat_map(table).filter(move |row| row.address.port() == port)
}

/// The inodes of the sockets that would take a connection, or a datagram, on `port` of any address.
pub fn servers(port: u16, is_stream: bool) -> Vec<u64> {
    server_rows(port, is_stream).map(|row| row.inode).collect()
}

/// Whether a connection to `address` would be answered. The tables do not tell which inodes are for IPv6 alone.
pub fn has_listener(address: SocketAddr, is_ipv6_only: impl Fn(u64) -> bool) -> bool {
    server_rows(address.port(), true).any(|row| serves(row.address, address, || is_ipv6_only(row.inode)))
}

/// Whether a socket that is bound to `own` gets what is sent to `address`.
pub fn serves(own: SocketAddr, address: SocketAddr, is_ipv6_only: impl Fn() -> bool) -> bool {
    let wanted = match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    };
    own.port() == address.port()
        && match own.ip().to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => wanted.is_ipv4(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => wanted.is_ipv6() || !is_ipv6_only(),
            ip => ip == wanted,
        }
}

/// The inodes of the sockets that have an abstract `name`, but for those that a listener has accepted.
pub fn abstract_servers(name: &[u8]) -> Vec<u64> {
    let (table, shown) = (std::fs::read("/proc/net/unix").unwrap_or_default(), name.replace([0], "@"));
    let server = |line: &[u8]| {
        let fields: Vec<_> = line.strip_suffix(shown.as_slice())?.fields_with(char::is_whitespace).collect();
        let [_, _, _, flags, kind, _, inode] = fields[..] else { return None };
        (flags == b"00010000" || kind == b"0002").then(|| inode.to_str().ok()?.parse().ok())?
    };
    table.split_str("\n").filter_map(server).collect()
}
