//! The thread that made a call: its memory, its descriptors and its state.

use std::cell::{Cell, OnceCell};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bstr::ByteSlice;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};
use toprope_sys::process::PIDFD_THREAD;

const PATH_MAX: usize = libc::PATH_MAX as usize;
const READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC);
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Every process that the broker can look into has the same grant, so a reused number gains nothing.
pub struct Caller {
    pub thread: Pid,
    /// With the generation that it was read in.
    pub known_umask: Cell<Option<(u64, Mode)>>,
    pidfd: OwnedFd,
    /// Before Linux 6.9 `pidfd` can only be the whole process's.
    is_of_process: bool,
    proc: OnceCell<OwnedFd>,
    status: OnceCell<OwnedFd>,
}

impl Caller {
    pub fn new(thread: Pid) -> Result<Self> {
        let (proc, status) = (OnceCell::new(), OnceCell::new());
        let (pidfd, is_of_process) = match rustix::process::pidfd_open(thread, PIDFD_THREAD) {
            Err(Errno::INVAL) => {
                let file = rustix::fs::open(format!("/proc/{thread}/status"), READ, Mode::empty())?;
                let [process] = fields(status.get_or_init(|| file).as_fd(), [("Tgid", 10)])?;
                let process = Pid::from_raw(process as i32).ok_or(Errno::SRCH)?;
                (rustix::process::pidfd_open(process, PidfdFlags::empty())?, true)
            }
            other => (other?, false),
        };
        Ok(Self { thread, known_umask: Cell::new(None), pidfd, is_of_process, proc, status })
    }

    /// Whether the thread that this was made for has ended, so that its number may be another's.
    pub fn is_stale(&self) -> bool {
        if self.is_of_process {
            return self.process().is_err();
        }
        let mut ended = [rustix::event::PollFd::new(&self.pidfd, rustix::event::PollFlags::IN)];
        rustix::event::poll(&mut ended, Some(&Default::default())) != Ok(0)
    }

    pub fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        if length > 0 && toprope_sys::memory::read(self.thread, address, &mut bytes)? < length {
            return Err(Errno::FAULT);
        }
        Ok(bytes)
    }

    pub fn words<const N: usize>(&self, address: u64) -> Result<[i64; N]> {
        let bytes = self.bytes(address, N * 8)?;
        Ok(std::array::from_fn(|index| i64::from_ne_bytes(bytes.as_chunks().0[index])))
    }

    pub fn string(&self, address: u64) -> Result<Vec<u8>> {
        // Most are short, and a longer read may have to fetch a second page.
        for size in [256, PATH_MAX] {
            let mut text = vec![0; size];
            let length = toprope_sys::memory::read(self.thread, address, &mut text)?;
            match text[..length].find_byte(0) {
                Some(end) => {
                    text.truncate(end);
                    return Ok(text);
                }
                None if length < size => return Err(Errno::FAULT),
                None => {}
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    /// The file behind one of the caller's descriptors, or its current directory for `AT_FDCWD`.
    pub fn file(&self, descriptor: i32) -> Result<OwnedFd> {
        match descriptor {
            libc::AT_FDCWD => rustix::fs::openat(self.proc()?, "cwd", HANDLE, Mode::empty()),
            _ => match rustix::process::pidfd_getfd(&self.pidfd, descriptor, PidfdGetfdFlags::empty()) {
                // A container may refuse the call. A handle does for all but sockets.
                Err(Errno::PERM | Errno::NOSYS) => {
                    let handle = rustix::fs::openat(self.proc()?, format!("fd/{descriptor}"), HANDLE, Mode::empty());
                    handle.map_err(|error| if error == Errno::NOENT { Errno::BADF } else { error })
                }
                other => other,
            },
        }
    }

    /// Whether `descriptor`, which gave `file`, was opened with `O_PATH`.
    pub fn is_handle(&self, descriptor: i32, file: &OwnedFd) -> Result<bool> {
        if !rustix::fs::fcntl_getfl(file)?.contains(OFlags::PATH) {
            return Ok(false);
        }
        let facts = rustix::fs::openat(self.proc()?, format!("fdinfo/{descriptor}"), READ, Mode::empty());
        let flags = facts.and_then(|facts| fields(facts.as_fd(), [("flags", 8)]));
        Ok(flags.map_or(true, |[flags]| flags & u64::from(OFlags::PATH.bits()) != 0))
    }

    pub fn current_directory(&self) -> Result<Vec<u8>> {
        Ok(rustix::fs::readlinkat(self.proc()?, "cwd", Vec::with_capacity(256))?.into_bytes())
    }

    pub fn program(&self) -> Result<Vec<u8>> {
        Ok(rustix::fs::readlinkat(self.proc()?, "exe", Vec::new())?.into_bytes())
    }

    pub fn umask(&self) -> Result<Mode> {
        Ok(Mode::from_raw_mode(self.status([("Umask", 8)])?[0] as u32))
    }

    pub fn process(&self) -> Result<u64> {
        Ok(self.status([("Tgid", 10)])?[0])
    }

    /// Fields of /proc/PID/status, each given with its radix.
    pub fn status<const N: usize>(&self, wanted: [(&str, u32); N]) -> Result<[u64; N]> {
        fields(cached(&self.status, || rustix::fs::openat(self.proc()?, "status", READ, Mode::empty()))?, wanted)
    }

    fn proc(&self) -> Result<BorrowedFd<'_>> {
        cached(&self.proc, || rustix::fs::openat(CWD, format!("/proc/{}", self.thread), HANDLE, Mode::empty()))
    }
}

fn cached(cell: &OnceCell<OwnedFd>, open: impl FnOnce() -> Result<OwnedFd>) -> Result<BorrowedFd<'_>> {
    match cell.get() {
        Some(file) => Ok(file.as_fd()),
        None => open().map(|file| cell.get_or_init(|| file).as_fd()),
    }
}

fn fields<const N: usize>(file: BorrowedFd, wanted: [(&str, u32); N]) -> Result<[u64; N]> {
    let mut text = [0; 4096];
    let length = rustix::io::pread(file, &mut text, 0)?;
    let mut values = [0; N];
    for ((name, radix), value) in wanted.into_iter().zip(&mut values) {
        let found = text[..length].lines().find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":\t"));
        *value = found.and_then(|text| u64::from_str_radix(text.to_str().ok()?, radix).ok()).ok_or(Errno::SRCH)?;
    }
    Ok(values)
}
