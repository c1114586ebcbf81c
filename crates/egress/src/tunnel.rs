//! Moves bytes between two sockets without copying them.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Mutex, PoisonError};

use rustix::net::Shutdown;
use rustix::pipe::{PipeFlags, SpliceFlags, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::meter::{Count, Meter};
use crate::proxy::Sending;

const PIPE_SIZE: usize = 256 << 10;
const MOST_SPARE: usize = 8;

/// Empty pipes. A connection holds one only while bytes are on their way, so an idle one costs no buffer.
static SPARE: Mutex<Vec<(OwnedFd, OwnedFd)>> = Mutex::new(Vec::new());

/// Returns when both directions have ended, or one has failed.
pub async fn join(inside: &TcpStream, outside: &TcpStream, meter: &Meter, sending: Sending) {
    let send = async {
        let _sending = sending;
        pump(inside, outside, &meter.sent).await
    };
    let mut send = std::pin::pin!(send);
    let mut receive = std::pin::pin!(pump(outside, inside, &meter.received));
    // A server may answer and hang up before it has read all, and the answer must still arrive.
    let received = tokio::select! {
        sent = &mut send => match sent {
            Err(Broken::Source) => Err(Broken::Sink),
            _ => receive.await,
        },
        received = &mut receive => match received {
            Err(Broken::Source) => received,
            _ => send.await.or(Ok(())),
        },
    };
    if let Err(Broken::Source) = received {
        // An orderly end would pass a cut stream off as whole.
        reset(inside);
    }
}

/// Makes closing `stream` an error for its peer.
pub fn reset(stream: &TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(stream, Some(std::time::Duration::ZERO));
}

enum Broken {
    Source,
    Sink,
}

async fn pump(from: &TcpStream, to: &TcpStream, count: &Count) -> Result<(), Broken> {
    let spare = || SPARE.lock().unwrap_or_else(PoisonError::into_inner);
    loop {
        let fill = || {
            let pipe = spare().pop().map_or_else(new_pipe, Ok)?;
            match splice(from, None, &pipe.1, None, PIPE_SIZE, SpliceFlags::NONBLOCK) {
                Ok(length) => Ok((pipe, length)),
                Err(error) => {
                    spare().push(pipe);
                    Err(error.into())
                }
            }
        };
        let (pipe, length) = from.async_io(Interest::READABLE, fill).await.map_err(|_| Broken::Source)?;
        let mut left = length;
        while left > 0 {
            let drain = || Ok(splice(&pipe.0, None, to, None, left, SpliceFlags::NONBLOCK)?);
            left -= to.async_io(Interest::WRITABLE, drain).await.map_err(|_| Broken::Sink)?;
        }
        count.add(length);
        let mut spare = spare();
        if spare.len() < MOST_SPARE {
            spare.push(pipe);
        }
        if length == 0 {
            return rustix::net::shutdown(to, Shutdown::Write).map_err(|_| Broken::Sink);
        }
    }
}

fn new_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let pipe = rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    // A smaller one is only slower.
    let _ = rustix::pipe::fcntl_setpipe_size(&pipe.1, PIPE_SIZE);
    Ok(pipe)
}
