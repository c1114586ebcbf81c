//! Calls on sockets.

use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Result;
use rustix::net::addr::{SocketAddrArg, SocketAddrLen, SocketAddrOpaque};

use crate::check;

/// A socket address of any family, as a program gave it.
#[derive(Debug, Clone)]
pub struct RawAddress(pub Vec<u8>);

// SAFETY: the pointer and the length are those of a live buffer, which the kernel copies before it reads any field.
unsafe impl SocketAddrArg for RawAddress {
    unsafe fn with_sockaddr<R>(&self, call: impl FnOnce(*const SocketAddrOpaque, SocketAddrLen) -> R) -> R {
        call(self.0.as_ptr().cast(), self.0.len() as SocketAddrLen)
    }
}

const LOOPBACK: libc::c_int = 1;

/// The first bytes of an option's value.
fn option(socket: impl AsFd, level: libc::c_int, name: libc::c_int) -> Result<libc::c_int> {
    let (mut value, mut size) = (0, size_of::<libc::c_int>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `size` bytes to `value`.
    check(unsafe { libc::getsockopt(socket.as_fd().as_raw_fd(), level, name, (&raw mut value).cast(), &mut size) })?;
    Ok(value)
}

fn set_option<T>(socket: impl AsFd, level: libc::c_int, name: libc::c_int, value: T) -> Result<()> {
    let (fd, size) = (socket.as_fd().as_raw_fd(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel only reads, `size` bytes of `value` and what they point to.
    check(unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), size) }).map(drop)
}

/// Ties `socket` to the loopback interface. Only a privileged process can undo that, or disconnecting from UDP.
pub fn keep_on_loopback(socket: impl AsFd) -> Result<()> {
    const SO_BINDTOIFINDEX: libc::c_int = 62;
    if option(&socket, libc::SOL_SOCKET, SO_BINDTOIFINDEX)? == LOOPBACK {
        return Ok(());
    }
    set_option(socket, libc::SOL_SOCKET, SO_BINDTOIFINDEX, LOOPBACK)
}

/// Has a UDP `socket` drop whatever arrives by another interface than the loopback, for good.
pub fn receive_only_from_loopback(socket: impl AsFd) -> Result<()> {
    let step = |code: u32, k: i32, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k: k as u32 };
    let mut code = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, libc::SKF_AD_OFF + libc::SKF_AD_IFINDEX, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, LOOPBACK, 1),
        // How many bytes to keep.
        step(libc::BPF_RET | libc::BPF_K, -1, 0),
        step(libc::BPF_RET | libc::BPF_K, 0, 0),
    ];
    let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
    set_option(&socket, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, program)?;
    set_option(&socket, libc::SOL_SOCKET, libc::SO_LOCK_FILTER, 1 as libc::c_int)
}

/// Sets the time to live of the packets that `socket` sends, in either version of IP.
pub fn send_with_hops(socket: impl AsFd, hops: u8) -> Result<()> {
    set_hops(socket, [libc::IP_TTL, libc::IPV6_UNICAST_HOPS], hops)
}

/// Has a TCP `socket` drop the packets that have a shorter time to live.
pub fn require_hops(socket: impl AsFd, hops: u8) -> Result<()> {
    set_hops(socket, [libc::IP_MINTTL, libc::IPV6_MINHOPCOUNT], hops)
}

fn set_hops(socket: impl AsFd, [v4, v6]: [libc::c_int; 2], hops: u8) -> Result<()> {
    if option(&socket, libc::SOL_SOCKET, libc::SO_DOMAIN)? == libc::AF_INET6 {
        set_option(&socket, libc::SOL_IPV6, v6, libc::c_int::from(hops))?;
    }
    set_option(&socket, libc::SOL_IP, v4, libc::c_int::from(hops))
}

/// Whether a TCP `socket` has asked for a connection, and has had no answer yet.
pub fn awaits_answer(socket: impl AsFd) -> Result<bool> {
    const SYN_SENT: u8 = 2;
    Ok(option(socket, libc::SOL_TCP, libc::TCP_INFO)?.to_ne_bytes()[0] == SYN_SENT)
}

/// Brings up `lo` in the network namespace that `socket` belongs to.
pub fn raise_loopback(socket: impl AsFd) -> Result<()> {
    let mut name = [0; libc::IFNAMSIZ];
    (name[0], name[1]) = (b'l' as libc::c_char, b'o' as libc::c_char);
    let flags = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as libc::c_short };
    let request = libc::ifreq { ifr_name: name, ifr_ifru: flags };
    // SAFETY: `SIOCSIFFLAGS` reads one `ifreq`, and uses only the name and flags that are set above.
    check(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}

/// Gives `lo` a second address, in the network namespace that `socket` belongs to.
pub fn add_loopback_address(socket: impl AsFd, address: std::net::Ipv4Addr) -> Result<()> {
    let ifr_name = std::array::from_fn(|at| b"lo:1".get(at).map_or(0, |&byte| byte as libc::c_char));
    // A port of two bytes comes before the address.
    let octets = address.octets();
    let sa_data = std::array::from_fn(|at| octets.get(at.wrapping_sub(2)).map_or(0, |&byte| byte as libc::c_char));
    let ifru_addr = libc::sockaddr { sa_family: libc::AF_INET as _, sa_data };
    let request = libc::ifreq { ifr_name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_addr } };
    // SAFETY: `SIOCSIFADDR` reads one `ifreq`, and uses only the name and address that are set above.
    check(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::SIOCSIFADDR as _, &request) }).map(drop)
}

/// Keeps a statically linked program to the C library's built-in ways of looking up a host. Any other
/// would load the machine's modules, which may be made for another version of that library.
#[cfg(target_env = "gnu")]
pub fn use_built_in_lookups() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const libc::c_char, services: *const libc::c_char) -> libc::c_int;
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    // SAFETY: both strings are static and NUL-terminated. `AT_BASE` is 0 only when there is no dynamic loader.
    ONCE.call_once(|| unsafe {
        if libc::getauxval(libc::AT_BASE) == 0 {
            __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr());
        }
    });
}
