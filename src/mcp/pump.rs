//! Waits for the next thing to happen. One thread relays everything, so a call costs no hand-over between threads.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use toprope_gate::mcp::Answered;

use super::local::Local;
use super::message::{Fault, Lines, Message};
use super::serve::Served;

/// Other threads wait once so many of their events are unread.
const MOST_POSTED: usize = 16;

pub enum Event {
    Client(Result<Message, Box<Fault>>),
    /// The client has no more to say, and may still be listening.
    ClientEnded,
    Server(Result<Message, Box<Fault>>),
    ServerEnded,
    /// A console's answer to the question of this name.
    Answered(String, Box<Answered>),
    Served(Box<Served>),
    /// A signal came, or nobody reads the output any more.
    Stop,
    /// The time is up.
    Idle,
}

/// How another thread adds an event.
#[derive(Clone)]
pub struct Postbox(mpsc::SyncSender<Event>, Arc<UnixStream>);

impl Postbox {
    pub fn post(&self, event: Event) {
        if self.0.send(event).is_ok() {
            let _ = (&*self.1).write_all(&[0]);
        }
    }
}

pub struct Pump {
    queue: VecDeque<Event>,
    posted: mpsc::Receiver<Event>,
    bell: UnixStream,
    signals: UnixStream,
    /// `None` once it has ended.
    input: Option<Lines>,
    is_stopped: bool,
    buffer: Vec<u8>,
}

impl Pump {
    pub fn new() -> io::Result<(Self, Postbox)> {
        let ((bell, rope), (signals, raised)) = (UnixStream::pair()?, UnixStream::pair()?);
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::low_level::pipe::register(signal, raised.try_clone()?)?;
        }
        let (sender, posted) = mpsc::sync_channel(MOST_POSTED);
        let (queue, input, buffer) = (VecDeque::new(), Some(Lines::default()), vec![0; 64 << 10]);
        Ok((Self { queue, posted, bell, signals, input, is_stopped: false, buffer }, Postbox(sender, rope.into())))
    }

    pub fn next(&mut self, mut server: Option<&mut Local>, patience: Option<Duration>) -> Event {
        loop {
            if let Some(event) = self.queue.pop_front() {
                return event;
            }
            let listens = self.input.is_some() && !server.as_ref().is_some_and(|server| server.is_congested());
            let [output, input] = server.as_ref().map_or([None, None], |server| server.descriptors());
            let sources = [
                (output, PollFlags::IN),
                (input, PollFlags::OUT),
                (listens.then(rustix::stdio::stdin), PollFlags::IN),
                (Some(self.bell.as_fd()), PollFlags::IN),
                ((!self.is_stopped).then(|| self.signals.as_fd()), PollFlags::IN),
                ((!self.is_stopped).then(rustix::stdio::stdout), PollFlags::empty()),
            ];
            let Some([said, has_room, asked, rung, signalled, closed]) = wait(sources, patience) else {
                return Event::Idle;
            };
            if let Some(server) = &mut server {
                if said {
                    server.read(&mut self.buffer, |event| self.queue.push_back(event));
                }
                if has_room {
                    server.flush();
                }
            }
            if asked {
                self.read_input();
            }
            if rung {
                let count = self.bell.read(&mut self.buffer).unwrap_or(0);
                self.queue.extend(self.posted.try_iter().take(count));
            }
            if signalled || closed {
                (self.is_stopped, self.input) = (true, None);
                self.queue.push_back(Event::Stop);
            }
        }
    }

    fn read_input(&mut self) {
        let length = match rustix::io::read(rustix::stdio::stdin(), &mut self.buffer[..]) {
            Err(Errno::INTR | Errno::AGAIN) => return,
            other => other.unwrap_or(0),
        };
        let Some(lines) = &mut self.input else { return };
        lines.feed(&self.buffer[..length], |line| self.queue.push_back(Event::Client(line)));
        if length == 0 {
            self.input = None;
            self.queue.push_back(Event::ClientEnded);
        }
    }
}

/// Which of the sources are ready. `None` if the time is up.
fn wait<const N: usize>(
    sources: [(Option<BorrowedFd>, PollFlags); N],
    patience: Option<Duration>,
) -> Option<[bool; N]> {
    let present = sources.iter().filter_map(|(source, flags)| Some(PollFd::from_borrowed_fd((*source)?, *flags)));
    let (mut polled, patience): (Vec<_>, _) = (present.collect(), patience.and_then(|time| time.try_into().ok()));
    let count = rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, patience.as_ref())).ok()?;
    let mut ready = polled.iter().map(|source| !source.revents().is_empty());
    (count > 0).then(|| sources.map(|(source, _)| source.is_some() && ready.next() == Some(true)))
}
