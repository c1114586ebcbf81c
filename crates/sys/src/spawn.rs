//! Starting a program under Landlock and seccomp, without copying the caller's memory.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, Signal};
use rustix::thread::{CapabilitySet, CapabilitySets, CpuSet};

use crate::notify::Listener;
use crate::{check, last_error, signal};

const STACK: usize = 64 * 1024;

/// A program, and all that is applied to it before its first instruction.
pub struct Confined<'a> {
    pub program: &'a CStr,
    pub argv: &'a [CString],
    pub env: &'a [CString],
    /// The `cgroup.procs` files of the groups to join.
    pub cgroups: &'a [OwnedFd],
    pub rlimits: &'a [(Resource, Rlimit)],
    pub processors: Option<&'a CpuSet>,
    pub signal_mask: signal::Set,
    pub landlock: Option<BorrowedFd<'a>>,
    pub filter: &'a [libc::sock_filter],
    pub cue: Option<Cue<'a>>,
}

/// What a confined process waits for before it becomes the program.
#[derive(Clone, Copy)]
pub struct Cue<'a> {
    /// One byte must arrive here.
    pub socket: BorrowedFd<'a>,
    /// And then something must be mounted at each of these.
    pub mount_points: &'a [CString],
}

impl Cue<'_> {
    fn is_given(self) -> bool {
        let is_mounted = |path: &CString| {
            let found = rustix::fs::statx(CWD, path.as_c_str(), AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
            found.is_ok_and(|file| file.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
        };
        rustix::io::read(self.socket, &mut [0]) == Ok(1) && self.mount_points.iter().all(is_mounted)
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Error {
    /// The named step of confinement failed, so the program was not started.
    Confine(&'static str, Errno),
    /// The kernel would not run the program.
    Exec(Errno),
}

/// What the child shares with its suspended parent.
struct Shared<'a> {
    command: &'a Confined<'a>,
    argv: &'a [*const c_char],
    env: &'a [*const c_char],
    listener: Option<OwnedFd>,
    error: Option<Error>,
}

impl Confined<'_> {
    /// Starts the program. The caller must have set `no_new_privs`, blocked all signals, and marked
    /// every descriptor but the standard three close-on-exec.
    pub fn spawn(&self) -> Result<(Pid, Listener), Error> {
        let pointers =
            |strings: &[CString]| strings.iter().map(|s| s.as_ptr()).chain([std::ptr::null()]).collect::<Vec<_>>();
        let (argv, env) = (pointers(self.argv), pointers(self.env));
        let mut shared = Shared { command: self, argv: &argv, env: &env, listener: None, error: None };
        let mut stack = Vec::<u128>::with_capacity(STACK / size_of::<u128>());
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
        // Sharing descriptors until exec is what leaves the listener with the parent.
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES | libc::SIGCHLD;
        // SAFETY: CLONE_VFORK suspends this thread until the child execs or exits, so `shared` and the
        // aligned `stack` outlive its use of them and nothing else touches them. `child` neither
        // allocates nor unwinds, and no handler can run in it while signals are blocked.
        let pid = check(unsafe { libc::clone(child, top.cast(), flags, (&raw mut shared).cast()) });
        let pid = pid.map_err(|errno| Error::Confine("start a process", errno))?;
        match (shared.error, shared.listener, Pid::from_raw(pid)) {
            (Some(error), ..) => Err(error),
            (None, Some(listener), Some(pid)) => Ok((pid, Listener::new(listener))),
            _ => Err(Error::Confine("start a process", Errno::SRCH)),
        }
    }

    fn confine(&self) -> Result<OwnedFd, Error> {
        let step = |name| move |errno| Error::Confine(name, errno);
        for group in self.cgroups {
            rustix::io::write(group, b"0").map_err(step("join a cgroup"))?;
        }
        for &(resource, limit) in self.rlimits {
            rustix::process::setrlimit(resource, limit).map_err(step("set a resource limit"))?;
        }
        if let Some(processors) = self.processors {
            rustix::thread::sched_setaffinity(None, processors).map_err(step("limit processors"))?;
        }
        let none = CapabilitySet::empty();
        rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
            .map_err(step("drop capabilities"))?;
        if let Some(rules) = self.landlock {
            // SAFETY: this call takes a descriptor and flags, and no pointers.
            check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0) })
                .map_err(step("apply Landlock"))?;
        }

        let program = libc::sock_fprog { len: self.filter.len() as u16, filter: self.filter.as_ptr().cast_mut() };
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: the kernel only reads `program` and the at most `len` instructions that it points to.
        let listener =
            check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })
                .map_err(step("install the system-call filter"))?;
        // SAFETY: the descriptor was just made, so nothing else owns it.
        let listener = unsafe { OwnedFd::from_raw_fd(listener as c_int) };
        self.cue.is_none_or(Cue::is_given).then_some(listener).ok_or(Error::Confine("use a waiting jail", Errno::STALE))
    }
}

extern "C" fn child(shared: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its own `Shared`, and is suspended for as long as this runs.
    let shared = unsafe { &mut *shared.cast::<Shared>() };
    let error = match shared.command.confine() {
        Ok(listener) => {
            shared.listener = Some(listener);
            // Rust ignores SIGPIPE, and an ignored signal would stay so across exec.
            signal::reset(Signal::PIPE);
            shared.command.signal_mask.restore();
            // SAFETY: the strings are NUL-terminated and both arrays end with a null pointer.
            unsafe { libc::execve(shared.command.program.as_ptr(), shared.argv.as_ptr(), shared.env.as_ptr()) };
            Error::Exec(last_error())
        }
        Err(error) => error,
    };
    shared.error = Some(error);
    crate::process::exit(127)
}
