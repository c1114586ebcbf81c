//! Threads for a forked copy. The standard library's take a lock as they start, and in a copy of a
//! program with several threads that lock may be held for ever.

use std::convert::Infallible;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::io::{Errno, Result};
use rustix::thread::CpuSet;

use crate::process::{BROKEN, exit};

type Body<'a> = Box<dyn FnOnce() + Send + 'a>;

/// Runs `body` on a new thread. If it panics, the process exits.
pub fn spawn(body: impl FnOnce() + Send + 'static) -> Result<()> {
    // SAFETY: it borrows nothing.
    unsafe { start(Box::new(body), false) }
}

/// Runs `other` on a new thread, which starts on another processor, and `main` on this one. Then exits the process.
pub fn beside_until_exit(other: impl FnOnce() + Send, main: impl FnOnce()) -> Result<Infallible> {
    // SAFETY: once the thread exists this function neither returns nor unwinds, so what it borrows stays.
    unsafe { start(Box::new(other), true) }?;
    exit(catch_unwind(AssertUnwindSafe(main)).map_or(BROKEN, |()| 0))
}

/// This thread's processors without `cpu`, and then all of them. A thread that is given each in turn has left `cpu`.
/// Some kernels keep light work on one processor, though another is idle.
pub fn leave_out(cpu: usize) -> Option<[CpuSet; 2]> {
    let all = rustix::thread::sched_getaffinity(None).ok().filter(|all| cpu < CpuSet::MAX_CPU && all.count() > 1)?;
    let mut others = all;
    others.unset(cpu);
    Some([others, all])
}

/// # Safety
/// What `body` borrows must outlive the thread.
unsafe fn start(body: Body, elsewhere: bool) -> Result<()> {
    extern "C" fn enter(body: *mut c_void) -> *mut c_void {
        // SAFETY: this is the pointer that `start` gave up, and it is used once.
        let body = unsafe { Box::from_raw(body.cast::<Body>()) };
        catch_unwind(AssertUnwindSafe(body)).map_or_else(|_| exit(BROKEN), |()| std::ptr::null_mut())
    }
    let (mut thread, body) = (MaybeUninit::uninit(), Box::into_raw(Box::new(body)));
    let moves = elsewhere.then(|| leave_out(rustix::thread::sched_getcpu())).flatten();
    // SAFETY: `thread` is read only after the call has set it, and names the thread until it is detached. A `CpuSet` is
    // the kernel's mask. On failure no thread has `body`, so it is still ours.
    unsafe {
        match libc::pthread_create(thread.as_mut_ptr(), std::ptr::null(), enter, body.cast()) {
            0 => {
                for set in moves.iter().flatten() {
                    libc::pthread_setaffinity_np(
                        thread.assume_init(),
                        size_of_val(set),
                        std::ptr::from_ref(set).cast(),
                    );
                }
                libc::pthread_detach(thread.assume_init());
                Ok(())
            }
            error => {
                drop(Box::from_raw(body));
                Err(Errno::from_raw_os_error(error))
            }
        }
    }
}
