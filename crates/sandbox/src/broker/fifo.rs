//! Opens a FIFO for writing on a thread of its own, because that waits for a reader.

use std::sync::Arc;
use std::time::Duration;

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use rustix::process::Pid;
use toprope_sys::notify::{Listener, Trap};

use super::caller::Caller;
use super::resolve::Object;
use super::{Reply, open};

/// The kernel's own "a signal came": it runs the handler, and then restarts the call or fails it.
const ERESTARTSYS: Errno = Errno::from_raw_os_error(512);
/// Each holds a thread and descriptors that the broker needs for its checks.
const MOST_WAITING: usize = 128;
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

pub struct Open {
    pub fifo: Object,
    pub flags: OFlags,
}

impl Open {
    pub fn start(self, listener: Arc<Listener>, trap: Trap) -> Result<()> {
        if Arc::strong_count(&listener) > MOST_WAITING {
            return Err(Errno::NFILE);
        }
        let answer = move || super::reply(&listener, &trap, self.wait(&listener, &trap), &mut Default::default());
        toprope_sys::thread::spawn(answer)
    }

    /// It polls, since a blocked open could not be given up when the caller is killed or interrupted.
    fn wait(&self, listener: &Listener, trap: &Trap) -> Result<Reply> {
        let caller = Caller::new(Pid::from_raw(trap.thread).ok_or(Errno::SRCH)?)?;
        let flags = self.flags | OFlags::NONBLOCK;
        let mut pause = Duration::from_micros(100);
        loop {
            match open::reopen(&self.fifo, flags) {
                Err(Errno::NXIO) if !self.flags.contains(OFlags::NONBLOCK) => {}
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
