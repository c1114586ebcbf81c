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

/// Ties `socket` to the loopback interface. Only a privileged process can undo that.
pub fn keep_on_loopback(socket: impl AsFd) -> Result<()> {
    const SO_BINDTOIFINDEX: libc::c_int = 62;
    const LOOPBACK: libc::c_int = 1;
    let (fd, mut index, mut size) = (socket.as_fd().as_raw_fd(), 0, size_of::<libc::c_int>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `size` bytes to `index`.
    check(unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, SO_BINDTOIFINDEX, (&raw mut index).cast(), &mut size) })?;
    if std::mem::replace(&mut index, LOOPBACK) == LOOPBACK {
        return Ok(());
    }
    // SAFETY: the kernel reads `size` bytes of `index`.
    check(unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, SO_BINDTOIFINDEX, (&raw const index).cast(), size) })
        .map(drop)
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
