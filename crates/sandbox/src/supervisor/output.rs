//! Counts the command's output, when there is a limit on it. Otherwise it writes to the streams directly.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::paths::Inode;

pub struct Relay {
    routes: Vec<(PipeReader, File)>,
    limit: u64,
}

impl Relay {
    /// Also returns what the command gets as its standard output and error, if not the streams themselves.
    pub fn new([_, out, err]: [BorrowedFd; 3], limit: Option<u64>) -> io::Result<(Self, Option<[PipeWriter; 2]>)> {
        let mut relay = Self { routes: Vec::new(), limit: limit.unwrap_or(u64::MAX) };
        if limit.is_none() {
            return Ok((relay, None));
        }
        let mut route = |stream: BorrowedFd| {
            let (reader, writer) = io::pipe()?;
            relay.routes.push((reader, stream.try_clone_to_owned()?.into()));
            io::Result::Ok(writer)
        };
        let to_out = route(out)?;
        // One pipe keeps the order of the two.
        let same = Inode::of(&rustix::fs::fstat(out)?) == Inode::of(&rustix::fs::fstat(err)?);
        let to_err = if same { to_out.try_clone()? } else { route(err)? };
        Ok((relay, Some([to_out, to_err])))
    }

    /// Copies output while `watch` runs. Returns its result, and whether the output passed the limit.
    pub fn during<T>(self, init: &UnixStream, watch: impl FnOnce() -> T) -> (T, bool) {
        let (total, limit) = (&AtomicU64::new(0), self.limit);
        let result = std::thread::scope(|threads| {
            for (mut from, mut to) in self.routes {
                threads.spawn(move || {
                    let mut buffer = vec![0; 64 * 1024];
                    while let Ok(length @ 1..) = from.read(&mut buffer) {
                        let room = limit.saturating_sub(total.fetch_add(length as u64, Ordering::Relaxed));
                        let written = to.write_all(&buffer[..room.min(length as u64) as usize]);
                        if room < length as u64 {
                            let _ = init.shutdown(Shutdown::Write);
                        } else if written.is_err() {
                            break;
                        }
                    }
                });
            }
            watch()
        });
        (result, total.load(Ordering::Relaxed) > limit)
    }
}
