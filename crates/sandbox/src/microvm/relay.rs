//! Joins the caller's streams and signals to the command in the guest, and keeps the time.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use rustix::event::{PollFd, PollFlags};
use rustix::net::SendFlags;
use rustix::process::Signal;
use rustix::termios::{OptionalActions, isatty, tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr};
use toprope_policy::grant::Limits;
use toprope_sys::signal::{Inbox, Set};

use super::wire::{self, CHUNK, Mishap, News, Order, Size, Start};
use crate::error::{Failure, Step};
use crate::paths::Inode;
use crate::process::PASSED_ON;
use crate::supervisor::{output, terminal};
use crate::{Ending, Job, Limit};

/// How much of what the monitor and the guest's kernel print is kept, to explain a failure.
const LOG_LIMIT: u64 = 64 << 10;

pub struct Relay<'a> {
    job: &'a Job<'a>,
    limits: &'a Limits,
    port: &'a UnixStream,
    /// Keeps frames whole.
    sending: Mutex<()>,
    boot_deadline: Instant,
    start: OnceLock<Start>,
    started: OnceLock<Instant>,
    init: OnceLock<UnixStream>,
    result: OnceLock<Result<Ending, Mishap>>,
    interrupted: AtomicBool,
}

impl<'a> Relay<'a> {
    pub fn new(job: &'a Job<'a>, limits: &'a Limits, port: &'a UnixStream, patience: Duration) -> Self {
        let (sending, start, started, init, result, interrupted) = Default::default();
        let boot_deadline = Instant::now() + patience;
        Self { job, limits, port, sending, boot_deadline, start, started, init, result, interrupted }
    }

    pub fn plan(&self, start: Start) {
        let _ = self.start.set(start);
    }

    pub fn end_through(&self, init: &UnixStream) {
        match init.try_clone() {
            Ok(init) => drop(self.init.set(init)),
            Err(_) => drop(init.shutdown(Shutdown::Write)),
        }
        if self.result.get().is_some() {
            self.end_jail();
        }
    }

    pub fn result(&self) -> Option<Result<Ending, Mishap>> {
        self.result.get().cloned()
    }

    pub fn has_started(&self) -> bool {
        self.started.get().is_some()
    }

    pub fn was_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    /// `None` unless the command is to have a terminal: the caller's, if it is both input and output and ours to use.
    pub fn terminal_size(&self) -> Option<Size> {
        let [input, output, _] = self.job.streams;
        let is_ours = tcgetpgrp(input).ok().is_some_and(|group| Some(group) == toprope_sys::process::group());
        let size = tcgetwinsize(input).ok().filter(|_| self.job.foreground && is_ours && isatty(output))?;
        Some((size.ws_row, size.ws_col))
    }

    pub fn is_merged(&self) -> bool {
        let [_, out, err] = self.job.streams.map(|stream| rustix::fs::fstat(stream).map(|stat| Inode::of(&stat)));
        out == err
    }

    /// Relays while `jail` runs, and keeps the `log`. Returns the result, and whether the output passed its limit.
    pub fn during<T>(
        &self,
        log: &UnixStream,
        said: &mut Vec<u8>,
        jail: impl FnOnce() -> T,
    ) -> Result<(T, bool), Failure> {
        let (counter, pipes) =
            output::Relay::new(self.job.streams, self.limits.output, self.job.concealed).step("make a pipe")?;
        let own = |stream: BorrowedFd| stream.try_clone_to_owned().map(File::from).step("copy a descriptor");
        let [_, out, err] = self.job.streams;
        let [out, err] = pipes.as_ref().map_or([out, err], |pipes| pipes.each_ref().map(AsFd::as_fd));
        let outputs = [own(out)?, own(err)?];
        drop(pipes);
        // A byte from the listener says that the guest takes input. The end of the socket says that the run is over.
        let (alarm, sleeper) = UnixStream::pair().step("make a socket")?;
        // The monitor inherits the mask, and so outlives an interrupt at the terminal.
        let set = Set::of(if self.job.foreground { &PASSED_ON } else { &[] });
        let signals = Inbox::new(&set).step("watch for signals")?;
        let original = set.block();
        let terminal = self.terminal_size().and_then(|_| terminal::Saved::of(self.job.streams));
        let result = counter.during(&alarm, || {
            std::thread::scope(|threads| {
                threads.spawn(|| self.listen(outputs, &alarm));
                threads.spawn(|| self.attend(&signals, &sleeper));
                threads.spawn(|| {
                    log.take(LOG_LIMIT).read_to_end(said).and_then(|_| std::io::copy(&mut &*log, &mut std::io::sink()))
                });
                let result = jail();
                // What has arrived can still be read.
                [self.port, log, &alarm].iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
                result
            })
        });
        drop(terminal);
        while self.job.foreground && signals.take().is_some() {}
        original.restore();
        Ok(result)
    }

