//! The supervising end of seccomp user notification.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, Result};

use crate::check;

const SYNC_WAKE_UP: libc::c_ulong = 1;

/// A system call that a thread is waiting in.
#[derive(Debug, Clone, Copy)]
pub struct Trap {
    pub id: u64,
    /// The thread, as the listener's PID namespace numbers it.
    pub thread: i32,
    pub number: i64,
    pub args: [u64; 6],
}

/// How a trapped call ends.
#[derive(Debug, Clone, Copy)]
pub enum Answer {
    Return(i64),
    /// Fail with this error number.
    Fail(i32),
    /// Let the kernel run the call, with whatever its arguments point to by then.
    Continue,
}

#[derive(Debug)]
pub struct Listener {
    fd: OwnedFd,
    /// Before Linux 6.11, waiting for a trap does not end when the last process does.
    must_poll: bool,
}

impl Listener {
    pub(crate) fn new(fd: OwnedFd) -> Self {
        // Waking the other side on the same processor makes a trap several times cheaper. Linux can from 6.6.
        // SAFETY: this request takes its flags by value.
        unsafe { libc::ioctl(fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Self { fd, must_poll: crate::linux_version() < (6, 11) }
    }

    /// Waits for a trap. `ENOENT` means that one was withdrawn, or that no process is left.
    pub fn receive(&self) -> Result<Trap> {
        if self.must_poll {
            let mut state = [PollFd::new(&self.fd, PollFlags::IN)];
            rustix::event::poll(&mut state, None)?;
            if !state[0].revents().contains(PollFlags::IN) {
                return Err(Errno::NOENT);
            }
        }
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut raw = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: the request number encodes the size of `seccomp_notif`, and the kernel writes just that.
        check(unsafe { libc::ioctl(self.fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut raw) })?;
        Ok(Trap { id: raw.id, thread: raw.pid as i32, number: raw.data.nr.into(), args: raw.data.args })
    }

    pub fn answer(&self, id: u64, answer: Answer) -> Result<()> {
        let (val, error, flags) = match answer {
            Answer::Return(value) => (value, 0, 0),
            Answer::Fail(errno) => (0, -errno, 0),
            Answer::Continue => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        };
        let raw = libc::seccomp_notif_resp { id, val, error, flags };
        // SAFETY: the kernel reads one `seccomp_notif_resp`, which outlives the call.
        check(unsafe { libc::ioctl(self.fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw) }).map(drop)
    }

    /// Gives the waiting thread a copy of `file`, and returns its number there.
    pub fn add_descriptor(&self, id: u64, file: impl AsFd, close_on_exec: bool) -> Result<RawFd> {
        let newfd_flags = if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
        let raw =
            libc::seccomp_notif_addfd { id, flags: 0, srcfd: file.as_fd().as_raw_fd() as u32, newfd: 0, newfd_flags };
        // SAFETY: the kernel reads one `seccomp_notif_addfd`, which outlives the call.
        check(unsafe { libc::ioctl(self.fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw) })
    }

    /// Whether the thread is still waiting in that call.
    pub fn is_waiting(&self, id: u64) -> bool {
        // SAFETY: the kernel reads one `u64`, which outlives the call.
        let valid = check(unsafe { libc::ioctl(self.fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &id) });
        valid != Err(Errno::NOENT)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
