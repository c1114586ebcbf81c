//! The `process` boundary, which contains nothing. A command gets a clean environment, its working directory, and the
//! limits on time and output.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group};
use toprope_policy::grant::Grant;
use toprope_sys::signal::{Inbox, Set};

use crate::error::{Failure, Step};
use crate::supervisor::{output, terminal};
use crate::{Ending, Error, Job, Limit, Outcome, environment, helpers};

/// The signals that a command gets from its caller, where it is not in the caller's process group.
pub const PASSED_ON: [Signal; 8] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2, Signal::ALARM, Signal::WINCH];

pub fn run(job: &Job, grant: &Grant) -> Result<Outcome, Error> {
    let (relay, pipes) = output::Relay::new(job.streams, grant.limits.output, job.concealed).step("make a pipe")?;
    let (overflow, overflowed) = UnixStream::pair().step("make a socket")?;
    let streams = pipes.as_ref().map_or(job.streams, |[out, err]| [job.streams[0], out.as_fd(), err.as_fd()]);
    let signals = Inbox::new(&Set::of(&PASSED_ON)).step("watch for signals")?;
    let terminal = job.foreground.then(|| terminal::Saved::of(job.streams)).flatten();
    // Before the command starts, or a signal could end toprope and leave the command running.
    let blocked = if job.foreground { [&PASSED_ON[..], &[Signal::TTOU]].concat() } else { Vec::new() };
    let original = Set::of(&blocked).block();
    let mut child = spawn(job, grant, streams, original).inspect_err(|_| original.restore())?;
    drop(pipes);

    let group = Pid::from_child(&child);
    if let Some(terminal) = &terminal {
        terminal.lend(group);
    }
    let (ending, is_cut) = relay.during(&overflow, || {
        let limit = watch(group, job, grant, &signals, &overflowed);
        // The leader is not reaped yet, so the number is still this group's.
        let _ = kill_process_group(group, Signal::KILL);
        let status = child.wait().map_err(|_| Error::Lost)?;
        let own = status.code().map(|code| Ending::Exited(code as u8)).or(status.signal().map(Ending::Signalled));
        limit?.map(Ending::Limited).or(own).ok_or(Error::Lost)
    });
    let had_terminal = terminal.is_some();
    drop(terminal);
    while job.foreground && signals.take().is_some() {}
    original.restore();
    let ending = if is_cut { Ending::Limited(Limit::Output) } else { ending? };
    let (refusals, masked, held) = Default::default();
    Ok(Outcome { ending, interrupted: had_terminal, refusals, masked, held, unkept: None, preview: None })
}

/// Starts the command in a process group of its own, so that a limit can end what it starts too.
fn spawn(job: &Job, grant: &Grant, streams: [BorrowedFd; 3], mask: Set) -> Result<Child, Error> {
    let mut variables = environment::inside(job.env, job.cwd, grant);
    variables.insert(environment::MARK.into(), "process".into());
    // The program may start others by name, and a sandbox must not be able to supply them.
    let search = variables.remove(std::ffi::OsStr::new("PATH")).unwrap_or_else(|| helpers::SYSTEM_PATH.into());
    let search =
        std::env::split_paths(&search).filter(|dir| dir.is_absolute() && helpers::out_of_reach(grant, dir).is_ok());
    variables.insert("PATH".into(), std::env::join_paths(search).step("make the search path")?);
    let [input, output, error] = streams.map(|stream| stream.try_clone_to_owned().step("copy a descriptor"));
    let mut command = Command::new(job.program);
    if let Some((name, arguments)) = job.argv.split_first() {
        command.arg0(name).args(arguments);
    }
    mask.give_to(&mut command);
    command.env_clear().envs(variables).current_dir(job.cwd).process_group(0);
    command.stdin(input?).stdout(output?).stderr(error?).spawn().map_err(|error| Error::of_exec(job.program, error))
}

/// Waits until the command has ended, is to be stopped, or has passed a limit.
fn watch(
    group: Pid,
    job: &Job,
    grant: &Grant,
    signals: &Inbox,
    overflowed: &UnixStream,
) -> Result<Option<Limit>, Failure> {
    let ended = rustix::process::pidfd_open(group, PidfdFlags::empty()).step("watch the command")?;
    let deadline = grant.limits.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    loop {
        let sources = [ended.as_fd(), overflowed.as_fd(), signals.as_fd(), job.stop.unwrap_or(ended.as_fd())];
        let mut ready = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        let wait = deadline.and_then(|at| at.saturating_duration_since(Instant::now()).try_into().ok());
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, wait.as_ref())).step("watch the command")?;
        match ready.map(|source| !source.revents().is_empty()) {
            [true, ..] | [.., true] => return Ok(None),
            [_, true, ..] => return Ok(Some(Limit::Output)),
            [_, _, true, _] => _ = signals.take().map(|came| kill_process_group(group, came.signal)),
            _ => return Ok(Some(Limit::Timeout)),
        }
    }
}
