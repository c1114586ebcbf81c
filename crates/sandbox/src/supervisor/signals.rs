//! Makes the supervisor and the command behave as one job.
//!
//! The command stays in the caller's process group, so the terminal's signals reach it directly. One that may leave
//! processes behind is detached from the terminal, and they are passed on.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::net::SendFlags;
use rustix::process::Signal;
use toprope_sys::signal::{Inbox, Set};

use crate::channel::TO_ALL;

/// The signals that stop a job, and that a shell therefore waits to see it stop from.
const STOPS: [Signal; 3] = [Signal::TSTP, Signal::TTIN, Signal::TTOU];
const OTHERS: [Signal; 9] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::WINCH,
    Signal::CONT,
];

pub struct Relay {
    inbox: Inbox,
    original: Set,
    foreground: bool,
    detached: bool,
    pub interrupted: bool,
}

impl Relay {
    /// Takes over this thread's signals until it is dropped, if the run is in the `foreground`.
    pub fn new(foreground: bool, detached: bool) -> rustix::io::Result<Self> {
        let set = Set::of(&if foreground { [&STOPS[..], &OTHERS].concat() } else { Vec::new() });
        Ok(Self { inbox: Inbox::new(&set)?, original: set.block(), foreground, detached, interrupted: false })
    }

    /// For a process that waits on a run of another supervisor's. It is stopped like any other.
    pub fn for_visit(detached: bool) -> rustix::io::Result<Self> {
        let set = Set::of(&OTHERS);
        Ok(Self { inbox: Inbox::new(&set)?, original: set.block(), foreground: false, detached, interrupted: false })
    }

    pub fn original_mask(&self) -> Set {
        self.original
    }

    pub fn pass_on(&mut self, init: &UnixStream) {
        while let Some(arrival) = self.inbox.take() {
            self.interrupted |= arrival.from_terminal && arrival.signal == Signal::INT;
            let to_all =
                self.detached && (arrival.from_terminal || [Signal::TSTP, Signal::CONT].contains(&arrival.signal));
            // A hang-up goes to the session's leader alone.
            if to_all || !arrival.from_terminal || [Signal::HUP, Signal::CONT].contains(&arrival.signal) {
                let number = arrival.signal.as_raw() as u8 | if to_all { TO_ALL } else { 0 };
                let _ = rustix::net::send(init, &[number], SendFlags::NOSIGNAL);
            }
        }
    }

    /// Stops this process as the command was stopped, and returns when it is continued.
    pub fn stop_too(&self, signal: i32) {
        let Some(&signal) = STOPS.iter().find(|stop| self.foreground && stop.as_raw() == signal) else { return };
        let _ = rustix::process::kill_process(rustix::process::getpid(), signal);
        Set::of(&[signal]).unblock().restore();
    }
}

impl AsFd for Relay {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inbox.as_fd()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // They were meant for the command, and must not cut the run's record short.
        while self.inbox.take().is_some() {}
        self.original.restore();
    }
}
