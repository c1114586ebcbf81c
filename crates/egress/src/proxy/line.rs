//! Requests that toprope makes itself, held to the same terms as a command's.

use std::io;
use std::os::unix::net::UnixStream;

use tokio::task::AbortHandle;
use toprope_policy::origin::Origin;

use super::Proxy;
use crate::http::{self, Front};

/// What is written to it in plain HTTP goes to one origin, over TLS if that is the origin's scheme.
pub struct Line {
    pub stream: UnixStream,
    task: AbortHandle,
}

impl Line {
    /// Ends the exchange, at the server too.
    pub fn hang_up(&self) {
        self.task.abort();
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.hang_up();
    }
}

impl Proxy {
    pub fn line(&self, origin: Origin) -> io::Result<Line> {
        let (_, sending, _) = self.running.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let (stream, far) = UnixStream::pair()?;
        far.set_nonblocking(true)?;
        let _inside = self.runtime.enter();
        let front =
            if origin.scheme() == "https" { Front::Opened { origin, http2: false } } else { Front::Plain(origin) };
        let served =
            http::serve(self.context.clone(), tokio::net::UnixStream::from_std(far)?, front, None, sending.clone());
        Ok(Line { stream, task: self.runtime.spawn(served).abort_handle() })
    }
}
