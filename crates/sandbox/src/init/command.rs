//! Starts the command, under its limits, its Landlock layer and the filter.

use std::ffi::{CString, OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::io::Errno;
use rustix::process::Pid;
use rustix::thread::CpuSet;
use toprope_sys::notify::Listener;
use toprope_sys::spawn;

use super::Init;
use crate::channel::Message;
use crate::environment::Variables;
use crate::error::{Failure, Step};
use crate::limits;

pub struct Command<'a> {
    pub program: &'a Path,
    pub argv: &'a [OsString],
    pub variables: &'a Variables,
    pub processors: Option<CpuSet>,
    pub landlock: Option<&'a OwnedFd>,
    pub filter: &'a [libc::sock_filter],
}

impl Init<'_> {
    /// In a jail that waited, the program starts at a byte on `cue`, if every cover is then still in place.
    pub(super) fn spawn(&self, command: &Command, cue: Option<BorrowedFd>) -> Result<(Pid, Listener), Message> {
        let &Command { program, argv, variables, ref processors, landlock, filter } = command;
        let text = |text: &OsStr| CString::new(text.as_encoded_bytes()).step("pass on an argument");
        let program = text(program.as_os_str())?;
        let argv = argv.iter().map(|argument| text(argument)).collect::<Result<Vec<_>, _>>()?;
        let env = variables.iter().map(|(name, value)| text(&[name.as_os_str(), value].join(OsStr::new("="))));
        let covered = self.view.covered().filter(|_| cue.is_some()).map(|path| text(path.as_os_str()));
        let mount_points = &covered.collect::<Result<Vec<_>, _>>()?;
        let command = spawn::Confined {
            program: &program,
            argv: &argv,
            env: &env.collect::<Result<Vec<_>, _>>()?,
            cgroups: &self.cgroups.doors,
            rlimits: &limits::rlimits(&self.grant.limits, self.cgroups),
            processors: processors.as_ref(),
            signal_mask: self.signal_mask,
            landlock: landlock.map(AsFd::as_fd),
            filter,
            cue: cue.map(|socket| spawn::Cue { socket, mount_points }),
        };
        let started = match command.spawn() {
            // A script with no "#!" line is the shell's, as execvp(3) has it.
            Err(spawn::Error::Exec(Errno::NOEXEC)) => {
                let argv = [&[c"sh".into(), program.clone()], argv.get(1..).unwrap_or_default()].concat();
                spawn::Confined { program: c"/bin/sh", argv: &argv, cue: None, ..command }.spawn()
            }
            other => other,
        };
        started.map_err(|error| match error {
            spawn::Error::Exec(errno) => Message::ExecFailed(errno.raw_os_error()),
            spawn::Error::Confine(step, errno) => Failure::new(step, errno).into(),
        })
    }
}
