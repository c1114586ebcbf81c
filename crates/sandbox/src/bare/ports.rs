//! Whose sockets the host's ports and abstract names are, from the kernel's tables.

use std::fs::File;
use std::io::{BufRead, BufReader};

use bstr::ByteSlice;

/// As the table of TCP writes it.
const LISTENING: &str = "0A";

struct Row {
    port: u16,
    is_listening: bool,
    inode: u64,
}

fn rows(table: String) -> impl Iterator<Item = Row> {
    let lines = File::open(format!("/proc/net/{table}")).into_iter().flat_map(|file| BufReader::new(file).lines());
    lines.map_while(Result::ok).filter_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        Some(Row {
            port: u16::from_str_radix(fields.get(1)?.split_once(':')?.1, 16).ok()?,
            is_listening: *fields.get(3)? == LISTENING,
            inode: fields.get(9)?.parse().ok()?,
        })
    })
}

/// The inodes of the sockets that would take a connection, or a datagram, on `port` of any address.
pub fn servers(port: u16, is_stream: bool) -> Vec<u64> {
    let protocol = if is_stream { "tcp" } else { "udp" };
    // Listeners come first.
    let table = |version| rows(format!("{protocol}{version}")).take_while(move |row| row.is_listening || !is_stream);
    ["", "6"].into_iter().flat_map(table).filter(|row| row.port == port).map(|row| row.inode).collect()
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