    fn send(&self, order: &Order) {
        let _whole = self.sending.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = wire::send(self.port, order);
    }

    fn conclude(&self, result: Result<Ending, Mishap>) {
        let _ = self.result.set(result);
        self.end_jail();
    }

    fn end_jail(&self) {
        // Hanging up would also end a dry run's view.
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        let _ = self.init.get().map(|init| rustix::net::send(init, &[Signal::KILL.as_raw() as u8], flags));
    }

    fn listen(&self, mut outputs: [File; 2], mut alarm: &UnixStream) {
        let mut port = BufReader::new(self.port);
        while let Ok(news) = wire::receive(&mut port, 2 * CHUNK) {
            match (news, self.start.get()) {
                (News::Booted, Some(start)) => {
                    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                    self.send(&Order::Start(Start { now, ..start.clone() }.into()));
                }
                (News::Started, Some(start)) if self.started.set(Instant::now()).is_ok() => {
                    // The guest's terminal edits lines and makes signals from now on.
                    if let Some(mut modes) = start.terminal.and_then(|_| tcgetattr(self.job.streams[0]).ok()) {
                        modes.make_raw();
                        let _ = tcsetattr(self.job.streams[0], OptionalActions::Now, &modes);
                    }
                    let _ = alarm.write(&[0]);
                }
                (News::Taken, _) => drop(alarm.write(&[0])),
                (News::Output(stream, bytes), _) => {
                    if outputs[stream as usize].write_all(&bytes).is_err() {
                        self.send(&Order::Closed(stream));
                    }
                }
                (News::Over(Ok(Ending::Signalled(number))), _) if !(1..=64).contains(&number) => break,
                (News::Over(result), _) => return self.conclude(result),
                _ => break,
            }
        }
        self.end_jail();
    }

    /// Passes on input and signals, and ends the run when its time is up.
    fn attend(&self, signals: &Inbox, mut sleeper: &UnixStream) {
        let (input, mut buffer) = (self.job.streams[0], vec![0; CHUNK]);
        // A guest that does not read must not keep this thread from the time.
        let _ = self.port.set_write_timeout(Some(Duration::from_secs(5)));
        let mut may_send = false;
        loop {
            let deadline = match self.started.get() {
                Some(started) => self.limits.timeout.and_then(|timeout| started.checked_add(timeout)),
                None => Some(self.boot_deadline),
            };
            let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            if left.is_some_and(|left| left.is_zero()) {
                let late = Mishap::Setup("nothing started in time".into());
                return self.conclude(self.has_started().then_some(Ending::Limited(Limit::Timeout)).ok_or(late));
            }
            let absent = signals.as_fd();
            let sources = [
                sleeper.as_fd(),
                signals.as_fd(),
                if may_send { input } else { absent },
                self.job.stop.unwrap_or(absent),
            ];
            let mut ready = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
            let _ = rustix::event::poll(&mut ready, left.and_then(|left| left.try_into().ok()).as_ref());
            let [woken, signalled, readable, stopped] = ready.map(|source| !source.revents().is_empty());
            if stopped && self.job.stop.is_some() {
                return self.conclude(Ok(Ending::Signalled(Signal::KILL.as_raw())));
            }
            if may_send && readable && !woken {
                // A job in the background would be stopped for reading its terminal, though the command may never ask.
                let is_ours = tcgetpgrp(input).ok().is_none_or(|group| Some(group) == toprope_sys::process::group());
                let length = if is_ours { rustix::io::read(input, &mut buffer[..]).unwrap_or(0) } else { 0 };
                self.send(&Order::Input(buffer[..length].to_vec()));
                may_send = false;
            }
            if woken {
                if !matches!(sleeper.read(&mut [0]), Ok(1)) {
                    return self.end_jail();
                }
                may_send = true;
            }
            if let Some(came) = signalled.then(|| signals.take()).flatten() {
                self.interrupted.fetch_or(came.from_terminal && came.signal == Signal::INT, Ordering::Relaxed);
                let number = came.signal.as_raw();
                match self.terminal_size().filter(|_| came.signal == Signal::WINCH) {
                    Some(size) if self.has_started() => self.send(&Order::Resize(size)),
                    _ if self.has_started() => self.send(&Order::Signal { number, to_group: came.from_terminal }),
                    _ if came.signal != Signal::WINCH => return self.conclude(Ok(Ending::Signalled(number))),
                    _ => {}
                }
            }
        }
    }
}
