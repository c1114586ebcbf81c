//! Calls that name another process, where the kernel would let them reach the broker or the host.

use std::path::Path;

use rustix::io::{Errno, Result};
use rustix::process::Pid;

use super::Reply;
use super::caller::Caller;
use super::resolve::{self, Process};
use crate::{paths, processes};

/// Lets a call go on if `process` is one of the command's. Its number is in a register, where it cannot be swapped.
pub fn aim(process: i32) -> Result<Reply> {
    let dir = Path::new("/proc").join(process.to_string());
    if process == 0 {
        return Ok(Reply::Continue);
    }
    paths::lstat(&dir).map_err(|_| Errno::SRCH)?;
    if resolve::process_of(&dir) == Some(Process::Commands) { Ok(Reply::Continue) } else { Err(Errno::PERM) }
}

/// A process group can hold programs of the host's, so the broker signals the command's part of it.
pub fn kill(caller: &Caller, target: i32, signal: i32) -> Result<Reply> {
    let group_of = |process| processes::parent_and_group(process).map(|(_, group)| group);
    let group = match target {
        1.. => return aim(target),
        0 => Some(group_of(caller.thread).ok_or(Errno::SRCH)?),
        -1 => None,
        _ => Some(target.wrapping_neg()),
    };
    let own = Pid::from_raw(caller.process()? as i32);
    let is_meant = |&process: &Pid| if group.is_some() { group_of(process) == group } else { Some(process) != own };
    let sent = processes::all().into_iter().filter(is_meant).map(|process| toprope_sys::signal::send(process, signal));
    sent.reduce(Result::or).unwrap_or(Err(Errno::SRCH)).map(|()| Reply::Done)
}
