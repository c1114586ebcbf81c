//! Leaves the terminal as the run found it, even if the command was killed in raw mode.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use rustix::fs::FileType;
use rustix::termios::{OptionalActions, Termios, isatty, tcgetattr, tcgetpgrp, tcsetattr, tcsetpgrp};

use crate::paths;

/// The device of the first stream that is a terminal.
pub fn device(streams: [BorrowedFd; 3]) -> Option<PathBuf> {
    let name = rustix::termios::ttyname(streams.into_iter().find(|stream| isatty(stream))?, Vec::new()).ok()?;
    Some(paths::of(name.to_bytes()).to_owned())
}

/// Restores the terminal when dropped.
pub struct Saved<'a> {
    terminal: BorrowedFd<'a>,
    modes: Option<Termios>,
}

impl<'a> Saved<'a> {
    pub fn of(streams: [BorrowedFd<'a>; 3]) -> Option<Self> {
        let ours = toprope_sys::process::group()?;
        let terminal = streams.into_iter().find(|stream| tcgetpgrp(stream) == Ok(ours))?;
        // In a pipeline, the modes may be a pager's doing.
        let piped = rustix::fs::fstat(streams[1]).is_ok_and(|stat| paths::kind(&stat) == FileType::Fifo);
        Some(Self { terminal, modes: tcgetattr(terminal).ok().filter(|_| !piped) })
    }
}

impl Drop for Saved<'_> {
    fn drop(&mut self) {
        let (Some(ours), Ok(holder)) = (toprope_sys::process::group(), tcgetpgrp(self.terminal)) else { return };
        // A shell inside takes the terminal and cannot name our group to give it back.
        if holder != ours {
            if rustix::process::test_kill_process_group(holder) != Err(rustix::io::Errno::SRCH) {
                return;
            }
            let _ = tcsetpgrp(self.terminal, ours);
        }
        if let Some(modes) = &self.modes {
            let _ = tcsetattr(self.terminal, OptionalActions::Now, modes);
        }
    }
}
