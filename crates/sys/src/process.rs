//! Starting a copy of this process in new namespaces.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::io::Result;
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions};
use rustix::thread::{ThreadNameSpaceType, UnshareFlags};

use crate::check;

/// Has `pidfd_open` take any thread, and not only a process's first.
pub const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);

/// The status of a copy that panicked or could not be made.
pub(crate) const BROKEN: i32 = 125;

/// Runs `body` in a copy of this process that is the first of the new `namespaces`. The copy has
/// only the standard descriptors and those in `keep`, so `body` must use no others that it captures.
/// Returns the child to wait for.
pub fn fork_into(namespaces: UnshareFlags, keep: &[RawFd], body: impl FnOnce()) -> Result<Pid> {
    fork_within(&[], namespaces, keep, body)
}

/// As [`fork_into`], from inside the namespaces `within`, which are entered in order.
pub fn fork_within(
    within: &[BorrowedFd],
    namespaces: UnshareFlags,
    keep: &[RawFd],
    body: impl FnOnce(),
) -> Result<Pid> {
    if within.is_empty() && is_alone() {
        return clone_alone(namespaces, keep, body);
    }
    let (heard, told) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
    // Only libc's fork leaves the allocator usable when other threads exist, and it takes no flags.
    // SAFETY: the child has one thread, takes no lock but the allocator's, and never returns.
    if let Some(child) = Pid::from_raw(check(unsafe { libc::fork() })?) {
        drop(told);
        let mut errno = [0];
        if rustix::io::retry_on_intr(|| rustix::io::read(&heard, &mut errno)) != Ok(1) || errno == [0] {
            return Ok(child);
        }
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()));
        return Err(rustix::io::Errno::from_raw_os_error(errno[0].into()));
    }
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    let entered = within.iter().try_for_each(|namespace| rustix::thread::move_into_link_name_space(*namespace, None));
    let inner = entered.and_then(|()| clone_alone(namespaces, keep, body));
    let _ = rustix::io::write(&told, &[inner.err().map_or(0, |error| error.raw_os_error() as u8)]);
    let Ok(inner) = inner else { exit(BROKEN) };
    attend(inner)
}

/// Closes every descriptor, waits for `child`, and exits. For a copy of a process that has one thread.
pub fn attend(child: Pid) -> ! {
    close_from(0, &[]);
    let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()));
    exit(0)
}

/// Moves this process to new `namespaces`.
pub fn unshare(namespaces: UnshareFlags) -> Result<()> {
    // SAFETY: only unsharing the descriptor table can invalidate what other code holds, and that flag is taken out.
    unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }
}

/// Whether this process has one thread.
pub fn is_alone() -> bool {
    // The directory has one link for each thread, and two more.
    rustix::fs::stat("/proc/self/task").is_ok_and(|tasks| tasks.st_nlink == 3)
}

/// Runs `body` in a copy of this process, which has the calling thread alone. A lock that another held stays held there.
pub fn fork(body: impl FnOnce()) -> Result<Pid> {
    // SAFETY: the child has its own copy of all memory, libc leaves the allocator usable in it, and it never returns.
    match Pid::from_raw(check(unsafe { libc::fork() })?) {
        Some(child) => Ok(child),
        None => exit(catch_unwind(AssertUnwindSafe(body)).map_or(BROKEN, |()| 0)),
    }
}

/// Makes this process independent of whoever started it: of their terminal, job, directory and standard streams.
pub fn leave_callers() -> std::io::Result<()> {
    rustix::process::setsid()?;
    rustix::process::chdir("/")?;
    release(&[], std::fs::File::options().read(true).write(true).open("/dev/null")?.as_fd());
    Ok(())
}

/// Lets go of `streams`, of every pipe, and of all that the program was started with, so that nobody waits on this process.
pub fn release_inherited(streams: &[BorrowedFd]) -> std::io::Result<()> {
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    release(streams, null.as_fd());
    let entries: Vec<_> = std::fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.path()).collect();
    for path in entries {
        let Some(number) = path.file_name().and_then(|name| name.to_str()?.parse::<RawFd>().ok()) else { continue };
        let is_pipe = path.metadata().is_ok_and(|file| file.file_type().is_fifo());
        // SAFETY: neither call takes a pointer, and the number stays open for whoever owns it.
        unsafe {
            if is_pipe || libc::fcntl(number, libc::F_GETFD) == 0 {
                libc::dup3(null.as_raw_fd(), number, libc::O_CLOEXEC);
            }
        }
    }
    Ok(())
}

