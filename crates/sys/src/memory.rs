//! Another process's memory.

use rustix::fs::Stat;
use rustix::io::Result;
use rustix::process::Pid;

use crate::check;

/// Copies from `address` in `process` into `buffer`. Stops early at an unmapped page.
pub fn read(process: Pid, address: u64, buffer: &mut [u8]) -> Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: buffer.len() };
    // SAFETY: the kernel writes only within `buffer`, which is borrowed exclusively. `remote` is an
    // address in the other process and is never dereferenced here.
    let copied = unsafe { libc::process_vm_readv(process.as_raw_pid(), &local, 1, &remote, 1, 0) };
    check(copied as i64).map(|copied| copied as usize)
}

/// Copies `bytes` to `address` in `process`, which must not share this one's memory.
pub fn write(process: Pid, address: u64, bytes: &[u8]) -> Result<()> {
    write_value(process, address, bytes)
}

/// As [`write()`], for the answer to an `fstat`.
pub fn write_stat(process: Pid, address: u64, stat: &Stat) -> Result<()> {
    const { assert!(size_of::<Stat>() == size_of::<libc::stat>()) };
    write_value(process, address, stat)
}

fn write_value<T: ?Sized>(process: Pid, address: u64, value: &T) -> Result<()> {
    let local = libc::iovec { iov_base: std::ptr::from_ref(value).cast_mut().cast(), iov_len: size_of_val(value) };
    let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: local.iov_len };
    if process == rustix::process::getpid() {
        return Err(rustix::io::Errno::PERM);
    }
    // SAFETY: the kernel only reads `value`. `remote` is an address in the other process.
    check(unsafe { libc::process_vm_writev(process.as_raw_pid(), &local, 1, &remote, 1, 0) } as i64).map(drop)
}
