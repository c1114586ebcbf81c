//! Commands that the user declared to run outside any sandbox.

mod pins;

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use toprope_policy::access::HostRun;
use toprope_sandbox::{Ending, Limit};

pub(crate) use pins::Reading;

use crate::{Authorized, Error, Execution, Gate};

impl Gate {
    /// Runs the command, and remembers its files as approved. Also returns what the user must hear.
    pub(crate) fn run_on_host(
        &self,
        HostRun { command, digest }: &HostRun,
        authorized: &Authorized,
        execution: &Execution,
    ) -> Result<(Ending, Option<String>), Error> {
        let (grant, actor) = (&authorized.grant, authorized.request.actor.as_deref());
        let refuse = |why: String| Error::HostCommand { name: command.name.clone(), why };
        if execution.dry_run {
            return Err(refuse("it has no dry run".into()));
        }
        let read = || Reading::of(command, &grant.workspace, &self.policy.unreadable(actor));
        let reading = read().map_err(refuse)?;
        if reading.digest != *digest {
            return Err(refuse("its files changed just now; ask for it again".into()));
        }
        let mut process = self.machine.search_path.outside(&command.argv).ok_or_else(|| refuse(UNREACHABLE.into()))?;
        let stamps = reading.stamps.clone();
        reading.approve(&grant.dirs.state, &grant.workspace, &command.name, actor)?;

        let [_, out, err] = execution.streams;
        let mut run = || {
            process.current_dir(&grant.workspace).env("PWD", &grant.workspace).stdin(Stdio::null());
            wait(
                process.stdout(out.try_clone_to_owned()?).stderr(err.try_clone_to_owned()?).spawn()?,
                grant.limits.timeout,
            )
        };
        let ending = match run().map_err(|error| refuse(error.to_string()))? {
            None => Ending::Limited(Limit::Timeout),
            Some(status) => {
                status.signal().map_or_else(|| Ending::Exited(status.code().unwrap_or(1) as u8), Ending::Signalled)
            }
        };
        let is_untouched = read().is_ok_and(|after| after.stamps == stamps);
        let warning = || {
            format!(
                "a file of the host command `{}` changed while it ran, so it may have read what nobody approved",
                command.name
            )
        };
        Ok((ending, (!is_untouched).then(warning)))
    }
}

pub(crate) const UNREACHABLE: &str = "its program is not found, or lies where a sandbox could change it";

/// `None` if the time ran out.
fn wait(mut child: Child, timeout: Option<Duration>) -> io::Result<Option<ExitStatus>> {
    let Some(deadline) = timeout.and_then(|timeout| Instant::now().checked_add(timeout)) else {
        return child.wait().map(Some);
    };
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill().and_then(|()| child.wait()).map(|_| None)
}
