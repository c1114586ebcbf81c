//! What init and the supervisor say to each other.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use crate::error::Failure;
use crate::{Ending, Held, Refusal, frames};

/// A command can cause any number of refusals, and nobody reads more than this many.
const MOST_REFUSALS: usize = 50;

/// Added to a signal's number when it is for every process, as a terminal's is.
pub const TO_ALL: u8 = 0x80;

/// From init. Once the command has started, the supervisor sends only signal numbers, one byte each, and hangs up to
/// end the run.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Refused(Refusal),
    /// A refusal that programs often shrug off, so it matters only if the command fails.
    Suspected(Refusal),
    /// The masked files that nothing had opened when the command ended.
    Unread(Vec<OsString>),
    /// The command was stopped by this signal.
    Stopped(i32),
    /// Comes with a listener, on which the command's connections to this target arrive.
    Listening(crate::network::Target),
    /// The command binds this port, which is to be published then.
    Bound(u16),
    /// The command connects to this granted socket of the host's.
    Dialled(String),
    /// Comes with a socket of the jail's network, if one could be made.
    Socket,
    /// Comes with a socket to a process that opened [`crate::DOOR`].
    Visitor,
    /// The command of a session left processes behind, which are being ended.
    Outlived,
    /// The command left processes behind, which go on. `Ended` follows when they are gone.
    Receded(Account),
    /// A jail that was waiting was still what it should be, and the program has been tried.
    Started,
    SetupFailed(Failure),
    ExecFailed(i32),
    /// After a dry run, the jail's root comes with it.
    Ended(Account),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Account {
    pub ending: Ending,
    pub held: Vec<Held>,
    /// SHA-256 of each file with a secret file's name that the command wrote.
    pub authored: Vec<[u8; 32]>,
    pub touched: Vec<OsString>,
}

/// Init's end, shared by its threads.
pub struct Reporter {
    socket: UnixStream,
    /// The targets reported so far, and whether as suspicions. Also keeps messages from interleaving.
    seen: Mutex<[HashSet<String>; 2]>,
}

impl Reporter {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, seen: Mutex::default() }
    }

    pub fn send(&self, message: &Message) {
        self.send_with(message, None);
    }

    /// A supervisor that is gone needs no news, and the keeper ends the run when it sees that.
    pub fn send_with(&self, message: &Message, file: Option<BorrowedFd>) {
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        if let Message::Refused(refusal) | Message::Suspected(refusal) = message {
            let seen = &mut seen[usize::from(matches!(message, Message::Suspected(_)))];
            if seen.len() >= MOST_REFUSALS || !seen.insert(refusal.target.clone()) {
                return;
            }
        }
        let _ = frames::send(&self.socket, message, file.as_slice());
    }

    pub fn socket(&self) -> &UnixStream {
        &self.socket
    }
}

impl AsFd for Reporter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The next message, and the descriptor that came with it.
pub fn receive(socket: &UnixStream) -> io::Result<(Message, Option<OwnedFd>)> {
    frames::receive(socket).map(|(message, mut files)| (message, files.pop()))
}