/// Has `command` start with no terminal and no signal blocked, and die with the thread that starts it.
pub fn detached(command: &mut Command) -> &mut Command {
    let prepare = || {
        rustix::process::setsid()?;
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        crate::signal::Set::of(&[]).restore();
        Ok(())
    };
    // SAFETY: between fork and exec it makes three system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) }
}

/// This process's group, unless it lies outside the PID namespace, which rustix does not expect.
pub fn group() -> Option<Pid> {
    // SAFETY: the call takes no arguments and cannot fail.
    Pid::from_raw(unsafe { libc::getpgrp() })
}

fn clone_alone(namespaces: UnshareFlags, keep: &[RawFd], body: impl FnOnce()) -> Result<Pid> {
    let flags = libc::c_ulong::from(namespaces.bits()) | libc::SIGCHLD as libc::c_ulong;
    // SAFETY: the caller is the process's only thread, so no lock is held in the copied memory. With no
    // new stack and no shared memory the child goes on as after fork, and it never returns.
    let child = check(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })?;
    if let Some(child) = Pid::from_raw(child as i32) {
        return Ok(child);
    }
    close_from(3, keep);
    exit(catch_unwind(AssertUnwindSafe(body)).map_or(BROKEN, |()| 0))
}

fn close_from(mut first: u32, keep: &[RawFd]) {
    let mut keep: Vec<u32> = keep.iter().map(|&fd| fd as u32).collect();
    keep.sort_unstable();
    for kept in keep.into_iter().chain([u32::MAX]) {
        // SAFETY: this runs in a fresh copy that exits without returning to the owners of these
        // descriptors, so none is used or closed again.
        if kept > first && unsafe { libc::syscall(libc::SYS_close_range, first, kept - 1, 0) } != 0 {
            exit(BROKEN);
        }
        first = first.max(kept.saturating_add(1));
    }
}

/// Ends the process at once, without flushing what a parent had buffered.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` runs no code of ours and does not return.
    unsafe { libc::_exit(status) }
}

/// The way into another thread's network and IPC namespaces.
pub enum Trail {
    Thread(OwnedFd),
    /// Before Linux 6.9, a thread has no descriptor of its own.
    Each([OwnedFd; 2]),
}

impl Trail {
    pub fn follow(&self) -> Result<()> {
        let both = ThreadNameSpaceType::NETWORK | ThreadNameSpaceType::INTER_PROCESS_COMMUNICATION;
        match self {
            Self::Thread(thread) => rustix::thread::move_into_thread_name_spaces(thread.as_fd(), both),
            Self::Each(all) => {
                all.iter().try_for_each(|one| rustix::thread::move_into_link_name_space(one.as_fd(), None))
            }
        }
    }
}

/// Moves the calling thread, and no other, to new network and IPC namespaces.
pub fn unshare_network_and_ipc() -> Result<Trail> {
    // SAFETY: only unsharing the descriptor table can invalidate what other code holds.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET | UnshareFlags::NEWIPC) }?;
    let open = |kind| rustix::fs::open(format!("/proc/thread-self/ns/{kind}"), OFlags::CLOEXEC, Mode::empty());
    match rustix::process::pidfd_open(rustix::thread::gettid(), PIDFD_THREAD) {
        Err(rustix::io::Errno::INVAL) => Ok(Trail::Each([open("net")?, open("ipc")?])),
        other => other.map(Trail::Thread),
    }
}

/// Sends `signal` to every process that the caller may signal, except itself. Meant for the first
/// process of a PID namespace, where that is the rest of the namespace; elsewhere it does nothing.
pub fn signal_namespace(signal: Signal) {
    if rustix::process::getpid().is_init() {
        // SAFETY: `kill` takes no pointers.
        unsafe { libc::kill(-1, signal.as_raw()) };
    }
}

/// Marks every descriptor but the standard three close-on-exec.
pub fn close_others_on_exec() -> Result<()> {
    // SAFETY: with this flag the call closes nothing, and it takes no pointers.
    check(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) }).map(drop)
}

/// Lets go of the files behind `streams` and the standard three, by pointing them all at `substitute`.
pub fn release(streams: &[BorrowedFd], substitute: BorrowedFd) {
    for stream in streams.iter().map(AsRawFd::as_raw_fd).chain(0..3) {
        // SAFETY: the number stays open, so whoever owns it still holds a valid descriptor.
        unsafe { libc::dup2(substitute.as_raw_fd(), stream) };
    }
}

/// Has new threads allocate from the existing heap. Giving each its own costs start-up time.
pub fn share_one_heap() {
    // SAFETY: this only sets a parameter of the allocator, under its own lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}
