//! Runs the user's own programs outside any sandbox, where nothing that a sandbox wrote may steer them.

use std::io::{self, PipeReader, Read};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

/// More output than this is an error.
const OUTPUT_LIMIT: usize = 1 << 20;

/// A started program whose output is wanted. Dropping it kills it.
pub struct Asked {
    child: Child,
    output: PipeReader,
}

impl Asked {
    pub fn start(mut command: Command, with_stderr: bool) -> io::Result<Self> {
        let (output, writer) = io::pipe()?;
        let stderr = if with_stderr { writer.try_clone()?.into() } else { Stdio::null() };
        Ok(Self { child: command.stdin(Stdio::null()).stdout(writer).stderr(stderr).spawn()?, output })
    }

    /// What it printed, and whether it succeeded.
    pub fn answer(mut self, deadline: Instant) -> io::Result<(Vec<u8>, bool)> {
        let (mut all, mut buffer) = (Vec::new(), [0; 8192]);
        let mut is_open = true;
        loop {
            // An agent that it started may hold the pipe long after it has gone.
            let status = self.child.try_wait()?;
            let wait = Duration::from_millis(if status.is_some() { 0 } else { 20 });
            let mut ready = [PollFd::new(&self.output, PollFlags::IN)];
            let timeout = Timespec::try_from(wait).unwrap_or_default();
            if is_open && rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, Some(&timeout)))? > 0 {
                let length = self.output.read(&mut buffer)?;
                all.extend(&buffer[..length]);
                is_open = length > 0;
            } else if let Some(status) = status {
                return Ok((all, status.success()));
            } else if Instant::now() > deadline {
                return Err(io::ErrorKind::TimedOut.into());
            } else if !is_open {
                std::thread::sleep(Duration::from_millis(1));
            }
            if all.len() > OUTPUT_LIMIT {
                return Err(io::Error::other("it printed more than 1 MiB"));
            }
        }
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
