//! Leaves the terminal as the run found it, even if the command was killed in raw mode.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::termios::{OptionalActions, Termios, isatty, tcgetattr, tcgetpgrp, tcsetattr, tcsetpgrp};

use crate::paths;

/// The device of the first stream that is a terminal which can be read.
pub fn device(streams: [BorrowedFd; 3]) -> Option<PathBuf> {
    let name = rustix::termios::ttyname(
        streams.into_iter().find(|stream| isatty(stream) && !is_write_only(*stream))?,
        Vec::new(),
    )
    .ok()?;
    Some(paths::of(name.to_bytes()).to_owned())
}

fn is_write_only(stream: BorrowedFd) -> bool {
    rustix::fs::fcntl_getfl(stream).is_ok_and(|flags| flags & OFlags::ACCMODE == OFlags::WRONLY)
}

/// Stand-ins for the streams that are terminals, through which nothing that is typed can be read.
#[derive(Default)]
pub struct Unplugged([Option<OwnedFd>; 3]);

impl Unplugged {
    /// `None` if a terminal cannot be opened anew, as when it is another user's.
    pub fn from(streams: [BorrowedFd; 3]) -> Option<Self> {
        let open = |path: &Path, flags| rustix::fs::open(path, flags | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty());
        let stand_in = |at: usize| match streams[at] {
            stream if !isatty(stream) => Some(None),
            _ if at == 0 => open(Path::new("/dev/null"), OFlags::RDONLY).ok().map(Some),
            stream => open(&paths::by_descriptor(stream), OFlags::WRONLY).ok().map(Some),
        };
        Some(Self([stand_in(0)?, stand_in(1)?, stand_in(2)?]))
    }

    pub fn is_as_it_was(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    pub fn streams<'a>(&'a self, streams: [BorrowedFd<'a>; 3]) -> [BorrowedFd<'a>; 3] {
        std::array::from_fn(|at| self.0[at].as_ref().map_or(streams[at], AsFd::as_fd))
    }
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

    /// Puts another group in the foreground, and wakes it in case it has read too early. SIGTTOU must be blocked.
    pub fn lend(&self, group: rustix::process::Pid) {
        let _ = tcsetpgrp(self.terminal, group);
        let _ = rustix::process::kill_process_group(group, rustix::process::Signal::CONT);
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
