//! Receiving signals through a descriptor.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::OnceLock;

use rustix::io::Result;
use rustix::process::Signal;

use crate::check;

/// A set of signals.
#[derive(Clone, Copy)]
pub struct Set(libc::sigset_t);

impl Set {
    pub fn of(signals: &[Signal]) -> Self {
        let mut set = MaybeUninit::zeroed();
        // SAFETY: all zeroes is a valid `sigset_t`, and both functions write only within it.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            for signal in signals {
                libc::sigaddset(set.as_mut_ptr(), signal.as_raw());
            }
            Self(set.assume_init())
        }
    }

    pub fn all() -> Self {
        let mut set = Self::of(&[]);
        // SAFETY: it writes only within the set.
        unsafe { libc::sigfillset(&mut set.0) };
        set
    }

    /// Blocks these signals in the calling thread, and returns the mask that it had.
    pub fn block(&self) -> Self {
        self.apply(libc::SIG_BLOCK)
    }

    /// Unblocks these signals in the calling thread, and returns the mask that it had.
    pub fn unblock(&self) -> Self {
        self.apply(libc::SIG_UNBLOCK)
    }

    /// Makes this the calling thread's mask.
    pub fn restore(&self) {
        self.apply(libc::SIG_SETMASK);
    }

    /// Makes this the mask that `command` starts with, whatever the calling thread's is by then.
    pub fn give_to(self, command: &mut std::process::Command) {
        let restore = move || {
            self.restore();
            Ok(())
        };
        // SAFETY: setting the mask neither allocates nor locks, so it is sound between fork and exec.
        unsafe { std::os::unix::process::CommandExt::pre_exec(command, restore) };
    }

    fn apply(&self, how: libc::c_int) -> Self {
        let mut before = Self::of(&[]);
        // SAFETY: both pointers are to initialised sets. It fails only for an invalid `how`.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut before.0) };
        before
    }
}

/// Gives `signal` its default action.
pub fn reset(signal: Signal) {
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(signal.as_raw(), libc::SIG_DFL) };
}

/// A signal that has arrived.
#[derive(Debug, Clone, Copy)]
pub struct Arrival {
    pub signal: Signal,
    /// The terminal sent it, to the whole foreground job.
    pub from_terminal: bool,
}

/// A descriptor that is readable while a blocked signal of its set is pending.
#[derive(Debug)]
pub struct Inbox(OwnedFd);

impl Inbox {
    pub fn new(set: &Set) -> Result<Self> {
        // SAFETY: the kernel reads one initialised set.
        let fd = check(unsafe { libc::signalfd(-1, &set.0, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) })?;
        // SAFETY: the descriptor was just made, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// Takes the next pending signal.
    pub fn take(&self) -> Option<Arrival> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut info).ok()?;
        // It begins with the 32-bit fields `ssi_signo`, `ssi_errno` and `ssi_code`.
        let field = |index: usize| i32::from_ne_bytes(info.as_chunks().0[index]);
        Some(Arrival { signal: Signal::from_named_raw(field(0))?, from_terminal: field(2) == libc::SI_KERNEL })
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Sends a signal by its number, which may be 0 or a real-time one, to one other process.
pub fn send(process: rustix::process::Pid, number: i32) -> Result<()> {
    // SAFETY: `kill` takes no pointers.
    check(unsafe { libc::kill(process.as_raw_pid(), number) }).map(drop)
}

/// What [`exit_after`] says, and its status.
static LAST_WORDS: OnceLock<(&'static str, i32)> = OnceLock::new();

/// Ends the process after so many seconds, whatever it is doing, with a line on standard error. A later call changes
/// only the time.
pub fn exit_after(seconds: u32, line: &'static str, status: i32) {
    extern "C" fn expire(_: libc::c_int) {
        let &(line, status) = LAST_WORDS.get().unwrap_or(&("", 1));
        // SAFETY: both calls are async-signal-safe, and the pointer and length are those of a static string.
        unsafe {
            libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
            libc::_exit(status)
        }
    }
    LAST_WORDS.get_or_init(|| (line, status));
    // SAFETY: the handler only reads a cell that is already set, without a lock, and never returns.
    unsafe {
        libc::signal(libc::SIGALRM, expire as *const () as libc::sighandler_t);
        libc::alarm(seconds);
    }
    Set::of(&[Signal::ALARM]).unblock();
}
