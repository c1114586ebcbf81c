//! Opens a FIFO on a thread of its own, because that waits for its other end.

use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use rustix::process::Pid;
use toprope_sys::notify::{Listener, Trap};

use super::caller::Caller;
use super::resolve::Object;
use super::{Reply, open};

/// The kernel's own "a signal came": it runs the handler, and then restarts the call or fails it.
const ERESTARTSYS: Errno = Errno::from_raw_os_error(512);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

pub struct Open {
    pub fifo: Object,
    pub flags: OFlags,
}

impl Open {
    /// It polls, since a blocked open could not be given up when the caller is killed or interrupted.
    pub(super) fn wait(&self, listener: &Listener, trap: &Trap) -> Result<Reply> {
        let caller = Caller::new(Pid::from_raw(trap.thread).ok_or(Errno::SRCH)?)?;
        let flags = self.flags | OFlags::NONBLOCK;
        let mut pause = Duration::from_micros(100);
        let waits = !self.flags.contains(OFlags::NONBLOCK);
        let mut reader = None;
        loop {
            match reader.take().map_or_else(|| open::reopen(&self.fifo, flags), Ok) {
                Err(Errno::NXIO) if waits => {}
                Ok(file) if waits && !flags.intersects(OFlags::ACCMODE) && !has_met_writer(&file)? => {
                    reader = Some(file)
                }
                opened => {
                    let file = opened?;
                    rustix::fs::fcntl_setfl(&file, self.flags)?;
                    return Ok(Reply::File { file, close_on_exec: self.flags.contains(OFlags::CLOEXEC) });
                }
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
            if !listener.is_waiting(trap.id) {
                return Err(Errno::SRCH);
            }
            let [threads, own, shared, blocked] =
                caller.status([("Threads", 10), ("SigPnd", 16), ("ShdPnd", 16), ("SigBlk", 16)])?;
            if (own | shared) & !blocked != 0 {
                // Another thread may be about to take a shared signal, and then the kernel would not translate.
                return Err(if threads == 1 || own & !blocked != 0 { ERESTARTSYS } else { Errno::INTR });
            }
        }
    }
}

/// Copying from a FIFO takes nothing out of it, and gives 0 only while it is empty and has no writer.
fn has_met_writer(reader: &OwnedFd) -> Result<bool> {
    let (_kept_open, sink) = rustix::pipe::pipe()?;
    let mut left = [PollFd::new(reader, PollFlags::IN)];
    Ok(rustix::pipe::tee(reader, &sink, 1, rustix::pipe::SpliceFlags::NONBLOCK) != Ok(0)
        || rustix::event::poll(&mut left, Some(&Default::default()))? > 0)
}
