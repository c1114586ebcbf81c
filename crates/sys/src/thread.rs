//! Threads for a forked copy. The standard library's take a lock as they start, and in a copy of a
//! program with several threads that lock may be held for ever.

use std::convert::Infallible;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::io::{Errno, Result};

use crate::process::{BROKEN, exit};

type Body<'a> = Box<dyn FnOnce() + Send + 'a>;

/// Runs `body` on a new thread. If it panics, the process exits.
pub fn spawn(body: impl FnOnce() + Send + 'static) -> Result<()> {
    // SAFETY: it borrows nothing.
    unsafe { start(Box::new(body)) }
}

/// Runs `other` on a new thread and `main` on this one, and then exits the process.
pub fn beside_until_exit(other: impl FnOnce() + Send, main: impl FnOnce()) -> Result<Infallible> {
    // SAFETY: once the thread exists this function neither returns nor unwinds, so what it borrows stays.
    unsafe { start(Box::new(other)) }?;
    exit(catch_unwind(AssertUnwindSafe(main)).map_or(BROKEN, |()| 0))
}

/// # Safety
/// What `body` borrows must outlive the thread.
unsafe fn start(body: Body) -> Result<()> {
    extern "C" fn enter(body: *mut c_void) -> *mut c_void {
        // SAFETY: this is the pointer that `start` gave up, and it is used once.
        let body = unsafe { Box::from_raw(body.cast::<Body>()) };
        catch_unwind(AssertUnwindSafe(body)).map_or_else(|_| exit(BROKEN), |()| std::ptr::null_mut())
    }
    let (mut thread, body) = (MaybeUninit::uninit(), Box::into_raw(Box::new(body)));
    // SAFETY: `thread` is read only after the call has set it. On failure no thread has `body`, so it is still ours.
    unsafe {
        match libc::pthread_create(thread.as_mut_ptr(), std::ptr::null(), enter, body.cast()) {
            0 => {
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
