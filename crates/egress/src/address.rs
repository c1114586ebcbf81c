//! Which names can be dialled, and which addresses are public.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use url::Host;

const LONGEST_NAME: usize = 253;

/// Reads a name or an address as a client sent it. Nothing is decoded or repaired, so the name
/// that is judged is the name that is looked up.
pub fn parse_host(text: &str) -> Option<Host> {
    if let Ok(address) = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text).parse() {
        return Some(match IpAddr::to_canonical(&address) {
            IpAddr::V4(address) => Host::Ipv4(address),
            IpAddr::V6(address) => Host::Ipv6(address),
        });
    }
    let name = text.strip_suffix('.').unwrap_or(text);
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    let is_label = |label: &str| (1..64).contains(&label.len()) && label.bytes().all(is_plain);
    (name.len() <= LONGEST_NAME && name.split('.').all(is_label)).then(|| Host::parse(name).ok())?
}

/// Reads `host` or `host:port`.
pub fn parse_authority(text: &str) -> Option<(Host, Option<u16>)> {
    match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => Some((parse_host(host)?, Some(port.parse().ok()?))),
        None => Some((parse_host(text)?, None)),
    }
}

pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    // "This network", carrier-grade NAT, protocol assignments, benchmarking, multicast and reserved.
    let is_special = matches!(
        address.octets(),
        [0, ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18 | 19, ..] | [224..=255, ..]
    );
    !(is_special || address.is_private() || address.is_loopback() || address.is_link_local())
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    match address.segments() {
        // NAT64 and 6to4 lead to the IPv4 address inside.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_public_v4((u32::from(high) << 16 | u32::from(low)).into())
        }
        // Teredo.
        [0x2001, 0, ..] => false,
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_taken_as_it_is_or_not_at_all() {
        assert_eq!(parse_host("PKG.Example.test."), Some(Host::Domain("pkg.example.test".into())));
        assert_eq!(parse_host("0x7f.1"), Some(Host::Ipv4(Ipv4Addr::LOCALHOST)));
        assert_eq!(parse_authority("[::ffff:127.0.0.1]:8"), Some((Host::Ipv4(Ipv4Addr::LOCALHOST), Some(8))));
        for bad in ["a.test\0.b.test", "a.test%00.b.test", "a%2eb.test", "u@a.test", "a..test", "a.test/", "", "a b"] {
            assert_eq!(parse_host(bad), None, "{bad:?}");
        }
    }

    #[test]
    fn only_global_addresses_are_public() {
        let public = |text: &str| is_public(text.parse().expect("an address"));
        let private = "0.0.0.0 127.0.0.2 10.1.1.1 172.31.0.1 192.168.0.1 169.254.1.1 100.100.1.1 255.255.255.255 \
                       :: ::1 fe80::1 fd00::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1:: ff02::1";
        assert_eq!(private.split(' ').find(|text| public(text)), None);
        assert!(["203.0.113.1", "172.32.0.1", "2001:db8::1", "64:ff9b::cb00:7101"].into_iter().all(public));
    }
}
