//! Counts the command's output when there is a limit on it, and redacts it when the command holds a secret.
//! Otherwise it writes to the streams directly.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering};

use toprope_secrets::StreamRedactor;

use crate::paths::Inode;

pub struct Relay {
    routes: Vec<(PipeReader, File)>,
    limit: u64,
    redactor: Option<StreamRedactor>,
}

impl Relay {
    /// Also returns what the command gets as its standard output and error, if not the streams themselves.
    pub fn new(
        [_, out, err]: [BorrowedFd; 3],
        limit: Option<u64>,
        concealed: &[String],
    ) -> io::Result<(Self, Option<[PipeWriter; 2]>)> {
        let redactor = (!concealed.is_empty()).then(|| StreamRedactor::new(concealed.iter().map(String::as_str)));
        let mut relay = Self { routes: Vec::new(), limit: limit.unwrap_or(u64::MAX), redactor };
        if limit.is_none() && concealed.is_empty() {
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

    pub fn has_threads(&self) -> bool {
        !self.routes.is_empty()
    }

    /// Copies output while `watch` runs. Returns its result, and whether the output passed the limit.
    pub fn during<T>(self, init: &UnixStream, watch: impl FnOnce() -> T) -> (T, bool) {
        let (total, limit) = (&AtomicU64::new(0), self.limit);
        let result = std::thread::scope(|threads| {
            for (mut from, mut to) in self.routes {
                let mut redactor = self.redactor.clone();
                threads.spawn(move || {
                    let mut pass = |piece: &[u8]| match &mut redactor {
                        Some(redactor) => to.write_all(&redactor.push(piece)),
                        None => to.write_all(piece),
                    };
                    let mut buffer = vec![0; 64 * 1024];
                    while let Ok(length @ 1..) = from.read(&mut buffer) {
                        let room = limit.saturating_sub(total.fetch_add(length as u64, Ordering::Relaxed));
                        let written =
                            if room == 0 { Ok(()) } else { pass(&buffer[..room.min(length as u64) as usize]) };
                        if room < length as u64 {
                            let _ = init.shutdown(Shutdown::Write);
                        } else if written.is_err() {
                            break;
                        }
                    }
                    // What is held back at a cut may be most of a value.
                    if total.load(Ordering::Relaxed) <= limit {
                        let _ = pass(&[]);
                    }
                });
            }
            watch()
        });
        (result, total.load(Ordering::Relaxed) > limit)
    }
}
